"""repair."""

from typing import Annotated

import typer

from talostack.cli import options
from talostack.cli.options import DryRun, NoBackup, Target, Yes
from talostack.cli.reporters import Terminal
from talostack.project.reporter import CLUSTER

Node = Annotated[str, typer.Argument(metavar="NODE", help="The node that is not Ready.")]
Clear = Annotated[
    bool, typer.Option("--clear", help="Only forget its tries and its failure, and call off its rebuild.")
]


def repair(
    target: Target,
    node: Node,
    clear: Clear = False,
    no_backup: NoBackup = False,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Reboot a dead node now, and rebuild it if that does not help and its pool allows it, after a confirmation."""
    from talostack.operations.converge import converge
    from talostack.repair.commands import by_hand

    with options.opened(target, repair=not dry_run) as project:

        def update() -> None:
            # The confirmation was for this node, and covers no deletion that an edit of the files asks for.
            for error in converge(project, Terminal(), only=CLUSTER, backup=not no_backup, may_create=False).errors:
                raise error

        if clear:
            by_hand.clear(project, Terminal(yes), node, dry_run=dry_run)
        else:
            by_hand.repair(project, Terminal(yes), node, update, dry_run=dry_run)

"""defrag."""

from dataclasses import replace
from typing import Annotated

import typer

from talostack.cli import options
from talostack.cli.options import DryRun, NoBackup, Target, Yes
from talostack.cli.reporters import Terminal

Force = Annotated[bool, typer.Option("--force", help="Go on despite rollout.paused, a hold or the brake.")]


def defrag(
    target: Target, force: Force = False, dry_run: DryRun = False, no_backup: NoBackup = False, yes: Yes = False
) -> None:
    """Defragment etcd's members one at a time. If etcd is full, make room and disarm its alarm."""
    from talostack.backup.commands.backup import update_variables
    from talostack.operations.etcd_upkeep import by_hand

    with options.opened(target) as project:
        engine = project.engine.with_variables(update_variables(project, wanted=not no_backup))
        by_hand(replace(project, engine=engine), Terminal(yes), force=force, dry_run=dry_run)

"""watch."""

from typing import Annotated

import typer

from talostack.cli import options
from talostack.cli.backups import NoBackup
from talostack.cli.options import Cluster, Directory, DryRun, Stack
from talostack.project.interrupts import Interrupted


def watch(
    interval: Annotated[str, typer.Option(metavar="DURATION", help="The pause between two rounds.")] = "5m",
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="For health and metrics.")] = "127.0.0.1:9843",
    dry_run: DryRun = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Allow the deletions that need no consent by name.")] = False,
    no_backup: NoBackup = False,
    stack: Stack = None,
    cluster: Cluster = None,
    _: Directory = None,
) -> None:
    """Converge for ever, and serve health and Prometheus metrics."""
    from talostack.cli.journal import Journal, log
    from talostack.operations import metrics, watch
    from talostack.project import folder

    seconds = options.seconds("--interval", interval)
    try:
        with options.opened(stack, cluster) as place:
            if not dry_run:
                place.own_files("Give --dry-run, and leave its updates to `pulumi up`")
            board = metrics.Board(place.cluster or place.stack)
        with metrics.serving(board, listen) as url:
            log(f"serving {url}/metrics")
            watch.watch(
                folder.Choice(stack, cluster),
                lambda files: Journal(yes, files=files, board=board),
                board,
                log,
                interval=seconds,
                dry_run=dry_run,
                backup=not no_backup,
            )
    except Interrupted:
        log("stopped")

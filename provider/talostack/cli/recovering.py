"""recover and sweep."""

from typing import Annotated

import typer

from talostack.cli import options
from talostack.cli.options import Cluster, Directory, DryRun, Identities, LoadBalancers, Stack, Yes


def recover(
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE]", help="A backup's path, or its s3:// URL. Without one, the state's secrets do."
        ),
    ] = None,
    identity: Identities = None,
    cluster_is_down: Annotated[
        bool, typer.Option("--cluster-is-down", help="Go on without an answer from it, for a restore that follows.")
    ] = False,
    dry_run: DryRun = False,
    stack: Stack = None,
    _: Directory = None,
) -> None:
    """Bring an old state up to date, or rebuild a lost one from a backup. No machine is changed."""
    from talostack.backup.commands import recover
    from talostack.cli.audience import Terminal
    from talostack.project import stacks

    with options.opened(stack, repairs=not dry_run) as place:
        run = stacks.Run(place.engine, Terminal(), dry_run)
        run.audience.ended(recover.recover(place, run, file, identity or [], typer.echo, is_down=cluster_is_down))


def sweep(
    load_balancers: LoadBalancers = False,
    volumes: Annotated[
        bool, typer.Option("--volumes", help="Also delete the retained data volumes, with their data.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    stack: Stack = None,
    cluster: Cluster = None,
    _: Directory = None,
) -> None:
    """Remove the cloud resources that a killed run never recorded, and list the retained volumes. It asks first."""
    from talostack.cli.audience import Terminal
    from talostack.project import stacks
    from talostack.sources.openstack.commands import healing, retained, sweep

    fate = "would be removed" if dry_run else "removed"
    with options.opened(stack, cluster, repairs=not dry_run) as place:
        run = stacks.Run(place.engine, Terminal(yes), dry_run)
        for thing in (swept := sweep.sweep(place, run, options.say, load_balancers=load_balancers)).removed:
            typer.echo(f"{thing}: {fate}")
        for thing in swept.left:
            typer.echo(f"{thing}: not in the state, and left to the next update")
        healing.after_sweep(place, run)
        for thing in (kept := retained.sweep(place, run, options.say, delete=volumes)):
            typer.echo(f"{thing}, {thing.data['size']} GiB: {fate if volumes else 'retained'}")
    if not (swept.removed or swept.left or kept):
        typer.echo("There is nothing to remove.")
    elif kept and not volumes:
        typer.echo("`talostack sweep --volumes` deletes the retained volumes, with their data.")

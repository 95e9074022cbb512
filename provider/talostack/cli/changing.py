"""plan, converge, destroy and unlock."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from talostack.cli import options, printing
from talostack.cli.backups import NoBackup
from talostack.cli.options import Cluster, Directory, DryRun, Format, LoadBalancers, Output, Stack, Yes
from talostack.project.failures import FAILED, status_of

if TYPE_CHECKING:
    from talostack.operations.converge import Outcome

Only = Annotated[str | None, typer.Option(metavar="NAME", help="Only this add-on, or `cluster` for no add-on.")]
Refresh = Annotated[bool, typer.Option(help="First read what was changed in the cloud by hand.")]
AllowLoss = Annotated[
    list[str] | None,
    typer.Option(metavar="NAMES", help="Consent for this run to what rollout.allowLoss takes, with commas between."),
]


def plan(
    only: Only = None,
    refresh: Refresh = True,
    output: Output = None,
    stack: Stack = None,
    cluster: Cluster = None,
    _: Directory = None,
) -> None:
    """Show what converge would do."""
    _converge(only, refresh, output, stack, cluster, dry_run=True, yes=False)


def converge(
    only: Only = None,
    refresh: Refresh = True,
    no_backup: NoBackup = False,
    allow_loss: AllowLoss = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
    _: Directory = None,
) -> None:
    """Make the cluster and its add-ons match cluster.yaml. It asks before any deletion."""
    _converge(
        only, refresh, output, None, None, dry_run=dry_run, yes=yes, no_backup=no_backup, allowed=allow_loss or ()
    )


def _converge(
    only: str | None,
    refresh: bool,
    output: Format | None,
    stack: str | None,
    cluster: str | None,
    *,
    dry_run: bool,
    yes: bool,
    no_backup: bool = False,
    allowed: Sequence[str] = (),
) -> None:
    from talostack.backup.commands import backup
    from talostack.cli.audience import Terminal
    from talostack.nodes import planned_files
    from talostack.operations import converge
    from talostack.plan import losses
    from talostack.project import stacks as project_stacks
    from talostack.spec.rollout import LossName

    names = [options.checked("--allow-loss", LossName, name) for given in allowed for name in given.split(",")]
    consent = {losses.VARIABLE: ",".join([*names, os.environ.get(losses.VARIABLE, "")])}
    with options.opened(stack, cluster, repairs=not dry_run) as place:
        files = place.files.digests if place.files else {}
        engine = backup.for_updates(place, wanted=not no_backup)
        engine = engine.with_variables(consent | planned_files.as_variables(files))
        run = project_stacks.Run(engine, Terminal(yes, stderr=bool(output), files=files), dry_run, refresh)
        _conclude(converge.converge(place, run, only), output)


def destroy(
    abandon_addons: Annotated[
        bool, typer.Option("--abandon-addons", help="Forget an add-on that cannot be removed, and go on.")
    ] = False,
    load_balancers: LoadBalancers = False,
    no_backup: NoBackup = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
    _: Directory = None,
) -> None:
    """Take a backup, remove the add-ons, and then the cluster. It asks first."""
    from talostack.cli.audience import Terminal
    from talostack.operations import destroy
    from talostack.project import stacks as project_stacks

    with options.opened(repairs=not dry_run) as place:
        run = project_stacks.Run(place.engine, Terminal(yes, stderr=bool(output)), dry_run)
        outcome = destroy.destroy(
            place, run, options.say, abandon_addons=abandon_addons, load_balancers=load_balancers, backup=not no_backup
        )
        if not outcome.parts:
            options.say(f"The state has no cluster {place.stack}, so there is nothing to destroy.")
    _conclude(outcome, output)


def unlock(dry_run: DryRun = False, yes: Yes = False, stack: Stack = None, _: Directory = None) -> None:
    """Remove the locks that a killed run left behind."""
    with options.opened(stack) as place:
        existing = place.engine.stacks() if place.files else [place.stack]
        stacks = [name for name in (place.stack, *map(place.addon_stack, place.addons_made())) if name in existing]
        if stacks and not dry_run:
            printing.confirm([f"unlock {name}, which is safe only if no run is alive" for name in stacks], yes=yes)
        for name in stacks:
            if not dry_run:
                place.engine.unlock(name)
            typer.echo(f"{name}: {'would be unlocked' if dry_run else 'unlocked'}")
        if not dry_run:
            place.engine.repair(place.stack)


def _conclude(outcome: "Outcome", output: Format | None) -> None:
    if output:
        printing.emit({"parts": [part.as_data() for part in outcome.parts]}, output)
    if statuses := {status_of(error) for error in outcome.errors}:
        raise typer.Exit(statuses.pop() if len(statuses) == 1 else FAILED)

"""plan, converge, destroy and watch."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from talostack.cli import options, printing
from talostack.cli.options import DryRun, LoadBalancers, NoBackup, Output, Target, Yes
from talostack.cli.printing import Format
from talostack.cli.reporters import Journal, Terminal, log_with_time
from talostack.project.files import checked
from talostack.project.interrupts import Interrupted
from talostack.spec.rollout import LossName

if TYPE_CHECKING:
    from talostack.operations.converge import Outcome

Only = Annotated[str | None, typer.Option(metavar="NAME", help="Only this add-on, or `cluster` for only the cluster.")]
Refresh = Annotated[bool, typer.Option(help="First read the changes that were made in the cloud by hand.")]
AllowLoss = Annotated[
    list[str] | None,
    typer.Option(metavar="NAMES", help="Add to rollout.allowLoss for this run. Separate names with commas."),
]
Abandon = Annotated[
    bool, typer.Option("--abandon-addons", help="Forget an add-on that cannot be removed, and continue.")
]
Interval = Annotated[str, typer.Option(metavar="DURATION", help="The pause between two rounds.")]
Listen = Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to serve health and metrics.")]
AllowDeletions = Annotated[bool, typer.Option("--yes", "-y", help="Allow the deletions that need no consent by name.")]


def plan(target: Target, only: Only = None, refresh: Refresh = True, output: Output = None) -> None:
    """Show what converge would do."""
    from talostack.operations.converge import converge

    with options.opened(target) as project:
        _conclude(converge(project, Terminal(stderr=bool(output)), only=only, dry_run=True, refresh=refresh), output)


def converge(
    target: Target,
    only: Only = None,
    refresh: Refresh = True,
    no_backup: NoBackup = False,
    allow_loss: AllowLoss = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
) -> None:
    """Make the cluster and its add-ons match cluster.yaml or the program. Any deletion needs a confirmation."""
    from talostack.operations.converge import converge

    names = [checked("--allow-loss", LossName, name) for given in allow_loss or () for name in given.split(",")]
    with options.opened(target, repair=not dry_run) as project:
        reporter = Terminal(yes, stderr=bool(output))
        outcome = converge(
            project, reporter, only=only, dry_run=dry_run, refresh=refresh, backup=not no_backup, allowed_losses=names
        )
    _conclude(outcome, output)


def destroy(
    abandon_addons: Abandon = False,
    load_balancers: LoadBalancers = False,
    no_backup: NoBackup = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
) -> None:
    """Take a backup, and remove the add-ons and then the cluster, after a confirmation."""
    from talostack.operations import destroy

    with options.opened(repair=not dry_run) as project:
        outcome = destroy.destroy(
            project,
            Terminal(yes, stderr=bool(output)),
            dry_run=dry_run,
            abandon_addons=abandon_addons,
            load_balancers=load_balancers,
            backup=not no_backup,
        )
        if not outcome.results:
            printing.log(f"The state has no cluster {project.stack}, so there is nothing to destroy.")
    _conclude(outcome, output)


def _conclude(outcome: "Outcome", output: Format | None) -> None:
    """Prints the data for -o, and exits with the code of the errors, or with 1 if their codes differ."""
    printing.show(output, {"parts": [result.as_data() for result in outcome.results]}, ())
    if codes := {error.exit_code for error in outcome.errors}:
        raise typer.Exit(codes.pop() if len(codes) == 1 else 1)


def watch(
    target: Target,
    interval: Interval = "5m",
    listen: Listen = "127.0.0.1:9843",
    dry_run: DryRun = False,
    yes: AllowDeletions = False,
    no_backup: NoBackup = False,
) -> None:
    """Converge repeatedly, and serve health and Prometheus metrics."""
    from talostack.operations.metrics import Metrics, serving
    from talostack.operations.watch import watch

    seconds = options.seconds("--interval", interval)
    try:
        with options.opened(target) as project:
            # A later `pulumi stack select` must not turn watch to another stack.
            target = target if project.files else target._replace(stack=project.stack)
            metrics = Metrics(project.cluster or project.stack)
        with serving(metrics, listen) as url:
            log_with_time(f"serving {url}/metrics")
            logged = replace(options.project_options(target), log=log_with_time)
            journal = Journal(yes, metrics=metrics)
            watch(logged, journal, metrics, interval=seconds, dry_run=dry_run, backup=not no_backup)
    except Interrupted:
        log_with_time("stopped")

"""Shows a run: as a live table in a terminal, and as plain lines anywhere else."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import typer
from rich.live import Live

from talostack.cli import printing
from talostack.cli.node_table import NodeTable
from talostack.errors import NotConfirmed
from talostack.nodes.reporting import Report
from talostack.plan import losses
from talostack.plan.losses import Loss
from talostack.project.events import STEP, Activity, Listener, kind_of
from talostack.project.reporter import Reporter, StackResult
from talostack.spec.children import Child

if TYPE_CHECKING:
    from talostack.operations.metrics import Metrics

_MOST_NAMED = 3


def plan_lines(result: StackResult) -> Iterator[str]:
    for summary in result.summaries:
        lost = (each.in_plan for each in summary.workload_losses)
        yield from (*summary.work, *lost, *summary.diffs, *summary.waiting)
    # The summaries tell what these steps do. A program may have Commands of its own too.
    steps = [change for change in result.changes if change.type == STEP and not change.is_foreign]
    for summary in (each for each in result.summaries if not each.reachable):
        joining = {change.name for change in steps if change.operation == "create"}
        for name in (name for name in summary.nodes if name in joining):
            yield f"{name}: join, with Talos {summary.nodes[name].desired_talos}"
    resources = [change for change in result.changes if not (change in steps and result.summaries)]
    for (operation, token), count in Counter((change.operation, change.type) for change in resources).items():
        names = [change.name for change in resources if (change.operation, change.type) == (operation, token)]
        is_long = count > _MOST_NAMED and operation == "create"
        yield f"{operation} {count} x {kind_of(token)}" + ("" if is_long else f": {', '.join(names)}")
    renewed = (each for each in steps if each.operation == "replace" and Child.KUBECONFIG.owner(each.name))
    yield from ("renew the certificates of the kubeconfig and the talosconfig" for _ in renewed)
    if result.has_unsaved_edit and not result.changes:
        yield "save the edited declaration"
    if result.removal:
        yield result.removal


@dataclass
class Terminal(Reporter):
    yes: bool = False
    stderr: bool = False
    """Whether to write to the standard error. With -o, the standard output has only the data."""
    interactive: bool = True
    """Whether to ask, and to draw spinners and tables, if there is a terminal."""
    _warned: set[str] = field(default_factory=set)

    def write(self, message: str) -> None:
        typer.echo(message, err=self.stderr)

    def _warn(self, *warnings: str) -> None:
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                printing.warn(warning)

    def planned(self, result: StackResult) -> None:
        self._warn(*result.warnings)
        if lines := list(plan_lines(result)):
            self.write("\n".join([f"Plan for {result.name}:", *lines]).replace("\n", "\n  "))

    def ended(self, result: StackResult) -> None:
        self._warn(*result.warnings)
        if result.error:
            printing.log(f"{result.name}: {'skipped, as ' if result.state == 'skipped' else 'failed: '}{result.reason}")
        elif result.reason:
            self.write(f"{result.name}: {result.state}, as {result.reason}")
        else:
            self.write(f"{result.name}: {'changes are planned' if result.state == 'planned' else result.state}")

    def losses_to_confirm(self, result: StackResult) -> list[Loss]:
        asked = super().losses_to_confirm(result)
        can_ask = self.interactive and not self.yes and printing.can_ask()
        if not can_ask and (missing := [each for each in asked if each.is_declared]):
            raise NotConfirmed(losses.declared_refusal(missing))
        return asked

    def confirm(self, deletions: Sequence[str]) -> None:
        printing.confirm(deletions, yes=self.yes)

    def for_second_plan(self) -> Reporter:
        return replace(self, yes=False)

    def waiting(self, what: str) -> contextlib.AbstractContextManager[None]:
        return printing.spinner(what) if self.interactive else contextlib.nullcontext()

    @contextlib.contextmanager
    def following(self, result: StackResult) -> Iterator[Listener]:
        if not (self.interactive and (sys.stderr if self.stderr else sys.stdout).isatty()):
            yield self._write_event
            return
        console = printing.console(stderr=self.stderr)
        table = NodeTable(result.summary, console.height)
        try:
            with Live(table, console=console, refresh_per_second=4):
                yield table.take
        finally:
            # After a failure or a signal, the warnings say which nodes stay cordoned.
            self._warn(*table.warnings)

    def _write_event(self, event: Activity | Report) -> None:
        if isinstance(event, Report) or "\n" in event.message.strip():
            return
        if event.kind == "warned":
            self._warn(event.message)
        elif event.kind == "logged":
            self.write(f"{event.name}: {event.message}")
        elif event.kind != "began":
            self.write(f"{event.message}: {'done' if event.kind == 'ended' else 'failed'}")


def log_with_time(message: str) -> None:
    with contextlib.suppress(OSError):
        typer.echo(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {message}")


@dataclass
class Journal(Terminal):
    """Shows the rounds of `talostack watch` as lines with the time. It never asks."""

    is_unattended = True
    interactive: bool = False
    metrics: "Metrics" = field(kw_only=True)

    def write(self, message: str) -> None:
        log_with_time(message)

    def planned(self, result: StackResult) -> None:
        self._warned.clear()
        self.metrics.record_plan(result)
        super().planned(result)

    def _write_event(self, event: Activity | Report) -> None:
        if isinstance(event, Report):
            self.metrics.monitor.follow_update(event)
        super()._write_event(event)

    def losses_to_confirm(self, result: StackResult) -> list[Loss]:
        """Returns none: a --yes that was given when watch started does not cover today's pods and volumes."""
        super().losses_to_confirm(result)
        return []

    def confirm(self, deletions: Sequence[str]) -> None:
        if not self.yes:
            Reporter.confirm(self, deletions)

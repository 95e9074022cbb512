"""Showing a run: a live table in a terminal, and plain lines anywhere else."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import typer
from rich.live import Live

from talostack.cli import printing
from talostack.cli.node_table import NodeTable
from talostack.cli.options import say
from talostack.nodes import planned_files
from talostack.nodes.reporting import Report
from talostack.plan import declared_losses
from talostack.plan.losses import Loss
from talostack.project.events import STEP, Activity, Listener, kind_of
from talostack.project.failures import NotConfirmed
from talostack.project.stacks import Reporter, StackResult

_MOST_NAMED = 3


def plan_lines(part: StackResult) -> Iterator[str]:
    summary = part.summary
    if summary:
        lost = (each.in_plan for each in summary.workload_losses)
        yield from (*summary.work, *lost, *summary.diffs, *summary.waiting)
    steps = [change for change in part.changes if change.type == STEP]
    if summary and not summary.answers:
        joining = {change.name for change in steps if change.operation == "create"}
        yield from (
            f"{name}: join, with Talos {n.wanted_talos}" for name, n in summary.nodes.items() if name in joining
        )
    things = [change for change in part.changes if change.type != STEP or not summary]
    for (operation, token), count in Counter((change.operation, change.type) for change in things).items():
        names = [change.name for change in things if (change.operation, change.type) == (operation, token)]
        is_long = count > _MOST_NAMED and operation == "create"
        yield f"{operation} {count} x {kind_of(token)}" + ("" if is_long else f": {', '.join(names)}")
    renewed = (each for each in steps if each.operation == "replace" and each.name.endswith("-kubeconfig"))
    yield from ("renew the certificates of the kubeconfig and the talosconfig" for _ in renewed)
    yield from (each for each in part.deletions if each.startswith(("remove the cluster", "remove the add-on")))


@dataclass
class Terminal(Reporter):
    yes: bool = False
    stderr: bool = False
    """With -o, the standard output is for the data alone."""
    files: planned_files.Digests = field(default_factory=dict)
    """Those that the plans are made from. A yes holds only while they are the same."""
    _warned: set[str] = field(default_factory=set)

    def write(self, words: str) -> None:
        typer.echo(words, err=self.stderr)

    def warn(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            say(f"warning: {warning}")

    def planned(self, part: StackResult) -> None:
        for warning in part.warnings:
            self.warn(warning)
        if lines := list(plan_lines(part)):
            self.write("\n".join([f"Plan for {part.name}:", *lines]).replace("\n", "\n  "))

    @property
    def asks(self) -> bool:
        return not self.yes and printing.can_ask()

    def answers_for(self, part: StackResult) -> list[Loss]:
        asked = super().answers_for(part)
        if not self.asks and (missing := [each for each in asked if each.is_declared]):
            raise NotConfirmed(declared_losses.refusal(missing))
        return asked

    def confirm(self, deletions: Sequence[str]) -> None:
        printing.confirm(deletions, yes=self.yes)
        planned_files.require_unchanged(self.files)

    def for_a_second_plan(self) -> Reporter:
        return replace(self, yes=False)

    def waiting(self, what: str) -> contextlib.AbstractContextManager[None]:
        return printing.spinner(what)

    @contextlib.contextmanager
    def following(self, part: StackResult) -> Iterator[Listener]:
        if not (sys.stderr if self.stderr else sys.stdout).isatty():
            yield self.log
            return
        console = printing.console(stderr=self.stderr)
        table = NodeTable(part.summary, console.height)
        try:
            with Live(table, console=console, refresh_per_second=4):
                yield table.take
        finally:
            # Also after a failure or a signal, when they tell which nodes stay cordoned.
            for warning in table.warnings:
                self.warn(warning)

    def log(self, event: Activity | Report) -> None:
        if isinstance(event, Report) or "\n" in event.words.strip():
            return
        if event.kind == "warned":
            self.warn(event.words)
        elif event.kind == "said":
            self.write(f"{event.name}: {event.words}")
        elif event.kind != "began":
            self.write(f"{event.words}: {'done' if event.kind == 'ended' else 'failed'}")

    def ended(self, part: StackResult) -> None:
        for warning in part.warnings:
            self.warn(warning)
        if part.error:
            say(f"{part.name}: {'skipped, as ' if part.state == 'skipped' else 'failed: '}{part.reason}")
        elif part.reason:
            self.write(f"{part.name}: {part.state}, as {part.reason}")
        else:
            self.write(f"{part.name}: {'changes are planned' if part.state == 'planned' else part.state}")

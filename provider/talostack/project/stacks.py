"""Previewing, confirming and updating one stack: the cluster's, or an add-on's."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from talostack.errors import TalostackError
from talostack.nodes.reporting import Report
from talostack.operations.programs import Program
from talostack.plan.losses import Loss
from talostack.plan.summary import Summary
from talostack.project.engine import Engine
from talostack.project.events import Change, Listener, Transcript, kind_of, name_of
from talostack.project.failures import NotConfirmed
from talostack.project.snapshot import Snapshot

CLUSTER = "cluster"
_OVERTAKEN = "Another run has changed the stack since the plan was made. Run the command again."


@dataclass
class StackResult:
    """What became of the cluster, or of one add-on."""

    name: str
    state: str = "planned"
    """Or unchanged, updated, removed, waiting, skipped or failed."""
    changes: list[Change] = field(default_factory=list)
    deletions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    reason: str | None = None
    report: Report | None = None
    error: TalostackError | None = None

    @classmethod
    def failed(cls, name: str, error: TalostackError) -> "StackResult":
        return cls(name, "failed", reason=str(error), error=error)

    @property
    def summary(self) -> Summary | None:
        return self.report.summary if self.report else None

    def as_data(self) -> dict[str, Any]:
        changes = [{"operation": c.operation, "kind": kind_of(c.type), "name": c.name} for c in self.changes]
        data = {"name": self.name, "state": self.state, "reason": self.reason, "changes": changes}
        return data | {"deletions": self.deletions, "warnings": self.warnings, "plan": self.summary}


class Reporter:
    """Whoever watches a run. This one sees nothing, and confirms nothing."""

    def planned(self, part: StackResult) -> None:
        pass

    def answers_for(self, part: StackResult) -> list[Loss]:
        """The pods and volumes whose loss it is asked to confirm."""
        return [each for each in part.summary.workload_losses if not each.allowed] if part.summary else []

    def confirm(self, deletions: Sequence[str]) -> None:
        raise NotConfirmed(f"Nothing was done, as it takes --yes to: {'; '.join(deletions)}.")

    def for_a_second_plan(self) -> "Reporter":
        """A --yes covers the first plan alone."""
        return self

    @contextlib.contextmanager
    def following(self, part: StackResult) -> Iterator[Listener]:
        yield lambda _: None

    def waiting(self, what: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def ended(self, part: StackResult) -> None:
        pass


@dataclass(frozen=True, repr=False)
class Run:
    engine: Engine
    audience: Reporter
    dry_run: bool
    refresh: bool = True
    may_create: bool = True
    """Whether a cluster that the state lacks is made."""
    lease: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    """It is held while an add-on's stack changes. The cluster's own update takes it in the provider."""
    unread: Sequence[str] = ()
    """The URNs that a dry run leaves out."""
    agreed: Sequence[str] = ()
    """The deletions that were confirmed for an earlier plan."""

    def update(
        self,
        part: StackResult,
        stack: str,
        program: Program,
        saved: Snapshot | None,
        results: Mapping[str, Any],
        vet: Callable[[StackResult], None] = lambda _: None,
    ) -> None:
        """`results` are the program's last. `vet` may refuse the plan."""
        with tempfile.TemporaryDirectory(prefix="talostack-") as plans:
            with self.audience.waiting(f"Planning {part.name}"), contextlib.ExitStack() as context:
                engine = self.engine if saved else context.enter_context(self.engine.scratch(stack))
                note(part, shown := self.preview(engine, stack, program, plans=plans))
            vet(part)
            if saved and not part.changes and program.gave(results):
                part.state = "unchanged"
            self.audience.planned(part)
            if self.dry_run:
                return
            # A refresh goes by the provider's settings in the state, and only an update puts its retries there.
            if part.state != "unchanged" or shown.is_unrefreshed:
                run = replace(self, refresh=False) if shown.is_unrefreshed else self
                run._carry_out(part, stack, program, saved, plans)
        # Only now, since they tell a destroy to look for a server that the update has not replaced yet.
        if saved and saved.is_interrupted:
            self.engine.clear_pending(stack, saved)

    def preview(self, engine: Engine, stack: str, program: Program | None, *, plans: str = "") -> Transcript:
        shown = engine.preview(stack, program, refresh=self.refresh, plans=plans, exclude=list(self.unread) or None)
        lost = {f"{node}-server" for report in shown.reports.values() for node in report.summary.losses}
        # Pulumi shows no change to what is left out.
        return engine.preview(stack, program, plans=plans) if lost & set(map(name_of, self.unread)) else shown

    def _carry_out(self, part: StackResult, stack: str, program: Program, saved: Snapshot | None, plans: str) -> None:
        asked = self.audience.answers_for(part)
        confirmed = [*part.deletions, *(f"{each.words}, on {each.node}" for each in asked)]
        if set(confirmed) - set(self.agreed):
            self.audience.confirm(confirmed)
        if not saved:
            self.engine.create(stack)
        program.before = self.guard(stack, saved)
        losses = [*part.summary.losses, *(each.mark for each in asked)] if part.summary else []
        with self.lease(), self.audience.following(part) as listener:
            note(part, self.engine.up(stack, program, listener, losses, refresh=self.refresh, plans=plans))
        part.state, part.deletions = "updated", confirmed

    def guard(self, stack: str, planned_on: Snapshot | None) -> Callable[[], None]:
        """What came into the state after the plan would be deleted without having been shown."""

        def check() -> None:
            if (self.engine.snapshot(stack) or Snapshot()).identities - (planned_on or Snapshot()).identities:
                raise TalostackError(_OVERTAKEN)

        return check

    def remove(
        self, part: StackResult, stack: str, planned_on: Snapshot, variables: dict[str, str] | None = None
    ) -> None:
        self.guard(stack, planned_on)()
        with self.lease(), self.audience.following(part) as listener:
            self.engine.destroy(stack, listener, variables or {})
        self.engine.forget(stack)
        part.state = "removed"


def note(part: StackResult, transcript: Transcript, component: str | None = None) -> None:
    part.changes, part.deletions = transcript.changes, transcript.deletions
    part.warnings = list(dict.fromkeys([*part.warnings, *transcript.warnings]))
    part.report = transcript.reports.get(component or next(iter(transcript.reports), ""))


def removal(name: str, snapshot: Snapshot) -> StackResult:
    doomed = [each for each in reversed(snapshot.resources) if each.is_real and not each.retained]
    changes = [Change("delete", each.type, each.name, deletes=True) for each in doomed]
    return StackResult(
        name, changes=changes, deletions=[f"remove the add-on {name}"] * (name != CLUSTER) + list(map(str, changes))
    )

"""What a run reports to its caller, and how it asks for confirmations."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from talostack.errors import NotConfirmed, TalostackError
from talostack.nodes.reporting import Report
from talostack.plan.losses import Loss
from talostack.plan.summary import Summary
from talostack.project.events import Change, Listener, Transcript, kind_of
from talostack.project.state import Snapshot

CLUSTER = "cluster"
State = Literal["planned", "unchanged", "updated", "removed", "abandoned", "recovered", "waiting", "skipped", "failed"]


@dataclass
class StackResult:
    """The plan or the outcome of one stack: the cluster's, or an add-on's."""

    name: str
    """CLUSTER, or the add-on's name."""
    state: State = "planned"
    changes: list[Change] = field(default_factory=list)
    deletions: list[str] = field(default_factory=list)
    """What the user has to confirm."""
    warnings: list[str] = field(default_factory=list)
    reason: str | None = None
    report: Report | None = None
    error: TalostackError | None = None
    removal: str | None = None
    """The first of the `deletions`, if the whole stack is to be removed."""
    component: str | None = None
    """The cluster that `report` is of, in a program that may have several. By default it is the first to report."""
    other_reports: list[Report] = field(default_factory=list)
    """The reports of the program's other clusters and pools."""

    @classmethod
    def failed(cls, name: str, error: TalostackError) -> "StackResult":
        return cls(name, "failed", reason=str(error), error=error)

    @classmethod
    def to_remove(cls, name: str, snapshot: Snapshot, removal: str | None) -> "StackResult":
        """Returns the plan for destroying the stack. `removal` says in one line what that means."""
        deleted = [each for each in reversed(snapshot.resources) if each.is_real and not each.retained]
        changes = [Change("delete", each.type, each.name, deletes=True) for each in deleted]
        return cls(name, changes=changes, deletions=list(filter(None, [removal, *map(str, changes)])), removal=removal)

    def take(self, transcript: Transcript) -> None:
        """Takes the changes, warnings and reports of a run of the engine."""
        self.changes, self.deletions = transcript.changes, transcript.deletions
        self.warnings = list(dict.fromkeys([*self.warnings, *transcript.warnings]))
        self.report = transcript.reports.get(self.component or next(iter(transcript.reports), ""))
        self.other_reports = [each for each in transcript.reports.values() if each is not self.report]

    def after(self, update: "StackResult") -> "StackResult":
        """Returns the outcome of that update and of this run, which followed it."""
        return replace(
            self,
            state="updated" if self.state == "unchanged" else self.state,
            changes=[*update.changes, *self.changes],
            deletions=[*update.deletions, *self.deletions],
            warnings=list(dict.fromkeys([*update.warnings, *self.warnings])),
        )

    @property
    def summary(self) -> Summary | None:
        return self.report.summary if self.report else None

    @property
    def summaries(self) -> list[Summary]:
        """The plans of all the stack's clusters and pools."""
        return [each.summary for each in (self.report, *self.other_reports) if each]

    @property
    def has_unsaved_edit(self) -> bool:
        return any(each.is_declaration_saved is False for each in (self.report, *self.other_reports) if each)

    @property
    def is_reachable(self) -> bool:
        """False if the run found the cluster unreachable."""
        return self.summary is None or self.summary.reachable

    def as_data(self) -> dict[str, Any]:
        changes = [{"operation": c.operation, "kind": kind_of(c.type), "name": c.name} for c in self.changes]
        data = {"name": self.name, "state": self.state, "reason": self.reason, "changes": changes}
        return data | {"deletions": self.deletions, "warnings": self.warnings, "plan": self.summary}


class Reporter:
    """Shows a run, and answers its questions. This base class shows nothing and confirms nothing."""

    is_unattended = False
    """Whether its runs start by themselves, so that nobody reads their plans."""

    def write(self, message: str) -> None:
        """Shows a line of the command's result."""

    def planned(self, result: StackResult) -> None:
        """Shows a stack's plan."""

    def ended(self, result: StackResult) -> None:
        """Shows a stack's outcome."""

    def losses_to_confirm(self, result: StackResult) -> list[Loss]:
        """Returns the losses of pods and volumes that `confirm` is to be asked about."""
        return [each for summary in result.summaries for each in summary.workload_losses if not each.allowed]

    def confirm(self, deletions: Sequence[str]) -> None:
        """Returns only if the deletions are confirmed."""
        raise NotConfirmed(f"Nothing was done, as it takes --yes to: {'; '.join(deletions)}.")

    def for_second_plan(self) -> "Reporter":
        """Returns the reporter for a plan that replaces a confirmed one. A --yes covers only the first plan."""
        return self

    def waiting(self, what: str) -> contextlib.AbstractContextManager[None]:
        """Shows that the block is at work."""
        return contextlib.nullcontext()

    def following(self, result: StackResult) -> contextlib.AbstractContextManager[Listener]:
        """Yields the listener for the events of a stack's update."""
        return contextlib.nullcontext(lambda _: None)

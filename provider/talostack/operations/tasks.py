"""The maintenance tasks that `talostack watch` runs between its rounds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from talostack.errors import TalostackError
from talostack.operations import etcd_upkeep
from talostack.plan import findings
from talostack.plan.findings import Finding, Kind
from talostack.plan.observation import Observation
from talostack.project.folder import Project
from talostack.project.watched import Watched
from talostack.repair.commands import task as repair
from talostack.spec.cluster import ClusterSpec


@dataclass(frozen=True)
class Task:
    name: str
    due: Callable[[Observation, ClusterSpec], str | None]
    """Returns why there is work for it, or None. It does no I/O."""
    run: Callable[[Project, Watched, Observation], bool]
    """Looks again, and does that work. It returns whether a round is needed now."""
    findings: Callable[[Observation, ClusterSpec], Iterable[Finding]] = lambda _seen, _spec: ()
    """Returns what it cannot put right. It does no I/O."""
    during_round: Callable[[Project, Watched, Observation], object] | None = None
    """Does the part of the work that is safe beside an update. It runs in another thread, but never beside `run`."""


_REPAIRS = repair.Repairs()
# In the order in which they run. A repair has to write its record, so a full etcd comes first.
TASKS: list[Task] = [
    Task("etcd", etcd_upkeep.due, etcd_upkeep.run),
    Task("repair", _REPAIRS.due, _REPAIRS.run, repair.findings, _REPAIRS.during_round),
]


def all_findings(seen: Observation, spec: ClusterSpec) -> list[Finding]:
    found = findings.of(seen)
    for task in TASKS:
        try:
            found += task.findings(seen, spec)
        except TalostackError as error:  # Its records may be damaged.
            found.append(Finding(Kind.TASK_FAILED, task.name, str(error)))
    return found

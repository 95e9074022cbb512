"""Looks at the cluster again and again for `talostack watch`, in threads that no update holds up."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from talostack.backup.commands.backup import ScheduleStatus
from talostack.errors import TalostackError
from talostack.nodes.reporting import Report
from talostack.nodes.waiting import Log
from talostack.operations import tasks
from talostack.plan import findings
from talostack.plan.findings import Finding, Kind
from talostack.plan.observation import Backups, Observation
from talostack.plan.stored import ROTATING
from talostack.project.deployed import Deployed
from talostack.project.folder import NoCluster, Project
from talostack.project.interrupts import Interrupts
from talostack.project.watched import Watched
from talostack.spec.cluster import ClusterSpec
from talostack.spec.tokens import POOL_TYPE

# In seconds.
PERIOD = 30
# A look at hundreds of silent nodes takes half of this.
_LONGEST_LOOK = 180
# Another runner may have updated the stack, so the state is read this often even if nothing points to that.
_STATE_PERIOD = 600


@dataclass(frozen=True, repr=False)
class Look:
    watched: Watched
    spec: ClusterSpec
    seen: Observation
    findings: list[Finding]
    began: float
    """By the monotonic clock."""
    seconds: float
    ended_at: float
    """In seconds since 1970."""


@dataclass(repr=False, eq=False)
class Monitor:
    """Other threads read `latest` and `project`, so those are replaced and never edited."""

    period: float = PERIOD
    log: Log = lambda _: None
    backups: ScheduleStatus = field(default_factory=ScheduleStatus)
    latest: Look | None = None
    project: Project | None = None
    """The last one that could be opened. Use it through `reopened`."""
    on_state: Callable[[Project, Deployed], None] = lambda *_: None
    """Gets each whole state that the monitor reads."""
    planned: Report | None = None
    """The cluster's last plan."""
    _watched: Watched | None = None
    _has_only_pools: bool = False
    _update: Report | None = None
    _failures: dict[str, str] = field(default_factory=dict)
    _started: float = field(default_factory=lambda: time.monotonic())
    _wants_look: threading.Event = field(default_factory=threading.Event)
    _wants_state: threading.Event = field(default_factory=threading.Event)
    _changed: threading.Condition = field(default_factory=threading.Condition)

    def start(self) -> None:
        for loop in (self._keep_reading, self._keep_looking):
            threading.Thread(target=loop, daemon=True).start()

    def follow(self, project: Project, deployed: Deployed | None = None) -> None:
        """Switches to this project, and to the state that a round has just left."""
        with self._changed:
            self.project = project
            if deployed and deployed.is_complete:
                self._watched, self._update = Watched.of(project, deployed), None
                self._wants_look.set()
            elif self._watched:
                self._watched = replace(self._watched, project=project)
            else:
                self._wants_state.set()

    def follow_update(self, report: Report) -> None:
        """Takes the plan of a running update, unless it is that of another component of the stack."""
        if self._watched and report.addresses.keys() & self._watched.deployed.addresses.keys():
            self._update = report

    @property
    def current(self) -> Look | None:
        """The latest look, unless it is too old to be believed."""
        return None if self._is_stuck else self.latest

    @property
    def is_idle(self) -> bool:
        """Whether the stack has only WorkerPools. The watch of their cluster looks at their nodes."""
        return self._has_only_pools and not self._watched

    @property
    def _silence(self) -> float:
        return time.monotonic() - (look.began + look.seconds if (look := self.latest) else self._started)

    @property
    def _is_stuck(self) -> bool:
        return not self.is_idle and self._silence > self.period + _LONGEST_LOOK

    def findings(self) -> list[Finding]:
        if self._is_stuck:
            fact = f"watch has not been able to look at the cluster for {findings.span(self._silence)}."
            return [Finding(Kind.MONITOR_STUCK, "", f"{fact} Its log tells why.")]
        return look.findings if (look := self.latest) else []

    def wait(self, after: Look | None, seconds: float) -> None:
        """Waits for a newer look than `after`, or for a new reason why there is none."""
        with self._changed:
            if self.latest is after:
                self._changed.wait(seconds)

    def wait_for_first(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.latest or self._failures or self.is_idle, seconds)

    def look(self) -> None:
        if not (watched := self._watched):
            return
        began, previous = time.monotonic(), self.latest
        watched = replace(watched, update=self._update, planned=self.planned)
        seen, spec = watched.look(previous.seen if previous else None), watched.spec
        seen = replace(seen, backup=self._backups(watched))
        found = tasks.all_findings(seen, spec)
        self._log_changes(previous.findings if previous else [], found)
        if state_may_be_old(seen):
            self._wants_state.set()
        with self._changed:
            self.latest = Look(watched, spec, seen, found, began, time.monotonic() - began, time.time())
            self._changed.notify_all()

    def read_state(self) -> None:
        before = self._watched
        if not (project := self.project):
            return
        with reopened(project) as own:
            try:
                deployed = own.deployed()
            except NoCluster:
                if not Deployed.every(own.engine.snapshot(own.stack), POOL_TYPE):
                    raise
                with self._changed:
                    self._has_only_pools = True
                    self._changed.notify_all()
                return
        with self._changed:
            if self._watched is not before:
                return  # A round has meanwhile given a state that may be newer.
            if before and not deployed.is_complete:
                self._watched = replace(before, later=deployed)
            else:
                self._watched = Watched.of(project, deployed)
        if not self.latest or self.latest.seen.is_blind:
            self._wants_look.set()
        if deployed.is_complete:
            with contextlib.suppress(TalostackError):  # A round reports a mistake in the files.
                self.on_state(project, deployed)

    def _backups(self, watched: Watched) -> Backups | None:
        status = self.backups
        # Until the schedule has found a backup or has failed, it may not have listed them yet.
        if not (status.interval and (status.last or status.failures)):
            return None
        age = time.time() - (status.last or watched.deployed.identity.created)
        return Backups(status.interval, status.last or None, age)

    def _log_changes(self, old: list[Finding], new: list[Finding]) -> None:
        before, now = ({(each.kind, each.subject): each for each in found} for found in (old, new))
        for key in (key for key in now if key not in before):
            self.log(f"problem: {now[key].message}")
        for key in (key for key in before if key not in now):
            self.log(f"no longer seen: {' '.join(filter(None, key))}")

    def _keep_looking(self) -> None:
        while True:
            began = time.monotonic()
            self._wants_look.clear()
            with self._surviving("the cluster cannot be looked at"):
                self.look()
            self._wants_look.wait(max(1, began + self.period - time.monotonic()))

    def _keep_reading(self) -> None:
        while True:
            self._wants_state.wait(_STATE_PERIOD)
            self._wants_state.clear()
            with self._surviving("the state cannot be read"):
                self.read_state()
            time.sleep(max(2 * self.period, PERIOD / 2))

    @contextlib.contextmanager
    def _surviving(self, what: str) -> Iterator[None]:
        try:
            yield
            self._failures.pop(what, None)
        except Exception as error:  # Nothing may end the looking.
            # Once the main thread has ended, Python starts no more threads.
            if (cause := described(error)) != self._failures.get(what) and threading.main_thread().is_alive():
                self.log(f"monitor: {what}: {cause}")
            with self._changed:
                self._failures[what] = cause
                self._changed.notify_all()
            self._wants_state.set()


def state_may_be_old(seen: Observation) -> bool:
    """Returns whether an update could explain what was seen: by new CAs, other addresses or a removed node."""
    is_missing = any(node.declared and node.kube is None for node in seen.nodes.values())
    return seen.is_blind or is_missing or bool(seen.annotations.get(ROTATING))


@contextlib.contextmanager
def reopened(project: Project, interrupts: Interrupts | None = None) -> Iterator[Project]:
    """Yields a project that may have been closed, without reading its files again.

    Only the main thread may pass its `interrupts`, as a signal would otherwise wait for another thread's work.
    """
    engine = replace(project.engine, interrupts=interrupts or Interrupts())
    with engine.with_inline_project() if engine.inline_project else contextlib.nullcontext(engine) as own:
        yield replace(project, engine=own)


def described(error: Exception) -> str:
    """Returns only the type of an unexpected error, whose text could hold a secret."""
    return str(error) if isinstance(error, TalostackError | OSError) else type(error).__name__

"""Runs the maintenance tasks that the monitor's looks make due."""

import contextlib
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from talostack.backup.commands import backup as backups
from talostack.errors import Locked
from talostack.operations.monitor import Look, Monitor, described, reopened
from talostack.operations.tasks import TASKS, Task
from talostack.plan.findings import Finding, Kind
from talostack.project.folder import Project
from talostack.project.watched import Watched

Opener = Callable[[], contextlib.AbstractContextManager[Project]]
_LONGEST_PAUSE = 600


def back_off(period: float, failures: int) -> float:
    """Returns the seconds to wait after so many failures in a row."""
    return float(min(period * 2 ** min(failures - 1, 20), _LONGEST_PAUSE)) if failures else 0


@dataclass
class _History:
    failures: int = 0
    """In a row."""
    not_before: float = 0
    """By the monotonic clock. A look from before a task's last run does not show what that run did."""


@dataclass(repr=False, eq=False)
class TaskRuns:
    monitor: Monitor
    dry_run: bool = False
    backup: bool = True
    tasks: Sequence[Task] = field(default_factory=lambda: TASKS)
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By task and result."""
    # The runs beside a round are kept apart, or they could use up every look and starve those between rounds.
    _between: defaultdict[str, _History] = field(default_factory=lambda: defaultdict(_History))
    _beside: defaultdict[str, _History] = field(default_factory=lambda: defaultdict(_History))
    _reported: set[str] = field(default_factory=set)
    _acting: threading.Lock = field(default_factory=threading.Lock)

    def findings(self) -> list[Finding]:
        names = (task.name for task in self.tasks)
        failing = (name for name in names if self._between[name].failures or self._beside[name].failures)
        return [Finding(Kind.TASK_FAILED, name, f"The task {name} fails. The log tells why.") for name in failing]

    def is_any_due(self) -> bool:
        """Whether a task waits for the running round to end. Any thread may ask."""
        return any(True for _ in self._due(self.tasks, self._between))

    def run_due(self, opened: Opener) -> bool:
        """Runs each task that is due, and returns whether one needs a round now."""
        needs_round = False
        with self._acting:
            for task, look in self._due(self.tasks, self._between):
                self._beside[task.name].failures = 0
                with self._counted(task, self._between[task.name]), opened() as project:
                    prepared = self._prepared(project)
                    watched = replace(Watched.of(prepared, prepared.deployed()), planned=self.monitor.planned)
                    needs_round |= not watched.deployed.is_adoption_locked and task.run(prepared, watched, look.seen)
        return needs_round

    def run_beside_round(self) -> None:
        with self._acting:
            for task, look in self._due([task for task in self.tasks if task.during_round], self._beside):
                assert task.during_round
                with self._counted(task, self._beside[task.name]), reopened(look.watched.project) as project:
                    task.during_round(self._prepared(project), look.watched, look.seen)

    @contextlib.contextmanager
    def beside_round(self) -> Iterator[None]:
        """During the block, a thread does what the tasks can do while an update runs."""
        ended, first = threading.Event(), self.monitor.latest

        def keep_running(look: Look | None) -> None:
            while True:
                self.monitor.wait(look, self.monitor.period)
                if ended.is_set():
                    return
                look = self.monitor.latest
                self.run_beside_round()

        threading.Thread(target=keep_running, args=(first,), daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def _prepared(self, project: Project) -> Project:
        variables = backups.update_variables(project, wanted=self.backup)
        return replace(project, engine=project.engine.with_variables(variables))

    def _due(self, tasks: Sequence[Task], histories: Mapping[str, _History]) -> Iterator[tuple[Task, Look]]:
        for task in tasks:
            look, name = self.monitor.current, task.name
            if not look or look.watched.deployed.is_adoption_locked:
                continue
            must_wait = look.began < histories[name].not_before
            try:
                why = task.due(look.seen, look.spec)
            except Exception as error:  # No task may end watch.
                if not must_wait:
                    self._record(task, histories[name], error)
                continue
            if why is None:
                # The next fault must not wait out the back-off of this one.
                self._between[name], self._beside[name] = _History(), _History()
                self._reported.discard(name)
                continue
            if name not in self._reported:
                self._reported.add(name)
                self.monitor.log(f"{name}: {'would run' if self.dry_run else 'due'}: {why}")
            if not (self.dry_run or must_wait):
                yield task, look

    @contextlib.contextmanager
    def _counted(self, task: Task, history: _History) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # No task may end watch.
            self._record(task, history, error)
        else:
            self._record(task, history, None)

    def _record(self, task: Task, history: _History, error: Exception | None) -> None:
        result = "success" if error is None else "locked" if isinstance(error, Locked) else "failure"
        if error:
            self.monitor.log(f"{task.name}: {'waits' if result == 'locked' else 'failed'}: {described(error)}")
        self.counts[task.name, result] += 1
        history.failures = history.failures + 1 if result == "failure" else 0
        history.not_before = time.monotonic() + back_off(self.monitor.period, history.failures)

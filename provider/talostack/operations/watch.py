"""`talostack watch`: converges in rounds, and runs maintenance tasks between them, while a monitor keeps looking.

The component obeys the windows, so a round can start at any time.
"""

import contextlib
import random
import time
from collections.abc import Iterator, Set
from dataclasses import dataclass, field, replace
from typing import NoReturn

from talostack.backup.commands.backup import Schedule
from talostack.errors import BadInput, Locked, TalostackError
from talostack.nodes import giving_way, planned_files
from talostack.nodes.planned_files import Digests
from talostack.operations import projects
from talostack.operations.converge import Outcome, converge, preview
from talostack.operations.metrics import Metrics
from talostack.operations.monitor import PERIOD, reopened
from talostack.operations.task_runs import back_off
from talostack.project.folder import Project, ProjectOptions
from talostack.project.reporter import Reporter

LONGEST_PAUSE = 3600
# Seconds for which changed files must stay the same. An editor, a checkout or a copy may still be writing them.
QUIET = 10
# The most seconds for which the first round waits for the first look, which may make a task due.
_FIRST_LOOK = 30
# Seconds between two checks whether a soak has to give way.
_SOAK_PERIOD = 10


def pause(interval: float, failures: int) -> float:
    """Returns the seconds until the next round. They double with each failure in a row."""
    return float(min(interval * 2 ** min(failures, 20), max(interval, LONGEST_PAUSE)))


def settled(options: ProjectOptions, known: Digests) -> Digests:
    """Returns the files' digests. If they differ from `known`, it first waits until they stop changing."""
    seen, quiet = options.digests(), 0
    if seen == known or not any(seen.values()):
        return seen
    options.log(f"waiting until the files have not changed for {QUIET} s")
    while quiet < QUIET:
        time.sleep(1)
        now = options.digests()
        seen, quiet = now, quiet + 1 if now == seen else 0
    return seen


def watch(
    options: ProjectOptions, reporter: Reporter, metrics: Metrics, *, interval: float, dry_run: bool, backup: bool
) -> NoReturn:
    monitor, tasks = metrics.monitor, metrics.tasks
    monitor.period, monitor.log = min(interval, PERIOD), options.log
    tasks.dry_run, tasks.backup = dry_run, backup
    rounds = Rounds(options, reporter, metrics, Schedule(metrics.backups, options.log), dry_run=dry_run, backup=backup)
    rounds.schedule.start()
    # A long round may change the CAs or the control planes, and the backups have to go on.
    monitor.on_state = rounds.schedule.follow
    with contextlib.suppress(TalostackError, OSError), rounds.opened() as project:  # The first round reports it.
        monitor.follow(project)
    monitor.start()
    rounds.known = settled(options, {})
    monitor.wait_for_first(_FIRST_LOOK)
    timetable = Timetable(interval, monitor.period)
    while True:
        look = monitor.latest
        timetable.notice({(each.kind, each.subject) for each in monitor.findings()})
        if tasks.run_due(rounds.opened_for_task):
            timetable.ask()
        if (left := timetable.next_round - time.monotonic()) > 0:
            monitor.wait(look, left)
        elif result := rounds.run():
            # Files that have changed meanwhile may fix the failure, so they end the back-off.
            seconds = timetable.record(failed=result == "failure" and not planned_files.changed(rounds.known))
            if rounds.is_soaking:
                timetable.ask()
                seconds = max(0, timetable.next_round - time.monotonic())
            count = len(metrics.findings())
            left_over = f"; the monitor sees {count} problem{'s' if count > 1 else ''}" if count else ""
            options.log(f"round: {result}; the next is in {seconds:.0f} s{left_over}")


@dataclass
class Timetable:
    """When the next round starts, by the monotonic clock."""

    interval: float
    period: float
    next_round: float = 0
    _ended: float = 0
    _failures: int = 0
    _is_asked: bool = False
    _asked_failures: int = 0
    _problems: Set[object] = frozenset()

    def notice(self, problems: Set[object]) -> None:
        """Ends the back-off when a problem has gone, as it may be why the rounds failed."""
        if self._failures and self._problems - problems:
            self.ask()
        self._problems = problems

    def ask(self) -> None:
        """Moves the round forward for a task. Only the failures of rounds that a task asked for hold it back."""
        self._is_asked = True
        self.next_round = min(self.next_round, self._ended + back_off(self.period, self._asked_failures))

    def record(self, *, failed: bool) -> float:
        """Records the end of a round, and returns the seconds until the next."""
        self._failures = self._failures + 1 if failed else 0
        self._asked_failures = self._asked_failures + self._is_asked if failed else 0
        # Two runners that meet at the lock may both give way. The jitter keeps them from meeting again.
        seconds = pause(self.interval, self._failures) * random.uniform(0.9, 1.1)
        self._ended, self._is_asked = time.monotonic(), False
        self.next_round = self._ended + seconds
        return seconds


@dataclass(repr=False)
class Rounds:
    options: ProjectOptions
    reporter: Reporter
    metrics: Metrics
    schedule: Schedule
    dry_run: bool = field(kw_only=True)
    backup: bool = field(kw_only=True)
    known: Digests = field(default_factory=dict)
    is_soaking: bool = False
    """Whether the last round cut a canary's soak short, which the next goes on with."""
    _previewed: Digests = field(default_factory=dict)

    @contextlib.contextmanager
    def opened(self) -> Iterator[Project]:
        """Reads the files again, so a `git pull` is enough to change the cluster."""
        with projects.opened(self.options, repair=not self.dry_run) as project:
            if (project.cluster or project.stack) != self.metrics.cluster:
                raise BadInput(f"name: it was {self.metrics.cluster} when watch started. Put it back.")
            yield project

    @contextlib.contextmanager
    def opened_for_task(self) -> Iterator[Project]:
        """Falls back on the files as they last were, because a broken edit must not stop a repair."""
        with contextlib.ExitStack() as stack:
            try:
                project = stack.enter_context(self.opened())
            except (TalostackError, OSError):
                if not (last := self.metrics.monitor.project):
                    raise
                project = stack.enter_context(reopened(last, self.options.interrupts))
            else:
                self._preview_if_edited(project)
            yield project

    def _preview_if_edited(self, project: Project) -> None:
        """Only running a program tells whether it now has a pause or a hold."""
        if project.files is None and project.digests not in (self.known, self._previewed):
            self._previewed = project.digests
            with contextlib.suppress(TalostackError):
                self.metrics.record_plan(preview(project, refresh=False).results[0])

    def run(self) -> str | None:
        """Runs a round, and returns its result. None if it did not start, as the files are changing again."""
        metrics, outcome, self.is_soaking = self.metrics, None, False
        self.known = settled(self.options, self.known)
        try:
            with self.opened() as project:
                if project.digests != self.known:
                    return None
                with metrics.tasks.beside_round(), giving_way.when(self._has_other_work, _SOAK_PERIOD) as soaks:
                    outcome = self._converge(project, soaks.variables)
                self.is_soaking = soaks.gave_way
            errors = outcome.errors
        except (TalostackError, OSError) as error:
            errors = [error if isinstance(error, TalostackError) else TalostackError(str(error))]
            self.options.log(str(error))
        result = "success" if not errors else "locked" if all(isinstance(e, Locked) for e in errors) else "failure"
        metrics.record_round(result, outcome)
        return result

    def _has_other_work(self) -> bool:
        return bool(self.metrics.tasks.is_any_due() or planned_files.changed(self.known))

    def _converge(self, project: Project, variables: dict[str, str]) -> Outcome:
        metrics = self.metrics
        metrics.round_began = time.time()
        metrics.monitor.follow(project)
        if not metrics.certificates:
            metrics.record_certificates(project.find())
        self.schedule.follow(project)
        updated = replace(project, engine=project.engine.with_variables(variables))
        outcome = converge(updated, self.reporter, dry_run=self.dry_run, backup=self.backup, may_create=False)
        metrics.monitor.follow(project, outcome.deployed)
        self.schedule.follow(project, outcome.deployed)
        return outcome

"""When watch runs a maintenance task, and when a task gets its round."""

import contextlib
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from talostack.backup.steps.backup import SKIP
from talostack.errors import BadInput, Locked, TalostackError
from talostack.operations import projects, task_runs, watch
from talostack.operations.metrics import Metrics
from talostack.operations.monitor import Monitor
from talostack.operations.task_runs import TaskRuns
from talostack.operations.tasks import Task
from talostack.project.engine import Engine
from talostack.project.folder import Project, ProjectOptions
from talostack.project.reporter import CLUSTER, StackResult
from talostack.project.watched import Watched
from unit.observations import look, observation

PROJECT = Project(Engine(("pulumi", "3.0.0"), Path(), {}, []), "prod")


class Bench:
    """One task, which ends each run with `outcome`."""

    def __init__(self, monkeypatch):
        self.why, self.outcome, self.ran, self.logged, self.has_run = "a node is dead", False, [], [], threading.Event()
        task = Task("mend", lambda *_: self.why, self._run("between"), during_round=self._run("beside"))
        self.runs = TaskRuns(Monitor(log=self.logged.append), tasks=[task])
        monkeypatch.setattr(Project, "deployed", lambda _: SimpleNamespace(is_adoption_locked=False))
        monkeypatch.setattr(Watched, "of", lambda project, deployed: Watched(project, deployed, None))
        self.look()

    def _run(self, where):
        def run(project, *_):
            self.ran.append(where)
            self.environment = project.engine.environment
            self.has_run.set()
            if isinstance(self.outcome, Exception):
                raise self.outcome
            return self.outcome

        return run

    def look(self, **how):
        self.runs.monitor.latest = look(observation(), **how)
        self.runs.monitor.latest.watched.project = PROJECT

    def run(self):
        return self.runs.run_due(lambda: contextlib.nullcontext(PROJECT))


@pytest.fixture
def bench(monkeypatch):
    return Bench(monkeypatch)


def test_a_task_runs_once_for_each_look_that_makes_it_due(bench):
    bench.outcome, bench.runs.backup = True, False
    assert [bench.run(), bench.run()] == [True, False]
    bench.look()
    bench.run()
    bench.why = None
    bench.look()
    bench.run()
    assert (bench.ran, bench.logged, SKIP in bench.environment) == (
        ["between"] * 2,
        ["mend: due: a node is dead"],
        True,
    )


@pytest.mark.parametrize("how", [{"age": 1000}, {"locked": True}])
def test_nothing_runs_on_an_old_look_or_in_a_locked_adoption(bench, how):
    bench.look(**how)
    bench.run()
    bench.runs.run_beside_round()
    assert bench.ran == []


def test_a_dry_run_only_reports(bench):
    bench.runs.dry_run = True
    bench.run()
    bench.runs.run_beside_round()
    assert (bench.ran, bench.logged, bench.runs.is_any_due()) == ([], ["mend: would run: a node is dead"], False)


@pytest.mark.parametrize(
    ("error", "said"), [(TalostackError("Nova is away"), "Nova is away"), (KeyError("a secret"), "KeyError")]
)
def test_a_failure_is_a_finding_and_backs_off_until_the_work_is_gone(bench, error, said):
    bench.outcome = error
    bench.run()
    bench.look()
    bench.run()
    assert (bench.ran, bench.logged[-1]) == (["between"], f"mend: failed: {said}")
    assert [(each.kind, each.subject) for each in bench.runs.findings()] == [("task-failed", "mend")]
    bench.why = None
    bench.run()
    assert bench.runs.findings() == []
    assert [task_runs.back_off(30, failures) for failures in (0, 1, 2, 10_000)] == [0, 30, 60, 600]


def test_another_runs_lock_is_no_failure(bench):
    bench.outcome = Locked("held")
    bench.run()
    bench.look()
    bench.run()
    assert (bench.runs.counts, bench.runs.findings()) == ({("mend", "locked"): 2}, [])


def test_a_task_runs_beside_a_round_and_again_after_it_on_the_same_look(bench):
    bench.runs.monitor.period = 0.01
    with bench.runs.beside_round():
        assert bench.has_run.wait(60)
    assert bench.runs.is_any_due()
    bench.run()
    assert bench.ran == ["beside", "between"]


def test_a_task_uses_the_files_as_they_last_were_while_they_are_broken(monkeypatch):
    def refuse(*_, **__):
        raise BadInput("cluster.yaml: it is not YAML")

    monkeypatch.setattr(projects, "opened", refuse)
    options, metrics = ProjectOptions(Path(), {}), Metrics("prod")
    metrics.monitor.project = replace(PROJECT, engine=replace(PROJECT.engine, inline_project=Path("removed")))
    with watch.Rounds(options, None, metrics, None, dry_run=False, backup=True).opened_for_task() as project:
        assert (project.stack, project.engine.workdir.is_dir()) == ("prod", True)
        assert project.engine.interrupts is options.interrupts


def test_an_edited_program_is_previewed_once_before_a_task_even_if_it_is_broken(tmp_path, monkeypatch):
    def preview(*_, **__):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return SimpleNamespace(results=[StackResult(CLUSTER, report=answer)])

    def open_twice_after_an_edit(code):
        (tmp_path / "__main__.py").write_text(code)
        for _ in range(2):
            with rounds.opened_for_task():
                pass

    engine, answers = replace(PROJECT.engine, folder=tmp_path), ["paused", TalostackError("a syntax error")]
    monkeypatch.setattr(projects, "opened", lambda *_, **__: contextlib.nullcontext(Project(engine, "prod")))
    monkeypatch.setattr(watch, "preview", preview)
    rounds = watch.Rounds(None, None, Metrics("prod"), None, dry_run=False, backup=True)
    open_twice_after_an_edit("paused = True")
    open_twice_after_an_edit("paused = (")
    assert (answers, rounds.metrics.monitor.planned) == ([], "paused")


def test_a_task_gets_its_round_despite_the_back_off_but_not_again_and_again(monkeypatch):
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: 0))
    timetable, starts = watch.Timetable(300, 30), []
    assert [timetable.record(failed=True) for _ in range(5)][-1] > 3000
    for failed in (True, True, True, False, False):
        timetable.ask()
        starts.append(timetable.next_round)
        timetable.record(failed=failed)
    assert starts == [0, 30, 60, 120, 0]


@pytest.mark.parametrize(("failed", "later", "at_once"), [(True, "b", True), (True, "abc", False), (False, "", False)])
def test_a_problem_that_has_gone_ends_the_back_off(monkeypatch, failed, later, at_once):
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: 0))
    timetable = watch.Timetable(300, 30)
    timetable.notice(set("ab"))
    timetable.record(failed=failed)
    timetable.notice(set(later))
    assert (timetable.next_round == 0) == at_once

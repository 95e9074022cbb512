"""The updates that `converge` adds for spare nodes, and what they may delete without asking."""

import pytest

from talostack.errors import NotConfirmed
from talostack.nodes.reporting import Report
from talostack.operations import converge
from talostack.plan.summary import Summary
from talostack.project.events import STEP, Change, Transcript
from talostack.project.folder import Project
from talostack.project.reporter import Reporter
from talostack.project.stacks import Run
from talostack.sources import table
from unit.operations.test_runs import Agreeing, Engine, project_of

SPARE = "prod-general-spare1"
ROLL = [Change("create", "a:b:Instance", f"{SPARE}-server"), Change("replace", "a:b:Instance", "old", deletes=True)]
REMOVAL = [Change("delete", STEP, SPARE, deletes=True), Change("delete", "a:b:Volume", f"{SPARE}-volume-a", True)]


class Rolling(Engine):
    """Each update takes the next list of changes, and asks for another while there is one."""

    def __init__(self, *updates):
        super().__init__()
        self.updates = list(updates)

    def _transcript(self, changes, needs_update):
        summary = Summary(True, {}, [], [], [], {}, spares=[SPARE], needs_update=needs_update)
        return Transcript(str, changes=changes, reports={"prod": Report(summary, None, {}, "")})

    def preview(self, *_, **__):
        return self._transcript(self.updates[0], False)

    def up(self, *_, **__):
        return self._transcript(self.updates.pop(0), bool(self.updates))


class Once(Agreeing):
    def for_second_plan(self):
        return Reporter()


def run(engine, monkeypatch, dry_run=False):
    monkeypatch.setattr(table, "commands", list)
    monkeypatch.setattr(Project, "record_name", lambda _: None)
    project = project_of(engine)
    return converge._cluster(project, Run(engine, Once(), dry_run), engine.snapshot("prod"), project.find())


def test_the_removal_follows_at_once_and_needs_no_confirmation(monkeypatch):
    result = run(Rolling(ROLL, REMOVAL), monkeypatch)
    assert (result.state, result.changes, result.deletions) == ("updated", ROLL + REMOVAL, ["replace Instance old"])


def test_the_first_confirmation_covers_nothing_else_that_the_second_plan_deletes(monkeypatch):
    other = Change("delete", "a:b:Instance", f"{SPARE}0-server", deletes=True)
    with pytest.raises(NotConfirmed, match=f"to: delete Instance {SPARE}0-server"):
        run(Rolling(ROLL, [*REMOVAL, other]), monkeypatch)


@pytest.mark.parametrize(("dry_run", "left"), [(False, 6), (True, 9)])
def test_it_does_not_go_on_without_end_or_in_a_dry_run(monkeypatch, dry_run, left):
    run(engine := Rolling(*[REMOVAL] * 9), monkeypatch, dry_run)
    assert len(engine.updates) == left

"""Whose answer covers a pod or a local volume."""

from types import SimpleNamespace

import pytest

from talostack import codec
from talostack.cli.reporters import Journal, Terminal
from talostack.errors import NotConfirmed
from talostack.nodes.reporting import Report
from talostack.nodes.tasks import Endpoints, SessionSettings
from talostack.plan import losses
from talostack.plan.summary import Summary
from talostack.project.events import Change, Transcript
from talostack.project.programs import Program
from talostack.project.reporter import StackResult
from talostack.project.stacks import Run
from talostack.project.state import Snapshot

SETTINGS = SessionSettings(Endpoints([], [], "", "v1.12.6"))
ASKED = losses.of_pod("w1", "default/notebook", "uid-1", "which has no controller")
ALLOWED = losses.of_pod("w1", "ci/runner", "uid-2", "which has no controller").under(["pod/ci/*"])


def confirmed_by(reporter):
    report = Report(Summary(True, {}, ["w1: upgrade"], [], [], {}, [ASKED, ALLOWED]), SETTINGS, {}, "")
    plan = Transcript(str, changes=[Change("update", "a:b:Thing", "w1")])
    plan.reports["prod"], given = codec.decode(Report, codec.encode(report)), []
    engine = SimpleNamespace(preview=lambda *_, **__: plan, up=lambda *its, **_: given.extend(its[3]) or plan)
    engine.with_variables = lambda _: engine
    Run(engine, reporter, False).update(StackResult("cluster"), "prod", Program(dict), Snapshot())
    return given


def test_converge_asks_about_what_no_input_allows_and_a_yes_covers_just_that(capsys):
    with pytest.raises(NotConfirmed, match=r"to:\n  - end the pod default/notebook, which has no controller, on w1$"):
        confirmed_by(Terminal())
    assert "w1: end the pod ci/runner, which has no controller (allowed)" in capsys.readouterr().out
    assert confirmed_by(Terminal(yes=True)) == [ASKED.mark]


@pytest.mark.parametrize("yes", [False, True])
def test_watch_goes_on_to_the_safe_work_and_confirms_no_loss(yes):
    assert confirmed_by(Journal(yes, metrics=SimpleNamespace(record_plan=lambda _: None))) == []

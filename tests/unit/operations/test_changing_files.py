"""Files that are written while watch or converge runs, and what a --yes cannot answer."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from talostack.cli.reporters import Journal, Terminal
from talostack.errors import NotConfirmed, TalostackError
from talostack.nodes import leave, planned_files
from talostack.nodes.reporting import Report
from talostack.operations import watch
from talostack.operations.validate import read_files
from talostack.plan.losses import Loss
from talostack.plan.summary import Summary
from talostack.project.folder import ProjectOptions
from talostack.project.reporter import StackResult
from talostack.project.stacks import Run
from unit.nodes.test_consent import W1, api, delete_step, session  # noqa: F401

CLUSTER, SECRETS = Path("cluster.yaml"), Path("secrets.yaml")
CUT = "name: prod\n"
WHOLE = CUT + "workers: {}\n"


@pytest.fixture
def planned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CLUSTER.write_text(WHOLE, encoding="utf-16")
    digests = read_files(CLUSTER).digests
    monkeypatch.setenv(*planned_files.as_variables(digests).popitem())
    return digests


def settled(monkeypatch, known, writes):
    """`writes` go by the second. Returns what was settled on, and after how many."""
    slept = []

    def sleep(seconds):
        slept.append(seconds)
        if write := writes.get(sum(slept)):
            write()

    monkeypatch.setattr(watch, "time", SimpleNamespace(sleep=sleep))
    return watch.settled(ProjectOptions(Path(), {}), known), sum(slept)


def test_files_that_are_as_in_the_last_round_cost_no_wait(planned, monkeypatch):
    assert settled(monkeypatch, planned, {}) == (planned, 0)


def test_a_cut_file_is_waited_out_and_each_write_starts_the_wait_again(planned, monkeypatch):
    CLUSTER.write_text(CUT)
    writes = {4: lambda: CLUSTER.write_text(WHOLE), 9: SECRETS.touch, 12: SECRETS.unlink}
    assert settled(monkeypatch, planned, writes) == (planned, 12 + watch.QUIET)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda: CLUSTER.write_text(CUT), "cluster.yaml"),
        (lambda: CLUSTER.write_bytes(b"\xff"), "cluster.yaml"),
        (CLUSTER.unlink, "cluster.yaml"),
        (SECRETS.touch, "secrets.yaml"),
    ],
)
def test_a_yes_holds_only_while_the_files_are_the_same(planned, change, name):
    runs = [Run(None, each, False, files=planned) for each in (Terminal(yes=True), Journal(yes=True, metrics=None))]
    CLUSTER.write_text(WHOLE)
    for run in runs:
        run.confirm(["remove the add-on flux"])
    change()
    for run in runs:
        with pytest.raises(TalostackError, match=f"^{name} changed after the plan"):
            run.confirm(["remove the add-on flux"])


def test_a_file_that_changes_during_the_drain_keeps_the_node(planned, api):  # noqa: F811
    api.after_cordon = lambda: CLUSTER.write_text(CUT)
    with pytest.raises(TalostackError, match="nothing more is removed"):
        leave.remove(session(), W1)
    assert ("PATCH", "w1") in api.writes
    assert ("DELETE", "w1") not in api.writes


def test_it_keeps_the_server_of_a_node_that_has_left_already(planned, api, monkeypatch):  # noqa: F811
    monkeypatch.setattr(api, "node", lambda _: None)
    delete_step(session())
    CLUSTER.write_text(CUT)
    with pytest.raises(TalostackError, match="nothing more is removed"):
        delete_step(session())


@pytest.mark.parametrize("reporter", [Terminal(), Terminal(yes=True), Journal(yes=True, metrics=None)])
def test_without_a_person_only_a_name_answers_for_a_pool(reporter):
    def part(loss):
        return StackResult("cluster", report=Report(Summary(True, {}, [], [], [], {}, [loss]), None, {}, ""))

    loss = Loss("w1", "pool/web", "empty the pool web", "mark")
    with pytest.raises(NotConfirmed, match="--allow-loss pool/web"):
        reporter.losses_to_confirm(part(loss))
    assert reporter.losses_to_confirm(part(loss.under(["pool/web"]))) == []

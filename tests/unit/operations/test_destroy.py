"""The order of a destroy, on an engine that only records its calls."""

import contextlib
import json
from pathlib import Path

import pytest

from talostack.backup.commands import backup
from talostack.backup.steps import backup as step
from talostack.errors import BadInput, NotConfirmed, TalostackError
from talostack.nodes import destroy_check
from talostack.operations import destroy
from talostack.project import leasing
from talostack.project.deployed import Deployed
from talostack.project.files import Files
from talostack.project.folder import Project
from talostack.project.reporter import Reporter
from unit.nodes.test_stored_formats import IDENTITY
from unit.operations import test_runs

CHILD = {"id": "1", "parent": "u::p::t::prod"}
INPUTS = {
    "openstack": {"network": {"name": "shared"}, "api": {"floatingIp": "192.0.2.9"}, "ingress": {"floatingIp": "new"}},
    "workers": {"db": {"extraNetworks": {"san": {"network": "storage"}}}},
}
CLUSTER = [
    test_runs.CLUSTER[0] | {"outputs": {"talosconfig": "x", "declarationForBackups": json.dumps(INPUTS)}},
    test_runs.CLUSTER[1],
    test_runs.STEP | {"urn": "secrets", "inputs": {"create": "secrets"}, "outputs": {"stdout": IDENTITY}},
    CHILD | {"type": "a:b:Network", "urn": "u::p::t::prod-network", "protect": True},
    CHILD | {"type": "a:b:Volume", "urn": "u::p::t::prod-db-1-data", "retainOnDelete": True},
    CHILD | {"type": "a:b:Instance", "urn": "u::p::t::prod-db-1-server"},
]


class Engine(test_runs.Engine):
    def __init__(self):
        super().__init__("a")
        self.state["prod"], self.environment = CLUSTER, {"PULUMI_CONFIG_PASSPHRASE": "that of the state"}
        self.answers, self.logged = True, []
        self.log = self.logged.append

    def unprotect(self, stack):
        self._record("unprotect", stack)

    def with_variables(self, variables):
        self.next_variables = variables
        return self

    def destroy(self, stack, _):
        self.variables = self.next_variables
        self._record("destroy", stack)


@pytest.fixture
def engine(monkeypatch):
    engine = Engine()
    monkeypatch.setattr(Deployed, "session", lambda *_: None)
    monkeypatch.setattr(leasing, "held", lambda *_, **__: contextlib.nullcontext(lambda: None))
    monkeypatch.setattr(backup, "_contents", lambda *_: None)
    monkeypatch.setattr(step, "is_possible", lambda _: engine.answers)
    monkeypatch.setattr(step, "take", lambda _, order, __: engine._record("back up to", order.place))
    return engine


def run(engine, inputs=None, reporter=test_runs.Agreeing, **flags):
    files = Files(Path("cluster.yaml"), {"name": "prod"} | (inputs or {}), frozenset())
    return destroy.destroy(Project(engine, "prod", files), reporter(), **flags)


@pytest.mark.parametrize(("inputs", "place"), [({}, ".talostack-backups"), ({"backup": {"to": "mine"}}, "mine")])
def test_it_backs_up_removes_the_add_ons_and_only_then_lifts_the_protection(engine, inputs, place):
    assert not run(engine, inputs).errors
    assert engine.done == [f"back up to {place}", "destroy prod.a", "unprotect prod", "destroy prod"]
    assert engine.variables.keys() == {destroy_check.CONFIRMED, step.SKIP, destroy_check.LEASE_HELD}


def test_the_question_follows_a_list_of_what_stays(engine):
    with pytest.raises(NotConfirmed, match="delete Instance prod-db-1-server") as question:
        run(engine, reporter=Reporter)
    (staying,) = engine.logged
    for message in ("Volume prod-db-1-data", "network shared", "network storage", "IP 192.0.2.9", "claims", "backup"):
        assert message in staying
    assert ("Volume" in str(question.value), "Instance" in staying, "new" in staying) == (False, False, False)
    assert engine.done == []


@pytest.mark.parametrize(
    ("value", "message"), [(True, "Delete that line"), ("yes", "Delete that"), ("maybe", "true or false")]
)
def test_it_refuses_while_the_file_asks_for_protection(engine, value, message):
    with pytest.raises(BadInput, match=message):
        run(engine, {"deletionProtection": value})
    assert engine.done == []


def test_an_add_on_that_stays_leaves_the_cluster_protected(engine):
    engine.failing = {"prod.a"}
    assert run(engine).errors
    assert "unprotect prod" not in engine.done


@pytest.mark.parametrize("way_out", [{"backup": False}, {"inputs": {"rollout": {"backup": False}}}])
@pytest.mark.parametrize("obstacle", ["place", "key"])
def test_a_backup_that_cannot_be_taken_stops_it_and_each_way_out_works(engine, obstacle, way_out):
    engine.failing, engine.environment = {".talostack-backups"}, {} if obstacle == "key" else engine.environment
    with pytest.raises(TalostackError, match="give --no-backup"):
        run(engine)
    assert engine.done == []
    run(engine, **way_out)
    assert engine.state == {}


def test_that_an_unreachable_cluster_gives_no_backup_is_part_of_the_question(engine):
    engine.answers, engine.environment = False, {}
    with pytest.raises(NotConfirmed, match="go without a last backup"):
        run(engine, reporter=Reporter)
    run(engine)
    assert engine.done == ["destroy prod.a", "unprotect prod", "destroy prod"]

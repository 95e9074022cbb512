"""Two steps that claim their nodes at the same moment, where only one may go down."""

from dataclasses import replace

import pytest

from talostack.clients.http import HttpError
from talostack.errors import TalostackError
from talostack.nodes import maintenance, tasks
from talostack.nodes.session import Session
from talostack.plan.observed import KubeNode
from talostack.plan.stored import CORDONED, MAINTENANCE, MachineSpec, Record
from talostack.spec.bundle import KeyPair
from unit.sessions import session_settings

W1 = tasks.Target("w1", "10.0.0.1", control_plane=False)


class Api:
    def __init__(self):
        record = Record("server", "", MachineSpec(), (), (), (), None)
        self.all = {name: KubeNode(name, ready=True, record=record) for name in ("w1", "w2")}
        self.after_patch = lambda: None

    def nodes(self):
        return dict(self.all)

    def node(self, name):
        return self.all[name]

    def change(self, name, **fields):
        self.all[name] = replace(self.all[name], **fields)

    def claim(self, name):
        self.change(name, unschedulable=True, maintenance=CORDONED)

    def patch_node(self, node, patch, annotations):
        cordoned = bool(patch["spec"]["unschedulable"])
        self.change(node.name, unschedulable=cordoned, maintenance=annotations[MAINTENANCE])
        after, self.after_patch = self.after_patch, lambda: None
        after()


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(Session, "kubernetes", answers := Api())
    monkeypatch.setattr(maintenance.consent, "require", lambda *_: None)
    monkeypatch.setattr(maintenance, "drain", lambda *_: None)
    monkeypatch.setattr(maintenance.awaited_pods, "record", lambda *_: None)
    return answers


def cordon_and_drain(limit=1, **more):
    settings = session_settings(1, max_unavailable=limit, **more)
    maintenance.cordon_and_drain(Session(tasks.Access("prod", KeyPair("", ""), settings), print), W1)


def assert_gives_way(api):
    with pytest.raises(TalostackError, match="w2 is out of service"):
        cordon_and_drain()
    assert (api.all["w1"].unschedulable, api.all["w1"].maintenance) == (False, None)


def test_a_cordon_whose_answer_is_lost_still_gives_way_to_a_rival(api):
    def lose_the_answer():
        api.claim("w2")
        raise HttpError("the connection was reset")

    api.after_patch = lose_the_answer
    assert_gives_way(api)


@pytest.mark.parametrize("is_cordoned", [True, False], ids=["as it was left", "uncordoned by hand"])
def test_so_does_the_claim_of_a_killed_run(api, is_cordoned):
    api.change("w1", unschedulable=is_cordoned, maintenance=CORDONED)
    api.claim("w2")
    assert_gives_way(api)


@pytest.mark.parametrize(("ready", "limit"), [(True, 2), (False, 1)], ids=["there is room", "it is down already"])
def test_such_a_claim_stands_where_it_does_no_harm(api, ready, limit):
    api.claim("w1")
    api.claim("w2")
    api.change("w1", ready=ready)
    cordon_and_drain(limit)
    assert api.all["w1"].unschedulable


def test_a_node_that_is_being_rebuilt_counts_against_its_own_pools_limit(api):
    api.change("w1", labels={"talostack.io/pool": "db"})
    with pytest.raises(TalostackError, match="w3 is out of service, and the limit of the pool db is reached"):
        cordon_and_drain(5, pool_limits={"db": 1}, expected={"w3": False}, pools={"w3": "db"})
    cordon_and_drain(1, pool_limits={"db": 1}, expected={"w3": False})
    assert api.all["w1"].unschedulable

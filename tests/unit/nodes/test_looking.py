"""Looking at a cluster of which parts are silent, and recording Events. Kubernetes is a loopback server."""

import json
from datetime import UTC, datetime, timedelta
from email.utils import formatdate

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519

from talostack.clients.kubernetes import Kubernetes
from talostack.clients.talos.api import Talos
from talostack.clients.talos.talosctl import TalosError
from talostack.machineconfig import credentials
from talostack.nodes import etcd, events, looking
from talostack.nodes.session import Session
from talostack.nodes.tasks import Access
from talostack.plan.etcd import Etcd
from talostack.plan.observation import Expectation, ObservedNode
from unit.sessions import session_settings

CA = credentials.self_signed(ed25519.Ed25519PrivateKey.generate(), datetime.now(UTC))
CONTROL_PLANES = ["a", "b", "c"]
EVENTS = "/api/v1/namespaces/default/events"


class Cluster:
    """Each node's address is its name."""

    def __init__(self, web, monkeypatch):
        self.web, self.logged, self.exchanges, self.etcd_reads = web, [], [], []
        self.silent, self.isolated = set(), set()
        settings = session_settings(1, talos=CONTROL_PLANES, control_planes=CONTROL_PLANES, kubernetes_url=web.url)
        self.session = Session(Access("test", CA, settings), self.logged.append)
        self.session.talos = Talos(None, "")
        client = credentials.talos_client(CA, datetime.now(UTC), timedelta(hours=1))
        self.session.kubernetes = Kubernetes([web.url], CA.crt, client)
        monkeypatch.setattr(Talos, "stages", lambda talos, nodes: self._stages(talos.endpoint or "a", nodes))
        monkeypatch.setattr(Talos, "status", self._refuse)
        monkeypatch.setattr(etcd, "read", self._read_etcd)

    def _stages(self, endpoint, nodes):
        self.exchanges += [nodes] if nodes else []
        reached = [each for each in nodes if each == endpoint or not {each, endpoint} & self.isolated]
        return {each: "running" for each in reached if not {each, endpoint} & self.silent}

    def _refuse(self, _):
        raise TalosError("connection refused")

    def _read_etcd(self, session, silent):
        self.etcd_reads.append((session.endpoints.talos, session.endpoints.control_planes, silent))
        if len(silent) > 1:
            raise TalosError("no leader")
        return Etcd()

    def look(self, workers=("w",), not_ready=(), kubernetes=True):
        def item(name):
            status = "Unknown" if name in not_ready else "True"
            ready = {"type": "Ready", "status": status, "lastTransitionTime": "2001-01-01T00:00:00Z"}
            return {"metadata": {"name": name, "resourceVersion": "1"}, "status": {"conditions": [ready]}}

        names = [*CONTROL_PLANES, *workers]
        nodes = json.dumps({"items": list(map(item, names)), "metadata": {}}).encode()
        pages = {"/api/v1/nodes?limit=500&continue=": nodes, "/api/v1/namespaces/kube-system": b'{"metadata": {}}'}
        self.web.pages = pages if kubernetes else {}
        expected = Expectation({name: ObservedNode(name, name, name in CONTROL_PLANES) for name in names})
        return looking.look(self.session, lambda: self.session.kubernetes, expected, None)


@pytest.fixture
def cluster(web, monkeypatch):
    return Cluster(web, monkeypatch)


def answers(seen):
    return {name: node.answers for name, node in seen.nodes.items()}


def test_the_api_servers_clock_says_how_long_a_node_has_been_down(cluster, monkeypatch):
    then = datetime(2001, 1, 1, 0, 7, tzinfo=UTC).timestamp()
    monkeypatch.setattr(cluster.web.RequestHandlerClass, "date_time_string", lambda _: formatdate(then, usegmt=True))
    seen = cluster.look(not_ready=["w"])
    assert (seen.time, seen.nodes["w"].down_for, seen.nodes["a"].down_for) == (then, 420, None)


def test_an_endpoint_that_is_cut_off_from_the_others_makes_none_of_them_look_dead(cluster):
    cluster.isolated = {"a"}
    assert set(answers(cluster.look()).values()) == {True}
    assert cluster.etcd_reads == [(["b"], CONTROL_PLANES, [])]


def test_etcd_is_not_kept_waiting_for_a_dead_member(cluster):
    cluster.silent = {"a"}
    assert answers(cluster.look()) == {"a": False, "b": True, "c": True, "w": True}
    assert cluster.etcd_reads == [(["b"], ["b", "c"], ["a"])]


def test_talos_tells_of_a_lost_quorum_while_kubernetes_is_silent(cluster):
    cluster.silent = {"a", "b"}
    seen = cluster.look(kubernetes=False)
    assert (bool(seen.kubernetes_problem), seen.talos_problem, seen.nodes["w"].answers) == (True, "", True)
    assert [(each.name, each.votes) for each in seen.etcd.members] == [(name, False) for name in CONTROL_PLANES]


def test_no_node_is_called_silent_while_no_endpoint_answers(cluster):
    cluster.silent = set(CONTROL_PLANES)
    seen = cluster.look(not_ready=["w"])
    assert ("refused" in seen.talos_problem, set(answers(seen).values())) == (True, {None})
    assert seen.nodes["w"].down_for


def test_500_nodes_take_as_many_exchanges_as_one(cluster):
    workers = [f"w{n}" for n in range(497)]
    cluster.silent = set(workers[:50])
    seen = cluster.look(workers, not_ready=workers[:50])
    assert [name for name in workers if not seen.nodes[name].answers] == workers[:50]
    assert (sorted(map(len, cluster.exchanges)), len(cluster.web.requests)) == ([53, 53, 53, 447], 2)


@pytest.mark.parametrize(("node", "about"), [("w", ("Node", "w")), (None, ("Namespace", "kube-system"))])
def test_an_event_says_why(cluster, node, about):
    cluster.web.pages = {EVENTS: b"{}"}
    events.record(cluster.session, "Rebooted", "It hung. " * 500, node=node, warning=True)
    [event] = [json.loads(body) for _, _, body in cluster.web.requests]
    assert (event["involvedObject"]["kind"], event["involvedObject"]["name"]) == about
    assert (event["reason"], event["type"], len(event["message"])) == ("Rebooted", "Warning", 1024)


@pytest.mark.parametrize(("status", "attempts", "warnings"), [(500, 2, 1), (409, 1, 0)])
def test_an_event_never_fails_the_work(cluster, status, attempts, warnings):
    cluster.web.pages = {EVENTS: (status, {}, b"{}")}
    events.record(cluster.session, "Rebooted", "It hung.")
    assert (len(cluster.web.requests), len(cluster.logged)) == (attempts, warnings)

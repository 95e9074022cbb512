"""What Talostack itself asks of Nova, and what it says of the servers that Nova lists."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from talostack.clients.http import HttpError
from talostack.errors import TalostackError
from talostack.nodes import waiting
from talostack.nodes.tasks import Target
from talostack.plan.observed import KubeNode, ObservedCluster
from talostack.plan.stored import CORDONED, MachineSpec, Record
from talostack.resources import commands
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.resources.observations import ServerObservations
from talostack.sources.openstack.rules.servers import Flavor, NovaServer
from talostack.sources.openstack.steps import server_change
from talostack.spec.nodes import declared_nodes
from unit.declarations import WITH_WORKER, WORKER, declare

MEDIUM, LARGE = Flavor("medium", 2, 4096, 40, "id-of-medium"), Flavor("large", 4, 8192, 80, "id-of-large")
SERVER = NovaServer("id", WORKER, MEDIUM, volumes=frozenset({"logs"}))


def observed(servers, maintenance=None):
    def listing(_):
        if isinstance(servers, Exception):
            raise servers
        return servers

    node = declared_nodes(declare(WITH_WORKER).spec)[-1]
    survey = SimpleNamespace(api=SimpleNamespace(servers=listing), nodes=[node], flavors={node.pool_name: MEDIUM})
    observations = ServerObservations(survey, [], "cluster")
    seen = KubeNode(WORKER, record=Record("id", "", MachineSpec("medium")), maintenance=maintenance)
    return observations, node, asyncio.run(observations.probe(ObservedCluster({WORKER: seen}, (), {}))).servers[WORKER]


@pytest.mark.parametrize(("is_early", "asked"), [(True, 1), (False, 2)])
def test_only_a_listing_that_was_begun_early_serves_every_probe(is_early, asked):
    calls = []
    api = SimpleNamespace(servers=lambda tags: calls.append(tags) or [SERVER])
    observations = ServerObservations(SimpleNamespace(api=api, nodes=[]), [], "cluster")

    async def look_twice():
        if is_early:
            observations.list_early()
        for _ in range(2):
            await observations.probe(ObservedCluster({}, (), {}))
            assert observations.listed == [SERVER]

    asyncio.run(look_twice())
    assert len(calls) == asked


@pytest.mark.parametrize(
    ("servers", "words"),
    [
        ([replace(SERVER, status="ERROR")], f"is in ERROR. `openstack server show {WORKER}` tells why"),
        ([replace(SERVER, status="SUSPENDED")], f"`openstack server resume {WORKER}`"),
        ([replace(SERVER, status="VERIFY_RESIZE", flavor=LARGE)], f"`openstack server resize revert {WORKER}`"),
        ([replace(SERVER, flavor=LARGE)], f"{WORKER} was resized by hand to large, and cannot go back to medium"),
        (HttpError("503"), "Nova does not list the servers (503)"),
    ],
)
def test_what_no_update_repairs_is_a_finding_and_no_work(servers, words):
    observations, node, facts = observed(servers)
    [finding] = list(observations.findings())
    assert words in finding
    assert (facts.flavor, observations.flavor_to_record(node, "id")) == ("", "medium")


def test_an_unreachable_cluster_whose_servers_cannot_be_listed_is_left_alone():
    silent = SimpleNamespace(live=None, is_new_cluster=False)
    (problem,) = asyncio.run(observed(HttpError("Nova answers 503"))[0].review(silent, []))
    assert ("Nova answers 503" in problem.cause, problem.warning) == (True, False)


def test_what_an_update_repairs_is_no_finding():
    assert list(observed([replace(SERVER, status="ERROR", has_started=False)])[0].findings()) == []
    assert list(observed([replace(SERVER, status="VERIFY_RESIZE")], CORDONED)[0].findings()) == []
    observations, _, facts = observed([replace(SERVER, flavor=replace(LARGE, disk_gb=40))])
    assert (list(observations.findings()), facts.flavor) == ([], "large")


class Nova:
    def __init__(self, server, refuses=None):
        self.now, self.refuses, self.done = server, refuses, []

    def _do(self, what, **change):
        if what == self.refuses:
            raise HttpError("403 (over quota)", 403)
        self.done.append(what)
        self.now = replace(self.now, **change)

    def find_server(self, _):
        return self.now

    def volume_status(self, _):
        return "in-use"

    def detach_volume(self, _, volume):
        self._do("detach", volumes=self.now.volumes - {volume})

    def act(self, _, action, arguments=None):
        actions = {"os-stop": self.stop, "os-start": self.start, "resize": self.resize, "confirmResize": self.confirm}
        actions[action]()

    def stop(self):
        self._do("stop", status="SHUTOFF")

    def start(self):
        self._do("start", status="ACTIVE")

    def resize(self):
        self._do("resize", status="VERIFY_RESIZE", flavor=LARGE)

    def confirm(self):
        self._do("confirm", status="ACTIVE")


@pytest.fixture
def run(monkeypatch):
    def until(what, attempt, _=None):
        return waiting.until(print, what, 5, attempt)

    def run(nova, flavor=None, volumes=(), resumes=False):
        monkeypatch.setattr(server_change.ServerChange, "_drain", lambda _: nova.done.append("drain"))
        monkeypatch.setattr(server_change.health, "wait_until_serving", lambda *_: None)
        monkeypatch.setattr(server_change.maintenance, "uncordon", lambda *_: nova.done.append("uncordon"))
        session = SimpleNamespace(log=print, until=until, retry=until)
        server_change.ServerChange(nova, session, Target(WORKER, "", False), "id").run(flavor, volumes, resumes=resumes)
        return nova.done

    return run


def test_a_volume_comes_off_a_server_that_is_drained_and_shut_down(run):
    assert run(Nova(SERVER), volumes=["logs"]) == ["drain", "stop", "detach", "start"]


def test_work_that_is_done_drains_nothing(run):
    assert run(Nova(SERVER), MEDIUM, ["gone"]) == []


def test_work_that_was_cut_off_goes_on_where_it_stopped(run):
    assert run(Nova(replace(SERVER, status="SHUTOFF")), volumes=["logs"], resumes=True) == ["detach", "start"]
    assert run(Nova(replace(SERVER, status="VERIFY_RESIZE", flavor=LARGE)), LARGE, resumes=True) == ["confirm"]


@pytest.mark.parametrize("seen", ["ACTIVE", "VERIFY_RESIZE"])
def test_the_cloud_may_confirm_a_resize_before_it_is_seen_or_before_we_do(run, seen):
    class Quick(Nova):
        def resize(self):
            self._do("resize", status=seen, flavor=LARGE)

        def confirm(self):
            self.now = replace(self.now, status="ACTIVE")
            raise HttpError("409", 409)

    assert run(Quick(SERVER), LARGE) == ["drain", "resize"]


def test_a_failed_server_is_not_drained_for_a_resize(run):
    with pytest.raises(TalostackError, match="is in ERROR"):
        run(nova := Nova(replace(SERVER, status="ERROR")), LARGE)
    assert nova.done == []


def test_after_a_refusal_the_node_runs_and_is_given_back(run):
    with pytest.raises(TalostackError, match=r"Nova refused to resize .*over quota"):
        run(nova := Nova(SERVER, refuses="resize"), LARGE, ["logs"])
    assert nova.done == ["drain", "stop", "detach", "start", "uncordon"]


def test_an_expired_token_is_renewed(monkeypatch):
    def request(api, *_):
        if api.token != "new":
            raise HttpError("401", 401)
        return {"volume": {"status": "available"}}

    monkeypatch.setattr(Cloud, "_request", request)
    api = Cloud("old", "project", {}, None)
    api.renew_token = lambda: "new"
    assert api.volume_status("id") == "available"


def test_outside_a_preview_a_step_without_its_task_is_refused_in_plain_words():
    with pytest.raises(TalostackError, match=f"The step {WORKER} cannot run"):
        commands.Launcher.step(None, WORKER, "converge", None, reason="join")

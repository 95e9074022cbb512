"""What the monitor follows, and that `check` reports what it sees."""

import contextlib
import json
import time
from dataclasses import replace
from datetime import timedelta

import pytest
import yaml

from talostack import codec
from talostack.backup.commands import backup
from talostack.backup.rules.schedule import SCHEDULED, Series
from talostack.errors import TalostackError
from talostack.nodes import looking, tasks
from talostack.nodes.reporting import DECLARATION, SETTINGS_OUTPUT, Report
from talostack.operations import health
from talostack.operations.metrics import Metrics
from talostack.operations.monitor import Monitor, state_may_be_old
from talostack.plan.stored import ROTATING
from talostack.plan.summary import Summary
from talostack.project import stops
from talostack.project.deployed import Deployed
from talostack.project.engine import Engine
from talostack.project.events import STEP
from talostack.project.files import Files
from talostack.project.folder import NoCluster, Project
from talostack.project.state import Resource, Snapshot
from talostack.project.watched import Watched
from talostack.spec.children import Child, Verb
from talostack.spec.parse import parse
from talostack.spec.tokens import CLUSTER_TYPE, POOL_TYPE
from unit.declarations import SMALLEST, WITH_WORKER, WORKER, merged
from unit.observations import DEAD, node, observation
from unit.sessions import session_settings

DECLARED = SMALLEST | WITH_WORKER
CLUSTER_ID = "0123456789abcdef"


def settings(*endpoints):
    return session_settings(60, talos=list(endpoints), control_planes=list(endpoints), kubernetes_url="https://vip")


def report(addresses, *endpoints):
    return Report(Summary(True, {}, [], [], [], {}), settings(*endpoints), addresses, "")


class Site:
    """A folder and its state. It records each read of the state, and what each look is given."""

    def __init__(self, folder, bundle, monkeypatch):
        self.file, self.bundle, self.reads, self.looks, self.logged = folder / "cluster.yaml", bundle, 0, [], []
        self.state, self.seen = self.deployed(), observation()
        self.file.write_text(yaml.safe_dump(DECLARED))
        self.project = Project(Engine(("pulumi", "3.0.0"), folder, {}, []), "prod", Files.read(self.file))
        self.monitor = Monitor(log=self.logged.append)
        self.monitor.follow(self.project, self.state)
        monkeypatch.setattr(Project, "deployed", lambda _: self._read())
        monkeypatch.setattr(looking, "look", self._look)

    def deployed(self, *endpoints, declared=DECLARED, is_complete=True):
        worker = {"address": "10.0.0.9", "role": "worker", "pool": "general", "serverId": "id"}
        outputs = {"talosconfig": "x", "nodes": {WORKER: worker}, DECLARATION: json.dumps(declared)}
        outputs[SETTINGS_OUTPUT] = codec.encode(settings(*endpoints or ["old"]))
        identity = codec.encode(tasks.Identity(CLUSTER_ID, time.time() - 86400, self.bundle))
        children = [
            Resource("u::p::t::secrets", STEP, {"create": Verb.SECRETS}, {"stdout": identity}),
            Resource("u::p::t::kubeconfig", STEP, {"create": Verb.KUBECONFIG}, {}),
            Resource(f"u::p::t::{Child.CONTRACT.of('prod')}", "pulumi:index:Stash", {}, {"input": "v1.12"}),
        ]
        component = Resource("u::p::t::prod", CLUSTER_TYPE, {}, outputs if is_complete else {})
        return Deployed.find(Snapshot((component, *(replace(each, parent=component.urn) for each in children))))

    def _read(self):
        self.reads += 1
        return self.state

    def _look(self, session, _connect, expected, _previous):
        self.looks.append((session.endpoints.talos, expected))
        return self.seen

    def endpoints(self):
        self.monitor.look()
        return self.looks[-1][0]


@pytest.fixture
def site(tmp_path, secrets_bundle, monkeypatch):
    return Site(tmp_path, secrets_bundle, monkeypatch)


def test_a_look_reads_no_state_and_logs_a_problem_only_as_it_begins_and_ends(site):
    for nodes in ([], [node("w", **DEAD)], [node("w", down_for=430)], []):
        site.seen = observation(*nodes)
        site.monitor.look()
    assert site.reads == 0
    assert [line[:26] for line in site.logged] == ["problem: w is not Ready (f", "no longer seen: node-down "]


def test_it_uses_the_old_and_the_new_addresses_until_the_update_has_ended(site):
    site.monitor.follow_update(report({"another-cluster-1": "10.1.0.1"}, "stranger"))
    assert site.endpoints() == ["old"]
    site.monitor.follow_update(report(planned := {WORKER: "10.0.0.9", "new-1": "10.0.0.10"}, "new"))
    assert (site.endpoints(), site.looks[-1][1].planned) == (["old", "new"], planned)
    site.monitor.follow(site.project, site.deployed("new"))
    assert (site.endpoints(), site.looks[-1][1].planned) == (["new"], {})


def test_it_follows_another_runners_update_and_survives_a_state_without_outputs(site):
    site.state, passed_on = site.deployed(is_complete=False), []
    site.monitor.on_state = lambda _, deployed: passed_on.append(deployed)
    site.monitor.read_state()
    assert site.endpoints() == ["old"]
    site.state = site.deployed("new")
    site.monitor.read_state()
    assert (site.endpoints(), passed_on) == (["new"], [site.state])


def test_a_slow_read_of_the_state_does_not_undo_a_round_that_ended_meanwhile(site, monkeypatch):
    def read(_):
        site.monitor.follow(site.project, site.deployed("new"))
        return site.state

    monkeypatch.setattr(Project, "deployed", read)
    site.monitor.read_state()
    assert site.endpoints() == ["new"]


@pytest.mark.parametrize(
    ("kind", "ready"), [(POOL_TYPE, (200, b"ok\n")), ("x:y:Z", (503, b"starting\nmonitor-stuck\n"))]
)
def test_a_stack_without_a_cluster_is_a_problem_unless_it_has_a_worker_pool(site, monkeypatch, kind, ready):
    def find_none(_):
        raise NoCluster("The stack has no TalosCluster.")

    monkeypatch.setattr(Project, "deployed", find_none)
    monkeypatch.setattr(Engine, "snapshot", lambda *_: Snapshot((Resource("u::p::t::edge", kind, {}, {}),)))
    metrics = Metrics("dev", monitor=Monitor(project=site.project, _started=time.monotonic() - 1000))
    metrics.record_round("success", None)
    with contextlib.suppress(NoCluster):
        metrics.monitor.read_state()
    assert metrics.page("/readyz") == ready


def test_the_state_is_read_again_only_for_what_an_update_could_explain():
    assert not state_may_be_old(observation(node("w", **DEAD)))
    assert state_may_be_old(observation(node("w", kube=None)))
    assert state_may_be_old(observation(talos_problem="certificate verify failed"))
    assert state_may_be_old(observation(annotations={ROTATING: "os"}))


EDITS = {
    "none": ("", False, False),
    "a pause beside a mistake": ("rollout: {paused: true, windos: 1}", True, False),
    "a hold": (f"nodeOverrides: {{{WORKER}: {{hold: yes}}, 7: x}}", False, True),
    "a pause that is misspelt": ("rollout: {paused: ture}", True, False),
    "no hold": (f"nodeOverrides: {{{WORKER}: {{hold: false}}}}", False, False),
    "no YAML": ("rollout: {", False, False),
}


@pytest.mark.parametrize(("edit", "paused", "held"), EDITS.values(), ids=EDITS)
def test_a_pause_or_a_hold_counts_before_it_is_deployed(site, edit, paused, held):
    site.file.write_text(site.file.read_text() + edit)
    site.monitor.look()
    assert (site.monitor.latest.spec.rollout.paused, WORKER in site.looks[-1][1].held) == (paused, held)


def test_what_a_programs_plan_stops_counts_before_it_is_deployed(site):
    def allowed(edit):
        planned = replace(report({}), stops=stops.of_program(parse(merged(declared, edit), "prod").spec))
        site.monitor.planned = codec.decode(Report, codec.encode(planned))
        site.monitor.look()
        spec = site.monitor.latest.spec
        rebuilds = spec.workers["general"].repair.rebuild
        return [not spec.rollout.paused, not site.looks[-1][1].held, bool(spec.repair), rebuilds, spec.etcd.defragment]

    declared = merged(DECLARED, {"repair": {}, "workers": {"general": {"repair": {"rebuild": True}}}})
    site.monitor.follow(replace(site.project, files=None), site.deployed(declared=declared))
    assert allowed({}) == [True] * 5
    edits = [
        {"rollout": {"paused": True}},
        {"nodeOverrides": {WORKER: {"hold": True}}},
        {"repair": None},
        {"workers": {"general": {"repair": {"rebuild": False}}}},
        {"etcd": {"defragment": False}},
    ]
    assert [allowed(edit).index(False) for edit in edits] == [0, 1, 2, 3, 4]


def test_a_deployed_pause_counts_until_an_update_has_lifted_it(site):
    assert Watched.of(
        site.project, site.deployed(declared=DECLARED | {"rollout": {"paused": True}})
    ).spec.rollout.paused


def test_repair_and_upkeep_stop_as_soon_as_the_files_no_longer_allow_them(site):
    def allowed(text):
        site.file.write_text(text)
        spec = watched.spec
        return bool(spec.repair), spec.workers["general"].repair.rebuild, spec.etcd.defragment, spec.etcd.raise_quota

    declared = merged(DECLARED, {"repair": {}, "workers": {"general": {"repair": {"rebuild": True}}}})
    site.file.write_text(whole := yaml.safe_dump(declared))
    watched = Watched.of(replace(site.project, files=Files.read(site.file)), site.deployed(declared=declared))
    assert allowed(whole) == allowed(whole + "windos: 1") == allowed("rollout: {") == (True, True, True, True)
    assert allowed(whole.replace("rebuild: true", "rebuild: false")) == (True, False, True, True)
    assert allowed(yaml.safe_dump(DECLARED | {"etcd": {"raiseQuota": False}})) == (False, False, True, False)

    site.file.with_name("secrets.yaml").write_text(
        "{repair: {after: 5m}, workers: {general: {repair: {rebuild: true}}}}"
    )
    watched = replace(watched, project=replace(site.project, files=Files.read(site.file)))
    assert allowed(yaml.safe_dump(DECLARED))[:2] == (True, True)


@pytest.mark.parametrize(
    ("age", "failures", "is_stale"), [(None, 0, False), (None, 1, True), (3000, 1, False), (4000, 0, True)]
)
def test_a_backup_is_stale_by_its_age_whether_or_not_the_schedule_fails(site, age, failures, is_stale):
    status = site.monitor.backups
    status.interval, status.last, status.failures = 3600, time.time() - age if age else 0, failures
    site.monitor.look()
    assert [each.kind for each in site.monitor.findings()] == ["backup-stale"] * is_stale


def test_a_command_lists_the_backups_but_cannot_judge_a_folder_that_has_none(site, tmp_path):
    assert backup.scheduled(site.project, site.state) is None
    site.file.write_text(yaml.safe_dump(DECLARED | {"backup": {"to": str(tmp_path), "every": "1h"}}))
    project = replace(site.project, files=Files.read(site.file))
    _, found, [warning] = health.observe(project, site.state)
    assert (found, "runs elsewhere" in warning) == ([], True)
    for age, expected in ((7200, ["backup-stale"]), (60, [])):
        (tmp_path / Series("prod", CLUSTER_ID, SCHEDULED).name(time.time() - age)).touch()
        assert [each.kind for each in health.observe(project, site.state)[1]] == expected


def test_check_reports_a_dead_node_though_its_preview_fails(site, monkeypatch):
    def refuse(*_):
        raise TalostackError("the cloud is away")

    site.seen = observation(node("w", **DEAD))
    monkeypatch.setattr(health, "certificate_ends", lambda _: {})
    monkeypatch.setattr(health, "preview", refuse)
    monkeypatch.setattr(health, "probe", refuse)
    messages = [each["message"] for each in health.check(site.project, timedelta(0), with_releases=False).findings]
    assert (messages[0][:14], messages[1]) == ("w is not Ready", "the cloud is away")

"""What sweep refuses, on an engine that only takes notes."""

from types import SimpleNamespace

import pytest

from talostack import codec
from talostack.errors import BadInput, TalostackError
from talostack.nodes import tasks
from talostack.project.deployed import Deployed
from talostack.project.events import STEP
from talostack.project.folder import Project
from talostack.project.reporter import Reporter
from talostack.project.stacks import Run
from talostack.project.state import Snapshot
from talostack.sources.openstack.commands import cloud, sweep
from talostack.sources.openstack.rules.ownership import Kind
from talostack.sources.openstack.rules.project import CloudProject
from talostack.spec.tokens import CLUSTER_TYPE

URN = f"urn:pulumi:dev::infra::{CLUSTER_TYPE}::prod"
PORT = "openstack:networking/port:Port"


def child(name, token=STEP, **more):
    return {"urn": f"{URN}$child::{name}".replace("::prod$", "$"), "type": token, "id": name, "parent": URN} | more


def secrets(cluster_id="ours", **more):
    printed = codec.encode(tasks.Identity(cluster_id, 1, "", **more))
    return child("prod-secrets", inputs={"create": "secrets"}, outputs={"stdout": printed})


@pytest.fixture
def engine():
    engine = SimpleNamespace(children=[], pending=[], require_unlocked=lambda *_: None, was_repaired=lambda _: False)
    engine.log = print
    engine.snapshot = lambda _: Snapshot.of(
        {"resources": [{"urn": URN, "type": CLUSTER_TYPE}, *engine.children], "pending_operations": engine.pending}
    )
    return engine


def sweeping(engine, monkeypatch):
    server = {"id": "lost", "name": "prod-a", "tags": ["talostack:id=ours"]}
    client = SimpleNamespace(listing=lambda: lambda kind: [server] * (kind is Kind.SERVER))
    client.soft_deleted_servers = lambda _: []
    monkeypatch.setattr(cloud, "sign_in", lambda *_: cloud.Login(CloudProject("project", "", "name"), client))
    return sweep.sweep(Project(engine, "dev"), Run(engine, Reporter(), True), load_balancers=False)


def test_a_sweep_deletes_only_a_killed_runs_server_that_the_cluster_does_not_have(engine, monkeypatch):
    ports = [child(f"prod-{node}-port", PORT) for node in "ab"]
    killed = {"type": "creating", "resource": child("prod-a-server", "openstack:x:Instance", inputs={"name": "prod-a"})}
    engine.children, engine.pending = [secrets(), *ports], [killed]
    swept = sweeping(engine, monkeypatch)
    assert (swept.removed, [each.id for each in swept.left]) == ([], ["lost"])
    engine.children, live = [secrets(), ports[1]], SimpleNamespace(names={"prod-a", "prod-b"})
    monkeypatch.setattr(Deployed, "session", lambda _: None)
    monkeypatch.setattr(Deployed, "addresses", {})
    monkeypatch.setattr(sweep, "probe_with_retries", lambda *_: live)
    with pytest.raises(TalostackError, match="may be an old copy"):
        sweeping(engine, monkeypatch)
    live.names.remove("prod-a")
    assert [each.id for each in sweeping(engine, monkeypatch).removed] == ["lost"]
    engine.pending = []
    with pytest.raises(TalostackError, match="has left the cluster"):
        sweeping(engine, monkeypatch)


def test_a_half_recovered_state_is_not_swept(engine, monkeypatch):
    engine.children = [secrets(recovered=True), child("prod-a-port", PORT)]
    with pytest.raises(BadInput, match="half recovered"):
        sweeping(engine, monkeypatch)

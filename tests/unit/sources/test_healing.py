"""What is removed after a kill, what is asked about, and what is left, on an engine that only takes notes."""

from types import SimpleNamespace

import pytest

from talostack import codec
from talostack.errors import Locked, NotConfirmed, TalostackError
from talostack.nodes import tasks
from talostack.plan import repairs
from talostack.plan.stored import REPAIRS
from talostack.project import programs
from talostack.project.deployed import Deployed
from talostack.project.events import STEP, Transcript
from talostack.project.folder import Project
from talostack.project.provider_errors import Unreadable
from talostack.project.reporter import Reporter, StackResult
from talostack.project.stacks import Run
from talostack.project.state import Snapshot, name_of
from talostack.sources.openstack.commands import cloud, healing, unreadable
from talostack.sources.openstack.rules.ownership import Kind
from talostack.sources.openstack.rules.project import CloudProject
from talostack.sources.openstack.rules.servers import Flavor, NovaServer
from talostack.spec.tokens import CLUSTER_TYPE

URN = f"urn:pulumi:dev::infra::{CLUSTER_TYPE}::prod"
OURS = {"tags": ["talostack:id=ours"]}


def child(name, kind, **more):
    token = kind if ":" in kind else f"openstack:any:{kind}"
    return {"urn": f"urn:pulumi:dev::infra::{CLUSTER_TYPE}${token}::{name}", "type": token, "parent": URN} | more


def port(name, owner=""):
    return OURS | {"id": name, "name": name, "device_id": owner, "device_owner": owner, "fixed_ips": []}


def address(node):
    return OURS | {"id": f"{node}-ip", "description": node, "port_id": node}


class World:
    """The engine and the cloud."""

    def __init__(self):
        secrets = {"inputs": {"create": "secrets"}, "outputs": {"stdout": codec.encode(tasks.Identity("ours", 1, ""))}}
        self.resources = [{"urn": URN, "type": CLUSTER_TYPE}, child("prod-secrets", STEP, id="1", **secrets)]
        self.resources.append(child("prod-network", "Network", id="network"))
        self.operations, self.cloud, self.done, self.repaired = [], {}, [], False
        self.log, self.require_unlocked = print, lambda *_: None

    def begin(self, name, kind, operation="creating", /, **inputs):
        self.operations.append({"type": operation, "resource": child(name, kind, inputs=inputs)})

    def snapshot(self, _):
        return Snapshot.of({"resources": self.resources, "pending_operations": self.operations})

    def with_variables(self, _):
        return self

    def was_repaired(self, _):
        return self.repaired

    def end_repair(self, _):
        self.repaired = False

    def complete_creations(self, _, ids):
        self.done += [f"take in {each}" for each in ids.values()]

    def export(self, _):
        return {"deployment": {"resources": self.resources}}

    def overwrite(self, _, exported):
        self.resources = exported["deployment"]["resources"]

    def clear_pending(self, *_):
        self.done.append("clear")

    def preview(self, *_, refresh=False, exclude=None, **__):
        if refresh:
            self.read(exclude)
        return Transcript(str)

    def up(self, *_, refresh, **__):
        self.done.append("up" if refresh else "up without a refresh")
        return Transcript(str)

    def listing(self):
        return lambda kind: self.cloud.get(kind, [])

    def discard(self, thing):
        self.done.append(f"remove {thing.id}")
        return True

    def server(self, server):
        return next((each for each in self.cloud.get(Kind.SERVER, ()) if each["id"] == server), None)

    def find_server(self, server):
        if not (found := self.server(server)):
            return None
        if found.get("then"):
            found["status"] = found["then"].pop(0)
        return NovaServer(server, found["name"], Flavor(found.get("flavor", ""), 1, 1), found["status"])

    def refresh(self, _, exclude):
        self.read(exclude)
        self.done.append(f"refresh without {', '.join(map(name_of, exclude))}")

    def read(self, exclude):
        left_out = {each.get("id") for each in self.resources if each["urn"] in (exclude or ())}
        servers = (each for each in self.cloud.get(Kind.SERVER, ()) if each["id"] not in left_out)
        if statuses := {each["id"]: each["status"] for each in servers if each.get("status", "ACTIVE") != "ACTIVE"}:
            raise Unreadable(statuses)

    def add_server(self, name, status, **more):
        self.cloud.setdefault(Kind.SERVER, []).append(OURS | {"id": name, "name": name, "status": status} | more)
        self.resources.append(child(f"{name}-server", "Instance", id=name))

    def flavor(self, _):
        return {}

    def act(self, server, action):
        assert action == "confirmResize"
        self.done.append(f"confirm {server}")
        self.server(server)["status"] = "ACTIVE"

    def converge(self, *, dry_run=False, reporter=Reporter):
        def attempt(run, saved):
            run.update(part, "dev", programs.Program(dict), saved)

        self.part = part = StackResult("cluster")
        healing.update(Project(self, "dev"), part, attempt, Run(self, reporter(), dry_run), self.snapshot("dev"))
        return self.done

    def sweep(self):
        healing.after_sweep(Project(self, "dev"), Run(self, Reporter(), False))
        return self.done


class Agreeing(Reporter):
    def confirm(self, deletions):
        pass


@pytest.fixture
def world(monkeypatch):
    world = World()
    monkeypatch.setattr(cloud, "sign_in", lambda *_: cloud.Login(CloudProject("project", "", "name"), world))
    return world


def test_only_what_the_killed_run_was_making_goes_without_a_question_and_not_in_a_plan(world):
    world.cloud[Kind.PORT] = [port("a"), port("b"), port("older")]
    world.cloud[Kind.FLOATING_IP] = [address("b")]
    world.cloud[Kind.SERVER] = [OURS | {"id": "c", "name": "c", "status": "ACTIVE"}]
    world.resources.append(child("b-port", "Port", id="b"))
    world.begin("a-port", "Port", name="a")
    world.begin("b-ip", "FloatingIp")
    world.begin("c-server", "Instance", name="c")
    assert world.converge(dry_run=True) == []
    assert world.converge() == ["remove b-ip", "remove a", "up", "clear"]


def test_what_may_be_serving_takes_a_yes(world):
    world.cloud = {Kind.PORT: [port("a", "compute:az1")], Kind.FLOATING_IP: [address("a")]}
    world.resources.append(child("a-port", "Port", id="a"))
    world.begin("a-ip", "FloatingIp")
    with pytest.raises(NotConfirmed, match="delete FloatingIp a-ip"):
        world.converge()
    assert world.done == []
    assert world.converge(reporter=Agreeing)[0] == "remove a-ip"


def test_an_old_copy_of_the_state_removes_nothing_even_with_a_yes(world):
    world.cloud = {Kind.PORT: [port("a", "compute:az1")], Kind.SERVER: [OURS | {"id": "a", "name": "a"}]}
    for name, kind in (("a-port", "Port"), ("a-server", "Instance")):
        world.begin(name, kind, name="a")
        with pytest.raises(TalostackError, match="knows nothing of a, so it may be an old copy"):
            world.converge(reporter=Agreeing)
    assert world.done == []


def test_what_a_live_run_is_making_stays_even_if_that_run_ends_meanwhile(world):
    world.cloud[Kind.PORT] = [port("a")]
    world.begin("a-port", "Port", name="a")

    def held(*_):
        raise Locked

    world.require_unlocked = held
    with pytest.raises(Locked):
        world.converge()
    world.require_unlocked = lambda *_: world.resources.append(child("a-port", "Port", id="a"))
    assert "remove a" not in world.converge()


def test_after_a_repair_whatever_the_state_lacks_may_have_been_begun(world):
    world.cloud[Kind.PORT], world.repaired = [port("a")], True
    planned = Snapshot.of({"resources": [child("a-port", "Port", inputs={"name": "a"})]}).resources
    world.planned_creations = lambda *_: planned
    assert (world.converge(), world.repaired) == (["remove a", "up"], False)


def test_a_volume_that_was_attached_stays_so(world):
    world.cloud[Kind.VOLUME] = [{"id": "disk", "metadata": {}, "attachments": [{"server_id": "a"}]}]
    for node in "ab":
        world.begin(node, "openstack:compute/volumeAttach:VolumeAttach", instanceId=node, volumeId="disk")
    assert world.converge()[:2] == ["take in a/disk", "up"]


def test_only_a_resize_that_was_asked_for_is_confirmed(world):
    world.add_server("a", "VERIFY_RESIZE", flavor="large")
    assert world.converge() == ["refresh without a-server", "up without a refresh"]
    world.done.clear()
    world.begin("a-server", "Instance", "updating", name="a", flavorName="large")
    assert world.converge(dry_run=True) == []
    assert world.converge() == ["confirm a", "up", "clear"]


@pytest.mark.parametrize("status", ["REBOOT", "HARD_REBOOT", "REBUILD", "RESIZE", "REVERT_RESIZE", "PASSWORD"])
@pytest.mark.parametrize("dry_run", [True, False])
def test_a_status_that_passes_is_waited_out(world, status, dry_run):
    world.add_server("a", status, then=[status] * 3 + ["ACTIVE"])
    assert (world.converge(dry_run=dry_run), world.part.warnings) == (["up"] * (not dry_run), [])


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ("SUSPENDED", "a is left out"),
        ("SOFT_DELETED", "`openstack server restore a`"),
        ("UNKNOWN", "`openstack server event list a`"),
        ("REBOOT", "`openstack server event list a`"),
    ],
)
def test_a_status_that_lasts_is_named_and_the_rest_is_refreshed(world, monkeypatch, status, words):
    monkeypatch.setattr(unreadable, "_TIMEOUT", 0)
    world.add_server("a", status)
    world.add_server("b", "ACTIVE")
    assert world.converge(dry_run=True) == []
    assert [words in each for each in world.part.warnings] == [True]
    assert world.converge() == ["refresh without a-server", "up without a refresh"]


def test_the_reboot_of_a_server_that_a_repair_has_given_up_is_not_waited_for(world, monkeypatch):
    annotations = {REPAIRS: repairs.encode({"a": repairs.RepairRecord("a", repairs.TO_REBUILD)})}
    session = SimpleNamespace(kubernetes=SimpleNamespace(cluster_annotations=lambda: annotations))
    monkeypatch.setattr(Deployed, "is_complete", True)
    monkeypatch.setattr(Deployed, "session", lambda *_: session)
    world.add_server("a", "HARD_REBOOT", then=["HARD_REBOOT"] * 3 + ["ACTIVE"])
    assert world.converge() == ["refresh without a-server", "up without a refresh"]


def test_a_server_that_turns_unreadable_meanwhile_is_left_out_too(world):
    world.add_server("a", "RESCUE")
    world.add_server("b", "ACTIVE")
    find = world.find_server
    world.find_server = lambda server: world.server("b").update(status="SUSPENDED") or find(server)
    assert world.converge() == ["refresh without a-server, b-server", "up without a refresh"]


@pytest.mark.parametrize("is_own_rebuild", [True, False])
def test_a_server_that_a_rebuild_deleted_makes_way_for_its_unsaved_successor(world, is_own_rebuild):
    world.cloud[Kind.SERVER] = [OURS | {"id": "new", "name": "a", "status": "ACTIVE"}]
    world.resources.append(old := child("a-server", "Instance", id="old", pendingReplacement=is_own_rebuild))
    world.sweep()
    assert (old not in world.resources, world.done) == (is_own_rebuild, [])


def test_a_sweep_keeps_the_pending_operations_while_a_server_is_outside_the_state(world):
    world.cloud[Kind.SERVER] = [OURS | {"id": "a", "name": "a", "status": "ACTIVE"}]
    world.begin("a-server", "Instance", name="a")
    assert world.sweep() == []
    world.cloud.clear()
    assert world.sweep() == ["clear"]

"""What is removed after a kill, what is asked about, and what is left, on an engine that only takes notes."""

import pytest

from talostack.driver import cloud, healing, programs
from talostack.driver.events import STEP, Transcript
from talostack.driver.failures import Locked, NotConfirmed, UnfinishedResize
from talostack.driver.parts import Audience, Part, Run
from talostack.driver.snapshot import Snapshot
from talostack.driver.workplace import Workplace
from talostack.errors import TalostackError
from talostack.policy.belongings import Kind
from talostack.spec.tokens import CLUSTER_TYPE
from talostack.steps import tasks

URN = f"urn:pulumi:dev::infra::{CLUSTER_TYPE}::prod"
OURS = {"tags": ["talostack:id=ours"]}


def child(name, kind, **more):
    token = kind if ":" in kind else f"openstack:any:{kind}"
    return {"urn": f"urn:pulumi:dev::infra::child::{name}", "type": token, "parent": URN} | more


def port(name, owner=""):
    return OURS | {"id": name, "name": name, "device_id": owner, "device_owner": owner, "fixed_ips": []}


def address(node):
    return OURS | {"id": f"{node}-ip", "description": node, "port_id": node}


class World:
    """The engine and the cloud."""

    def __init__(self):
        secrets = {"inputs": {"create": "secrets"}, "outputs": {"stdout": tasks.encode(tasks.Identity("ours", 1, ""))}}
        self.resources = [{"urn": URN, "type": CLUSTER_TYPE}, child("prod-secrets", STEP, id="1", **secrets)]
        self.resources.append(child("prod-network", "Network", id="network"))
        self.operations, self.cloud, self.done, self.repaired = [], {}, [], False
        self.say, self.require_unlocked = print, lambda *_: None

    def begin(self, name, kind, operation="creating", /, **inputs):
        self.operations.append({"type": operation, "resource": child(name, kind, inputs=inputs)})

    def snapshot(self, _):
        return Snapshot.of({"resources": self.resources, "pending_operations": self.operations})

    def was_repaired(self, _):
        return self.repaired

    def end_repair(self, _):
        self.repaired = False

    def take_in(self, _, ids):
        self.done += [f"take in {each}" for each in ids.values()]

    def export(self, _):
        return {"deployment": {"resources": self.resources}}

    def overwrite(self, _, exported):
        self.resources = exported["deployment"]["resources"]

    def clear_pending(self, *_):
        self.done.append("clear")

    def preview(self, *_, **__):
        return Transcript(str)

    def up(self, *_, **__):
        self.done.append("up")
        return Transcript(str)

    def listing(self):
        return lambda kind: self.cloud.get(kind, [])

    def discard(self, thing):
        self.done.append(f"remove {thing.id}")
        return True

    def server(self, _):
        return self.cloud[Kind.SERVER][0]

    def flavor_name(self, _):
        return None

    def confirm_resize(self, server):
        self.done.append(f"confirm {server}")
        self.server(server)["status"] = "ACTIVE"

    def converge(self, *, dry_run=False, audience=Audience):
        def attempt(run, saved):
            if run.refresh and any(each["status"] != "ACTIVE" for each in self.cloud.get(Kind.SERVER, ())):
                raise UnfinishedResize
            run.update(part, "dev", programs.Program(dict), saved, {})

        part = Part("cluster")
        healing.update(Workplace(self, "dev"), Run(self, audience(), dry_run), part, self.snapshot("dev"), attempt)
        return self.done

    def sweep(self):
        healing.after_sweep(Workplace(self, "dev"), Run(self, Audience(), False))
        return self.done


class Agreeing(Audience):
    def confirm(self, deletions):
        pass


@pytest.fixture
def world(monkeypatch):
    world = World()
    monkeypatch.setattr(cloud, "sign_in", lambda _: cloud.Login("name", "project", "", world))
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
    assert world.converge(audience=Agreeing)[0] == "remove a-ip"


def test_an_old_copy_of_the_state_removes_nothing_even_with_a_yes(world):
    world.cloud = {Kind.PORT: [port("a", "compute:az1")], Kind.SERVER: [OURS | {"id": "a", "name": "a"}]}
    for name, kind in (("a-port", "Port"), ("a-server", "Instance")):
        world.begin(name, kind, name="a")
        with pytest.raises(TalostackError, match="knows nothing of a, so it may be an old copy"):
            world.converge(audience=Agreeing)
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
    world.cloud[Kind.SERVER] = [OURS | {"id": "a", "name": "a", "status": "VERIFY_RESIZE"}]
    world.server("a")["flavor"] = {"original_name": "large"}
    with pytest.raises(TalostackError, match="openstack server resize revert a"):
        world.converge()
    world.begin("a-server", "Instance", "updating", name="a", flavorName="large")
    assert world.converge(dry_run=True) == []
    assert world.converge() == ["confirm a", "up", "clear"]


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

"""What a plain `pulumi up` does about servers that are stopped, fenced or deleted."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from support.hand_built import eventually
from support.stack import Stack, declaration
from talostack.plan import repairs
from talostack.plan.stored import BRAKE, REPAIRS

pytestmark = pytest.mark.thorough

HEADS, WORKER = [f"mend-controlplane-{number}" for number in (1, 2, 3)], "mend-general-1"


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = declaration(3, 1, talos="v1.11.6", kubernetes="1.33.4") | {"repair": {}, "backup": {"to": "backups"}}
    spec["openstack"]["nodeFloatingIps"] = "first"
    spec["workers"]["general"]["dataVolumes"] = {"data": {"sizeGb": 1}}
    env = {"TALOSTACK_BACKUP_PASSPHRASE": "a throwaway passphrase"}
    stack = Stack(lab, tmp_path_factory.mktemp("mend"), {"mend": spec}, env=env)
    stack.up()
    stack.save_credentials()
    return stack


def annotate(stack, key, value):
    stack.kubectl("annotate", "--overwrite", "namespace", "kube-system", f"{key}={value}" if value else f"{key}-")


def delete(lab, stack, name):
    with lab.harmed_on_purpose():
        lab.openstack().compute.delete_server(server := stack.server(name))
        eventually(lambda: name not in stack.servers())
        lab.catch_up()
    return server


def test_a_server_that_is_off_stays_off_until_it_is_fenced_and_then_keeps_its_talos(lab, stack):
    old = stack.server(WORKER)
    lab.fault(WORKER, "server-error")
    assert f"{WORKER} does not answer" in stack.up("--refresh", ok=False)
    lab.openstack().compute.stop_server(old)
    eventually(lambda: stack.server(WORKER).status == "SHUTOFF" and WORKER not in stack.ready_nodes(), 180)
    assert f"{WORKER}-server" not in stack.changes("--refresh")
    assert f"{WORKER} does not answer" in stack.up("--refresh", ok=False)
    assert stack.server(WORKER).status == "SHUTOFF"

    record = repairs.RepairRecord(old.id, repairs.TO_REBUILD, int(time.time()), why="it hangs")
    annotate(stack, REPAIRS, repairs.encode({WORKER: record}))
    stack.kubectl("taint", "node", WORKER, "{key}={value}:{effect}".format_map(repairs.OUT_OF_SERVICE))
    later = datetime.now(UTC) + timedelta(hours=12)
    stack.spec["rollout"] = {"windows": [{"cron": f"0 {later.hour} * * *", "duration": "1h"}]}
    stack.spec["talos"]["version"] = "v1.12.6"
    shown = f"{WORKER}: rebuild for a repair (it hangs): delete the server, make a new one with Talos v1.11.6, join"
    assert shown in stack.preview("--refresh")
    assert shown in stack.up()

    new, node = stack.server(WORKER), stack.nodes()[WORKER]
    assert (new.id != old.id, new.addresses.keys(), new.status) == (True, old.addresses.keys(), "ACTIVE")
    assert [each.id for each in new.attached_volumes] == [each.id for each in old.attached_volumes] != []
    assert (stack.who("boot"), stack.who("upgrade")) == ([WORKER], [])
    assert node["status"]["nodeInfo"]["osImage"] == "Talos (v1.11.6)"
    assert "out-of-service" not in json.dumps(node["spec"])
    assert f"{WORKER} gets a new server, as it hangs." in stack.kubectl("get", "events")
    stack.assert_settled("--refresh")
    stack.spec["talos"]["version"] = "v1.11.6"


def test_a_deleted_server_waits_for_the_brake_and_after_a_failed_build(lab, stack):
    annotate(stack, REPAIRS, None)
    old = delete(lab, stack, WORKER)
    annotate(stack, BRAKE, "on")
    assert f"{WORKER} is dead, and is not rebuilt yet, as the brake is on" in stack.up("--refresh", ok=False)
    assert WORKER not in stack.servers()

    annotate(stack, BRAKE, None)
    lab.fault("nova", "hypervisors-fail")
    assert "rebuild for a repair (its server was deleted): make a new server, join" in stack.up(ok=False)
    lab.fault("nova", "clear")
    assert stack.server(WORKER).status == "ERROR"
    assert "its last rebuild has not brought it back, and the next is due at" in stack.up(ok=False)
    assert WORKER not in stack.servers()

    stack.up()
    assert [each.id for each in stack.server(WORKER).attached_volumes] == [each.id for each in old.attached_volumes]
    assert stack.ready_nodes() == [*HEADS, WORKER]
    stack.assert_settled()


def test_a_deleted_control_plane_that_had_the_only_floating_ip_is_rebuilt_after_a_backup(lab, stack):
    address = stack.outputs()["nodes"][HEADS[0]]["floatingIp"]
    delete(lab, stack, HEADS[0])
    said = stack.up()
    assert f"The backup before the removal of {HEADS[0]} is" in said
    assert (stack.who("boot"), stack.who("bootstrap")) == ([HEADS[0]], [])
    assert stack.save_credentials()["nodes"][HEADS[1]]["floatingIp"] == address
    assert (stack.members(HEADS[1]), stack.ready_nodes()) == (HEADS, [*HEADS, WORKER])
    stack.assert_settled("--refresh")

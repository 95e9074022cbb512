"""With only `talostack watch` running, and no --yes, dead nodes of a Python program get new servers."""

import json
from datetime import datetime

import pytest
import yaml

from support.hand_built import eventually
from support.programs import PythonProgram
from support.stack import declaration, interrupt
from support.watching import watching
from support.workloads import guarded_deployment

pytestmark = pytest.mark.thorough

HEADS, WORKERS = [f"heal-controlplane-{number}" for number in (1, 2, 3)], ["heal-general-1", "heal-general-2"]
AFTER = 20
# No round comes by itself during a test.
INTERVAL = "2h"


@pytest.fixture(scope="module")
def program(lab, tmp_path_factory):
    spec = declaration(3, 2) | {"name": "heal", "repair": {"after": f"{AFTER}s"}, "backup": {"to": "backups"}}
    spec["controlPlane"]["repair"] = {"rebuild": True}
    spec["workers"]["general"] |= {"repair": {"rebuild": True}, "dataVolumes": {"data": {"sizeGb": 1}}}
    folder = tmp_path_factory.mktemp("heal")
    program = PythonProgram(lab, folder, spec, TALOSTACK_BACKUP_PASSPHRASE="a throwaway passphrase")
    program.up()
    program.run("kubeconfig", "kubeconfig")
    return program


def kubectl(program, *arguments):
    argv = ("kubectl", "--kubeconfig=kubeconfig", "--request-timeout=20s", *arguments)
    return eventually(lambda: [program.tool(*argv)], 180)[0]


def server(lab, name):
    return lab.openstack().compute.find_server(name)


def readiness(program, name):
    """Returns the status of the Node's Ready condition, and since when it has had it."""
    conditions = json.loads(kubectl(program, "get", "node", name, "-o", "json"))["status"]["conditions"]
    ready = next(each for each in conditions if each["type"] == "Ready")
    return ready["status"], datetime.fromisoformat(ready["lastTransitionTime"]).timestamp()


def wait_until_dead(program, name):
    """Returns when the node began to count as dead."""
    return eventually(lambda: (now := readiness(program, name))[0] != "True" and now[1] + AFTER, 300)


def assert_rebuilt(lab, program, watch, old, dead_since):
    watch.wait_for(f"{old.name}: it is Ready again", 900)
    (status, since), new = readiness(program, old.name), server(lab, old.name)
    print(f"MEASURED: {old.name} was Ready {since - dead_since:.0f} s after repair.after had passed")
    assert (status, new.id != old.id, addresses(new)) == ("True", True, addresses(old))
    assert [each.id for each in new.attached_volumes] == [each.id for each in old.attached_volumes]
    assert "out-of-service" not in kubectl(program, "get", "node", old.name, "-o", "jsonpath={.spec.taints}")
    assert f"{old.name} gets a new server, as" in kubectl(program, "get", "events")
    watch.until(lambda: watch.said().rpartition("round: ")[2].startswith("success"))
    program.assert_settled("--refresh")


def addresses(server):
    return sorted(each["addr"] for network in server.addresses.values() for each in network)


def kill_with_its_update(watch):
    """As when its pod is deleted."""
    interrupt(watch.process)
    watch.kill()


def delete(lab, name):
    with lab.harmed_on_purpose():
        lab.openstack().compute.delete_server(old := server(lab, name))
        eventually(lambda: not server(lab, name))
        lab.catch_up()
    return old


def test_a_deleted_worker_is_ready_again(lab, program):
    with watching(program, interval=INTERVAL) as watch:
        watch.wait_for("round: success")
        old = delete(lab, WORKERS[0])
        assert_rebuilt(lab, program, watch, old, wait_until_dead(program, old.name))


def holder_of_vip(lab, program):
    program.run("talosconfig", "talosconfig")
    vip = lab.openstack().network.find_port("heal-api").fixed_ips[0]["ip_address"]

    def holds(name):
        own = next(each["addr"] for each in server(lab, name).addresses["heal"] if each["OS-EXT-IPS:type"] == "fixed")
        return f"/{vip}/" in program.tool("talosctl", "--talosconfig=talosconfig", "-n", own, "get", "addresses")

    return eventually(lambda: next(filter(holds, HEADS), None))


def test_a_deleted_control_plane_that_held_the_api_address_is_ready_again_after_a_backup(lab, program):
    with watching(program, interval=INTERVAL) as watch:
        watch.wait_for("round: success")
        old = delete(lab, holder_of_vip(lab, program))
        assert_rebuilt(lab, program, watch, old, wait_until_dead(program, old.name))
        said = watch.said()
    assert said.index(f"The backup before the removal of {old.name} is") < said.index(f"taking {old.name} out of etcd")
    assert len(list(program.path.glob("backups/*-update-*"))) == 1


def pods_on(program):
    pods = json.loads(kubectl(program, "get", "pods", "--selector=app=web", "-o", "json"))["items"]
    return {each["metadata"]["name"]: each["spec"].get("nodeName") for each in pods}


def test_a_worker_that_hangs_for_good_is_rebooted_fenced_and_rebuilt_and_its_pods_move(lab, program):
    (program.path / "web.yaml").write_text(yaml.safe_dump_all(guarded_deployment("web", 1)))
    kubectl(program, "apply", "-f", "web.yaml")
    (name,) = eventually(lambda: set(pods_on(program).values()) - {None})
    with watching(program, interval=INTERVAL) as watch:
        watch.wait_for("round: success")
        old, began = server(lab, name), len(lab.journal())
        lab.fault(name, "hang-for-good")
        assert_rebuilt(lab, program, watch, old, wait_until_dead(program, name))
    story = [each.get("action") or each["event"] for each in lab.journal()[began:] if each["node"] == name]
    steps = ["hard-reboot", "stop", "out-of-service", "delete", "back-in-service"]
    assert [each for each in story if each in steps] == steps
    assert set(pods_on(program).values()) == set(WORKERS) - {name}


def test_a_kill_after_the_fence_and_two_in_the_rebuild_lose_nothing_and_a_plain_preview_agrees(lab, program):
    name = WORKERS[1]
    with watching(program, interval=INTERVAL) as watch:
        watch.wait_for("round: success")
        old = server(lab, name)
        lab.fault(name, "hang-for-good")
        dead_since = wait_until_dead(program, name)
        watch.wait_for(f"{name}: have an update rebuild it", 900)
        kill_with_its_update(watch)
        for flags in ((), ("--refresh",)):
            assert f"{name}: rebuild for a repair (" in program.tool("pulumi", "preview", *flags)
        assert (server(lab, name).id, server(lab, name).status) == (old.id, "SHUTOFF")

        for has_come in (lambda now: not now or now.id != old.id, lambda now: now and now.id != old.id):
            watch.start()
            watch.until(lambda: has_come(server(lab, name)))  # noqa: B023
            kill_with_its_update(watch)
        watch.start()
        assert_rebuilt(lab, program, watch, old, dead_since)
    assert len(list(lab.openstack().compute.servers(name=f"^{name}$"))) == 1

"""Servers change: flavors, zones, networks, address pairs, volumes and arm64. One cluster."""

import copy
import json
from datetime import UTC, datetime, timedelta

import pytest

from support.consent import allow
from support.hand_built import eventually
from support.scenarios import continues
from support.stack import CALLERS, Stack, declaration
from support.workloads import assert_converged, started

CONTROL_PLANE, WORKER, PLAIN = "extra-controlplane-1", "extra-general-1", "extra-plain-1"
REBOOT = ("cordon", "down", "uncordon")


def offer_flavor(lab, name, disk=40):
    lab.openstack("admin").compute.create_flavor(name=name, vcpus=2, ram=4096, disk=disk)


def retire_flavor(lab, name):
    nova = lab.openstack("admin").compute
    nova.delete_flavor(nova.find_flavor(name))


@pytest.fixture(scope="module")
def storage(lab):
    neutron = lab.openstack().network
    network = neutron.create_network(name="storage")
    neutron.create_subnet(network_id=network.id, cidr="10.0.1.0/24", ip_version=4)
    neutron.create_security_group(name="storage-clients")
    return network


@pytest.fixture(scope="module")
def stack(lab, storage, tmp_path_factory):
    spec = declaration(control_planes=1, workers=1)
    for name in ("dated", "passing"):
        offer_flavor(lab, name)
    spec["controlPlane"]["flavor"] = "dated"
    spec["workers"]["general"] |= {
        "addressPairs": ["10.0.0.240/28"],
        "dataVolumes": {"osd": {"sizeGb": 5, "type": "fast", "retain": False}, "kept": {"sizeGb": 1}},
    }
    spec["workers"]["plain"] = {"count": 1, "flavor": "passing", "zones": ["az1"]}
    return started(Stack(lab, tmp_path_factory.mktemp("extra"), {"extra": spec}))


@pytest.fixture
def plain(stack):
    return stack.spec["workers"]["plain"]


def volumes(lab):
    return {volume.name: volume for volume in lab.openstack().block_storage.volumes()}


def disks(stack):
    """As Talos sees them: each serial's size in GiB."""
    address = stack.outputs()["nodes"][WORKER]["address"]
    listed = stack.run("talosctl", "--talosconfig", "talosconfig", "-n", address, "get", "disks", "-o", "json").stdout
    found = [each["spec"] for each in json.loads("[" + listed.replace("}\n{", "},{") + "]")]
    return {disk["serial"]: disk["size"] // 2**30 for disk in found if disk.get("serial")}


def pairs(port):
    return [pair["ip_address"] for pair in port.allowed_address_pairs]


def test_a_pool_has_its_address_pairs_and_its_volumes(lab, stack):
    assert pairs(lab.openstack().network.find_port(WORKER)) == ["10.0.0.240/28"]
    osd, kept = volumes(lab)[f"{WORKER}-osd"], volumes(lab)[f"{WORKER}-kept"]
    assert osd.volume_type == "fast"
    assert disks(stack) == {osd.id[:20]: 5, kept.id[:20]: 1}


def test_what_cannot_work_is_refused_all_at_once(stack):
    pool = stack.spec["workers"]["general"]
    stack.spec["workers"]["general"] = pool | {
        "dataVolumes": {"osd": {"sizeGb": 4}, "kept": {"sizeGb": 1, "type": "fast"}, "new": {"sizeGb": 1, "type": "x"}},
        "extraNetworks": {"lost": {"network": "nowhere"}, "own": {"network": "extra"}},
        "ephemeralDisk": {"source": "flavor"},
    }
    output = stack.up(ok=False)
    stack.spec["workers"]["general"] = pool
    for words in (
        f"dataVolumes.osd.sizeGb: {WORKER}-osd has 5 GiB, and a volume cannot shrink",
        f"dataVolumes.kept.type: {WORKER}-kept is of the type __DEFAULT__",
        "dataVolumes.new.type: there is no volume type 'x'",
        "extraNetworks.lost.network: there is no network 'nowhere'",
        "extraNetworks.own: its subnet 10.0.0.0/24 overlaps the nodes' subnet",
        "general.flavor: medium has no second disk",
    ):
        assert words in output
    assert stack.events() == []


def test_a_change_that_would_break_the_whole_cluster_is_refused(stack):
    before, servers = copy.deepcopy(stack.spec), stack.server_ids()
    stack.spec["name"] = "renamed"
    stack.spec["kubernetes"]["podCidrs"] = ["10.200.0.0/16"]
    stack.spec["openstack"]["network"] = {"cidr": "10.1.0.0/24"}
    output = stack.up("--continue-on-error", ok=False)
    for field in ("name", "kubernetes.podCidrs", "openstack.network.cidr"):
        assert f"- {field}: the cluster was created with" in output

    stack.clusters["extra"] = copy.deepcopy(before)
    vip = stack.lab.openstack().network.find_port("extra-api").fixed_ips[0]["ip_address"]
    stack.spec["openstack"]["api"] = {"fixedIp": "10.0.0.251" if vip != "10.0.0.251" else "10.0.0.252"}
    assert "openstack.api.fixedIp: the cluster's API is at" in stack.preview(ok=False)
    stack.clusters["extra"] = before
    assert stack.server_ids() == servers


def test_a_pause_or_a_closed_window_holds_all_that_disrupts_and_refuses_a_removal(stack, plain):
    before, servers = copy.deepcopy(stack.spec), stack.server_ids()
    stack.spec["talos"]["version"], stack.spec["kubernetes"]["version"] = "v1.12.5", "1.34.4"
    plain |= {"flavor": "large", "labels": {"still": "applied"}}
    stack.spec["nodeOverrides"][WORKER] = {"generation": 1}
    tomorrow = datetime.now(UTC) + timedelta(hours=12)
    closed = {"windows": [{"cron": f"0 {tomorrow.hour} * * *", "duration": "1h"}]}
    for stack.spec["rollout"], reason in [({"paused": True}, "rollout.paused"), (closed, "no rollout window is open")]:
        stack.up()
        assert stack.events(*REBOOT, "upgrade", "delete") == []
        waiting = stack.outputs()["waiting"]
        assert len(waiting) == 4
        assert all(reason in line for line in waiting)
    assert (stack.server_ids(), stack.server(PLAIN).flavor.name) == (servers, "passing")
    assert stack.nodes()[PLAIN]["metadata"]["labels"]["still"] == "applied"
    stack.assert_settled()

    plain["count"] = 0
    assert f"{PLAIN} is no longer declared, but may not be removed" in stack.up(ok=False)
    assert stack.server_ids() == servers
    stack.clusters["extra"] = before


def test_a_flavor_change_resizes_one_node_at_a_time_behind_a_drain(lab, stack):
    servers = stack.server_ids()
    retire_flavor(lab, "passing")
    stack.spec["workers"]["plain"]["flavor"] = "small"
    assert f"that of {PLAIN} cannot shrink" in stack.preview(ok=False)
    for pool in stack.spec["workers"].values():
        pool["flavor"] = "large"
    # The config that the hold let through is taken back on the way.
    output = stack.up("--refresh")
    assert (stack.server_ids(), stack.server(PLAIN).flavor.name) == (servers, "large")
    assert f"{WORKER}: resize, flavor medium -> large, apply the config (drain and reboot)" in output
    assert stack.events(*REBOOT) == [(name, event) for name in (WORKER, PLAIN) for event in REBOOT]
    assert_converged(stack)


def test_a_flavor_that_was_made_again_stops_no_work(lab, stack):
    retire_flavor(lab, "dated")
    offer_flavor(lab, "dated")
    stack.spec["controlPlane"]["labels"] = {"still": "applied"}
    stack.up("--refresh")
    assert stack.events(*REBOOT, "delete") == []
    assert stack.nodes()[CONTROL_PLANE]["metadata"]["labels"]["still"] == "applied"


def test_the_only_control_plane_is_resized_from_a_retired_flavor(lab, stack):
    servers = stack.server_ids()
    retire_flavor(lab, "dated")
    stack.spec["controlPlane"]["flavor"] = "medium"
    assert f"{CONTROL_PLANE}: resize, flavor dated -> medium" in stack.up("--refresh")
    assert (stack.server_ids(), stack.server(CONTROL_PLANE).flavor.name) == (servers, "medium")
    assert stack.events("cordon", "down") == [(CONTROL_PLANE, "cordon"), (CONTROL_PLANE, "down")]
    assert_converged(stack)
    stack.assert_settled("--refresh")


@continues(test_a_flavor_change_resizes_one_node_at_a_time_behind_a_drain)
def test_a_resize_by_hand_and_a_server_in_error_are_named_and_the_resize_is_undone_behind_a_drain(lab, stack):
    nova, admin, server = lab.openstack().compute, lab.openstack("admin").compute, stack.server(PLAIN)
    offer_flavor(lab, "by-hand", disk=80)
    stack.kubectl("drain", PLAIN, "--ignore-daemonsets")
    nova.resize_server(server, nova.find_flavor("by-hand").id)
    eventually(lambda: stack.server(PLAIN).status == "VERIFY_RESIZE")
    admin.reset_server_state(stack.server(WORKER).id, "error")
    try:
        planned = stack.run("talostack", "plan", check=False)
    finally:
        nova.confirm_server_resize(server)
        admin.reset_server_state(stack.server(WORKER).id, "active")
        eventually(lambda: stack.server(PLAIN).status == "ACTIVE")
        stack.kubectl("uncordon", PLAIN)
    assert f"openstack server resize confirm {PLAIN}" in planned.stderr
    assert f"The server of {WORKER} is in ERROR" in planned.stderr

    work = f"{PLAIN}: resize, flavor by-hand -> large (it was resized by hand)"
    stack.spec["rollout"] = {"paused": True}
    checked = stack.run("talostack", "check", check=False)
    assert checked.returncode
    assert f"{work}: waits, as rollout.paused" in checked.stdout
    stack.spec["rollout"] = {}
    assert work in stack.up()
    assert stack.events(*REBOOT) == [(PLAIN, event) for event in REBOOT]
    assert (stack.server(PLAIN).id, stack.server(PLAIN).flavor.name) == (server.id, "large")
    stack.assert_settled("--refresh")


@pytest.mark.thorough
def test_nodes_keep_their_zone_when_the_list_grows_and_a_zone_or_disk_change_rebuilds(stack, plain):
    plain["zones"] = ["az2", "az1"]
    stack.assert_settled()
    plain |= {"zones": ["az2"], "bootVolume": {"sizeGb": 11}}
    stack.up()
    life = ("cordon", "delete", "boot")
    assert stack.events(*life) == [(PLAIN, event) for event in life]
    assert (len(stack.server(PLAIN).attached_volumes), stack.server(PLAIN).availability_zone) == (1, "az2")
    assert_converged(stack)


def test_an_allowlist_edit_changes_only_its_rules_and_the_loss_of_a_hand_made_address_pair_is_shown(lab, stack, plain):
    """R33."""
    network = lab.openstack().network
    stack.spec["openstack"]["allow"]["kubernetes"] = [CALLERS, "192.0.2.7"]
    network.update_port(network.find_port(PLAIN), allowed_address_pairs=[{"ip_address": "10.0.1.250"}])
    changes = stack.changes("--refresh")
    assert changes.pop(f"{PLAIN}-port") == changes.pop("extra-serial") == "update"
    assert [(name.startswith("extra-allow-6443-"), operation) for name, operation in changes.items()] == [
        (True, "create")
    ]
    assert "10.0.1.250" in stack.preview("--refresh", "--diff")
    plain["addressPairs"] = ["10.0.1.250", "10.0.1.251"]
    stack.up("--refresh")
    assert stack.events() == []
    assert sorted(pairs(network.find_port(PLAIN))) == plain["addressPairs"]


def test_a_rebuild_for_a_network_and_arm64_keeps_the_volumes_and_one_grows(lab, stack, storage):
    before, pool = volumes(lab), stack.spec["workers"]["general"]
    network = {"network": "storage", "addressPairs": ["10.0.1.64/26"], "securityGroups": ["storage-clients"]}
    pool |= {"architecture": "arm64", "extraNetworks": {"storage": network}}
    pool["dataVolumes"]["osd"]["sizeGb"] = 8
    stack.up()
    assert stack.story(WORKER, "cordon", "delete", "boot") == ["cordon", "delete", "boot"]
    assert stack.story(WORKER, "cordon", "detach")[0] == "cordon"
    assert disks(stack) == {before[f"{WORKER}-osd"].id[:20]: 8, before[f"{WORKER}-kept"].id[:20]: 1}

    neutron, status = lab.openstack().network, stack.nodes()[WORKER]["status"]
    [port] = neutron.ports(network_id=storage.id, device_id=stack.server(WORKER).id)
    assert pairs(port) == ["10.0.1.64/26"]
    assert neutron.find_security_group("storage-clients").id in port.security_group_ids
    assert status["nodeInfo"]["architecture"] == "arm64"
    assert {"type": "InternalIP", "address": stack.outputs()["nodes"][WORKER]["address"]} in status["addresses"]
    stack.assert_settled("--refresh")


@continues(test_a_rebuild_for_a_network_and_arm64_keeps_the_volumes_and_one_grows)
def test_volumes_are_detached_behind_a_drain_and_never_under_a_hold_and_one_comes_back(lab, stack):
    pool, before = stack.spec["workers"]["general"], volumes(lab)
    declared, pool["dataVolumes"] = pool["dataVolumes"], {}
    assert f"allowLoss: [dataVolume/{WORKER}-osd]" in stack.preview(ok=False)
    allow(stack, f"dataVolume/{WORKER}-osd")
    stack.spec["rollout"] = {"paused": True}
    stack.up()
    assert stack.events() == []
    assert stack.outputs()["waiting"] == [f"{WORKER}: detach its volumes kept, osd: waits, as rollout.paused is set"]

    stack.spec["rollout"] = {}
    stack.up()
    life = ["cordon", "down", "detach", "detach", "uncordon"]
    assert stack.story(WORKER, *life) == life
    left = [(each.id, each.status) for name, each in volumes(lab).items() if name.startswith(WORKER)]
    assert left == [(before[f"{WORKER}-kept"].id, "available")]
    stack.assert_settled()

    pool["dataVolumes"] = declared
    stack.up()
    assert stack.events(*REBOOT) == []
    assert disks(stack) == {volumes(lab)[f"{WORKER}-osd"].id[:20]: 8, before[f"{WORKER}-kept"].id[:20]: 1}


@continues(test_a_rebuild_for_a_network_and_arm64_keeps_the_volumes_and_one_grows)
def test_a_held_server_keeps_its_port(lab, stack):
    del stack.spec["workers"]["general"]["extraNetworks"]
    stack.spec["rollout"] = {"paused": True}
    assert f"{WORKER} would lose an extra network" in stack.up(ok=False)
    assert len(stack.server(WORKER).addresses) == 2


def test_destroy_leaves_only_the_retained_volume(lab, stack, storage):
    stack.destroy()
    assert [(name, volume.status) for name, volume in volumes(lab).items()] == [(f"{WORKER}-kept", "available")]
    assert list(lab.openstack().network.ports(network_id=storage.id)) == []

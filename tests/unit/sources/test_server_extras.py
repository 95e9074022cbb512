"""The rules for data volumes, extra networks and architectures."""

from dataclasses import replace

import pytest

from talostack.plan.actions import Rebuild
from talostack.plan.node_plan import NodePlan
from talostack.sources.openstack.rules import quota, requirements, servers
from talostack.sources.openstack.rules.servers import NovaServer
from talostack.sources.openstack.rules.volumes import SavedVolume, Volume, refused_changes, spare, taken_elsewhere
from talostack.sources.openstack.stored import RETAINED
from talostack.spec.nodes import declared_nodes
from unit.declarations import WITH_WORKER, WORKER, at, configs, declare, problems

OSD = Volume(f"{WORKER}-osd", 100, "ssd", "az1", attached=True)
TYPES = {"ssd": "ssd", "id-of-ssd": "ssd", "hdd": "hdd"}


def pool(**settings):
    return {"workers": {"general": WITH_WORKER["workers"]["general"] | settings}}


CHANGES = {
    "growing": ({"sizeGb": 200}, OSD, None, []),
    "shrinking": ({"sizeGb": 99}, OSD, None, ["sizeGb"]),
    "smaller than one that was left behind": ({"sizeGb": 99}, replace(OSD, attached=False), None, []),
    "another type": ({"sizeGb": 100, "type": "hdd"}, OSD, None, ["type"]),
    "the same type by its id": ({"sizeGb": 100, "type": "id-of-ssd"}, OSD, None, []),
    "a move away from it": ({"sizeGb": 100}, OSD, "az2", ["zones"]),
    "a move to it": ({"sizeGb": 100}, OSD, "az1", []),
}


@pytest.mark.parametrize(("wanted", "existing", "moves_to", "refused"), CHANGES.values(), ids=CHANGES)
def test_what_a_data_volume_can_follow(wanted, existing, moves_to, refused):
    node = declared_nodes(declare(pool(dataVolumes={"osd": wanted})).spec)[-1]
    assert [problem.path[-1] for problem in refused_changes(node, [existing], TYPES, moves_to, {})] == refused


def worker(**settings):
    return declared_nodes(declare(pool(**settings)).spec)[-1]


def saved(key, **more):
    return SavedVolume(f"{WORKER}-volume-{key}", key, f"{WORKER}-{key}", 100, **more)


def test_a_volume_is_retained_by_default():
    assert worker(dataVolumes={"osd": {"sizeGb": 1}}).pool.data_volumes["osd"].retain


def test_a_retained_volume_that_is_declared_again_has_to_fit_and_be_free():
    node, kept = worker(dataVolumes={"osd": {"sizeGb": 99}}), saved("osd", description=RETAINED)
    state, free, taken = {kept.child: kept}, replace(OSD, id="osd", attached=False), replace(OSD, id="osd")
    [problem] = refused_changes(node, [free], TYPES, None, state)
    assert "cannot shrink" in problem.cause
    assert "sweep --volumes" in problem.fix
    assert [each.path[-1] for each in taken_elsewhere(node, [taken], state, ())] == ["osd"]
    assert [*taken_elsewhere(node, [free], state, ()), *taken_elsewhere(node, [taken], state, {"osd"})] == []


def test_only_what_the_state_attached_to_this_server_and_no_entry_has_is_spare():
    node = worker(dataVolumes={"osd": {"sizeGb": 100}})
    state = [
        *(saved(key, server="own") for key in ("osd", "old-logs", "off")),
        saved("by-hand"),
        saved("x", server="b"),
    ]
    assert list(spare(node, state, "own", {"osd", "old-logs", "by-hand"})) == ["old-logs"]
    assert list(spare(node, state, "own", None)) == ["off", "old-logs"]


def test_volumes_and_ports_count_against_the_quota_and_growth_only_by_the_difference():
    disks = {"dataVolumes": {"osd": {"sizeGb": 150}}, "ephemeralDisk": {"source": "volume", "sizeGb": 20}}
    spec = declare(pool(count=2, extraNetworks={"a": {"network": "a"}}, **disks)).spec
    needs = quota.total_needs(spec, declared_nodes(spec), {})
    assert (needs["volumes"], needs["GiB of volumes"], needs["ports"]) == (4, 340, 6)
    strays = [replace(OSD, size_gb=7, attached=False), replace(OSD, name="prod-general-9-osd")]
    assert quota.volume_usage(declared_nodes(spec), [OSD, *strays]) == {"volumes": 1, "GiB of volumes": 100}


BAD = {
    "dataVolumes.osd.sizeGb: Talos finds the ephemeralDisk by its size": {
        "dataVolumes": {"osd": {"sizeGb": 20}},
        "ephemeralDisk": {"source": "volume", "sizeGb": 20},
    },
    "extraNetworks.a.addressPairs: the ports have no port security": {
        "extraNetworks": {"a": {"network": "a", "portSecurity": False, "addressPairs": ["10.1.0.0/24"]}}
    },
    "extraNetworks: it has 9 entries": {"extraNetworks": {f"n{n}": {"network": "a"} for n in range(9)}},
}


@pytest.mark.parametrize("words", BAD)
def test_bad_input_is_named(words):
    [problem] = problems(pool(**BAD[words]))
    assert problem.startswith(f"workers.general.{words}")


@pytest.mark.parametrize(("cidr", "clashes"), [("10.1.0.0/24", 0), ("10.0.0.128/25", 1), ("10.0.0.0/8", 3)])
def test_an_extra_subnet_overlaps_none_of_the_clusters_ranges(cidr, clashes):
    assert len(list(requirements.check_extra_subnet(declare().spec, ("x",), cidr, "10.0.0.0/24"))) == clashes


def test_no_extra_network_can_take_the_default_route():
    config = configs(pool(extraNetworks={"b": {"network": "b"}, "a": {"network": "a"}}))[WORKER]
    links = {each["interface"]: each["dhcpOptions"]["routeMetric"] for each in at(config, "machine.network.interfaces")}
    assert list(links) == ["eth1", "eth2"]
    assert 1024 < int(links["eth1"]) < int(links["eth2"])


def test_an_image_is_amd64_unless_a_property_says_otherwise():
    images = [{}, {"hw_architecture": "aarch64"}, {"architecture": "aarch64"}, {"hw_architecture": "s390x"}]
    assert list(map(requirements.architecture_of, images)) == ["amd64", "arm64", "arm64", "s390x"]


@pytest.mark.parametrize(
    ("disk", "settings", "plan", "refused"),
    [
        (20, {}, {}, True),
        (40, {}, {}, False),
        (20, {}, {"actions": (Rebuild((), "openstack"),)}, False),
        (20, {}, {"server_changes": ()}, False),
        (0, {"bootVolume": {"sizeGb": 40}}, {}, False),
    ],
)
def test_a_resize_cannot_shrink_the_disk_that_a_server_boots_from(disk, settings, plan, refused):
    node = declared_nodes(declare(pool(**settings)).spec)[-1]
    nodes = servers.resized([node], {WORKER: NodePlan(WORKER, False, **{"server_changes": ("flavor",)} | plan)})
    found = servers.shrinking(nodes, {"general": servers.Flavor("other", 2, 4096, disk)}, {WORKER: 40})
    assert [problem.path for problem in found] == [("workers", "general", "flavor")] * refused


@pytest.mark.parametrize(
    ("disk", "noted", "settings", "stays"),
    [
        (80, "medium", {}, True),
        (40, "medium", {}, False),
        (80, "large", {}, False),
        (80, "medium", {"bootVolume": {"sizeGb": 40}}, False),
    ],
)
def test_only_a_resize_by_hand_that_grew_the_disk_is_left_as_it_is(disk, noted, settings, stays):
    server, declared = (
        NovaServer("id", WORKER, servers.Flavor("large", 4, 8192, disk)),
        servers.Flavor("medium", 2, 1, 40),
    )
    assert bool(servers.cannot_go_back(worker(**settings), server, noted, declared)) == stays

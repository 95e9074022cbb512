"""The first cluster that init picks for what a cloud offers."""

from dataclasses import replace

import pytest

from talostack.sources.openstack.rules import layout
from talostack.sources.openstack.rules.offer import EXTENSIONS, PAIRS, Network, Offer, Router, Subnet
from talostack.sources.openstack.rules.quota import GROUP_MEMBERS, Quota
from talostack.sources.openstack.rules.servers import Flavor

PUBLIC, OWN = Network("ext", "public", is_external=True), Network("net", "own", is_own=True)
INSIDE = Subnet("sub", "inside", "net", "10.0.0.0/23")
ROUTER = Router("r", "gateway", "ext", ("203.0.113.9",), ("sub",))
SMALL, MEDIUM = Flavor("small", 2, 2000, 20, "1"), Flavor("medium", 3, 4000, 40, "2")
BARE = Flavor("bare", 2, 4096, 0, "3")
OFFER = Offer(
    ["block-storage", "compute", "network"],
    flavors=[Flavor("huge", 16, 65536, 80, "4"), Flavor("tiny", 1, 4096, 20, "5"), MEDIUM, SMALL],
    zones=["nova"],
    networks=[OWN, PUBLIC],
    subnets=[INSIDE],
    routers=[],
)


def fit(quota=(), **changes):
    """A quota is a limit, or a limit and what is used."""
    given = {what: each if isinstance(each, tuple) else (each, 0) for what, each in dict(quota).items()}
    return layout.fit(replace(OFFER, quota={what: Quota(*each) for what, each in given.items()}, **changes))


def test_a_generous_cloud_gets_five_nodes_and_the_defaults():
    pools = ({"count": count, "flavor": "medium"} for count in (3, 2))
    assert fit({"cores": -1}) == layout.Layout({"externalNetwork": "public"}, *pools)


@pytest.mark.parametrize(
    ("quota", "wanted"),
    [
        ({"cores": 15}, (3, 2, "medium")),
        ({"cores": 14}, (3, 2, "small")),
        ({"cores": 8}, (3, 1, "small")),
        ({"instances": (10, 7)}, (3, 0, "medium")),
        ({"ports": 3}, (1, 1, "medium")),
        ({"MiB of RAM": 2048}, (1, 0, "small")),
    ],
)
def test_the_cluster_shrinks_into_the_quota(quota, wanted):
    found = fit(quota)
    assert (found.control_plane["count"], found.workers["count"], found.workers["flavor"]) == wanted
    assert bool(found.warnings) == (wanted[:2] != (3, 2))


@pytest.mark.parametrize(("limit", "mode"), [(4, None), (3, "first"), (2, "first")])
def test_scarce_floating_ips_cost_no_node(limit, mode):
    found = fit({"floating IPs": limit})
    assert (found.openstack.get("nodeFloatingIps"), found.control_plane["count"]) == (mode, 3)


@pytest.mark.parametrize("quota", [{"server groups": (2, 2)}, {GROUP_MEMBERS: 2}])
def test_scarce_server_groups_cost_no_node(quota):
    assert fit(quota).control_plane == {"count": 3, "flavor": "medium", "antiAffinity": "none"}


@pytest.mark.parametrize("quota", [{"floating IPs": 1}, {"security groups": 2}, {"routers": (1, 1)}])
def test_a_quota_that_holds_no_cluster_is_named(quota):
    (warning,) = fit(quota).warnings
    assert f"more {next(iter(quota))} are needed" in warning


def test_the_only_router_is_shared_on_a_range_that_it_does_not_serve_yet():
    assert "network" not in fit({"routers": (2, 1)}, routers=[ROUTER]).openstack
    found = fit({"routers": (1, 1)}, routers=[Router("other", "inner"), ROUTER])
    assert (found.openstack["network"], found.warnings) == ({"router": "gateway", "cidr": "10.0.2.0/24"}, ())


def test_the_only_network_is_used():
    found = fit({"networks": (1, 1), "routers": (1, 1)}, routers=[ROUTER])
    assert (found.openstack["network"], found.warnings) == ({"subnet": "inside"}, ())


def test_the_range_keeps_clear_of_the_external_network():
    assert fit(subnets=[Subnet("s", "", "ext", "10.0.0.0/8")]).openstack["network"] == {"cidr": "172.20.1.0/24"}
    assert fit(routers=[replace(ROUTER, addresses=("10.0.0.7",))]).openstack["network"] == {"cidr": "10.0.1.0/24"}


def test_of_several_external_networks_the_likeliest_is_taken_and_the_others_are_named():
    direct, six = Network("a", "direct", is_external=True, is_shared=True), Network("b", "ipv6", is_external=True)
    cloud = {"networks": [direct, six, PUBLIC], "subnets": [Subnet("s", "", "b", "2001:db8::/64")]}
    found = fit(**cloud)
    assert found.openstack == {"externalNetwork": "public"}
    assert found.warnings[0].endswith(": direct.")
    assert fit(**cloud, routers=[Router("r", "", "a")]).openstack == {"externalNetwork": "direct"}


def test_a_name_that_two_have_gives_way_to_the_id():
    assert fit(networks=[replace(OWN, name="public"), PUBLIC]).openstack == {"externalNetwork": "ext"}


def test_without_an_external_network_the_nodes_go_on_the_projects_own():
    found = fit(networks=[OWN])
    assert found.openstack == {"network": {"subnet": "inside"}}
    assert "no external network" in found.warnings[0]


def test_a_flavor_without_a_disk_gets_a_volume_in_the_zones_that_have_both():
    found = fit(flavors=[BARE], zones=["a", "b", "c"], volume_zones=["b", "c"])
    assert found.workers == {"count": 2, "flavor": "bare", "bootVolume": {"sizeGb": 40}, "zones": ["b", "c"]}
    assert fit(flavors=[BARE], zones=["a", "b"], volume_zones=["nova"]).workers["zones"] == ["a", "b"]


def test_without_volumes_a_larger_flavor_with_a_disk_is_taken():
    assert fit(flavors=[BARE, MEDIUM]).workers["flavor"] == "bare"
    assert fit({"volumes": 2}, flavors=[BARE, MEDIUM]).workers == {"count": 2, "flavor": "medium"}
    assert fit(flavors=[BARE, MEDIUM], services=[]).workers["flavor"] == "medium"
    assert "a disk of 10 GiB" in fit(flavors=[BARE], services=[]).warnings[0]


def test_without_address_pairs_a_load_balancer_holds_the_api():
    found = fit(neutron_extensions=[each for each in EXTENSIONS if each != PAIRS], balancer_providers=["ovn"])
    assert found.openstack["api"] == {"loadBalancer": {"provider": "ovn"}}

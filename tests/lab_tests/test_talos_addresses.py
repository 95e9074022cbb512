"""Which addresses a node with both families gives its kubelet and etcd, against what Talos's source says."""

import pytest
import yaml

from lab.kubernetes.pod_ranges import allocation_flags
from lab.talos.config import MachineConfig
from lab.talos.rules import addresses

LOW, HIGH, IPV4 = "2001:db8:1::5", "fd00:1::5", "192.168.1.5"
PREFIXES = [f"{HIGH}/64", "fd00:244::1/64", f"{IPV4}/24", f"{LOW}/64"]
SERVICES = ["10.96.0.0/12", "fd00:96::/112"]
PODS = ["10.244.0.0/16", "fd00:244::/56"]


def config(services=SERVICES, pods=PODS, machine=None, **cluster) -> MachineConfig:
    network = {"serviceSubnets": services, "podSubnets": pods}
    return MachineConfig.parse(yaml.safe_dump({"machine": machine or {}, "cluster": {"network": network, **cluster}}))


@pytest.mark.parametrize(
    ("services", "valid", "chosen"),
    [
        (SERVICES, [], [IPV4, LOW]),
        (SERVICES[::-1], [], [LOW, IPV4]),
        (SERVICES[:1], [], [IPV4]),
        (SERVICES, ["192.168.1.0/24"], [IPV4]),
        (SERVICES[:1], ["fd00::/8", "0.0.0.0/0"], [HIGH, IPV4]),
        (SERVICES, ["0.0.0.0/0", "::/0", f"!{LOW}"], [IPV4, HIGH]),
    ],
)
def test_the_kubelet_takes_one_address_of_each_family_that_its_subnets_name(services, valid, chosen) -> None:
    given = config(services, machine={"kubelet": {"nodeIP": {"validSubnets": valid}}})
    assert addresses.node_addresses(given, addresses.usable(given, PREFIXES)) == chosen


def test_etcd_advertises_ipv4_unless_its_subnets_name_ipv6() -> None:
    usable = addresses.usable(config(), PREFIXES)
    assert usable == [IPV4, LOW, HIGH]
    assert addresses.etcd_advertised(config(SERVICES[::-1]), usable) == [IPV4]
    assert addresses.etcd_advertised(config(etcd={"advertisedSubnets": ["::/0"]}), usable) == [LOW, HIGH]


@pytest.mark.parametrize(("algorithm", "first"), [("v1", LOW), ("v2", "2001:db8:1::9")])
def test_only_the_second_sort_algorithm_prefers_the_narrower_subnet(algorithm, first) -> None:
    given = config(machine={"features": {"nodeAddressSortAlgorithm": algorithm}})
    assert addresses.usable(given, [f"{HIGH}/128", "2001:db8:1::9/128", f"{LOW}/64", f"{IPV4}/24"])[:2] == [IPV4, first]


def test_nodes_get_pod_ranges_only_in_a_cluster_with_ipv6() -> None:
    assert allocation_flags(config(SERVICES[:1], PODS[:1])) == {}
    flags = allocation_flags(config(controllerManager={"extraArgs": {"node-cidr-mask-size-ipv6": "72"}}))
    assert (flags["cluster-cidr"], flags["node-cidr-mask-size-ipv6"]) == ("10.244.0.0/16,fd00:244::/56", "72")

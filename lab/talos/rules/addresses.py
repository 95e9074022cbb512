"""Which of a node's addresses its kubelet and its etcd take."""

import functools
import ipaddress
from collections.abc import Iterable, Sequence

from lab.talos.config import MachineConfig, dig

_ANY = ("0.0.0.0/0",)


def usable(config: MachineConfig, addresses: Iterable[str]) -> list[str]:
    """Returns the node's addresses, lowest first. Those in the pod or Service subnets are left out."""
    inside = [*(config.get("cluster.network.podSubnets") or ["10.244.0.0/16"]), *config.service_subnets]
    subnets = [*_ANY, *(f"!{subnet}" for subnet in inside if config.main)]
    return _within(sorted(addresses, key=ipaddress.ip_address), subnets)


def node_address(config: MachineConfig, addresses: Sequence[str]) -> str | None:
    return next(iter(_within(addresses, config.get("machine.kubelet.nodeIP.validSubnets") or _ANY)), None)


def etcd_advertised(config: MachineConfig, addresses: Sequence[str]) -> list[str]:
    subnets = config.get("cluster.etcd.advertisedSubnets")
    return _within(addresses, subnets) if subnets else list(addresses[:1])


def etcd_listening(config: MachineConfig, addresses: Sequence[str]) -> list[str]:
    subnets = config.get("cluster.etcd.listenSubnets") or config.get("cluster.etcd.advertisedSubnets")
    return _within(addresses, subnets) if subnets else ["0.0.0.0"]


def dummy_links(config: MachineConfig) -> dict[str, list[str]]:
    """Returns each dummy link's addresses, with their prefix lengths."""
    interfaces = config.get("machine.network.interfaces", [])
    old = {each["interface"]: dig(each, "addresses", []) for each in interfaces if each.get("dummy")}
    documents = config.documents("DummyLinkConfig")
    new = {each["name"]: [entry["address"] for entry in dig(each, "addresses", [])] for each in documents}
    return {
        name: [str(ipaddress.ip_interface(address)) for address in addresses if ":" not in address]
        for name, addresses in (old | new).items()
    }


def _within(addresses: Sequence[str], subnets: Iterable[str]) -> list[str]:
    """Returns the addresses in the subnets, in the subnets' order. A subnet with `!` removes earlier matches."""
    found: list[str] = []
    for subnet in subnets:
        inside = [address for address in addresses if _contains(subnet.removeprefix("!"), address)]
        found = [each for each in found if each not in inside] if subnet.startswith("!") else [*found, *inside]
    return list(dict.fromkeys(found))


@functools.cache
def _contains(subnet: str, address: str) -> bool:
    return ipaddress.ip_address(address) in ipaddress.ip_network(subnet, strict=False)

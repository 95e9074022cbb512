"""Which of a node's addresses its kubelet and its etcd take."""

import functools
import ipaddress
from collections.abc import Iterable, Sequence

from lab.talos.config import MachineConfig, dig

_ANY = {4: "0.0.0.0/0", 6: "::/0"}
_Prefix = ipaddress.IPv4Interface | ipaddress.IPv6Interface


def usable(config: MachineConfig, prefixes: Iterable[str]) -> list[str]:
    """Returns the node's addresses in Talos's order. Those in the pod or Service subnets are left out."""
    inside = [*(config.get("cluster.network.podSubnets") or ["10.244.0.0/16"]), *config.service_subnets]
    subnets = [*_ANY.values(), *(f"!{subnet}" for subnet in inside if config.main)]
    return _within(_sorted(tuple(prefixes), config.get("machine.features.nodeAddressSortAlgorithm")), subnets)


def node_addresses(config: MachineConfig, addresses: Sequence[str]) -> list[str]:
    """Returns the kubelet's addresses: at most one of each family, by default in the order of the Service subnets."""
    families = [_ANY[_version(subnet)] for subnet in config.service_subnets]
    first: dict[int, str] = {}
    for address in _within(addresses, config.get("machine.kubelet.nodeIP.validSubnets") or families):
        first.setdefault(_version(address), address)
    return list(first.values())


def node_address(config: MachineConfig, addresses: Sequence[str]) -> str | None:
    return next(iter(node_addresses(config, addresses)), None)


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
        name: [str(ipaddress.ip_interface(address)) for address in addresses] for name, addresses in (old | new).items()
    }


def _version(address: str) -> int:
    return 6 if ":" in address else 4


@functools.cache
def _sorted(prefixes: tuple[str, ...], algorithm: str | None) -> tuple[str, ...]:
    """IPv4 comes first, and then the lowest address. Under `v2`, one whose subnet is inside another's precedes it."""

    def compare(left: _Prefix, right: _Prefix) -> int:
        wider = (right.ip in left.network) - (left.ip in right.network) if algorithm == "v2" else 0
        return left.version - right.version or wider or int(left.ip) - int(right.ip)

    return tuple(
        str(each.ip) for each in sorted(map(ipaddress.ip_interface, prefixes), key=functools.cmp_to_key(compare))
    )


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

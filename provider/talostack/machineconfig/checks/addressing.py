"""Checks that a config lets its node get an IPv4 address."""

from collections.abc import Iterator
from typing import Any

from talostack.machineconfig.checks.flaws import Flaw
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.settings import link_names
from talostack.spec.documents import dig, is_true
from talostack.spec.nodes import Node

_CARRIERS = ("LinkConfig", "BondConfig", "BridgeConfig", "VLANConfig")
# With any one of these, Talos runs DHCP only where the config asks for it.
_KINDS = (*_CARRIERS, "DummyLinkConfig", "WireguardConfig", "DHCPv4Config", "DHCPv6Config")
_INTERFACES = ("machine", "network", "interfaces")


def flaws(config: MachineConfig, node: Node, vip_link: str | None) -> Iterator[Flaw]:
    """Yields a flaw if no link would get an address. `vip_link` is the declared interface of the API's address."""
    if node.pool.traits.in_container or set(_addressed(config)) - {
        "lo",
        *link_names(node.pool).values(),
        *_down(config),
    }:
        return
    kinds = [each["kind"] for each in config.of_kind(*_KINDS)]
    if kinds:
        link = node.pool.traits.link
        cause = "a document about links turns off Talos's default DHCP, and no link to the cluster gets an address"
        fix = f"Add a DHCPv4Config document that is named after {link}, or give that link a static address"
        yield Flaw(cause, fix, tuple((kind,) for kind in kinds))
    # This applies only to machines. A server gets DHCP from the cloud's network data, whatever this list says.
    elif node.machine and any(_is_main_link(each, vip_link) for each in _interfaces(config)):
        cause = "an entry in machine.network.interfaces turns off DHCP on its links, and none gets an address"
        yield Flaw(cause, "Add `dhcp: true` to it, or give each machine its address in a patch", (_INTERFACES,))


def _interfaces(config: MachineConfig) -> list[dict[str, Any]]:
    return config.get(".".join(_INTERFACES)) or []


def _is_main_link(interface: dict[str, Any], vip_link: str | None) -> bool:
    """Returns whether the entry surely covers the link to the cluster. Any other entry may be for a spare link."""
    selector = interface.get("deviceSelector") or {}
    takes_all = list(selector) == ["physical"] and is_true(selector["physical"])
    return takes_all or interface.get("interface", "") == vip_link


def _addressed(config: MachineConfig) -> Iterator[str]:
    for each in config.documents:
        static = any("." in str(dig(entry, "address")) for entry in each.get("addresses") or ())
        if each.get("kind") == "DHCPv4Config" or (each.get("kind") in _CARRIERS and static):
            yield each["name"]
    for each in _interfaces(config):
        is_real = not (is_true(each.get("ignore")) or is_true(each.get("dummy")) or each.get("wireguard"))
        if is_real and any(map(_has_address, (each, *(each.get("vlans") or ())))):
            yield each.get("interface", "")


def _has_address(link: dict[str, Any]) -> bool:
    dynamic = is_true(link.get("dhcp")) and is_true(dig(link, "dhcpOptions", "ipv4") or True)
    return dynamic or any("." in address for address in (link.get("cidr") or "", *(link.get("addresses") or ())))


def _down(config: MachineConfig) -> list[str]:
    return [each["name"] for each in config.of_kind(*_CARRIERS) if not is_true(each.get("up", True))]

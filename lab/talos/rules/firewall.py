"""Talos's ingress firewall, as the rules of a node's input chain. The lab has only TCP."""

import socket
from collections.abc import Iterable, Iterator
from ipaddress import ip_network

from lab.network.addresses import ANYWHERE, IPV6_ANYWHERE, Network
from lab.network.ruleset import Rule
from lab.talos.config import Json, MachineConfig, dig


def ingress_rules(config: MachineConfig) -> tuple[Rule, ...]:
    """Under `block` a rule lets its callers in. Under `accept` it drops all others, on open connections too."""
    blocks = config.document("NetworkDefaultActionConfig").get("ingress") == "block"
    rules = [Rule("accept", established=True)] * blocks
    for document in config.documents("NetworkRuleConfig"):
        if dig(document, "portSelector.protocol") != "tcp":
            continue
        named = _without(_networks(document, "subnet"), _networks(document, "except"))
        rules += [
            Rule("accept" if blocks else "drop", source=source, protocol=socket.IPPROTO_TCP, ports=ports)
            for ports in _ports(document)
            for source in (named if blocks else _without([ANYWHERE, IPV6_ANYWHERE], named))
        ]
    rules += [Rule("drop")] * blocks
    return (Rule("accept", from_link="lo"), *rules) if rules else ()


def _ports(document: Json) -> Iterator[tuple[int, int]]:
    for each in dig(document, "portSelector.ports", []):
        bounds = str(each).split("-")
        yield int(bounds[0]), int(bounds[-1])


def _networks(document: Json, key: str) -> list[Network]:
    return [ip_network(each[key], strict=False) for each in document.get("ingress", []) if each.get(key)]


def _without(networks: list[Network], holes: Iterable[Network]) -> list[Network]:
    for hole in holes:
        networks = [part for each in networks for part in _outside(each, hole)]
    return networks


def _outside(network: Network, hole: Network) -> Iterator[Network]:
    if network.network_address in hole and network.broadcast_address in hole:
        return
    if hole.network_address in network:
        for half in network.subnets():
            yield from _outside(half, hole)
    else:
        yield network

"""Talos's ingress firewall, as the rules of a node's input chain. The lab has only IPv4 TCP."""

import socket
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Network

from lab.network.ruleset import Rule
from lab.talos.config import Json, MachineConfig, dig

_EVERYONE = IPv4Network("0.0.0.0/0")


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
            for source in (named if blocks else _without([_EVERYONE], named))
        ]
    rules += [Rule("drop")] * blocks
    return (Rule("accept", from_link="lo"), *rules) if rules else ()


def _ports(document: Json) -> Iterator[tuple[int, int]]:
    for each in dig(document, "portSelector.ports", []):
        bounds = str(each).split("-")
        yield int(bounds[0]), int(bounds[-1])


def _networks(document: Json, key: str) -> list[IPv4Network]:
    given = (each.get(key) for each in document.get("ingress", []))
    return [IPv4Network(each, strict=False) for each in given if each and ":" not in each]


def _without(networks: list[IPv4Network], holes: Iterable[IPv4Network]) -> list[IPv4Network]:
    for hole in holes:
        kept = (each for each in networks if not each.subnet_of(hole))
        networks = [part for each in kept for part in (each.address_exclude(hole) if hole.subnet_of(each) else [each])]
    return networks

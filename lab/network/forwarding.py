"""The rules that spread the connections to one address over several backends."""

from collections.abc import Sequence
from dataclasses import replace
from ipaddress import IPv4Network
from socket import IPPROTO_TCP

from lab.network.ruleset import Rule
from lab.network.topology import Forward


def translations(forwards: Sequence[Forward]) -> list[Rule]:
    """Of three backends, the first takes one connection in three, and the second one in two of the rest."""
    return [
        replace(match, action="dnat", target=to.address, target_port=to.port, one_in=len(forward.backends) - number)
        for forward in forwards
        for match in _matches(forward)
        for number, to in enumerate(forward.backends)
    ]


def refusals(forwards: Sequence[Forward]) -> list[Rule]:
    return [replace(match, action="reject") for each in forwards if not each.backends for match in _matches(each)]


def hairpins(forwards: Sequence[Forward], disguise: str) -> list[Rule]:
    """A backend that is sent to itself must see another source, or its answers would never be translated back."""
    backends = sorted({IPv4Network(backend.address) for forward in forwards for backend in forward.backends})
    return [Rule("snat", disguise, source=backend, destination=backend) for backend in backends]


def _matches(forward: Forward) -> list[Rule]:
    destination, ports = IPv4Network(forward.address), (forward.port, forward.port)
    return [
        Rule("accept", source=source, destination=destination, protocol=IPPROTO_TCP, ports=ports)
        for source in forward.sources
    ]

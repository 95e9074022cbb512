"""A packet filter as a plain value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from lab.network.addresses import Network

# The kernel enters these chains by itself, in this order. Both of the middle two must accept a packet.
ARRIVING = "arriving"
EGRESS = "egress"
INGRESS = "ingress"
LEAVING = "leaving"
# For packets to the machine itself.
INPUT = "input"


@dataclass(frozen=True)
class Rule:
    """Acts on a packet that meets every condition that is set."""

    action: Literal["accept", "drop", "reject", "jump", "dnat", "snat"]
    target: str = ""
    """The chain to jump to, or the address to translate to."""
    target_port: int | None = None
    from_link: str | None = None
    to_link: str | None = None
    source: Network | None = None
    destination: Network | None = None
    protocol: int | None = None
    ports: tuple[int, int] | None = None
    reply: bool = False
    """Only packets that answer a connection which the other side opened."""
    established: bool = False
    """Only packets of a connection that has been answered."""
    one_in: int = 1
    """Only one in so many of the packets that meet the other conditions."""


Ruleset = Mapping[str, Sequence[Rule]]

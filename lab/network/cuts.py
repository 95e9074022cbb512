"""Faults of the default caller's own connection. The nodes and the cloud do not notice them."""

from collections.abc import Set
from ipaddress import IPv4Network
from socket import IPPROTO_TCP

from lab.addresses import CLOUD
from lab.network.addresses import SERVICES
from lab.network.ruleset import Rule

CALLER = "caller"
FROM_NODES, FROM_TALOS, FROM_CLOUD = "cut-off-from-nodes", "cut-off-from-talos", "cut-off-from-cloud"
FAULTS = frozenset({FROM_NODES, FROM_TALOS, FROM_CLOUD})

_TALOS_PORT = 50000


def rules(faults: Set[str], link: str, version: int) -> list[Rule]:
    """Returns what the internet's router does first with the packets that come by the caller's link."""
    # The lab's services have only IPv4.
    found = []
    if FROM_CLOUD in faults and version == 4:
        found.append(Rule("drop", from_link=link, destination=IPv4Network(CLOUD)))
    if FROM_TALOS in faults:
        found.append(Rule("drop", from_link=link, protocol=IPPROTO_TCP, ports=(_TALOS_PORT, _TALOS_PORT)))
    if FROM_NODES in faults:
        if version == 4:
            found.append(Rule("accept", from_link=link, destination=SERVICES))
        found.append(Rule("drop", from_link=link))
    return found

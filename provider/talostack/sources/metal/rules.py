"""Checks machines against what their Nodes report."""

from collections.abc import Iterable, Iterator, Mapping

from talostack.plan.observed import KubeNode
from talostack.spec.addresses import is_ipv6
from talostack.spec.nodes import Node
from talostack.spec.problems import Problem


def wrong_ipv6_addresses(nodes: Iterable[Node], live: Mapping[str, KubeNode]) -> Iterator[Problem]:
    """Warns of a machine that does not use its `ipv6Address`. Its Node is Ready, but the servers drop its IPv6."""
    for node in nodes:
        declared = node.machine.ipv6_address if node.machine else None
        reported = live[node.name].internal_addresses if node.name in live else ()
        if declared and reported and declared not in reported:
            used = next(filter(is_ipv6, reported), "no IPv6 address")
            fix = "Correct this, or the machine's addresses. If it has several, the kubelet takes the lowest"
            yield Problem((*node.path, "ipv6Address"), f"the node uses {used}, not {declared}", fix, warning=True)

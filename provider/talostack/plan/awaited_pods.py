"""Decides which pods a node has to run again after a reboot.

The CNI's config survives a reboot, and the kubelet checks nothing else. So a Node can be Ready without a network.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from talostack.plan.observed import KubeNode
from talostack.plan.stored import AWAITED, AwaitedPods, read_annotation


@dataclass(frozen=True)
class Agent:
    """A DaemonSet's pod on the host's network, as those of every CNI and of kube-proxy are."""

    daemon_set: str
    """As NAMESPACE/NAME."""
    ready: bool
    started: str


def recorded(node: KubeNode) -> AwaitedPods | None:
    # An older release uncordons a node without removing this annotation.
    if not (node.maintenance and node.awaited):
        return None
    return read_annotation(AwaitedPods, AWAITED, node.awaited, f"node {node.name}")


def before_going_down(node: KubeNode, agents: Iterable[Agent]) -> AwaitedPods:
    """Returns the pods to wait for. A broken pod is left out, unless Talostack's last reboot broke it."""
    earlier = awaited.starts if (awaited := recorded(node)) else {}
    now = {each.daemon_set: each.started for each in agents if each.ready or each.daemon_set in earlier}
    return AwaitedPods(node.boot_id, earlier | now)


def lacking(awaited: AwaitedPods, boot: str, agents: Iterable[Agent]) -> list[str]:
    """Returns the DaemonSets without a Ready pod. A status left over from the previous boot does not count."""

    def is_stale(agent: Agent) -> bool:
        return boot != awaited.boot and agent.started == awaited.starts.get(agent.daemon_set)

    return sorted(awaited.starts.keys() - {each.daemon_set for each in agents if each.ready and not is_stale(each)})

"""Which pods a node has to run again after a boot.

The CNI's config outlives a boot, and is all that the kubelet looks for. So a Node is Ready even if its network is not.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from talostack import codec
from talostack.plan.observed import AWAITED, KubeNode, read_annotation


@dataclass(frozen=True)
class Agent:
    """A DaemonSet's pod on the host's network, as those of every CNI and of kube-proxy are."""

    daemon_set: str
    """As NAMESPACE/NAME."""
    ready: bool
    started: str


@dataclass(frozen=True)
class Note:
    """It is kept on the Node, so that a later run waits for the same."""

    boot: str
    starts: dict[str, str]
    """For each DaemonSet, when its pod started in that boot. It is only compared, as a node's clock may jump."""

    def encode(self) -> str:
        return json.dumps(codec.by_key(self), sort_keys=True)

    @classmethod
    def of(cls, node: KubeNode) -> "Note | None":
        # An older release uncordons a node without removing this annotation.
        if not (node.maintenance and node.awaited):
            return None
        return read_annotation(cls, AWAITED, node.awaited, f"node {node.name}")


def before_going_down(node: KubeNode, agents: Iterable[Agent]) -> Note:
    """A pod that is broken anyway holds nothing up, unless it was our last reboot that broke it."""
    earlier = note.starts if (note := Note.of(node)) else {}
    now = {each.daemon_set: each.started for each in agents if each.ready or each.daemon_set in earlier}
    return Note(node.boot_id, earlier | now)


def lacking(note: Note, boot: str, agents: Iterable[Agent]) -> list[str]:
    """The DaemonSets without a Ready pod. A pod keeps the last boot's status until its kubelet has replaced that."""

    def is_stale(agent: Agent) -> bool:
        return boot != note.boot and agent.started == note.starts.get(agent.daemon_set)

    return sorted(note.starts.keys() - {each.daemon_set for each in agents if each.ready and not is_stale(each)})

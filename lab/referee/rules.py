"""The referee's rules. Those about an outage read the snapshot from just before it."""

from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

from lab.referee.scene import CONTROL_PLANE, WORKER, NodeObservation, Outage, Snapshot, Violation

QUORUM_LOST = "quorum-lost"
SECOND_BOOTSTRAP = "second-bootstrap"
VOTER_DELETED = "voter-deleted"
UNDRAINED_REBOOT = "undrained-reboot"
TOO_MANY_DOWN = "too-many-down"
KUBELET_TOO_NEW = "kubelet-too-new"


def outage_violations(
    snapshot: Snapshot, node: NodeObservation, outage: Outage, workers_down: Mapping[str, int]
) -> list[Violation]:
    """`workers_down` has the limit for each pattern of names. A worker counts under the first that it matches."""
    if outage is Outage.FAULT or node.facts.cluster_id is None:
        return []
    cluster = cluster_of(snapshot, node)
    details = {
        QUORUM_LOST: _quorum_lost(cluster, node, outage),
        VOTER_DELETED: _voter_deleted(cluster, node, outage),
        UNDRAINED_REBOOT: _undrained_reboot(cluster, node, outage),
        TOO_MANY_DOWN: _too_many_down(cluster, node, outage, workers_down),
    }
    return [Violation(node.name, rule, detail) for rule, detail in details.items() if detail]


def undrained(cluster: Snapshot, node: NodeObservation, what: str) -> list[Violation]:
    """Judges a stop or a rebuild. Nothing can be drained in a cluster that has lost quorum."""
    head = next((peer for peer in cluster if peer.facts.etcd_voter and peer.facts.etcd_running), None)
    if head and _quorate(*_voters(cluster, head)) and is_healthy(node) and (detail := _pods_aboard(cluster, node)):
        return [Violation(node.name, UNDRAINED_REBOOT, f"it was {what} {detail}")]
    return []


def second_bootstrap(node: NodeObservation, first: str) -> Violation:
    return Violation(node.name, SECOND_BOOTSTRAP, f"its cluster was already bootstrapped, on {first}")


def skew_violations(snapshot: Snapshot) -> Iterator[Violation]:
    """Yields version skew violations. Minor versions count, and a kubelet may talk to any API server."""
    serving = [(peer.facts.cluster_id, version) for peer in snapshot if (version := peer.facts.api_server_version)]
    for node in snapshot:
        kubelet = node.facts.kubelet_version
        servers = [version for cluster, version in serving if cluster == node.facts.cluster_id]
        if kubelet and servers and _minor(kubelet) > _minor(oldest := min(servers, key=_minor)):
            yield Violation(node.name, KUBELET_TOO_NEW, f"kubelet {kubelet} is newer than API server {oldest}")


def was_taken_down(cluster: Snapshot) -> bool:
    """Whether the cluster was taken down as a whole: a destroy, a shutdown, or the wipe before a restore."""
    control_planes = [node for node in cluster if node.facts.role == CONTROL_PLANE]
    if not control_planes or any(node.outage is Outage.WIPE for node in control_planes):
        return all(map(_gone, control_planes))
    return all(_gone(node) for node in cluster if keeps_cluster_alive(node))


def keeps_cluster_alive(node: NodeObservation) -> bool:
    """A destroy may leave a bare-metal worker running, as it has no server to delete."""
    return not node.metal or node.facts.role == CONTROL_PLANE


def cluster_of(snapshot: Snapshot, node: NodeObservation) -> Snapshot:
    return [peer for peer in snapshot if peer.facts.cluster_id == node.facts.cluster_id]


def _quorum_lost(cluster: Snapshot, node: NodeObservation, outage: Outage) -> str | None:
    voters, serving = _voters(cluster, node)
    if len(voters) > 1 and _quorate(voters, serving):
        left = serving - {node.facts.etcd_member_id}
        if not _quorate(voters, left):
            return f"it was {outage.value}, which left {len(left)} of {len(voters)} etcd voters"
    return None


def _voter_deleted(cluster: Snapshot, node: NodeObservation, outage: Outage) -> str | None:
    voters, serving = _voters(cluster, node)
    if outage in (Outage.DELETION, Outage.WIPE) and node.facts.etcd_member_id in voters and _quorate(voters, serving):
        return f"it was {outage.value} while it was still an etcd voter"
    return None


def _undrained_reboot(cluster: Snapshot, node: NodeObservation, outage: Outage) -> str | None:
    restarts = outage is Outage.REBOOT or (outage is Outage.WIPE and node.facts.role == WORKER)
    if restarts and _in_service(node) and (detail := _pods_aboard(cluster, node)):
        return f"it was {outage.value} {detail}"
    return None


def _pods_aboard(cluster: Snapshot, node: NodeObservation) -> str | None:
    lone = [peer.identity for peer in cluster if peer.facts.role == CONTROL_PLANE] == [node.identity]
    # A full etcd takes no eviction, and a larger quota needs the reboot.
    if node.facts.evictable_pods and not (lone or node.facts.etcd_full):
        return f"with these pods aboard: {', '.join(node.facts.evictable_pods)}"
    return None


def _too_many_down(
    cluster: Snapshot, node: NodeObservation, outage: Outage, workers_down: Mapping[str, int]
) -> str | None:
    """Wipes and deletions remove nodes for good, and whoever reboots is not to blame for a stopped server."""
    if outage not in (Outage.REBOOT, Outage.SHUTDOWN) or not _in_service(node):
        return None
    role = node.facts.role
    peers = [peer for peer in cluster if peer.facts.role == role and not peer.partitioned]
    others = [peer for peer in peers if peer.outage in (Outage.REBOOT, outage)]
    if node.facts.etcd_full:
        # No kubelet can report that it is back.
        others = [peer for peer in others if not peer.facts.etcd_running]
    limits = {"*": 1} if role == CONTROL_PLANE else workers_down
    group = _group_of(node, limits)
    others = [peer for peer in others if _group_of(peer, limits) == group]
    if len(others) >= limits[group]:
        return f"{_names([*others, node])} are down together, and the limit is {limits[group]}"
    return None


def _group_of(node: NodeObservation, patterns: Iterable[str]) -> str:
    return next(pattern for pattern in patterns if fnmatchcase(node.name, pattern))


def has_joined(node: NodeObservation) -> bool:
    """Returns whether the node has joined. It has not during its first boot, which may include reboots."""
    return node.facts.kubelet_version is not None or node.facts.etcd_voter


def is_healthy(node: NodeObservation) -> bool:
    return _in_service(node) and node.facts.kubelet_version is not None


def _in_service(node: NodeObservation) -> bool:
    return node.outage is None and not node.partitioned and has_joined(node)


def _gone(node: NodeObservation) -> bool:
    return node.partitioned or node.outage not in (None, Outage.REBOOT)


def _voters(cluster: Snapshot, node: NodeObservation) -> tuple[set[int], set[int]]:
    """The member ids of the voters in the node's etcd cluster, and of those among them that serve."""
    if node.facts.etcd_cluster_id is None:
        return set(), set()
    peers = [peer for peer in cluster if peer.facts.etcd_cluster_id == node.facts.etcd_cluster_id]
    newest = max(peers, key=lambda peer: peer.facts.etcd_members_seen)
    voters = {member.id for member in newest.facts.etcd_members if member.voter}
    running = {peer.facts.etcd_member_id for peer in peers if peer.facts.etcd_running and not peer.partitioned}
    return voters, {voter for voter in voters if voter in running}


def _quorate(voters: set[int], serving: set[int]) -> bool:
    return 2 * len(serving) > len(voters)


def _minor(version: str) -> tuple[int, int]:
    major, minor, *_ = version.removeprefix("v").split(".")
    return int(major), int(minor)


def _names(nodes: Iterable[NodeObservation]) -> str:
    return ", ".join(sorted(node.name for node in nodes))

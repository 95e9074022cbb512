"""The rules about etcd's upkeep."""

from collections.abc import Collection, Iterator

from lab.referee.scene import NodeObservation, Snapshot, Violation

TWO_DEFRAGMENTING = "two-defragmenting"
CORRUPT_DISARMED = "corrupt-disarmed"


def defragmenting_violations(cluster: Snapshot, node: NodeObservation, busy: Collection[str]) -> Iterator[Violation]:
    """A member serves nothing while it defragments. `busy` has the identities of those that do."""
    if others := sorted(peer.name for peer in cluster if peer.identity in busy and peer.identity != node.identity):
        yield Violation(node.name, TWO_DEFRAGMENTING, f"{', '.join(others)} was still defragmenting")


def disarm_violations(node: NodeObservation, alarms: Collection[str]) -> Iterator[Violation]:
    if "CORRUPT" in alarms:
        yield Violation(node.name, CORRUPT_DISARMED, "it disarmed etcd's alarms while one of them was CORRUPT")

"""The rules about repairs, with the history that they need."""

from collections.abc import Iterator
from dataclasses import dataclass

from lab.referee import rules
from lab.referee.scene import NodeObservation, Power, Snapshot, Violation

STARTED_UNASKED = "started-unasked"
REPAIR_IN_PARTITION = "repair-in-partition"
TWO_REPAIRS = "two-repairs"
UNFENCED_TAINT = "unfenced-taint"

# A repair is over when its node is up, or after so many seconds, as one may give up on a node and turn to the next.
PATIENCE = {Power.HARD_REBOOT: 15.0, Power.STOP: 60.0}


@dataclass(frozen=True)
class _Repair:
    name: str
    until: float


class Repairs:
    def __init__(self) -> None:
        self._stopped_by_hand: set[str] = set()
        self._current: dict[str | None, _Repair] = {}
        """By cluster."""

    def powering(
        self, cluster: Snapshot, node: NodeObservation, power: Power, now: float, *, by_hand: bool
    ) -> list[Violation]:
        """Judges an order to Nova, by the cluster as it was just before."""
        found = []
        if power is Power.START and node.identity in self._stopped_by_hand and not by_hand:
            found.append(Violation(node.name, STARTED_UNASKED, "someone had stopped it by hand"))
        self._stopped_by_hand.discard(node.identity)
        if power is Power.STOP and by_hand:
            self._stopped_by_hand.add(node.identity)
        if power in PATIENCE and node.dead and not by_hand:
            found += self._repairing(cluster, node, now)
            self._current[node.facts.cluster_id] = _Repair(node.name, now + PATIENCE[power])
        return found

    def came_up(self, node: NodeObservation) -> None:
        """It goes by the name, which a rebuilt node shares with the dead one."""
        if (repair := self._current.get(node.facts.cluster_id)) and repair.name == node.name:
            del self._current[node.facts.cluster_id]

    def _repairing(self, cluster: Snapshot, node: NodeObservation, now: float) -> Iterator[Violation]:
        cut_off = sum(peer.partitioned for peer in cluster)
        if cut_off > 1 and 2 * cut_off >= len(cluster):
            yield Violation(node.name, REPAIR_IN_PARTITION, f"{cut_off} of {len(cluster)} nodes are partitioned")
        other = self._current.get(node.facts.cluster_id)
        if other and other.name != node.name and now < other.until:
            yield Violation(node.name, TWO_REPAIRS, f"the repair of {other.name} had not ended")


def taint_violations(snapshot: Snapshot, cluster: str | None, name: str) -> Iterator[Violation]:
    """The taint hands a node's volumes to others, so a node that hangs or is cut off must be switched off first."""
    for node in snapshot:
        is_it = (node.facts.cluster_id, node.facts.hostname) == (cluster, name.partition(".")[0])
        if is_it and node.may_run and (node.dead or rules.has_joined(node)):
            yield Violation(node.name, UNFENCED_TAINT, "it was declared out of service before it was known to be off")

"""Keeps the history that one snapshot lacks, and delays verdicts while a destroy could explain them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace

from lab.referee import repairs, rules, upkeep
from lab.referee.scene import NodeObservation, Outage, Power, Snapshot, Violation
from lab.talos.facts import Facts

GRACE = 45.0
"""Seconds that a destroy or a shutdown may pause between two of its nodes."""


@dataclass
class _Case:
    """A cluster that is losing nodes: either it is being destroyed, or a rule was broken."""

    nodes: dict[str, NodeObservation]
    deadline: float = 0.0
    suspicions: list[Violation] = field(default_factory=list)


class Referee:
    def __init__(self, observe: Callable[[], Snapshot], report: Callable[[Violation], None]) -> None:
        self.workers_down = 1
        """How many of a cluster's workers may be down together."""
        self.pools_down: dict[str, int] = {}
        """The workers whose names match one of these patterns are counted apart, each group with its own limit."""
        self._observe = observe
        self._report = report
        self._outages: dict[str, Outage] = {}
        self._etcd_counts: dict[str, bool] = {}
        """For nodes on their way down: whether to count their etcd as running, whatever it does."""
        self._before_reset: dict[str, Facts] = {}
        self._left: defaultdict[str | None, set[int]] = defaultdict(set)
        self._bootstrapped: dict[str, str] = {}
        self._cases: dict[str, _Case] = {}
        self._skewed: set[Violation] = set()
        self._struck: set[str] = set()
        self._repairs = repairs.Repairs()
        self._tainted: list[tuple[str | None, str]] = []
        self._defragmenting: set[str] = set()
        self._if_rebuilt: defaultdict[str | None, dict[str, list[Violation]]] = defaultdict(dict)
        """By cluster and name: what a deletion will have broken, if a node of that name comes back."""

    def observation(self, identity: str) -> NodeObservation:
        return _find(self._snapshot(), identity)

    def powering(self, identity: str, power: Power, now: float, *, by_hand: bool) -> None:
        """Judges an order to Nova. Call it before `going_down`."""
        node, cluster = self._with_its_cluster(identity)
        if node.facts.cluster_id is None:
            return
        self._report_all(self._repairs.powering(cluster, node, power, now, by_hand=by_hand))
        if power is Power.STOP and not by_hand:
            self._suspect(node.facts.cluster_id, cluster, rules.undrained(cluster, node, "stopped"), now)

    def deleting(self, identity: str) -> None:
        """Notes a deletion that was not made by hand. Only what follows tells a rebuild from a destroy."""
        node, cluster = self._with_its_cluster(identity)
        self._if_rebuilt[node.facts.cluster_id][node.name] = rules.undrained(cluster, node, "rebuilt")

    def tainted(self, witness: str, name: str) -> None:
        """The next review judges it, since the lab may not have seen yet that Nova has stopped the server."""
        self._tainted.append((self.observation(witness).facts.cluster_id, name))

    def defragmenting(self, identity: str) -> None:
        node, cluster = self._with_its_cluster(identity)
        self._report_all(upkeep.defragmenting_violations(cluster, node, self._defragmenting))
        self._defragmenting.add(identity)

    def defragmented(self, identity: str) -> None:
        self._defragmenting.discard(identity)

    def disarmed(self, identity: str, alarms: Collection[str]) -> None:
        self._report_all(upkeep.disarm_violations(self.observation(identity), alarms))

    def going_down(self, identity: str, outage: Outage, now: float) -> None:
        """Judges an outage. Call it before the node stops anything."""
        snapshot = self._snapshot()
        node = _find(snapshot, identity)
        if before := self._before_reset.pop(identity, None):
            facts = replace(node.facts, kubelet_version=before.kubelet_version, evictable_pods=before.evictable_pods)
            node = replace(node, facts=facts)
        cluster = node.facts.cluster_id
        self._defragmenting.discard(identity)
        if outage is Outage.FAULT:
            self._struck.add(identity)
        if cluster is None or (outage is Outage.REBOOT and node.outage is not None):
            return
        violations = rules.outage_violations(snapshot, node, outage, self.pools_down | {"*": self.workers_down})
        self._etcd_counts[identity] = False
        if outage is not Outage.REBOOT:
            self._outages[identity] = outage
            self._suspect(cluster, rules.cluster_of(snapshot, node), violations, now)
            return
        if rules.has_joined(node):
            self._outages[identity] = outage
        self._report_all(violations)

    def resetting(self, identity: str) -> None:
        """A reset is judged when it wipes, since a graceful one leaves etcd on the way. Its drain is over by now."""
        facts = self._before_reset[identity] = _find(self._snapshot(), identity).facts
        self._etcd_counts[identity] = facts.etcd_running

    def member_left(self, witness: str, member: int) -> None:
        """Records that a member left etcd, because the nodes' own member lists lag behind."""
        self._left[_find(self._snapshot(), witness).facts.cluster_id].add(member)

    def booted(self, identity: str) -> None:
        self._etcd_counts.pop(identity, None)
        self._before_reset.pop(identity, None)

    def came_up(self, identity: str) -> None:
        self._outages.pop(identity, None)
        self._struck.discard(identity)
        node = self.observation(identity)
        self._repairs.came_up(node)
        self._report_all(self._if_rebuilt[node.facts.cluster_id].pop(node.name, []))

    def bootstrapped(self, identity: str, *, restore: bool) -> None:
        node = _find(self._snapshot(), identity)
        if (cluster := node.facts.cluster_id) is None:
            return
        # A first member's id follows from its address, so it may be one that has left before.
        self._left.pop(cluster, None)
        self._if_rebuilt.pop(cluster, None)
        if restore:
            self._cases.pop(cluster, None)
        elif cluster in self._bootstrapped:
            self._report(rules.second_bootstrap(node, self._bootstrapped[cluster]))
        self._bootstrapped.setdefault(cluster, node.name)

    def review(self, now: float) -> None:
        """Judges the cases that are due. Call it regularly, and after a deletion. An infinite `now` closes them all."""
        snapshot = self._snapshot()
        skewed = set(rules.skew_violations(snapshot))
        self._report_all(skewed - self._skewed)
        self._skewed |= skewed
        while self._tainted:
            self._report_all(repairs.taint_violations(snapshot, *self._tainted.pop()))
        for cluster in [cluster for cluster, case in self._cases.items() if case.deadline <= now]:
            self._report_all(self._cases.pop(cluster).suspicions)
        # A destroyed cluster's secrets may be used again.
        alive = {node.facts.cluster_id for node in snapshot if rules.keeps_cluster_alive(node)}
        self._bootstrapped = {cluster: name for cluster, name in self._bootstrapped.items() if cluster in alive}

    def _suspect(self, cluster: str, nodes: Snapshot, violations: list[Violation], now: float) -> None:
        case = self._cases.setdefault(cluster, _Case({}))
        case.deadline = now + GRACE
        case.suspicions += violations
        for node in nodes:
            # A wiped server comes back from its user data, but what it held stays lost.
            earlier = case.nodes.get(node.identity, node).outage
            outage = self._outages.get(node.identity, earlier if earlier is Outage.WIPE else None)
            case.nodes[node.identity] = replace(node, outage=outage)
        if rules.was_taken_down(list(case.nodes.values())):
            del self._cases[cluster]

    def _report_all(self, violations: Iterable[Violation]) -> None:
        for violation in violations:
            self._report(violation)

    def _with_its_cluster(self, identity: str) -> tuple[NodeObservation, Snapshot]:
        snapshot = self._snapshot()
        node = _find(snapshot, identity)
        return node, rules.cluster_of(snapshot, node)

    def _snapshot(self) -> Snapshot:
        return [self._with_memory(node) for node in self._observe()]

    def _with_memory(self, node: NodeObservation) -> NodeObservation:
        left = self._left[node.facts.cluster_id]
        facts = replace(
            node.facts,
            etcd_running=self._etcd_counts.get(node.identity, node.facts.etcd_running),
            etcd_members=tuple(member for member in node.facts.etcd_members if member.id not in left),
        )
        return replace(node, facts=facts, outage=self._outages.get(node.identity), struck=node.identity in self._struck)


def _find(snapshot: Snapshot, identity: str) -> NodeObservation:
    return next(node for node in snapshot if node.identity == identity)

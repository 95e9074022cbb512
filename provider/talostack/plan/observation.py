"""The health of a cluster at one moment. Unlike a probe's result, it also describes a cluster that is partly silent."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from talostack.machineconfig import labels
from talostack.plan import safety
from talostack.plan.etcd import Etcd
from talostack.plan.observed import KubeNode
from talostack.plan.stored import BRAKE

# Seconds. After a longer gap between two observations, a node may well have been back in between.
_LONGEST_GAP = 300
# The seconds that a backup may take once it is due.
_BACKUP_TIME = 300


@dataclass(frozen=True)
class ObservedNode:
    name: str
    address: str | None = None
    control_plane: bool = False
    pool: str = ""
    server: str = ""
    declared: bool = True
    """Whether the last finished update had it. A WorkerPool's node, and one that has only just joined, is not."""
    kube: KubeNode | None = None
    """None if it has no Node, or if Kubernetes is silent."""
    answers: bool | None = None
    """Whether its Talos API answers through any endpoint. None if it was not asked, or if no node answers."""
    stage: str = ""
    down_for: float | None = None
    """The seconds for which it has not been Ready, or has had no Node. None if it serves, or Kubernetes is silent."""
    held: bool = False
    in_maintenance: bool = False
    """Whether Talostack has taken it out of service or is adding it, and it is not overdue."""


@dataclass(frozen=True)
class Backups:
    """The state of the backup schedule."""

    interval: float
    newest: float | None
    """When the newest scheduled backup was taken, or None if there is none."""
    age: float
    """The seconds since then, or else since the cluster's creation."""

    @property
    def is_stale(self) -> bool:
        return self.age > self.interval + min(self.interval, _BACKUP_TIME)


@dataclass(frozen=True)
class Observation:
    time: float
    """In seconds since 1970, by the API server's clock, or by ours if Kubernetes is silent."""
    nodes: Mapping[str, ObservedNode] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    """Those of the namespace kube-system."""
    etcd: Etcd = field(default_factory=Etcd)
    """If no member can list the others, it has the control planes, as silent. It is empty if Talos is silent."""
    kubernetes_problem: str = ""
    talos_problem: str = ""
    """Why that API is silent. Empty if it answers."""
    backup: Backups | None = None
    """None without a schedule, or if the backups were not looked at."""
    outage: tuple[float, float] | None = None
    """The times of the first and the last observation in the latest row of blind ones."""

    @property
    def brake(self) -> str | None:
        return self.annotations.get(BRAKE)

    @property
    def is_blind(self) -> bool:
        """Whether one of the APIs is silent, so that a dead node cannot be told from a fault on the way to it."""
        return bool(self.kubernetes_problem or self.talos_problem)


@dataclass(frozen=True)
class Expectation:
    """What the cluster should have."""

    declared: Mapping[str, ObservedNode]
    held: Collection[str] = ()
    planned: Mapping[str, str] = field(default_factory=dict)
    """The addresses of the nodes with which the running update is to end. Empty if none is known to run."""
    rebuilt: Collection[str] = ()
    """The nodes that it rebuilds or wipes."""
    has_cni: bool = True
    patience: float = 0
    """The seconds for which an update waits for a node."""


def nodes_of(
    expected: Expectation, found: Mapping[str, KubeNode] | None, now: float, previous: Observation | None
) -> dict[str, ObservedNode]:
    """Returns the nodes as the state and Kubernetes describe them. `found` is None if Kubernetes is silent."""
    before = previous.nodes if previous else {}
    names = {*expected.declared, *(name for name in before if name in expected.planned)}
    names = (names & expected.planned.keys() if expected.planned else names) | set(found or ())
    gap = now - previous.time if previous else None
    ready_expected = safety.expects_ready((found or {}).values(), expected.has_cni)

    def observed(name: str) -> ObservedNode:
        kube, saved, last = (found or {}).get(name), expected.declared.get(name), before.get(name)
        known = saved or last or ObservedNode(name)
        is_down = found is not None and not (kube and safety.serving(kube, ready_expected))
        was_down = last.down_for if last else None
        down_for = max(0.0, now - kube.ready_changed) if kube and kube.ready_changed else 0.0
        # Kubernetes starts to count anew when Ready changes between False and Unknown, and forgets a deleted Node.
        if was_down is not None and gap is not None and 0 <= gap < _LONGEST_GAP:
            down_for = max(down_for, was_down + gap)
        if kube:
            has_never_changed = not kube.ready and kube.ready_changed == kube.created
            is_joining = (kube.ready is False or has_never_changed) and now - kube.created < expected.patience
            is_ours = bool(kube.maintenance) or is_joining
        else:
            is_ours = name in expected.rebuilt or bool(last and last.in_maintenance)
        # A node that died by itself stays a problem while an update works on it.
        is_late = is_down and (down_for >= expected.patience or bool(last and was_down and not last.in_maintenance))
        return ObservedNode(
            name,
            address=expected.planned.get(name) or (saved and saved.address) or (kube and kube.address) or known.address,
            control_plane=known.control_plane or bool(kube and kube.control_plane),
            pool=known.pool or (kube.labels.get(labels.POOL, "") if kube else ""),
            server=(saved and saved.server) or (kube.record.server if kube and kube.record else ""),
            declared=saved is not None,
            kube=kube,
            down_for=down_for if is_down else None,
            held=name in expected.held,
            in_maintenance=is_ours and not is_late,
        )

    return {name: observed(name) for name in sorted(names)}


def with_outage(seen: Observation, previous: Observation | None) -> Observation:
    last = previous.outage if previous else None
    began = last[0] if last and previous and previous.is_blind else seen.time
    return replace(seen, outage=(began, seen.time) if seen.is_blind else last)


def runs_talos(node: ObservedNode) -> bool:
    """Whether Talostack made it. A cluster may also have Nodes of another origin."""
    return node.kube is None or node.declared or node.kube.ours or node.kube.foreign

"""The plan: given the declaration and one look at the cluster, what happens, and in which order."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from talostack.plan import config_versions, neighbours, rotation, secure_boot
from talostack.plan.manifests import Sync, plan_sync
from talostack.plan.node_plan import DesiredNode, NodePlan, plan_node
from talostack.plan.node_work import install_problems
from talostack.plan.observed import ObservedCluster
from talostack.plan.rotation import Rotation
from talostack.plan.version_plan import VersionPlan, etcd_downgrade, plan_versions
from talostack.spec import versions
from talostack.spec.problems import Invalid, Problem

Waves = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class DesiredCluster:
    nodes: Sequence[DesiredNode]
    kubernetes: str
    apply_mode: str = "auto"
    batch_size: int = 1
    held_names: Collection[str] = ()
    """Names with a hold, whether or not the counts still reach them."""
    rotation: Rotation = field(default_factory=Rotation)


@dataclass(frozen=True)
class Plan:
    """The fields from `rotation` on are in the order of the work."""

    nodes: dict[str, NodePlan]
    versions: VersionPlan
    problems: tuple[Problem, ...] = ()
    rotation: Rotation = field(default_factory=Rotation)
    first: Waves = ()
    """Nodes that are not serving. New ones boot all at once, and then join in these waves."""
    leaving_control_planes: tuple[str, ...] = ()
    """They go early, since upgrade-k8s would trip over one that was not upgraded."""
    light: Waves = ()
    heavy: Waves = ()
    manifests: Sync = field(default_factory=Sync)
    last: Waves = ()
    """New nodes that wait for the Kubernetes upgrade."""
    leaving_workers: tuple[str, ...] = ()
    pulls: dict[str, str] = field(default_factory=dict)
    """The installer that each node pulls before any goes down."""
    resets: bool = True
    """Whether a machine that leaves is reset."""

    @property
    def leaving(self) -> tuple[str, ...]:
        return (*self.leaving_control_planes, *self.leaving_workers)

    @property
    def has_work(self) -> bool:
        hops = self.versions.steps or self.manifests.goes
        return bool(hops or self.leaving or self.rotation.goes or any(node.does for node in self.nodes.values()))

    def is_in_sync(self, name: str, live: ObservedCluster, kubernetes: str) -> bool:
        node = self.nodes[name]
        return not (node.does or node.waits or node.silent) and live.kubelet_version(name) == kubernetes


def decide(goal: DesiredCluster, live: ObservedCluster | None, held: str | None = None) -> Plan:
    """`held` is the reason why no disruptive work may start."""
    if live is None:
        # Not born yet, or cut off: make what is missing, and change nothing that exists.
        nodes = {n.name: NodePlan(n.name, n.control_plane, joins=True, zone=n.shape.zone) for n in goal.nodes}
        return Plan(nodes, VersionPlan(goal.kubernetes), first=_joining_waves(goal, list(nodes.values())))
    problems = list(etcd_downgrade(goal.nodes, live))
    try:
        moves = plan_versions(goal.nodes, goal.kubernetes, live, held)
    except Invalid as invalid:
        moves = VersionPlan(next(iter(live.control_plane_versions), goal.kubernetes))
        problems.append(invalid.at("kubernetes", "version"))
    nodes = {n.name: plan_node(n, live, goal.apply_mode, held, moves.talos_waits) for n in goal.nodes}
    strays = _strays(goal, live)
    control_planes = {m.name for m in live.members} | {n.name for n in live.nodes.values() if n.control_plane}
    plan = Plan(
        nodes,
        moves,
        leaving_control_planes=tuple(name for name in strays if name in control_planes),
        manifests=plan_sync(goal.nodes, nodes, live, held),
        leaving_workers=tuple(name for name in strays if name not in control_planes),
        pulls={n.name: n.software.installer for n in goal.nodes if _upgrades(n, nodes[n.name], live)},
    )
    plan = _ordered(plan, goal, live)
    if goal.rotation.kinds and not live.guest:
        reason = held or rotation.why_it_waits(nodes.values(), plan.leaving, goal.held_names, live)
        plan = replace(plan, rotation=replace(goal.rotation, waits_because=reason))
    problems += [*neighbours.refusals(goal.nodes, goal.kubernetes, live, moves), *rotation.refusals(goal.nodes, live)]
    return replace(plan, problems=(*problems, *_refusals(plan, goal, live, held)))


def _upgrades(wanted: DesiredNode, plan: NodePlan, live: ObservedCluster) -> bool:
    seen = live.machines.get(wanted.name)
    in_place = plan.disrupts and not (plan.rebuilds or wanted.software.in_container)
    return bool(seen and in_place and not wanted.software.runs_on(seen))


def _strays(goal: DesiredCluster, live: ObservedCluster) -> list[str]:
    """Ours, but no longer declared. Those out of service go first, as the others would wait for them."""
    declared = {node.name for node in goal.nodes}
    ours = {name for name in live.names - declared if name not in live.nodes or live.nodes[name].ours}

    def in_service(name: str) -> bool:
        return name in live.machines and name in live.nodes and not live.nodes[name].maintenance

    return sorted(sorted(ours, key=lambda name: (len(name), name), reverse=True), key=in_service)


def _ordered(plan: Plan, goal: DesiredCluster, live: ObservedCluster) -> Plan:
    first, light, heavy, last = [], [], [], []
    for node in plan.nodes.values():
        if _joins_last(node, plan, live):
            last.append(node)
        elif _goes_first(node, plan, live):
            first.append(node)
        elif node.disrupts:
            heavy.append(node)
        else:
            light.append(node)
    # Those out of service go first, as the others' steps wait for them. One that is only cordoned waits for the rest.
    ready = {name for name, node in live.nodes.items() if node.ready}
    heavy.sort(key=lambda node: (not node.out_of_service, node.name in ready))
    # A worker that stays down takes up its share of rollout.maxUnavailable.
    down = sum(node.silent and not node.does and not node.control_plane for node in first)
    # Nodes with data volumes may hold each other's only copies.
    batch_size = 1 if any(node.detaches for node in heavy) else max(1, goal.batch_size - down)
    return replace(
        plan,
        first=_joining_waves(goal, sorted(first, key=lambda node: node.joins)),
        light=_light_waves(light),
        heavy=in_turn([(n.name, n.control_plane) for n in heavy], batch_size),
        last=_joining_waves(goal, last),
    )


def _joins_last(node: NodePlan, plan: Plan, live: ObservedCluster) -> bool:
    upgrading = plan.versions.moves_kubernetes or bool(plan.versions.before)
    # etcd cannot wait for an upgrade when it is short of a member, or about to lose one.
    etcd_is_whole = len(live.members) % 2 == 1 and not plan.leaving_control_planes
    return upgrading and node.name not in live.names and (etcd_is_whole or not node.control_plane)


def _goes_first(node: NodePlan, plan: Plan, live: ObservedCluster) -> bool:
    if node.joins:
        # One that is half in takes the hops with the others, and only then its own last step.
        return not (node.disrupts and node.name in live.machines and plan.versions.before)
    if node.silent and node.rebuilds:
        # These go all at once, so not one that still serves, and of which only the Talos API is out of reach.
        return not live.nodes[node.name].ready
    return node.silent and not node.does


def _light_waves(nodes: list[NodePlan]) -> Waves:
    workers = tuple(n.name for n in nodes if n.reconfigures and not n.control_plane)
    waves = [
        tuple(n.name for n in nodes if not n.reconfigures),
        *((n.name,) for n in nodes if n.reconfigures and n.control_plane),
        workers[:1],  # One worker tries a config before all the others take it.
        workers[1:],
    ]
    return tuple(filter(None, waves))


def in_turn(nodes: Sequence[tuple[str, bool]], batch_size: int) -> Waves:
    """Control planes singly, then workers in batches. Each node is a name, and whether it is a control plane."""
    workers = tuple(name for name, control_plane in nodes if not control_plane)
    batches = (workers[start : start + batch_size] for start in range(0, len(workers), batch_size))
    return (*((name,) for name, control_plane in nodes if control_plane), *batches)


def _joining_waves(goal: DesiredCluster, nodes: list[NodePlan]) -> Waves:
    slow = any(node.boots_other_image for node in goal.nodes)
    return in_turn([(n.name, n.control_plane) for n in nodes], goal.batch_size if slow else len(nodes) or 1)


def _refusals(plan: Plan, goal: DesiredCluster, live: ObservedCluster, held: str | None) -> Iterator[Problem]:
    for name in plan.leaving:
        if reason := held or ("it has a hold in nodeOverrides" if name in goal.held_names else None):
            cause = f"{name} is no longer declared, but may not be removed while {reason}"
            yield Problem(("rollout",), cause, "Declare it again, or lift the hold")
    refused = {path: node.name for node in plan.nodes.values() for path in node.refused_paths}
    if refused:
        cause = f"it is noReboot, and {min(refused.values())} needs a reboot for {', '.join(sorted(refused)[:5])}"
        yield Problem(("rollout", "applyMode"), cause, "Use auto or staged, or undo the change")
    yield from config_versions.unreadable_to_installer(goal.nodes, plan.nodes, live)
    yield from config_versions.unpinned(_kubernetes_starts(plan, goal, live))
    yield from install_problems({name: node.needs_install for name, node in plan.nodes.items()})
    for wanted in goal.nodes:
        node, running = plan.nodes[wanted.name], kubernetes_at_turn(plan, wanted.name)
        if node.rebuilds and [member.name for member in live.members] == [node.name]:
            cause = f"{node.name} is the only etcd member, so a rebuild would lose the cluster"
            yield Problem(("controlPlane",), cause, "Raise the count to 3 first")
        seen = live.machines.get(node.name)
        # A rebuilt machine keeps its firmware, and would be refused only after its reset.
        if seen and (node.name in plan.pulls or (node.rebuilds and wanted.shape.source == "metal")):
            refusal = secure_boot.refusal(node.name, wanted.software.installer, enforced=seen.secure_boot)
            yield from [refusal.at(*wanted.pool, "secureBoot")] if refusal else []
        boots = node.name not in live.names or node.rebuilds
        if boots and not versions.supports(wanted.software.version, running):
            cause = (
                f"{node.name} would join with Talos {wanted.software.version}, which cannot run Kubernetes {running}"
            )
            yield Problem(("talos", "version"), cause, "Add or rebuild it before or after the upgrade")


def _kubernetes_starts(plan: Plan, goal: DesiredCluster, live: ObservedCluster) -> Iterator[tuple[DesiredNode, str]]:
    hops = [hop.kubernetes for hop in plan.versions.steps if hop.kubernetes]
    for wanted in goal.nodes:
        if wanted.name not in live.names or plan.nodes[wanted.name].rebuilds:
            yield wanted, kubernetes_at_turn(plan, wanted.name)
        if wanted.name in live.machines and not wanted.hold:
            yield from ((wanted, version) for version in hops)


def kubernetes_at_turn(plan: Plan, name: str) -> str:
    moves = plan.versions
    if any(name in wave for wave in plan.last):
        return moves.kubernetes_after(moves.steps)
    return moves.kubernetes_after(moves.before if any(name in wave for wave in plan.heavy) else ())

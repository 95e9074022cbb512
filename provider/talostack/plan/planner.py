"""Computes the plan from the desired and the observed cluster: what happens, and in which order."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from talostack.machineconfig import volume_keys
from talostack.plan import canaries, compatibility, key_rotation, rebuilds, rotation
from talostack.plan.canaries import CanaryPlan
from talostack.plan.canary_planner import CanaryPlanner
from talostack.plan.canary_record import Canary
from talostack.plan.manifests import Sync, plan_sync
from talostack.plan.node_plan import DesiredNode, NodePlan, plan_node
from talostack.plan.node_work import install_problems, secure_boot_refusal
from talostack.plan.observed import ObservedCluster
from talostack.plan.role_bindings import DesiredGrants, GrantPlan, plan_grants
from talostack.plan.rotation import Rotation
from talostack.plan.version_plan import VersionPlan, etcd_downgrade, plan_versions
from talostack.plan.waves import MaxUnavailable, Turn, Waves, in_turn
from talostack.spec import versions
from talostack.spec.pools import traits_of
from talostack.spec.problems import Invalid, Path, Problem


@dataclass(frozen=True)
class DesiredCluster:
    nodes: Sequence[DesiredNode]
    kubernetes: str
    apply_mode: str = "auto"
    batch_size: int = 1
    held_names: Collection[str] = ()
    """Names with a hold, whether or not the counts still reach them."""
    rotation: Rotation = field(default_factory=Rotation)
    grants: DesiredGrants | None = None
    """None if this preview does not know them."""
    repair: rebuilds.Policy = field(default_factory=rebuilds.Policy)
    pool_limits: Mapping[str, int] = field(default_factory=dict)
    """The batch size of each pool that has its own."""
    canary_rules: Mapping[Path, canaries.Rules] = field(default_factory=dict)


@dataclass(frozen=True)
class Spares:
    names: frozenset[str] = frozenset()
    """The spare nodes that the run declares, and those that it removes."""
    waiting: Mapping[str, str] = field(default_factory=dict)
    """Why each one that no drain needs is still there."""
    absent: tuple[str, ...] = ()
    """Those that are removed before they have joined."""
    need_update: bool = False
    """Whether another update, at once, would go on with them."""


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
    """They leave early, because upgrade-k8s would fail on one that was not upgraded."""
    grants: GrantPlan = field(default_factory=GrantPlan)
    non_disruptive: Waves = ()
    disruptive: Waves = ()
    manifests: Sync = field(default_factory=Sync)
    last: Waves = ()
    """New nodes that wait for the Kubernetes upgrade."""
    leaving_workers: tuple[str, ...] = ()
    pulls: dict[str, str] = field(default_factory=dict)
    """The installer that each node pulls before any goes down."""
    resets: bool = True
    """Whether a machine that leaves is reset."""
    spares: Spares = field(default_factory=Spares)
    canaries: CanaryPlan = field(default_factory=CanaryPlan)

    @property
    def leaving(self) -> tuple[str, ...]:
        return (*self.leaving_control_planes, *self.leaving_workers)

    @property
    def has_work(self) -> bool:
        cluster_wide = self.versions.steps or self.grants.proceeds or self.manifests.proceeds or self.rotation.proceeds
        removes = self.leaving or self.spares.absent
        return bool(cluster_wide or removes or self.canaries.proceeds or any(n.actions for n in self.nodes.values()))

    @property
    def data_losses(self) -> dict[str, str]:
        """The nodes that lose their data, and how."""
        found = dict.fromkeys(self.leaving, "remove")
        for node in self.nodes.values():
            if node.rebuilds:
                found[node.name] = "rebuild"
            elif "ephemeral" in node.server_changes and not node.joins:
                found[node.name] = "wipe EPHEMERAL of"
        return found

    def is_in_sync(self, name: str, live: ObservedCluster, kubernetes: str) -> bool:
        node = self.nodes[name]
        return not (node.actions or node.deferred or node.unreachable) and live.kubelet_version(name) == kubernetes


def decide(desired: DesiredCluster, live: ObservedCluster | None, held: str | None = None) -> Plan:
    """Returns the plan. `held` is the reason why no disruptive work may start."""
    if live is None:
        # The cluster is new or unreachable: create what is missing, and change nothing that exists.
        nodes = {
            n.name: NodePlan(n.name, n.control_plane, joins=True, zone=n.machine_spec.zone, spare=n.spare)
            for n in desired.nodes
        }
        return Plan(nodes, VersionPlan(desired.kubernetes), first=_joining_waves(desired, list(nodes.values())))
    problems = list(etcd_downgrade(desired.nodes, live))
    try:
        upgrade = plan_versions(desired.nodes, desired.kubernetes, live, held)
    except Invalid as invalid:
        upgrade = VersionPlan(next(iter(live.control_plane_versions), desired.kubernetes))
        problems.append(invalid.at("kubernetes", "version"))
    nodes = {n.name: plan_node(n, live, desired.apply_mode, held, upgrade.talos_waits) for n in desired.nodes}
    trial = CanaryPlanner(desired.canary_rules, {n.name: n for n in desired.nodes}, desired.kubernetes, live)
    if not held and (for_canary := trial.why_others_wait(upgrade, nodes)):
        upgrade, nodes = trial.alone(upgrade, nodes, desired.apply_mode, for_canary)
    else:
        for_canary = None
    nodes = _with_repairs(trial.untouched(nodes), desired, live, upgrade, held, trial.pending)
    desired = replace(desired, nodes=[rebuilds.as_rebuilt(each, nodes[each.name]) for each in desired.nodes])
    undeclared = _undeclared(desired, live)
    control_planes = {m.name for m in live.members} | {n.name for n in live.nodes.values() if n.control_plane}
    plan = Plan(
        nodes,
        upgrade,
        leaving_control_planes=tuple(name for name in undeclared if name in control_planes),
        grants=plan_grants(desired.grants, live.rbac),
        manifests=plan_sync(desired.nodes, nodes, live, held or for_canary),
        leaving_workers=tuple(name for name in undeclared if name not in control_planes),
        pulls={n.name: n.software.installer for n in desired.nodes if _upgrades(n, nodes[n.name], live)},
    )
    plan = _ordered(plan, desired, live, trial, held)
    if desired.rotation.kinds and not live.is_worker_pool:
        reason = held or rotation.why_it_waits(nodes.values(), plan.leaving, desired.held_names, live)
        reason = reason or key_rotation.why_it_waits(desired.rotation.kinds, live)
        if trial.pending and not (reason or live.rotating or live.rotating_keys):
            reason = canaries.why_waiting(trial.pending)
        plan = replace(plan, rotation=replace(desired.rotation, waits_because=reason))
    return replace(plan, problems=(*problems, *_refusals(plan, desired, live, held)))


def _with_repairs(
    nodes: dict[str, NodePlan],
    desired: DesiredCluster,
    live: ObservedCluster,
    upgrade: VersionPlan,
    held: str | None,
    canary: Canary | None,
) -> dict[str, NodePlan]:
    """While a canary has not passed, it alone may come back with another Talos than it had."""
    if desired.canary_rules and not canary:
        held = held or "a canary goes first"
    amended = rebuilds.amend(nodes, desired.nodes, live, desired.repair, upgrade, held)
    if not canary:
        return amended
    waiting = rebuilds.amend(nodes, desired.nodes, live, desired.repair, upgrade, canaries.why_waiting(canary))
    return waiting | {canary.node: amended[canary.node]}


def _upgrades(declared: DesiredNode, plan: NodePlan, live: ObservedCluster) -> bool:
    machine = live.machines.get(declared.name)
    in_place = plan.disrupts and not (plan.rebuilds or declared.software.in_container)
    return bool(machine and in_place and not declared.software.runs_on(machine))


def _undeclared(desired: DesiredCluster, live: ObservedCluster) -> list[str]:
    """Returns this component's undeclared nodes. Those out of service come first, as the rest would wait."""
    declared = {node.name for node in desired.nodes}
    ours = {name for name in live.names - declared if name not in live.nodes or live.nodes[name].ours}
    return sorted(sorted(ours, key=lambda name: (len(name), name), reverse=True), key=live.is_in_service)


def _ordered(
    plan: Plan, desired: DesiredCluster, live: ObservedCluster, trial: CanaryPlanner, held: str | None
) -> Plan:
    first, non_disruptive, disruptive, last = [], [], [], []
    for node in plan.nodes.values():
        if node.repair or node.deferred_repair:
            first.append(node)
        elif _joins_last(node, plan, live):
            last.append(node)
        elif _goes_first(node, plan, live):
            first.append(node)
        elif node.disrupts:
            disruptive.append(node)
        else:
            non_disruptive.append(node)
    disruptive.sort(key=lambda node: _turn(node, live))
    turns = {node.name: canaries.turn_of(node, live) for node in desired.nodes}
    # A worker that stays down takes up its share of maxUnavailable.
    down = (turns[n.name].pool for n in first if n.unreachable and not n.actions and not n.control_plane)
    limits = MaxUnavailable(desired.batch_size, desired.pool_limits).beside(down)
    if any(node.detaches for node in disruptive):
        # Nodes with data volumes may hold each other's only copies.
        limits = MaxUnavailable()
    tried = trial.plan(plan.versions, plan.nodes, [node.name for node in disruptive], held)
    alone = [soak.node for soak in canaries.in_step(tried.soaks, None)]
    leader = "" if plan.versions.before else tried.first
    return replace(
        plan,
        first=_joining_waves(desired, sorted(first, key=lambda node: node.joins)),
        non_disruptive=_non_disruptive_waves(non_disruptive),
        disruptive=in_turn([turns[node.name] for node in disruptive], limits, alone, leader),
        canaries=tried,
        last=_joining_waves(desired, last),
    )


def _turn(node: NodePlan, live: ObservedCluster) -> int:
    """Nodes that are down go first, because the other steps wait for them. Merely cordoned ones follow."""
    is_ready = node.name in live.nodes and bool(live.nodes[node.name].ready)
    if node.spare and node.joins:
        # The only member cannot leave before it, even if its Node is not Ready.
        return -1 if node.control_plane and len(live.members) == 1 else 1
    if not (node.joins or (is_ready and live.is_in_service(node.name))):
        return 2 if is_ready else 0
    return 3 if node.spare or not is_ready else 4


def _joins_last(node: NodePlan, plan: Plan, live: ObservedCluster) -> bool:
    if node.spare:
        return False
    upgrading = plan.versions.moves_kubernetes or bool(plan.versions.before)
    # etcd cannot wait for an upgrade when it is short of a member, or about to lose one.
    etcd_is_whole = len(live.members) % 2 == 1 and not plan.leaving_control_planes
    return upgrading and node.name not in live.names and (etcd_is_whole or not node.control_plane)


def _goes_first(node: NodePlan, plan: Plan, live: ObservedCluster) -> bool:
    if node.joins and node.spare and node.control_plane:
        # It follows the upgrade steps, whose reboots two members would not survive.
        return False
    if node.joins:
        # A partly joined node takes the upgrade steps with the others, and runs its own step afterwards.
        return not (node.disrupts and node.name in live.machines and plan.versions.before)
    if node.unreachable and node.rebuilds:
        # The first wave runs all at once. So it excludes a node that still serves, with only its Talos API unreachable.
        return not live.nodes[node.name].ready
    return node.unreachable and not node.actions


def _non_disruptive_waves(nodes: list[NodePlan]) -> Waves:
    workers = tuple(n.name for n in nodes if n.reconfigures and not n.control_plane)
    waves = [
        tuple(n.name for n in nodes if not n.reconfigures),
        *((n.name,) for n in nodes if n.reconfigures and n.control_plane),
        workers[:1],  # One worker tries a config before all the others take it.
        workers[1:],
    ]
    return tuple(filter(None, waves))


def _joining_waves(desired: DesiredCluster, nodes: list[NodePlan]) -> Waves:
    joining = {node.name for node in nodes if node.joins or node.rebuilds}
    configs = (node.config for node in desired.nodes if node.config and node.name in joining)
    slow = any(node.boots_other_image for node in desired.nodes) or any(map(volume_keys.may_not_boot_again, configs))
    pools = {node.name: canaries.pool_of(node) for node in desired.nodes}
    limits = MaxUnavailable(desired.batch_size, desired.pool_limits) if slow else MaxUnavailable(len(nodes))
    return in_turn([Turn(node.name, node.control_plane, pools[node.name]) for node in nodes], limits)


def _refusals(plan: Plan, desired: DesiredCluster, live: ObservedCluster, held: str | None) -> Iterator[Problem]:
    yield from compatibility.refusals(desired.nodes, desired.kubernetes, live, plan.versions)
    yield from rotation.refusals(desired.nodes, live)
    yield from key_rotation.refusals(desired.nodes, desired.rotation.kinds, live)
    for name in plan.leaving:
        if reason := held or ("it has a hold in nodeOverrides" if name in desired.held_names else None):
            cause = f"{name} is no longer declared, but may not be removed while {reason}"
            yield Problem(("rollout",), cause, "Declare it again, or lift the hold")
    refused = {path: node.name for node in plan.nodes.values() for path in node.refused_paths}
    if refused:
        cause = f"it is noReboot, and {min(refused.values())} needs a reboot for {', '.join(sorted(refused)[:5])}"
        yield Problem(("rollout", "applyMode"), cause, "Use auto or staged, or undo the change")
    yield from compatibility.unreadable_to_installer(desired.nodes, plan.nodes, live)
    yield from compatibility.unreadable_after_wipe(desired.nodes, plan.nodes, live)
    yield from compatibility.first_with_nts(desired.nodes, plan.nodes, live)
    yield from compatibility.unpinned(_kubernetes_starts(plan, desired, live))
    yield from install_problems({name: node.needs_install for name, node in plan.nodes.items()})
    for declared in desired.nodes:
        node, running = plan.nodes[declared.name], kubernetes_at_turn(plan, declared.name)
        if node.rebuilds and [member.name for member in live.members] == [node.name]:
            yield from _only_member(declared, plan)
        machine, software, source = live.machines.get(node.name), declared.software, declared.machine_spec.source
        # A rebuilt machine keeps its firmware, and would be refused only after its reset.
        installs = node.name in plan.pulls or (node.rebuilds and traits_of(source).rebuilt_by_reset)
        enforced = bool(installs and machine and machine.secure_boot)
        if refusal := secure_boot_refusal(node.name, software.installer, enforced=enforced):
            yield refusal.at(*declared.pool, "secureBoot")
        if (node.name not in live.names or node.rebuilds) and not versions.supports(software.version, running):
            cause = f"{node.name} would join with Talos {software.version}, which cannot run Kubernetes {running}"
            fix = "Upgrade in several updates, or without maxSurge" if node.spare else None
            yield Problem(("talos", "version"), cause, fix or "Add or rebuild it before or after the upgrade")


def _only_member(node: DesiredNode, plan: Plan) -> Iterator[Problem]:
    """Refuses to rebuild etcd's only member, unless a spare can hold etcd meanwhile."""
    cause = f"{node.name} is the only etcd member, so a rebuild would lose the cluster"
    # Of two members neither may reboot, as these do once they have joined.
    if node.spare or node.boots_other_image or (node.config and volume_keys.may_not_boot_again(node.config)):
        yield Problem(("controlPlane",), cause, "Raise the count to 3 first")
    elif not any(each.spare and each.control_plane and each.joins for each in plan.nodes.values()):
        can_surge = not traits_of(node.machine_spec.source).rebuilt_by_reset
        spare = ", or set controlPlane.rollout.maxSurge to 1" if can_surge else ""
        yield Problem(("controlPlane",), cause, f"Raise the count to 3 first{spare}")


def _kubernetes_starts(plan: Plan, desired: DesiredCluster, live: ObservedCluster) -> Iterator[tuple[DesiredNode, str]]:
    for declared in desired.nodes:
        if declared.name not in live.names or plan.nodes[declared.name].rebuilds:
            yield declared, kubernetes_at_turn(plan, declared.name)
        if declared.name in live.machines and not declared.hold:
            yield from ((declared, version) for version in plan.versions.kubernetes_steps)


def kubernetes_at_turn(plan: Plan, name: str) -> str:
    upgrade = plan.versions
    if any(name in wave for wave in plan.last):
        return upgrade.kubernetes_after(upgrade.steps)
    return upgrade.kubernetes_after(upgrade.before if any(name in wave for wave in plan.disruptive) else ())

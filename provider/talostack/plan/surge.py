"""Decides which spare nodes a run has, and why one is kept.

The engine cannot create and delete a resource in one update. So an update declares the spares that its drains need,
and the next one leaves them out.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from talostack.plan import canaries
from talostack.plan.actions import Simple
from talostack.plan.node_plan import DesiredNode, NodePlan, is_serving
from talostack.plan.observed import KubeNode, ObservedCluster
from talostack.plan.planner import Plan, Spares
from talostack.spec import spares
from talostack.spec.cluster import ClusterSpec, pool_path
from talostack.spec.nodes import Node
from talostack.spec.problems import Path

NEXT_UPDATE = "only the next update can delete its machine"
# Kubernetes, a cloud controller, a CNI or a CSI driver lifts these once it has set the node up.
_STARTUP = re.compile(r"node\.kubernetes\.io/(not-ready|network-unavailable)|.+/(uninitialized|agent-not-ready)")


def without(live: ObservedCluster, names: Collection[str]) -> ObservedCluster:
    """Returns the cluster as if it lacked these nodes."""
    nodes = {name: node for name, node in live.nodes.items() if name not in names}
    return replace(live, nodes=nodes, members=tuple(each for each in live.members if each.name not in names))


def choose(
    spec: ClusterSpec,
    declared: Sequence[DesiredNode],
    plan: Plan,
    live: ObservedCluster,
    held: str | None,
    existing: Iterable[Node],
) -> dict[str, Node]:
    """Returns the spares that the run declares. `plan` is that of the `declared` nodes in a cluster without spares."""
    chosen = {node.name: node for name in spec.pools for node in _needed(spec, name, declared, plan, live)}
    members = {member.name for member in live.members}
    for node in (each for each in existing if each.name in live.names):
        pool = _members(pool_path(node.pool_name), declared)
        # One that has failed is of no use. But a control plane may hold etcd, whatever its Node reports.
        works = node.name in members if node.is_control_plane else is_serving(node.name, live)
        works = works and not node.override.retired
        if held or node.override.hold or (works and (_to_cover(pool, plan, live) or _unfinished(pool, plan, live))):
            chosen[node.name] = node
    return dict(sorted(chosen.items()))


def _needed(
    spec: ClusterSpec, pool_name: str, declared: Sequence[DesiredNode], plan: Plan, live: ObservedCluster
) -> Iterator[Node]:
    if not (limit := spec.rollout_of(spec.pools[pool_name]).max_surge):
        return
    pool = _members(pool_path(pool_name), declared)
    zones = Counter(node.zone if spec.pools[pool_name].zones else "" for node in _to_cover(pool, plan, live))
    if any(node.control_plane for node in pool):
        # etcd takes no new member beside a dead one.
        stays_dead = any(plan.nodes[each.name].unreachable and not plan.nodes[each.name].actions for each in pool)
        first_zone = next(iter(spec.pools[pool_name].zones), "")
        zones = Counter([first_zone] if zones and not stays_dead else [])
    # A control plane that has left etcd, or that a restore has dropped, does not join it again.
    former = {name for name, node in live.nodes.items() if node.control_plane and node.record}
    former -= {member.name for member in live.members}
    for zone, drained in zones.items():
        yield from spares.in_zone(spec, pool_name, zone, min(limit, drained), former)


def _members(pool: Path, nodes: Iterable[DesiredNode]) -> list[DesiredNode]:
    return [node for node in nodes if node.pool == pool and not node.spare]


def _to_cover(pool: Iterable[DesiredNode], plan: Plan, live: ObservedCluster) -> list[NodePlan]:
    """Returns the nodes for which a spare stands in. A control plane gains nothing from one in a reboot."""
    every, on_the_way = plan.rotation.proceeds and plan.rotation.reboots, plan.versions.reboots

    def goes_down(node: NodePlan) -> bool:
        if node.control_plane or node.repair:
            return node.rebuilds and not node.repair
        return every or node.name in on_the_way or (node.reboots and not node.only_joins)

    alive = {name for name, node in live.nodes.items() if node.ready is not None}
    return list(filter(goes_down, (plan.nodes[node.name] for node in pool if node.name in alive)))


def _unfinished(pool: Iterable[DesiredNode], plan: Plan, live: ObservedCluster) -> str | None:
    """Returns why the pool keeps its spares even if this run drains none of its nodes."""
    for node in pool:
        canary = live.canaries.pending
        # A spare control plane goes all the same: beside it, a lone canary could not reboot for its correction.
        if canary and canary.node == node.name and not (plan.canaries.forgets or node.control_plane):
            return canaries.why_waiting(canary)
        # etcd lets no healthy member go beside a dead one, held or not.
        counts = node.control_plane or not node.hold
        if counts and not (live.is_in_service(node.name) and is_serving(node.name, live)):
            return f"{node.name} is out of service"
        if not node.hold and set(plan.nodes[node.name].deferred) - {Simple.TAKE_STAGED_CONFIG}:
            return f"{node.name} has yet to be rolled"
    return None


def with_spares(
    plan: Plan, given: Spares, nodes: Sequence[DesiredNode], live: ObservedCluster | None, held: str | None
) -> Plan:
    """Adds to the plan why each spare that it does not use is still there. `given.waiting` has the known losses."""
    if live is None or not given.names:
        return replace(plan, spares=Spares(given.names))
    waiting = {}
    for node in (each for each in nodes if each.spare and each.name in live.names):
        if not (_to_cover(pool := _members(node.pool, nodes), plan, live) or plan.nodes[node.name].joins):
            own = "its nodeOverrides entry has hold" if node.hold else None
            reason = held or own or _unfinished(pool, plan, live) or given.waiting.get(node.name)
            waiting[node.name] = reason or NEXT_UPDATE
    absent = tuple(name for name in given.absent if name not in live.names)
    kept = {name: replace(plan.nodes[name], starts_over=False) for name in given.waiting}
    plan = replace(plan, nodes=plan.nodes | kept)
    return replace(plan, spares=Spares(given.names, waiting, absent, NEXT_UPDATE in waiting.values()))


def after_update(done: Plan, now: Plan) -> Plan:
    """Returns the plan as it stands after the update that carried out `done`.

    The removal of the absent spares is the engine's. A rotation that had to wait for spares is no undone work.
    """
    spares_now = replace(now.spares, absent=())
    moved = done.spares.names & {*done.leaving, *(node.name for node in done.nodes.values() if node.joins)}
    if not (moved and now.rotation.proceeds):
        return replace(now, spares=spares_now)
    rotation = replace(now.rotation, waits_because=f"{min(moved)} had to join or leave first. The next update does it")
    return replace(now, rotation=rotation, spares=replace(spares_now, need_update=True))


def startup_taints(spare: KubeNode, nodes: Iterable[KubeNode]) -> list[str]:
    """Returns the taints that still keep pods off a Ready spare. One that every node has will not be lifted."""
    on_all = set.intersection(*({taint["key"] for taint in node.taints} for node in (spare, *nodes)))
    return sorted(
        taint["key"] for taint in spare.taints if _STARTUP.fullmatch(taint["key"]) and taint["key"] not in on_all
    )


def owns(names: Collection[str], child: str) -> bool:
    """Returns whether a child of the component belongs to one of these spares."""
    return any(child == name or child.startswith(f"{name}-") for name in names)


def why_not_remove(lacking: Mapping[str, str]) -> str:
    """`lacking` describes each loss on a spare that has no consent, by its name in rollout.allowLoss."""
    (name, description), *more = lacking.items()
    others = f" and {len(more)} more" if more else ""
    return f"that would {description}{others}. Move what you need and delete it, or add {name} to rollout.allowLoss"

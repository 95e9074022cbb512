"""The losses that an edit of the declaration asks for. A cut file or an old copy asks for them too, so each needs a
consent that gives its whole name."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from talostack.machineconfig import labels
from talostack.messages import first_few
from talostack.plan import losses
from talostack.plan.losses import CONTROL_PLANE, DATA_VOLUME, DOWNGRADE, POOL, Loss
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import DesiredCluster, Plan
from talostack.sources.openstack import stored
from talostack.sources.openstack.rules.volumes import SavedVolume
from talostack.spec import versions
from talostack.spec.digest import short_digest
from talostack.spec.nodes import Node

_MOST_NAMED = 3


def of_plan(goal: DesiredCluster, plan: Plan, live: ObservedCluster) -> list[Loss]:
    """Those of this run. A downgrade that waits for a hold is not among them."""
    return [
        *(_loss([name], CONTROL_PLANE + name, "remove a control plane") for name in plan.leaving_control_planes),
        *_emptied_pools(goal, plan, live),
        *downgrades(goal, plan, live),
    ]


def downgrades(goal: DesiredCluster, plan: Plan, live: ObservedCluster) -> list[Loss]:
    hops = (*plan.versions.before, *plan.versions.after)
    moved = {name for name, node in plan.nodes.items() if node.disrupts} | {name for hop in hops for name in hop.talos}
    stops = [hop.kubernetes for hop in hops if hop.kubernetes]
    free = [node.name for node in goal.nodes if not node.hold]
    ahead = [name for name in free if any(_runs_newer_kubernetes(live, name, stop) for stop in stops)]
    return [*_talos_downgrades(goal, live, moved), *_kubernetes_downgrade(goal, live, ahead)]


def of_volumes(nodes: Iterable[Node], saved: Iterable[SavedVolume]) -> list[Loss]:
    """It goes by the state alone, as a volume that waits for a hold goes at once if its server does."""
    declared = {stored.volume_child(node.name, key) for node in nodes for key in node.pool.data_volumes}
    return [
        _loss([each.child.rpartition("-volume-")[0]], DATA_VOLUME + each.name, f"delete the volume {each.name}")
        for each in sorted(saved, key=lambda each: each.name)
        if each.is_disposable and each.child not in declared
    ]


def unused(entries: Iterable[str], goal: DesiredCluster, live: ObservedCluster, found: Iterable[Loss]) -> list[str]:
    """The entries of rollout.allowLoss that cover nothing, not even a downgrade that waits."""
    every = [node.name for node in goal.nodes]
    due = (*found, *_talos_downgrades(goal, live, every), *_kubernetes_downgrade(goal, live, every))
    names = {each.name for each in due}
    return [entry for entry in entries if losses.is_declared(entry) and entry not in names]


def refusal(missing: Sequence[Loss]) -> str:
    names = list(dict.fromkeys(each.name for each in missing))
    return (
        f"It takes a consent that names it, which --yes is not, to:{losses.listing(missing)}\n"
        "No node or volume was changed. If that is not what you meant, put the declaration right. If it is:\n"
        f"  - add this under rollout: allowLoss: [{', '.join(names)}]\n"
        f"  - or run once with {losses.VARIABLE}={','.join(names)}\n"
        f"  - or, with a cluster.yaml, give `talostack converge` --allow-loss {','.join(names)}, or answer its question"
    )


def _loss(nodes: Sequence[str], name: str, words: str) -> Loss:
    return Loss(first_few(nodes, _MOST_NAMED), name, words, short_digest(name))


def _emptied_pools(goal: DesiredCluster, plan: Plan, live: ObservedCluster) -> Iterator[Loss]:
    leaving = defaultdict(list)
    for name in sorted(plan.leaving_workers):
        leaving[live.nodes[name].labels.get(labels.POOL, "unknown")].append(name)
    for pool in sorted(leaving.keys() - {node.labels.get(labels.POOL) for node in goal.nodes}):
        yield _loss(leaving[pool], POOL + pool, f"empty the pool {pool}")


def _talos_downgrades(goal: DesiredCluster, live: ObservedCluster, among: Collection[str]) -> Iterator[Loss]:
    going = defaultdict(list)
    for wanted in (each for each in goal.nodes if each.name in among and each.name in live.nodes):
        seen = live.machines.get(wanted.name)
        if _is_newer(seen.version if seen else live.nodes[wanted.name].talos, wanted.software.version):
            going[wanted.software.version].append(wanted.name)
    for version, names in sorted(going.items()):
        yield _loss(names, f"{DOWNGRADE}talos/{version}", f"downgrade Talos to {version}")


def _kubernetes_downgrade(goal: DesiredCluster, live: ObservedCluster, among: Iterable[str]) -> Iterator[Loss]:
    if names := [name for name in among if _runs_newer_kubernetes(live, name, goal.kubernetes)]:
        yield _loss(names, f"{DOWNGRADE}kubernetes/{goal.kubernetes}", f"downgrade Kubernetes to {goal.kubernetes}")


def _runs_newer_kubernetes(live: ObservedCluster, name: str, version: str) -> bool:
    if not (seen := live.machines.get(name)):
        return False
    running = (seen.config.kubelet_version, *seen.config.control_plane_versions)
    return any(_is_newer(each, version) for each in running)


def _is_newer(running: str | None, wanted: str) -> bool:
    return bool(running and versions.parse(running) > versions.parse(wanted))

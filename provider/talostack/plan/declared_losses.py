"""Finds the losses that a change of the declaration asks for.

A truncated or outdated file would ask for them too, so each needs a consent that gives its full name.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from talostack.machineconfig import labels
from talostack.messages import first_few
from talostack.plan import losses
from talostack.plan.losses import CONTROL_PLANE, DOWNGRADE, POOL, Loss
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import DesiredCluster, Plan
from talostack.spec import versions
from talostack.spec.digest import short_digest

_MOST_NAMED = 3


def of_plan(desired: DesiredCluster, plan: Plan, live: ObservedCluster) -> list[Loss]:
    """Returns this run's losses. A downgrade that is held back is not among them."""
    removed = [declared_loss([n], CONTROL_PLANE + n, "remove a control plane") for n in plan.leaving_control_planes]
    return [*removed, *_emptied_pools(desired, plan, live), *downgrades(desired, plan, live)]


def downgrades(desired: DesiredCluster, plan: Plan, live: ObservedCluster) -> list[Loss]:
    moved = plan.versions.reboots | {name for name, node in plan.nodes.items() if node.disrupts}
    free = [node.name for node in desired.nodes if not node.hold]
    ahead = [n for n in free if any(_runs_newer_kubernetes(live, n, each) for each in plan.versions.kubernetes_steps)]
    return [*_talos_downgrades(desired, live, moved), *_kubernetes_downgrade(desired, live, ahead)]


def unused(entries: Iterable[str], desired: DesiredCluster, live: ObservedCluster, found: Iterable[Loss]) -> list[str]:
    """Returns the entries of rollout.allowLoss that cover nothing, not even a downgrade that is held back."""
    every = [node.name for node in desired.nodes]
    due = (*found, *_talos_downgrades(desired, live, every), *_kubernetes_downgrade(desired, live, every))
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


def declared_loss(nodes: Sequence[str], name: str, description: str) -> Loss:
    return Loss(first_few(nodes, _MOST_NAMED), name, description, short_digest(name))


def _emptied_pools(desired: DesiredCluster, plan: Plan, live: ObservedCluster) -> Iterator[Loss]:
    leaving = defaultdict(list)
    for name in sorted(plan.leaving_workers):
        leaving[live.nodes[name].labels.get(labels.POOL, "unknown")].append(name)
    for pool in sorted(leaving.keys() - {node.labels.get(labels.POOL) for node in desired.nodes}):
        yield declared_loss(leaving[pool], POOL + pool, f"empty the pool {pool}")


def _talos_downgrades(desired: DesiredCluster, live: ObservedCluster, among: Collection[str]) -> Iterator[Loss]:
    downgraded = defaultdict(list)
    for declared in (each for each in desired.nodes if each.name in among and each.name in live.nodes):
        machine = live.machines.get(declared.name)
        if _is_newer(machine.version if machine else live.nodes[declared.name].talos, declared.software.version):
            downgraded[declared.software.version].append(declared.name)
    for version, names in sorted(downgraded.items()):
        yield declared_loss(names, f"{DOWNGRADE}talos/{version}", f"downgrade Talos to {version}")


def _kubernetes_downgrade(desired: DesiredCluster, live: ObservedCluster, among: Iterable[str]) -> Iterator[Loss]:
    version = desired.kubernetes
    if names := [name for name in among if _runs_newer_kubernetes(live, name, version)]:
        yield declared_loss(names, f"{DOWNGRADE}kubernetes/{version}", f"downgrade Kubernetes to {version}")


def _runs_newer_kubernetes(live: ObservedCluster, name: str, version: str) -> bool:
    if not (machine := live.machines.get(name)):
        return False
    running = (machine.config.kubelet_version, *machine.config.control_plane_versions)
    return any(_is_newer(each, version) for each in running)


def _is_newer(running: str | None, declared: str) -> bool:
    return bool(running and versions.parse(running) > versions.parse(declared))

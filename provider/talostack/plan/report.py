"""The plan in words."""

from collections.abc import Iterator

from talostack.machineconfig import diff
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan
from talostack.plan.version_path import Hop
from talostack.spec import versions


def hop_words(hops: tuple[Hop, ...]) -> list[str]:
    return [
        f"Kubernetes {hop.kubernetes}" if hop.kubernetes else f"Talos {', '.join(sorted(set(hop.talos.values())))}"
        for hop in hops
    ]


def plan_lines(plan: Plan, live: ObservedCluster) -> Iterator[str]:
    """What this run does, in order."""

    def nodes(waves: tuple[tuple[str, ...], ...]) -> Iterator[str]:
        every = (plan.nodes[name] for wave in waves for name in wave)
        return (f"{node.name}: {node.words}" for node in every if node.does)

    def end(name: str) -> str:
        fate = "reset the machine" if plan.resets else "leave the machine for you to reset or delete"
        return fate if _is_metal(live, name) else "the server"

    if plan.rotation.goes:
        yield f"First {plan.rotation.words}, which ends all older credentials ({plan.rotation.cost})"
    yield from nodes(plan.first)
    for name in plan.leaving_control_planes:
        yield f"{name}: remove: drain, leave etcd, delete the Node, then {end(name)}"
    yield from nodes(plan.light)
    if hops := plan.versions.before:
        reboots = " (each Talos stop drains and reboots the nodes)" * any(hop.talos for hop in hops)
        yield f"On the way: {', then '.join(hop_words(hops))}{reboots}"
    yield from nodes(plan.heavy)
    if hops := plan.versions.after:
        first = "" if live.guest else "the control plane, then "
        verb = "Downgrade" if _goes_back(live, plan.versions.kubernetes_after(hops)) else "Move"
        yield f"{verb} to {', then '.join(hop_words(hops))}: {first}each kubelet (no reboot)"
    if plan.manifests.goes:
        yield f"{plan.manifests.words} (their pods may restart)"
    yield from nodes(plan.last)
    for name in plan.leaving_workers:
        yield f"{name}: remove: drain, delete the Node, then {end(name)}"


def diff_blocks(plan: Plan) -> Iterator[str]:
    """Each diff once, with the nodes that share it."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for node in plan.nodes.values():
        if node.diff and not node.rebuilds:
            groups.setdefault(node.diff, []).append(node.name)
    yield from diff.blocks(groups)


def waiting(plan: Plan, live: ObservedCluster, kubernetes: str) -> list[str]:
    lines = [f"{n.name}: {', '.join(n.waits)}: waits, as {n.waits_because}" for n in plan.nodes.values() if n.waits]
    if reason := plan.rotation.waits_because:
        lines.append(f"The cluster: {plan.rotation.words}: waits, as {reason}")
    if reason := plan.manifests.waits_because:
        lines.append(f"{plan.manifests.words}: waits, as {reason}")
    if reason := plan.versions.kubernetes_waits:
        return [*lines, f"{'Downgrade to ' * _goes_back(live, kubernetes)}Kubernetes {kubernetes}: waits, as {reason}"]
    if not plan.has_work:
        behind = (name for name in plan.nodes if kubelet_version(live, name) not in (None, kubernetes))
        lines += [f"{name}: kubelet {kubernetes}: waits, as its nodeOverrides entry has hold" for name in behind]
    return lines


def warnings(plan: Plan, live: ObservedCluster) -> Iterator[str]:
    for name in plan.leaving:
        if _is_metal(live, name) and not plan.resets:
            yield f"{name} is not reset. It holds cluster secrets, and joins again at its next boot: wipe or delete it."
        elif _is_metal(live, name) and name not in live.machines:
            yield f"{name} does not answer, so it may not be reset. Wipe it yourself: its disk holds cluster secrets."
    for node in plan.nodes.values():
        if node.name in live.strangers:
            yield f"{live.strangers[node.name]} answers at the address of {node.name}. Correct the addresses."
        elif node.silent and not node.does and _is_metal(live, node.name):
            yield (
                f"{node.name} does not answer as a node of this cluster, so whatever has its address is left as it is. "
                "If it was wiped, or another machine is to take its place, raise its generation in nodeOverrides."
            )
        elif node.silent and not node.does:
            blocked = "no other control plane can go down" if node.control_plane else "it counts as unavailable"
            yield (
                f"{node.name} does not answer, so it is left as it is, and {blocked}. To replace it, raise its "
                "generation in nodeOverrides. If its server was deleted, run `pulumi up --refresh`."
            )


def _goes_back(live: ObservedCluster, kubernetes: str) -> bool:
    return any(versions.parse(running) > versions.parse(kubernetes) for running in live.control_plane_versions)


def _is_metal(live: ObservedCluster, name: str) -> bool:
    node = live.nodes.get(name)
    return bool(node and node.record and node.record.shape.source == "metal")


def kubelet_version(live: ObservedCluster, name: str) -> str | None:
    seen = live.machines.get(name)
    return seen.config.kubelet_version if seen else None


def in_sync(plan: Plan, live: ObservedCluster, name: str, kubernetes: str) -> bool:
    node = plan.nodes[name]
    return not (node.does or node.waits or node.silent) and kubelet_version(live, name) == kubernetes

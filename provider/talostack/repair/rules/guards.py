"""Decides which nodes count as dead, and when no node may be repaired at all."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime

from talostack.machineconfig import labels
from talostack.messages import first_few
from talostack.plan import holds, repairs, safety
from talostack.plan.findings import Finding, Kind
from talostack.plan.observation import Observation, ObservedNode
from talostack.plan.observed import Member
from talostack.plan.repairs import RepairRecord
from talostack.spec.cluster import ClusterSpec
from talostack.spec.nodes import declared_nodes, with_floating_ip
from talostack.spec.repair import Repair
from talostack.spec.rollout import batch_size

_MOST_NAMED = 5


def is_healthy(node: ObservedNode) -> bool:
    return node.kube is not None and node.down_for is None


def why_not_ours(node: ObservedNode, spec: ClusterSpec) -> str | None:
    if node.kube and node.kube.foreign:
        return "it belongs to a WorkerPool"
    if node.kube and node.kube.labels.get(labels.SPARE):
        return "it is a spare, which an update removes"
    if node.pool not in spec.pools or not (node.declared or (node.kube and node.kube.record)):
        return "no update of this stack has added it"
    return None


def dead(
    seen: Observation, spec: ClusterSpec, policy: Repair, records: Mapping[str, RepairRecord]
) -> list[ObservedNode]:
    """Returns the nodes to repair in their turn: one whose repair has begun, the control planes, the longest dead."""

    def has_begun(node: ObservedNode) -> bool:
        return node.name in records and bool(records[node.name].stage)

    down = (each for each in seen.nodes.values() if each.down_for is not None and not why_not_ours(each, spec))
    if gateway := dead_gateway(seen, spec):  # Nothing can be known of any other node's Talos.
        down = (each for each in down if each.name == gateway)
    found = [n for n in down if has_begun(n) or ((n.down_for or 0) >= policy.seconds and not n.in_maintenance)]
    return sorted(found, key=lambda n: (not has_begun(n), not n.control_plane, -(n.down_for or 0), n.name))


def dead_gateway(seen: Observation, spec: ClusterSpec) -> str | None:
    """Returns the control plane that has the only floating IP, if its death explains why all of Talos is silent."""
    if seen.kubernetes_problem or not seen.talos_problem or spec.exposed_nodes != "first":
        return None
    down = [each for each in seen.nodes.values() if each.control_plane and not is_healthy(each)]
    is_it = [each.name for each in down] == [each.name for each in with_floating_ip(spec, declared_nodes(spec))]
    is_alone = sum(each.control_plane for each in seen.nodes.values()) == 1
    return down[0].name if is_it and not is_alone and not (down[0].kube and down[0].kube.ready is False) else None


def why_blind(seen: Observation, spec: ClusterSpec) -> str | None:
    if seen.is_blind and not dead_gateway(seen, spec):
        api = "Kubernetes" if seen.kubernetes_problem else "Talos"
        return f"the {api} API does not answer, so the fault may be on the way from here to the nodes"
    return None


def why_held(seen: Observation, spec: ClusterSpec) -> str | None:
    """Returns why nothing may be done to any node, not even by hand. Windows do not count."""
    if seen.etcd.alarms:
        return f"etcd has raised the alarm {', '.join(seen.etcd.alarms)}, so a repair could not be recorded"
    return holds.why_held(spec.rollout.paused, (), seen.brake, datetime.fromtimestamp(seen.time, UTC))


def why_too_many(seen: Observation, policy: Repair) -> str | None:
    return _common_fault(seen, policy, _looking_dead(seen))


def is_recovering(seen: Observation, policy: Repair) -> bool:
    """Whether a larger fault has only just ended, so that the nodes which are still down may yet come back."""
    if seen.outage and not seen.is_blind:
        began, ended = seen.outage
        if seen.time - ended < min(policy.seconds, ended - began):
            return True
    # The Nodes remember when they came back, so this holds across a restart of watch too.
    nodes = (each for each in seen.nodes.values() if each.kube and is_healthy(each))
    back = {each.name for each in nodes if each.kube and seen.time - each.kube.ready_changed < policy.seconds}
    return _common_fault(seen, policy, _looking_dead(seen) | back) is not None


def _looking_dead(seen: Observation) -> set[str]:
    """A Ready node whose Talos is silent counts too: it has only just died, or silence proves nothing here."""
    nodes = (each for each in seen.nodes.values() if not each.in_maintenance)
    return {each.name for each in nodes if each.down_for is not None or (each.declared and each.answers is False)}


def _common_fault(seen: Observation, policy: Repair, down: Collection[str]) -> str | None:
    zones = defaultdict[str, list[str]](list)
    for node in seen.nodes.values():
        if node.kube and node.kube.record and node.kube.record.machine_spec.zone:
            zones[node.kube.record.machine_spec.zone].append(node.name)
    workers = [name for name, node in seen.nodes.items() if not node.control_plane]
    for what, group in (("nodes", list(seen.nodes)), ("workers", workers)):
        lost, most = sorted(set(group) & set(down)), batch_size(policy.max_unhealthy, len(group))
        if len(lost) > most:
            count = f"{len(lost)} of {len(group)} {what} look dead ({first_few(lost, _MOST_NAMED)})"
            return f"{count}, and repair.maxUnhealthy allows {most}"
    for zone, names in sorted(zones.items()):
        if len(names) > 1 and set(names) <= set(down):
            return f"all {len(names)} nodes of the zone {zone} look dead, so the fault may be the zone's"
    return None


def why_not_reboot(seen: Observation, node: ObservedNode) -> str:
    return (node.control_plane and safety.why_not_stop(node.name, *_etcd(seen))) or ""


def why_not_rebuild(seen: Observation, node: ObservedNode, records: Mapping[str, RepairRecord]) -> str:
    # Otherwise a cloud that cannot build servers would cost the cluster one node after another.
    for name, record in records.items():
        is_down = name != node.name and name in seen.nodes and not is_healthy(seen.nodes[name])
        if is_down and record.stage in (repairs.FENCING, repairs.TO_REBUILD):
            return f"the rebuild of {name} has not ended"
    if not node.control_plane:
        return ""
    members, healthy = _etcd(seen)
    if not members:
        return "etcd's members cannot be listed"
    others = [each for each in members if each.name != node.name]
    return "etcd has fewer than three members" if len(others) < 2 else safety.trouble(others, healthy) or ""


def _etcd(seen: Observation) -> tuple[list[Member], set[str]]:
    members = [Member(each.address, each.name, each.address, each.learner) for each in seen.etcd.members]
    return members, {each.address for each in seen.etcd.members if each.votes}


def findings(seen: Observation, spec: ClusterSpec, records: Mapping[str, RepairRecord]) -> Iterator[Finding]:
    """Yields the repairs that need a person. A silent API and a node's hold have findings of their own."""
    down = {name: records[name] for name, node in seen.nodes.items() if name in records and node.down_for is not None}
    for name, record in down.items():
        if record.failed:
            advice = f"`talostack repair {name}` tries again."
            yield Finding(Kind.REPAIR_FAILED, name, f"The repair of {name} has failed: {record.failed}. {advice}")
    if not (spec.repair and (waiting := [n for n in dead(seen, spec, spec.repair, records) if not n.held])):
        return
    if reason := why_too_many(seen, spec.repair) or why_held(seen, spec):
        yield Finding(Kind.REPAIR_STOPPED, "", f"No node is repaired, as {reason}.")
        return
    for name in (node.name for node in waiting):
        if name in down and down[name].waits and not down[name].failed:
            yield Finding(Kind.REPAIR_STOPPED, name, f"{name} is not repaired, as {down[name].waits}.")

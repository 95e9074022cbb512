"""Decides what `talostack watch` does about all of a cluster's dead nodes together."""

from collections.abc import Mapping

from talostack.plan import repairs
from talostack.plan.observation import Observation, ObservedNode
from talostack.plan.observed import KubeNode
from talostack.plan.power import MachineState
from talostack.plan.repairs import RepairRecord
from talostack.repair.rules import guards, ladder
from talostack.repair.rules.ladder import Case, Step, Verb
from talostack.spec import fields
from talostack.spec.cluster import ClusterSpec
from talostack.spec.repair import Repair


def patience(spec: ClusterSpec) -> int:
    return max((spec.repair or Repair()).seconds, fields.seconds(spec.timeouts.reach))


def why_stopped(seen: Observation, spec: ClusterSpec, policy: Repair) -> str | None:
    return guards.why_blind(seen, spec) or guards.why_too_many(seen, policy) or guards.why_held(seen, spec)


def candidates(seen: Observation, spec: ClusterSpec) -> list[ObservedNode]:
    """Returns the nodes that the guards let watch repair now."""
    if not spec.repair or why_stopped(seen, spec, spec.repair) or guards.is_recovering(seen, spec.repair):
        return []
    return [each for each in guards.dead(seen, spec, spec.repair, repairs.decode(seen.annotations)) if not each.held]


def case_of(seen: Observation, spec: ClusterSpec, node: ObservedNode, server: str, machine: MachineState) -> Case:
    records, pool = repairs.decode(seen.annotations), spec.pools[node.pool]
    return Case(
        node,
        server,
        machine,
        records.get(node.name),
        seen.time,
        (spec.repair or Repair()).seconds,
        patience(spec),
        rebuilds=pool.repair.rebuild,
        why_not_reboot=guards.why_not_reboot(seen, node),
        why_not_rebuild=guards.why_not_rebuild(seen, node, records),
    )


def whose_turn(steps: Mapping[str, Step]) -> str | None:
    """Returns the one node that may be acted on, if no other's repair is under way."""
    if any(step.verb is Verb.WAIT for step in steps.values()):
        return None
    acting = [name for name, step in steps.items() if step.verb.acts]
    return min(acting, key=lambda name: not steps[name].repeats, default=None)


def outdated(seen: Observation, spec: ClusterSpec) -> dict[str, RepairRecord | None]:
    """Returns what becomes of the records of the nodes that are Ready again, or have left the cluster."""
    found = {}
    for name, record in repairs.decode(seen.annotations).items():
        node = seen.nodes.get(name)
        kept = ladder.when_healthy(record, node, seen.time, patience(spec)) if node else None
        if kept != record and (node is None or guards.is_healthy(node)):
            found[name] = kept
    return found


def has_taint(node: KubeNode | None) -> bool:
    """Whether Talostack has declared it out of service. A person's taint has another value."""
    return node is not None and any(map(repairs.is_our_taint, node.taints))


def wrongly_tainted(seen: Observation) -> list[str]:
    records = repairs.decode(seen.annotations)
    condemned = {name for name, record in records.items() if record.stage == repairs.TO_REBUILD}
    tainted = (node for node in seen.nodes.values() if has_taint(node.kube))
    return [node.name for node in tainted if guards.is_healthy(node) or node.name not in condemned]

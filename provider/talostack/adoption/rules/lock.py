"""Taking over a running cluster: which nodes are newly met, what the lock lets through, and what may never change."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from talostack.machineconfig import diff, labels, reproduce
from talostack.machineconfig.config import MachineConfig
from talostack.plan.actions import Adopt, Simple
from talostack.plan.node_plan import DesiredNode, NodePlan
from talostack.plan.observed import KubeNode, ObservedCluster, Record
from talostack.plan.planner import Plan
from talostack.spec.layouts.layout import Group
from talostack.spec.problems import Path, Problem

LOCKED = "adoption.locked is set"
TAKING_OVER = "the run that takes nodes over disrupts none: run `pulumi up` once more"


@dataclass(frozen=True)
class AdoptionSettings:
    adopter: str | None
    """The component's id. None in its first preview."""
    locked: bool
    resets: bool
    from_talostack: bool
    paths: dict[str, Path]
    """Where each machine is declared."""
    addresses: dict[str, str | None]


def view(live: ObservedCluster, wanted: Mapping[str, DesiredNode], stance: AdoptionSettings) -> ObservedCluster:
    """The cluster as the plan is to see it: declared machines count as ours already, and no undeclared one does."""
    nodes = {each.name: KubeNode(each.name, each.address, True, ready=None) for each in live.members if each.name}
    nodes = {name: node for name, node in nodes.items() if name not in wanted} | live.nodes
    newcomers = {}
    for name, node in nodes.items():
        claimant = seen.config.claimant if (seen := live.machines.get(name)) else None
        if node.foreign or (stance.adopter and stance.adopter == (node.record.adopter if node.record else claimant)):
            continue
        if name not in wanted:
            nodes[name] = replace(node, foreign=True)
        elif name in stance.paths:
            newcomers[name] = bool(node.record or claimant)
            nodes[name] = _as_if_ours(node, wanted[name])
    return replace(live, nodes=nodes, newcomers=newcomers)


def _as_if_ours(node: KubeNode, wanted: DesiredNode) -> KubeNode:
    keys = tuple(sorted(wanted.labels)), tuple(sorted(wanted.taints))
    marks = {key: wanted.labels[key] for key in (labels.ROLE, labels.POOL) if key in wanted.labels}
    record = Record("", node.address or "", wanted.shape, *keys, wanted.secret_marks)
    return replace(node, record=record, labels=node.labels | marks)


def why_held(live: ObservedCluster | None, stance: AdoptionSettings) -> str | None:
    """Until every node has its record, the steps' checks could not count those that are down."""
    return LOCKED if stance.locked else TAKING_OVER if live and live.newcomers else None


def amend(plan: Plan, wanted: Mapping[str, DesiredNode], live: ObservedCluster, stance: AdoptionSettings) -> Plan:
    """`plan` was made from the `view`, and with the hold of `why_held`."""
    nodes = plan.nodes | {name: _taken_over(plan.nodes[name], wanted[name], live) for name in live.newcomers}
    problems = [*_undeclared(live), *_misnamed(live, stance), *_resets(plan, live, stance)]
    problems += [problem for name in live.newcomers for problem in _objections(wanted[name], live, stance)]
    if (others := _unmanaged(live)) and live.newcomers:
        cause = f"the cluster also has {', '.join(others)}, which Talostack leaves alone"
        problems.append(Problem(("workers",), cause, "List what it is to manage too", warning=True))
    if stance.locked:
        nodes = {name: _waiting(node) for name, node in nodes.items()}
    once = {problem.path: problem for problem in reversed(problems)}
    return replace(plan, nodes=nodes, problems=(*reversed(once.values()), *plan.problems), resets=stance.resets)


def differences(wanted: MachineConfig, running: MachineConfig) -> list[diff.Change]:
    """Beside Talostack's own marks."""
    config = wanted.keeping_versions(running).keeping_name(running)
    return [change for change in diff.changes(running, config) if not change.is_in(Group.OWNERSHIP)]


def _changes(wanted: DesiredNode, live: ObservedCluster) -> list[diff.Change]:
    seen = live.machines.get(wanted.name)
    return differences(wanted.config, seen.config) if seen and wanted.config else []


def _taken_over(plan: NodePlan, wanted: DesiredNode, live: ObservedCluster) -> NodePlan:
    changes = _changes(wanted, live)
    does = [action for action in plan.does if changes or action is not Simple.APPLY_CONFIG]
    same = wanted.config and not (changes or does or plan.waits or plan.silent)
    shown = tuple(diff.describe(changes, wanted.secret_marks))
    return replace(plan, does=(Adopt(matches_declaration=bool(same)), *does), diff=shown)


def _waiting(plan: NodePlan) -> NodePlan:
    waits = (*plan.does, *plan.waits)
    return replace(plan, does=(), waits=waits, waits_because=LOCKED, disrupts=False, server_changes=())


def _unmanaged(live: ObservedCluster) -> list[str]:
    """The nodes that neither the declaration nor a WorkerPool has."""
    return sorted(name for name, node in live.nodes.items() if node.foreign and labels.OWNER not in node.labels)


def _undeclared(live: ObservedCluster) -> Iterator[Problem]:
    """Each control plane has to take its turn in an upgrade, and upgrade-k8s changes them all."""
    if names := sorted({member.name for member in live.members} & set(_unmanaged(live))):
        fix = "List every control plane. If one is gone for good, remove it with `talosctl etcd remove-member`"
        yield Problem(("controlPlane", "machines"), f"etcd also has {', '.join(names)}", fix)


def _misnamed(live: ObservedCluster, stance: AdoptionSettings) -> Iterator[Problem]:
    at = {node.address: name for name, node in live.nodes.items() if node.ready is not None}
    for name, path in stance.paths.items():
        other = live.strangers.get(name) or at.get(stance.addresses[name], name)
        if other != name and (name in live.newcomers or name not in live.nodes):
            cause = f"the machine at {stance.addresses[name]} is the node {other}"
            yield Problem(path, cause, "List each machine under its Node's name, as no node is ever renamed")


def _resets(plan: Plan, live: ObservedCluster, stance: AdoptionSettings) -> Iterator[Problem]:
    for name in stance.paths:
        if plan.nodes[name].rebuilds and name in live.machines and not stance.resets:
            fix = "Reset it or replace its server yourself first, or set adoption.mayReset"
            yield Problem(("nodeOverrides", name, "generation"), "an adopted cluster's machine is not reset", fix)


def _objections(wanted: DesiredNode, live: ObservedCluster, stance: AdoptionSettings) -> Iterator[Problem]:
    name, path = wanted.name, stance.paths[wanted.name]
    if name not in live.machines and name not in live.strangers:
        cause = f"Talos does not answer at {stance.addresses[name]}, so the node cannot be taken over"
        yield Problem((*path, "address"), cause, "Bring it back, or leave it out", warning=stance.locked)
    if live.newcomers[name] and not stance.from_talostack:
        fix = "If you renamed the component, give it an alias. If that stack is gone, set adoption.fromTalostack"
        yield Problem(("adoption",), f"another Talostack stack or component manages {name}", fix, warning=stance.locked)
    for change in _changes(wanted, live):
        field = reproduce.identity_input(change)
        # Older contracts and other tools give workers less, or more, than they need.
        matters = all(change[1:]) or (wanted.control_plane and any(change[1:]))
        if field and matters:
            (line,) = diff.describe([change], None if field == ("talos", "secretsBundle") else ())
            cause = f"it would change what the whole cluster rests on ({name} {line})"
            yield Problem(field, cause, "Give the value that the node has")

"""Adjusts the plan of an adopted cluster: which nodes to adopt, what the lock allows, and what may never change."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from talostack.machineconfig import diff, labels, reproduce
from talostack.machineconfig.checks import review
from talostack.machineconfig.checks.flaws import Flaw
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.patches import patches_for, read_patches
from talostack.plan.actions import Adopt, Simple
from talostack.plan.node_plan import DesiredNode, NodePlan
from talostack.plan.observed import KubeNode, ObservedCluster
from talostack.plan.planner import Plan
from talostack.plan.stored import Record
from talostack.spec.cluster import ClusterSpec
from talostack.spec.layouts.layout import Group
from talostack.spec.nodes import Node, NodeSet
from talostack.spec.problems import Path, Problem

LOCKED = "adoption.locked is set"
# This sentence is stored in the steps' inputs.
_ADOPTING = "this update only adopts the nodes; run `pulumi up` again to reboot or upgrade them"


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


def view(live: ObservedCluster, desired: Mapping[str, DesiredNode], settings: AdoptionSettings) -> ObservedCluster:
    """Returns the cluster as the planner should see it: declared machines are managed, undeclared ones foreign."""
    nodes = {each.name: KubeNode(each.name, each.address, True, ready=None) for each in live.members if each.name}
    nodes = {name: node for name, node in nodes.items() if name not in desired} | live.nodes
    to_adopt = {}
    for name, node in nodes.items():
        claimant = machine.config.claimant if (machine := live.machines.get(name)) else None
        owner = node.record.adopter if node.record else claimant
        if node.foreign or (settings.adopter and settings.adopter == owner):
            continue
        if name not in desired:
            nodes[name] = replace(node, foreign=True)
        elif name in settings.paths:
            to_adopt[name] = bool(node.record or claimant)
            nodes[name] = _as_managed(node, desired[name])
    return replace(live, nodes=nodes, to_adopt=to_adopt)


def _as_managed(node: KubeNode, desired: DesiredNode) -> KubeNode:
    keys = tuple(sorted(desired.labels)), tuple(sorted(desired.taints))
    marks = {key: desired.labels[key] for key in (labels.ROLE, labels.POOL) if key in desired.labels}
    record = Record("", node.address or "", desired.machine_spec, *keys, desired.secret_marks)
    return replace(node, record=record, labels=node.labels | marks)


def why_held(live: ObservedCluster | None, settings: AdoptionSettings) -> str | None:
    """Returns why no disruption may start. Steps cannot count unavailable nodes until every node has a record."""
    return LOCKED if settings.locked else _ADOPTING if live and live.to_adopt else None


def amend(plan: Plan, desired: Mapping[str, DesiredNode], live: ObservedCluster, settings: AdoptionSettings) -> Plan:
    """Adds adoption's actions and refusals to a plan that was computed from `view`, under `why_held`."""
    nodes = plan.nodes | {name: _adopting(plan.nodes[name], desired[name], live) for name in live.to_adopt}
    problems = [*_undeclared(live), *_misnamed(live, settings), *_resets(plan, live, settings)]
    problems += [problem for name in live.to_adopt for problem in _objections(desired[name], live, settings)]
    if (others := _unmanaged(live)) and live.to_adopt:
        cause = f"the cluster also has {', '.join(others)}, which Talostack leaves alone"
        problems.append(Problem(("workers",), cause, "List what it is to manage too", warning=True))
    if settings.locked:
        nodes = {name: _deferring(node) for name, node in nodes.items()}
        plan = replace(plan, grants=plan.grants.held(LOCKED))
    once = {problem.path: problem for problem in reversed(problems)}
    return replace(plan, nodes=nodes, problems=(*reversed(once.values()), *plan.problems), resets=settings.resets)


def differences(desired: MachineConfig, running: MachineConfig) -> list[diff.Change]:
    """Returns the changes that the config would make, apart from Talostack's own annotations and labels."""
    config = desired.keeping_versions(running).keeping_name(running).adding_no_older_key(running)
    return [change for change in diff.changes(running, config) if not change.is_in(Group.OWNERSHIP)]


def _changes(desired: DesiredNode, live: ObservedCluster) -> list[diff.Change]:
    machine = live.machines.get(desired.name)
    return differences(desired.config, machine.config) if machine and desired.config else []


def _adopting(plan: NodePlan, desired: DesiredNode, live: ObservedCluster) -> NodePlan:
    changes = _changes(desired, live)
    actions = [action for action in plan.actions if changes or action is not Simple.APPLY_CONFIG]
    same = desired.config and not (changes or actions or plan.deferred or plan.unreachable)
    shown = tuple(diff.describe(changes, desired.secret_marks))
    return replace(plan, actions=(Adopt(matches_declaration=bool(same)), *actions), diff=shown)


def _deferring(plan: NodePlan) -> NodePlan:
    deferred = (*plan.actions, *plan.deferred)
    return replace(plan, actions=(), deferred=deferred, waits_because=LOCKED, disrupts=False, server_changes=())


def _unmanaged(live: ObservedCluster) -> list[str]:
    """Returns the nodes that neither the declaration nor a WorkerPool has."""
    return sorted(name for name, node in live.nodes.items() if node.foreign and labels.OWNER not in node.labels)


def _undeclared(live: ObservedCluster) -> Iterator[Problem]:
    """Refuses an undeclared control plane. Each must take its turn in an upgrade, and upgrade-k8s changes all."""
    if names := sorted({member.name for member in live.members} & set(_unmanaged(live))):
        fix = "List every control plane. If one is gone for good, remove it with `talosctl etcd remove-member`"
        yield Problem(("controlPlane", "machines"), f"etcd also has {', '.join(names)}", fix)


def _misnamed(live: ObservedCluster, settings: AdoptionSettings) -> Iterator[Problem]:
    at = {node.address: name for name, node in live.nodes.items() if node.ready is not None}
    for name, path in settings.paths.items():
        other = live.misaddressed.get(name) or at.get(settings.addresses[name], name)
        if other != name and (name in live.to_adopt or name not in live.nodes):
            cause = f"the machine at {settings.addresses[name]} is the node {other}"
            yield Problem(path, cause, "List each machine under its Node's name, as no node is ever renamed")


def _resets(plan: Plan, live: ObservedCluster, settings: AdoptionSettings) -> Iterator[Problem]:
    for name in settings.paths:
        if plan.nodes[name].rebuilds and name in live.machines and not settings.resets:
            fix = "Reset it or replace its server yourself first, or set adoption.mayReset"
            yield Problem(("nodeOverrides", name, "generation"), "an adopted cluster's machine is not reset", fix)


def _objections(desired: DesiredNode, live: ObservedCluster, settings: AdoptionSettings) -> Iterator[Problem]:
    name, path = desired.name, settings.paths[desired.name]
    if name not in live.machines and name not in live.misaddressed:
        cause = f"Talos does not answer at {settings.addresses[name]}, so the node cannot be taken over"
        yield Problem((*path, "address"), cause, "Bring it back, or leave it out", warning=settings.locked)
    if live.to_adopt[name] and not settings.from_talostack:
        fix = "If you renamed the component, give it an alias. If that stack is gone, set adoption.fromTalostack"
        cause = f"another Talostack stack or component manages {name}"
        yield Problem(("adoption",), cause, fix, warning=settings.locked)
    for change in _changes(desired, live):
        field = reproduce.identity_input(change)
        # Older contracts and other tools give workers less, or more, than they need.
        matters = all(change[1:]) or (desired.control_plane and any(change[1:]))
        if field and matters:
            (line,) = diff.describe([change], None if field == ("talos", "secretsBundle") else ())
            cause = (
                "it differs from the running cluster, and changing it would disconnect nodes or invalidate "
                f"credentials ({name} {line})"
            )
            yield Problem(field, cause, "Give the value that the node has")


def new_flaws(
    spec: ClusterSpec, every: NodeSet, desired: Mapping[str, MachineConfig], running: Mapping[str, MachineConfig]
) -> Iterator[Problem]:
    """Refuses the first flaw that the patches add, since the nodes work with the flaws that they have.

    A machine without a config is compared with the others of its pool.
    """
    nodes = [node for node in every.values() if review.is_adopted(spec, node)]

    def flaws(config: MachineConfig, node: Node) -> list[Flaw]:
        return [*review.of_settings(config, spec, node), *review.of_network(config, spec, [node])]

    for node in nodes:
        if node.name not in desired or not (found := flaws(desired[node.name], node)):
            continue
        models = [node] if node.name in running else [each for each in nodes if each.pool_name == node.pool_name]
        known = {flaw.cause for each in models if each.name in running for flaw in flaws(running[each.name], each)}
        if new := [flaw for flaw in found if flaw.cause not in known]:
            yield new[0].blame(node, patches_for(node, read_patches(spec)[0]))
            return

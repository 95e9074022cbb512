"""Puts a plan into words for users. No decision depends on these texts."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from talostack.machineconfig import diff, keys, trust
from talostack.plan import actions, canaries, canary_wording
from talostack.plan.actions import Action, Simple, SpecChange
from talostack.plan.losses import Loss
from talostack.plan.manifests import Sync
from talostack.plan.node_plan import NODE_HOLD, NodePlan
from talostack.plan.observed import Fate, ObservedCluster
from talostack.plan.planner import DesiredCluster, Plan
from talostack.plan.rescue import Rescue
from talostack.plan.role_bindings import Grant, GrantPlan
from talostack.plan.rotation import Rotation
from talostack.plan.summary import NodeSummary, Summary
from talostack.plan.version_plan import UpgradeStep
from talostack.plan.waves import Waves
from talostack.spec import versions
from talostack.spec.bundle import KUBERNETES, SECRETS_KEY, SERVICE_ACCOUNT
from talostack.spec.pools import traits_of

_SIMPLE = {
    Simple.JOIN: "join the cluster",
    Simple.APPLY_CONFIG: "apply the config",
    Simple.STAGE_CONFIG: "stage the config",
    Simple.TAKE_STAGED_CONFIG: "take the staged config",
    Simple.MOVE_EPHEMERAL_IF_NEEDED: "wipe and move EPHEMERAL if it is on the boot disk",
    Simple.SET_LABELS: "set its labels and taints",
    Simple.RECORD_SECRET_PATHS: "note which of its settings are secret",
    Simple.RECORD_CA: "note the new CA",
    Simple.RECORD_FLAVOR: "note its flavor",
    Simple.UNCORDON: "lift our leftover cordon",
}
_IN_PLACE = {"flavor": "resize, flavor", "image": "restart, image", "ephemeral": "wipe and move EPHEMERAL,"}


def of_action(action: Action) -> str:
    match action:
        case Simple():
            return _SIMPLE[action]
        case SpecChange():
            by_hand = " (it was resized by hand)" if action.undoes_manual_change else ""
            return f"{_IN_PLACE[action.key]} {_old_to_new(action)}{by_hand}"
        case actions.Repair():
            how = "make a new server" if action.is_gone else "delete the server, make a new one"
            return f"rebuild for a repair ({action.why}): {how}{action.talos and f' with Talos {action.talos}'}, join"
        case actions.Rebuild(reasons, source):
            why = ", ".join(f"{change.key} {_old_to_new(change)}" for change in reasons)
            how = "reset the machine" if traits_of(source).rebuilt_by_reset else "delete the server, make a new one"
            return f"rebuild for {why}: drain, leave, {how}, join"
        case actions.Upgrade(old, new):
            return f"{'downgrade' if versions.parse(old) > versions.parse(new) else 'upgrade'} Talos {old} -> {new}"
        case actions.InstallSchematic():
            return f"install schematic {(action.old or 'none')[:12]} -> {(action.new or '')[:12]}"
        case actions.Resume(talos):
            return f"wait for it to come back, bring it to Talos {talos} and its config"
        case actions.AttachVolume(name):
            return f"attach its volume {name}"
        case actions.DetachVolumes(names):
            return f"detach its {'volumes' if len(names) > 1 else 'volume'} {', '.join(names)}"
        case actions.Adopt(matches_declaration):
            return "take it over (no differences)" if matches_declaration else "take it over"


def of_actions(every: Iterable[Action]) -> str:
    return ", ".join(map(of_action, every))


def of_node(node: NodePlan) -> str:
    """Returns this run's actions on the node and what they cost, or nothing if there are none."""
    if node.spare and node.only_joins:
        return f"{of_actions(node.actions)} as a spare"
    if not node.actions or node.only_joins or node.rebuilds:
        return of_actions(node.actions)
    return f"{of_actions(node.actions)} ({'drain and reboot' if node.disrupts else 'no reboot'})"


def of_upgrade_steps(steps: Iterable[UpgradeStep]) -> list[str]:
    return [
        f"Kubernetes {step.kubernetes}" if step.kubernetes else f"Talos {', '.join(sorted(set(step.talos.values())))}"
        for step in steps
    ]


def of_rotation(rotation: Rotation) -> str:
    *titles, last = [trust.TITLES.get(kind) or keys.KINDS[kind].title for kind in rotation.kinds] or [""]
    return "rotate the " + " and the ".join(filter(None, (", the ".join(titles), last)))


def cost_of_rotation(rotation: Rotation) -> str:
    kinds, reboots = rotation.kinds, rotation.reboots
    for_ca = "each node is drained and rebooted, and until then its pods cannot reach the API"
    costs = {
        "each API server restarts three times": any(kind in keys.KINDS for kind in kinds),
        "every Secret is written again": SECRETS_KEY in kinds,
        for_ca: KUBERNETES in kinds and reboots,
        "restart your pods afterwards": KUBERNETES in kinds and not reboots,
        "each node is drained and rebooted for its pods' tokens": SERVICE_ACCOUNT in kinds and reboots,
        "each kubelet restarts": SERVICE_ACCOUNT in kinds and not reboots,
        "no reboot": not (reboots or KUBERNETES in kinds),
    }
    return "; ".join(cost for cost, applies in costs.items() if applies)


def _ended_by(rotation: Rotation) -> str:
    if trust.TITLES.keys() & set(rotation.kinds):
        return ", which ends all older credentials"
    return ", which ends all older tokens" if SERVICE_ACCOUNT in rotation.kinds else ""


def of_manifests(sync: Sync) -> str:
    return f"Update the Kubernetes objects of {', '.join(sync.fields)}"


def of_grants(plan: GrantPlan) -> list[str]:
    revoked = [f"Revoke {_of_grant(each, plan, 'from')}" for each in plan.revoke]
    return [*revoked, *(f"Grant {_of_grant(each, plan)}" for each in plan.grant)]


def _of_grant(grant: Grant, plan: GrantPlan, preposition: str = "to") -> str:
    place = f"in the namespace {grant.namespace}" if grant.namespace else "in the whole cluster"
    role, group = f"the role {grant.role} {place}", f"the group {grant.group}"
    return "a role of the secret kubernetes.oidc.bindings" if plan.secret else f"{role} {preposition} {group}"


def of_rescued_node(rescue: Rescue, name: str) -> str:
    if rescue.frees_etcd:
        return f"{name}: stage etcd's new quota (reboot without a drain)"
    return f"{name}: apply the config, as its API server is down (no reboot)"


def of_rescue(rescue: Rescue) -> list[str]:
    lines = [f"{name}: defragment etcd" for name in rescue.defragments]
    lines += [of_rescued_node(rescue, name) for name in rescue.configs]
    return [*lines, "Disarm etcd's alarm"] if rescue.frees_etcd else lines


def plan_lines(plan: Plan, live: ObservedCluster) -> Iterator[str]:
    """Yields a line for each thing that this run does, in order."""

    def nodes(waves: Waves) -> Iterator[str]:
        every = (plan.nodes[name] for wave in waves for name in wave)
        return (f"{node.name}: {of_node(node)}" for node in every if node.actions)

    def soaks(steps: Iterable[UpgradeStep]) -> Iterator[str]:
        return (canary_wording.of_soak(soak) for step in steps for soak in canaries.in_step(plan.canaries.soaks, step))

    def last_part_of_removal(name: str) -> str:
        if not _is_reusable(live, name):
            return "the server"
        return "reset the machine" if plan.resets else "leave the machine for you to reset or delete"

    if (rotation := plan.rotation).proceeds:
        yield f"First {of_rotation(rotation)}{_ended_by(rotation)} ({cost_of_rotation(rotation)})"
    yield from nodes(plan.first)
    for name in plan.leaving_control_planes:
        yield f"{name}: remove: drain, leave etcd, delete the Node, then {last_part_of_removal(name)}"
    yield from of_grants(plan.grants)
    yield from nodes(plan.non_disruptive)
    if resumed := plan.canaries.resumed:
        yield canary_wording.of_resumed(resumed, live.canaries.pending)
    if steps := plan.versions.before:
        reboots = " (each Talos version drains and reboots the nodes)" if any(step.talos for step in steps) else ""
        yield f"On the way: {', then '.join(of_upgrade_steps(steps))}{reboots}"
        yield from soaks(steps)
    alone = {soak.node: soak for soak in canaries.in_step(plan.canaries.soaks, None)}
    for wave in plan.disruptive:
        yield from nodes((wave,))
        yield from (canary_wording.of_soak(alone[name]) for name in wave if name in alone)
    if steps := plan.versions.after:
        first = "" if live.is_worker_pool else "the control plane, then "
        verb = "Downgrade" if _is_downgrade(live, plan.versions.kubernetes_after(steps)) else "Move"
        yield f"{verb} to {', then '.join(of_upgrade_steps(steps))}: {first}each kubelet (no reboot)"
        yield from soaks(steps)
    if name := plan.canaries.forgets:
        yield f"Forget the canary {name}, which needs no soak any more"
    if plan.manifests.proceeds:
        yield f"{of_manifests(plan.manifests)} (their pods may restart)"
    yield from nodes(plan.last)
    for name in plan.leaving_workers:
        yield f"{name}: remove: drain, delete the Node, then {last_part_of_removal(name)}"
    yield from (f"{name}: remove: this spare has not joined" for name in plan.spares.absent)


def diff_blocks(plan: Plan) -> list[str]:
    return diff.blocks({node.name: node.diff for node in plan.nodes.values() if node.diff and not node.rebuilds})


def waiting(plan: Plan, live: ObservedCluster, kubernetes: str) -> list[str]:
    """Returns a line for each thing that is left for a later run, with the reason."""
    downgrade = "Downgrade to " if plan.versions.kubernetes_waits and _is_downgrade(live, kubernetes) else ""
    reasons = [(f"{n.name}: {of_actions(n.deferred)}", n.waits_because) for n in plan.nodes.values() if n.deferred]
    reasons += [
        *((f"{name}: remove this spare", reason) for name, reason in plan.spares.waiting.items()),
        (f"The cluster: {of_rotation(plan.rotation)}", plan.rotation.waits_because),
        *((f"Revoke {_of_grant(each, plan.grants, 'from')}", reason) for each, reason in plan.grants.kept.items()),
        *((f"Grant {_of_grant(each, plan.grants)}", reason) for each, reason in plan.grants.waiting.items()),
        (of_manifests(plan.manifests), plan.manifests.waits_because),
        (f"{downgrade}Kubernetes {kubernetes}", plan.versions.kubernetes_waits),
    ]
    if not (plan.has_work or plan.versions.kubernetes_waits):
        behind = (name for name in plan.nodes if live.kubelet_version(name) not in (None, kubernetes))
        reasons += [(f"{name}: kubelet {kubernetes}", NODE_HOLD) for name in behind]
    return [f"{what}: waits, as {reason}" for what, reason in reasons if reason]


def warnings(plan: Plan, live: ObservedCluster) -> Iterator[str]:
    for name in plan.leaving:
        if _is_reusable(live, name) and not plan.resets:
            yield f"{name} is not reset. It holds cluster secrets, and joins again at its next boot: wipe or delete it."
        elif _is_reusable(live, name) and name not in live.machines:
            yield f"{name} does not answer, so it may not be reset. Wipe it yourself: its disk holds cluster secrets."
    for node in plan.nodes.values():
        if node.name in live.misaddressed:
            yield f"{live.misaddressed[node.name]} answers at the address of {node.name}. Correct the addresses."
        elif node.unreachable and not node.actions and _is_reusable(live, node.name):
            yield (
                f"{node.name} does not answer as a node of this cluster, so whatever has its address is left as it is. "
                "If it was wiped, or another machine is to take its place, raise its generation in nodeOverrides."
            )
        elif node.unreachable and not (node.actions or node.deferred_repair):
            blocked = "no other control plane can go down" if node.control_plane else "it counts as unavailable"
            yield (
                f"{node.name} does not answer, so it is left as it is, and {blocked}. To replace it, raise its "
                "generation in nodeOverrides."
            )


def summarise(
    desired: DesiredCluster, plan: Plan, live: ObservedCluster | None, lost: Sequence[Loss], rescue: Rescue
) -> Summary:
    nodes = {}
    for each in desired.nodes:
        node, machine = plan.nodes[each.name], live and live.machines.get(each.name)
        nodes[node.name] = NodeSummary(
            control_plane=node.control_plane,
            talos=machine.version if machine else None,
            kubernetes=live.kubelet_version(node.name) if live else None,
            desired_talos=each.software.version,
            actions=of_node(node),
            deferred=of_actions(node.deferred),
            in_sync=bool(live and plan.is_in_sync(node.name, live, desired.kubernetes)),
        )
    if live is None:
        return Summary(False, nodes, of_rescue(rescue), rescue.diffs, [], {}, list(lost), rescue.cause)
    work, deferred = list(plan_lines(plan, live)), waiting(plan, live, desired.kubernetes)
    spares = plan.spares
    wiped = {name: how for name, how in plan.data_losses.items() if name not in spares.names}
    summary = Summary(True, nodes, work, diff_blocks(plan), deferred, wiped, list(lost))
    repairs = [name for name, node in plan.nodes.items() if _is_being_repaired(node, live)]
    return replace(summary, spares=sorted(spares.names), needs_update=spares.need_update, repairs=repairs)


def _is_being_repaired(node: NodePlan, live: ObservedCluster) -> bool:
    """A server that is gone leaves the state while its repair waits, and a new one has yet to get its volumes."""
    dead, waiting = live.dead_servers.get(node.name), node.deferred_repair
    return bool(node.repair or (waiting and waiting.is_gone) or (node.joins and dead and dead.fate is Fate.REPLACED))


def _old_to_new(change: SpecChange) -> str:
    return f"{change.old or 'none'} -> {change.new or 'none'}"


def _is_downgrade(live: ObservedCluster, kubernetes: str) -> bool:
    return any(versions.parse(running) > versions.parse(kubernetes) for running in live.control_plane_versions)


def _is_reusable(live: ObservedCluster, name: str) -> bool:
    """Whether the node's machine is reset when it leaves, and not deleted."""
    node = live.nodes.get(name)
    return bool(node and node.record and traits_of(node.record.machine_spec.source).rebuilt_by_reset)


def out_of_reach(plan: Plan, live: ObservedCluster, on_hold: Collection[str], held: str | None) -> list[str]:
    """Lists the declared work that no run can do at present. `on_hold` are the nodes that have a hold of their own."""
    unreachable = (node for node in plan.nodes.values() if node.unreachable and not (node.actions or node.deferred))
    lines = [
        f"{node.name} does not answer, so nothing was checked or changed on it. Bring it back, replace it by raising "
        "its generation in nodeOverrides, or give it a hold there."
        for node in unreachable
        if node.name not in on_hold
    ]
    dead = (node for node in plan.nodes.values() if node.deferred_repair and node.name not in on_hold)
    lines += [f"{node.name} is dead, and is not rebuilt yet, as {node.waits_because}." for node in dead]
    reason = plan.rotation.waits_because
    if reason and not (held or lines or plan.has_work or plan.spares.need_update or live.names & set(on_hold)):
        lines.append(f"The run could not {of_rotation(plan.rotation)}, as {reason}.")
    return lines


def left_over(plan: Plan, live: ObservedCluster) -> list[str]:
    """Lists the remaining work. `plan` is the one computed after the run."""
    lines = list(plan_lines(plan, live))
    return [*lines, "Run `pulumi up` again to do that."] if lines else []


def incomplete(lines: Collection[str]) -> str:
    return "\n  ".join(["The update did what it safely could, but the cluster does not match its declaration:", *lines])

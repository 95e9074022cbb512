"""Decides which dead nodes get a new server: those that a repair has fenced, and those whose server is gone.

Such a rebuild disrupts nothing, so it waits for no window. It is no part of a roll, so it brings no upgrade forward.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from talostack.machineconfig import known_fields
from talostack.machineconfig.boot import Boot
from talostack.plan import actions, holds
from talostack.plan.actions import Simple
from talostack.plan.node_plan import NODE_HOLD, DesiredNode, NodePlan
from talostack.plan.node_work import Software
from talostack.plan.observed import DeadServer, Fate, ObservedCluster
from talostack.plan.repairs import RepairRecord
from talostack.plan.version_plan import VersionPlan
from talostack.spec import versions

# Seconds. A cloud may lack capacity for hours, so the attempts never end.
_LONGEST_PAUSE = 3600
_FAILED_AFTER = 2
_GONE = {Fate.DELETED: "its server was deleted", Fate.NOT_BUILT: "its new server failed to build"}


@dataclass(frozen=True)
class Policy:
    stopped: str | None = None
    """Why the declaration lets no node be rebuilt."""
    after: int | None = None
    """The seconds of `repair.after`, if that section is declared."""
    most_down: Callable[[int], int] | None = None
    """How many of so many nodes may be down for an update that nobody attends to replace a deleted server."""
    now: float = 0


def why_not_yet(record: RepairRecord | None, after: float, now: float) -> str | None:
    """Returns why the next attempt has to wait, or None. The pause doubles with each."""
    if not (record and record.rebuilds):
        return None
    pause = min(after * 2 ** min(record.rebuilds, 20), max(after, _LONGEST_PAUSE))
    # An attempt from the future was timed by a wrong clock.
    if abs(now - record.rebuilt_at) >= pause:
        return None
    due = datetime.fromtimestamp(record.rebuilt_at + pause, UTC)
    return f"its last rebuild has not brought it back, and the next is due at {due:%Y-%m-%d %H:%M:%S} UTC"


def attempted(record: RepairRecord | None, server: str, why: str, now: float) -> RepairRecord:
    """Returns the record with one more attempt."""
    record = record or RepairRecord(server, why=why)
    failed = f"{record.rebuilds} rebuilds have not brought it back" if record.rebuilds >= _FAILED_AFTER else ""
    return replace(record, rebuilds=record.rebuilds + 1, rebuilt_at=int(now), failed=failed or record.failed)


def last_software(name: str, pool: Iterable[str], live: ObservedCluster, declared: Boot) -> Boot:
    """Returns what a dead node ran, as far as its Node and the rest of its pool tell."""
    peers = [live.machines[each] for each in pool if each in live.machines and each != name]
    oldest = min((each.version for each in peers), key=versions.parse, default=declared.version)
    version = (node.talos if (node := live.nodes.get(name)) else "") or oldest
    reported = [each.schematic for each in peers if each.version == version and each.schematic]
    is_declared = not (reported and declared.expected_schematic) or declared.schematic_id in reported
    return declared.at(version, declared.schematic_id if is_declared else reported[0])


def amend(
    plans: Mapping[str, NodePlan],
    nodes: Sequence[DesiredNode],
    live: ObservedCluster,
    policy: Policy,
    upgrade: VersionPlan,
    held: str | None,
) -> dict[str, NodePlan]:
    """Returns the nodes' plans, with the repairs. A rebuild that the declaration asks for stays as it is."""
    amended = dict(plans)
    for node in nodes:
        plan, dead = plans[node.name], live.dead_servers.get(node.name)
        if dead is None or plan.rebuilds or node.spare:
            continue
        boot = dead.boot if dead.boot and _keeps_software(node, dead.boot, upgrade, held) else None
        if dead.fate is Fate.REPLACED:
            joining = NodePlan(node.name, node.control_plane, (Simple.JOIN,), joins=True, zone=plan.zone)
            amended[node.name] = replace(plan if plan.joins else joining, boot=boot)
        elif why := _why_due(node.name, dead, live):
            rebuild = _rebuilding(node, plan, dead, why, boot, live)
            reason = _why_it_waits(node, dead, nodes, live, policy)
            amended[node.name] = rebuild.postponed(reason) if reason else rebuild
    if reason := _why_etcd_takes_no_member(amended, live):
        amended |= {
            name: each.postponed(reason) for name, each in amended.items() if each.repair and each.control_plane
        }
    return amended


def _why_due(name: str, dead: DeadServer, live: ObservedCluster) -> str | None:
    if dead.fate in _GONE:
        return _GONE[dead.fate]
    record, node = live.repairs.get(name), live.nodes.get(name)
    if record is None or name in live.machines or (node and node.ready):
        return None
    if dead.fate is Fate.FAILED:
        return "its new server has failed"
    return (record.why or "it is dead") if record.condemns(dead.id) else None


def _rebuilding(
    node: DesiredNode, plan: NodePlan, dead: DeadServer, why: str, boot: Boot | None, live: ObservedCluster
) -> NodePlan:
    talos = boot.version if boot else ""
    return NodePlan(
        node.name,
        node.control_plane,
        (actions.Repair((), node.machine_spec.source, dead.id, why, dead.fate in _GONE, talos),),
        disrupts=True,
        upgrades=True,
        server_changes=tuple(node.machine_spec.settings),
        zone=plan.zone,
        unreachable=node.name not in live.machines,
        boot=boot,
    )


def _keeps_software(node: DesiredNode, boot: Boot, upgrade: VersionPlan, held: str | None) -> bool:
    """Whether the node comes back with the Talos that it had, because it may not have the declared one yet."""
    if node.config and known_fields.unknown_to(boot.version, node.config):
        return False
    is_early = held or node.hold or upgrade.talos_waits or upgrade.before
    fits = versions.supports(node.software.version, upgrade.running)
    return versions.supports(boot.version, upgrade.running) and bool(is_early or not fits)


def _why_it_waits(
    node: DesiredNode, dead: DeadServer, nodes: Collection[DesiredNode], live: ObservedCluster, policy: Policy
) -> str | None:
    now, record = datetime.fromtimestamp(policy.now, UTC), live.repairs.get(node.name)
    if reason := policy.stopped or holds.why_held(False, (), live.brake, now) or (NODE_HOLD if node.hold else None):
        return reason
    if node.name in live.machines:
        return "it still answers, though the cloud has no server for it: ask the cloud's operator to stop it"
    # A first attempt that shows no failure may only have been interrupted.
    has_failed = record and (record.rebuilds > 1 or dead.fate in (Fate.NOT_BUILT, Fate.FAILED))
    if has_failed and policy.after is not None and (reason := why_not_yet(record, policy.after, policy.now)):
        return reason
    has_begun = record and (record.rebuilds or record.condemns(dead.id))
    return _why_too_many(nodes, live, policy.most_down) if policy.most_down and not has_begun else None


def _why_too_many(nodes: Collection[DesiredNode], live: ObservedCluster, most: Callable[[int], int]) -> str | None:
    silent = {*live.names, *live.dead_servers} - live.machines.keys()
    for what, group in (("nodes", nodes), ("workers", [each for each in nodes if not each.control_plane])):
        if (down := sum(each.name in silent for each in group)) > most(len(group)):
            return f"{down} {what} are down, which is more than repair.maxUnhealthy. `talostack converge` goes ahead"
    return None


def _why_etcd_takes_no_member(plans: Mapping[str, NodePlan], live: ObservedCluster) -> str | None:
    """A dead member that is no longer declared, or that is rebuilt too, is removed in time."""
    silent = (plans[each.name] for each in live.members if each.name in plans and each.name not in live.machines)
    staying = sorted(each.name for each in silent if not each.actions)
    return f"etcd takes no new member while {', '.join(staying)} does not answer" if staying else None


def as_rebuilt(node: DesiredNode, plan: NodePlan) -> DesiredNode:
    """Returns the node with the software that this run gives it."""
    return replace(node, software=Software.of(plan.boot)) if plan.boot else node

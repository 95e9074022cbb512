"""Decides which actions one node needs, and which of them have to wait."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from talostack.machineconfig import diff
from talostack.machineconfig.boot import Boot
from talostack.machineconfig.config import MachineConfig
from talostack.plan import actions, encryption, safety
from talostack.plan.actions import Action, Repair, Simple, SpecChange
from talostack.plan.node_work import ENCRYPTION_OF_MACHINE, ConfigWork, Software, config_work, labels_and_taints_patch
from talostack.plan.observed import KubeNode, Machine, ObservedCluster, ServerFacts
from talostack.plan.stored import MachineSpec, Record
from talostack.spec.pools import traits_of
from talostack.spec.problems import Path

NODE_HOLD = "its nodeOverrides entry has hold"
_SENDING = {"apply": Simple.APPLY_CONFIG, "stage": Simple.STAGE_CONFIG}


@dataclass(frozen=True, repr=False)
class DesiredNode:
    name: str
    control_plane: bool
    software: Software
    machine_spec: MachineSpec
    config: MachineConfig | None = None
    """None in a preview that does not know it yet."""
    zones: tuple[str, ...] = ()
    """An existing server may stay in any of these."""
    labels: dict[str, str] = field(default_factory=dict)
    taints: dict[str, str] = field(default_factory=dict)
    secret_marks: tuple[str, ...] = ()
    hold: bool = False
    boots_other_image: bool = False
    """Its boot image may differ from its software, so joining may include an upgrade."""
    moves_by_wipe: bool = False
    """Its EPHEMERAL may move to the flavor's disk without a rebuild."""
    ca_digest: str = ""
    """See Record."""
    pool: Path = ()
    """Where its pool is declared."""
    spare: bool = False


@dataclass(frozen=True)
class NodePlan:
    name: str
    control_plane: bool
    actions: tuple[Action, ...] = ()
    """The actions of this run."""
    deferred: tuple[Action, ...] = ()
    """The actions that are left for a later run."""
    waits_because: str | None = None
    joins: bool = False
    disrupts: bool = False
    """The node may be drained and rebooted, or get another server."""
    upgrades: bool = False
    """The step may install another Talos."""
    serves: bool = False
    """The node joins, but is already registered and reachable. So it may have workloads."""
    reconfigures: bool = False
    server_changes: tuple[str, ...] = ()
    """The keys of its MachineSpec that the machine source may change, and `encryption` if that needs a new disk."""
    zone: str = ""
    unreachable: bool = False
    diff: tuple[str, ...] = ()
    refused_paths: tuple[str, ...] = ()
    """The changed config paths that need a reboot, which rollout.applyMode forbids."""
    needs_install: tuple[str, ...] = ()
    """The changed config paths that would take effect only with a rebuild."""
    spare: bool = False
    starts_over: bool = False
    """It is a spare that is not serving, so any server that it has is replaced."""
    boot: Boot | None = None
    """The software that a repaired node keeps, if it does not get the declared one in this run."""

    @property
    def repair(self) -> Repair | None:
        return next((each for each in self.actions if isinstance(each, Repair)), None)

    @property
    def deferred_repair(self) -> Repair | None:
        return next((each for each in self.deferred if isinstance(each, Repair)), None)

    def postponed(self, reason: str) -> "NodePlan":
        """Returns a plan that leaves all actions for a later run."""
        idle = NodePlan(self.name, self.control_plane, zone=self.zone, unreachable=self.unreachable)
        return replace(idle, deferred=self.actions, waits_because=reason)

    @property
    def rebuilds(self) -> bool:
        return any(isinstance(each, actions.Rebuild) for each in self.actions)

    @property
    def adopts(self) -> bool:
        return any(isinstance(each, actions.Adopt) for each in (*self.actions, *self.deferred))

    @property
    def detaches(self) -> tuple[str, ...]:
        return next((each.names for each in self.actions if isinstance(each, actions.DetachVolumes)), ())

    @property
    def only_joins(self) -> bool:
        return self.actions == (Simple.JOIN,)

    @property
    def reboots(self) -> bool:
        """Whether the step may reboot the node. A new node has no workloads, so it may always be rebooted."""
        return self.disrupts and not (self.serves and self.only_joins)


def plan_node(
    desired: DesiredNode, live: ObservedCluster, apply_mode: str, held: str | None, version_held: str | None
) -> NodePlan:
    """Plans one node. `held` is why no disruption may start, and `version_held` why no Talos version may change."""
    plan = _plan_node(desired, live, apply_mode, held, version_held)
    if not desired.spare:
        return plan
    if plan.joins and held:
        plan = NodePlan(plan.name, plan.control_plane, zone=plan.zone)
    elif plan.control_plane and plan.disrupts and not (plan.joins or plan.rebuilds):
        # It may be one of two members, of which etcd needs both.
        plan = _plan_node(desired, live, apply_mode, "a spare control plane is not rebooted", None)
    # A control plane may begin to vote in etcd at any moment, so it keeps its server.
    is_empty = plan.joins and not (plan.control_plane or is_serving(plan.name, live))
    return replace(plan, spare=True, starts_over=is_empty)


def is_serving(name: str, live: ObservedCluster) -> bool:
    """Returns whether the node is Ready, or reports at all in a cluster that has no CNI yet."""
    node, ready_expected = live.nodes.get(name), safety.expects_ready(live.nodes.values(), has_cni=False)
    return bool(node and safety.serving(node, ready_expected))


def _plan_node(
    desired: DesiredNode, live: ObservedCluster, apply_mode: str, held: str | None, version_held: str | None
) -> NodePlan:
    node, machine = live.nodes.get(desired.name), live.machines.get(desired.name)
    if not held and desired.hold:
        held = NODE_HOLD
    if not held and running_talos(desired, live) not in (None, desired.software.version):
        held = version_held
    if node is None or node.record is None:
        return _plan_join(desired, machine if node else None, may_disrupt=not held or desired.name not in live.names)

    facts = live.servers.get(desired.name, ServerFacts())
    zone = _zone(desired, node.record.machine_spec) if desired.zones else ""
    plan = NodePlan(desired.name, desired.control_plane, zone=zone, unreachable=machine is None)
    changes = _spec_changes(desired, node.record.machine_spec, facts.flavor)
    unconfirmed: tuple[str, ...] = ()
    if change := _encryption_change(desired, machine):
        if _needs_new_generation(desired, changes, live):
            unconfirmed = (ENCRYPTION_OF_MACHINE,)
        else:
            changes.append(change)
    rebuild = _rebuild(desired, changes)
    disruptive: list[Action] = [rebuild] if rebuild else [*changes]
    # A rebuild detaches the volumes with the old server.
    if facts.spare_volumes and not rebuild:
        disruptive.append(actions.DetachVolumes(facts.spare_volumes))

    if machine:
        work = config_work(desired.config, machine, node.record, apply_mode) if desired.config else ConfigWork()
        if not rebuild:
            disruptive += _reboot_actions(desired.software, machine, work)
        if held and work.method in _SENDING and not work.is_readable_to(machine):
            # Only the next Talos can read this config, so it waits with the upgrade.
            disruptive.append(_SENDING[work.method])
            work = replace(work, method=None)
        plan = _with_config_work(plan, desired, node, work, facts)
        # A new server boots with the new config, so a rebuild needs neither check.
        if not rebuild and work.method == "refuse":
            plan = replace(plan, refused_paths=work.reboot_for)
        if not (rebuild or (held and work.method == "reboot")):
            plan = replace(plan, needs_install=work.needs_install(desired.software, machine))
        plan = replace(plan, needs_install=(*plan.needs_install, *unconfirmed))
    elif not rebuild:
        # An unreachable node is worth waiting for only if Talostack took it down.
        disruptive = [*disruptive, actions.Resume(desired.software.version)] if node.maintenance else []

    if not disruptive:
        return plan
    if held:
        return replace(plan, deferred=tuple(disruptive), waits_because=held)
    return replace(
        plan,
        actions=(*disruptive, *(() if rebuild else plan.actions)),
        deferred=(),
        waits_because=None,
        disrupts=True,
        upgrades=bool(rebuild) or not (machine and desired.software.runs_on(machine)),
        server_changes=tuple(change.key for change in changes),
    )


def running_talos(desired: DesiredNode, live: ObservedCluster) -> str | None:
    """Returns the node's Talos version. An unreachable node's last report counts, unless it is to be rebuilt."""
    if machine := live.machines.get(desired.name):
        return machine.version
    node = live.nodes.get(desired.name)
    if node is None or node.record is None:
        return None
    if not desired.hold and _rebuild(desired, _spec_changes(desired, node.record.machine_spec)):
        return None
    return node.talos or None


def _plan_join(desired: DesiredNode, machine: Machine | None, *, may_disrupt: bool) -> NodePlan:
    """Plans a node without a record. With `machine`, its first step was interrupted, or its Node lost the record."""
    found: list[Action] = [Simple.JOIN]
    if machine and may_disrupt:
        work = config_work(desired.config, machine, None, "auto") if desired.config else ConfigWork()
        found += _reboot_actions(desired.software, machine, work)
        if desired.moves_by_wipe:
            found.append(Simple.MOVE_EPHEMERAL_IF_NEEDED)
    return NodePlan(
        desired.name,
        desired.control_plane,
        actions=tuple(found),
        joins=True,
        disrupts=may_disrupt,
        upgrades=may_disrupt and not (machine and desired.software.runs_on(machine)),
        serves=machine is not None,
        server_changes=tuple(desired.machine_spec.settings) if may_disrupt else (),
        zone=desired.machine_spec.zone,
    )


def _with_config_work(
    plan: NodePlan, desired: DesiredNode, node: KubeNode, work: ConfigWork, facts: ServerFacts
) -> NodePlan:
    """Returns the plan of a reachable node, with its config diff and its non-disruptive actions."""
    assert node.record
    found = tuple(_non_disruptive_actions(desired, node, node.record, work, facts))
    lines = tuple(diff.describe(work.changes, {*node.record.secret_marks, *desired.secret_marks}))
    if work.changes and work.method in (None, "stage"):
        plan = replace(plan, deferred=(Simple.TAKE_STAGED_CONFIG,), waits_because="it has not rebooted since")
    return replace(plan, actions=found, diff=lines, reconfigures=work.method is not None)


def _non_disruptive_actions(
    desired: DesiredNode, node: KubeNode, record: Record, work: ConfigWork, facts: ServerFacts
) -> Iterator[Action]:
    if work.method in _SENDING:
        yield _SENDING[work.method]
    keys = tuple(sorted(desired.labels)), tuple(sorted(desired.taints))
    if keys != (record.labels, record.taints) or labels_and_taints_patch(node, desired.labels, desired.taints):
        yield Simple.SET_LABELS
    if desired.config and not work.changes and set(desired.secret_marks) - set(record.secret_marks):
        yield Simple.RECORD_SECRET_PATHS
    if record.ca_digest != desired.ca_digest:
        yield Simple.RECORD_CA
    if node.maintenance:
        yield Simple.UNCORDON
    yield from map(actions.AttachVolume, facts.missing_volumes)
    if facts.flavor and record.machine_spec.flavor != facts.flavor == desired.machine_spec.flavor:
        yield Simple.RECORD_FLAVOR


def _reboot_actions(software: Software, machine: Machine, work: ConfigWork) -> list[Action]:
    found: list[Action] = []
    if machine.version != software.version:
        found.append(actions.Upgrade(machine.version, software.version))
    if not replace(software, version=machine.version).runs_on(machine):
        found.append(actions.InstallSchematic(machine.schematic, software.schematic))
    if work.method == "reboot":
        found.append(Simple.STAGE_CONFIG)
    return found


def _zone(desired: DesiredNode, recorded: MachineSpec) -> str:
    return recorded.zone if not desired.zones or recorded.zone in desired.zones else desired.machine_spec.zone


def _spec_changes(desired: DesiredNode, recorded: MachineSpec, cloud_flavor: str = "") -> list[SpecChange]:
    """Compares only the keys that the source declares, so a key that a newer release recorded changes nothing."""
    actual = replace(recorded, flavor=cloud_flavor or recorded.flavor).settings
    changes = []
    for key, new in replace(desired.machine_spec, zone=_zone(desired, recorded)).settings.items():
        if (old := actual.get(key, "")) != new:
            changes.append(SpecChange(key, old, new, undoes_manual_change=old != recorded.settings.get(key, "")))
    return changes


def _encryption_change(desired: DesiredNode, machine: Machine | None) -> SpecChange | None:
    if machine is None or desired.config is None or desired.software.in_container:
        return None
    return encryption.change(machine.config, desired.config)


def _needs_new_generation(desired: DesiredNode, changes: list[SpecChange], live: ObservedCluster) -> bool:
    """Returns whether a rebuild would wipe a user's own machine without their having named it."""
    can_wait = desired.hold or desired.name in live.to_adopt
    return traits_of(desired.machine_spec.source).rebuilt_by_reset and not (can_wait or _rebuild(desired, changes))


def _rebuild(desired: DesiredNode, changes: list[SpecChange]) -> actions.Rebuild | None:
    """Returns the rebuild that the changes need, if any cannot be made on the existing machine."""

    def is_in_place(change: SpecChange) -> bool:
        # A wipe moves EPHEMERAL only off the boot disk, as a volume stays attached until its server is deleted.
        by_wipe = change.key == "ephemeral" and desired.moves_by_wipe and not change.old
        return by_wipe or change.key in ("flavor", "image")

    reasons = tuple(change for change in changes if not is_in_place(change))
    return actions.Rebuild(reasons, desired.machine_spec.source) if reasons else None

"""What will happen to one node, in words and as switches."""

from dataclasses import dataclass, field, replace

from talostack.machineconfig import diff
from talostack.machineconfig.config import MachineConfig
from talostack.plan.node_work import ConfigWork, Software, config_work, marking_patch
from talostack.plan.observed import KubeNode, Machine, MachineSpec, ObservedCluster, Record, ServerFacts
from talostack.spec import versions
from talostack.spec.problems import Path

REBUILD_FIELDS = ("disk", "zone", "generation", "architecture", "networks", "ephemeral")
_IN_PLACE = {"flavor": "resize, flavor {}", "image": "restart, image {}", "ephemeral": "wipe and move EPHEMERAL, {}"}
_SENDING = {"apply": "apply the config", "stage": "stage the config"}
_SHAPE_FIELDS = tuple(dict.fromkeys([*_IN_PLACE, *REBUILD_FIELDS]))


@dataclass(frozen=True, repr=False)
class DesiredNode:
    """One declared node."""

    name: str
    control_plane: bool
    software: Software
    shape: MachineSpec
    config: MachineConfig | None = None
    """None in a preview that does not know it yet."""
    zones: tuple[str, ...] = ()
    """Any of these will do for a server that exists."""
    labels: dict[str, str] = field(default_factory=dict)
    taints: dict[str, str] = field(default_factory=dict)
    secret_marks: tuple[str, ...] = ()
    hold: bool = False
    boots_other_image: bool = False
    """Its boot image may not be its software, so joining may take an upgrade."""
    moves_by_wipe: bool = False
    """Its EPHEMERAL may go to the flavor's disk without a rebuild."""
    authorities: str = ""
    """See Record."""
    pool: Path = ()
    """Where its pool is declared."""


@dataclass(frozen=True)
class NodePlan:
    name: str
    control_plane: bool
    does: tuple[str, ...] = ()
    waits: tuple[str, ...] = ()
    waits_because: str | None = None
    joins: bool = False
    adopts: bool = False
    """It serves already, and its step takes it over."""
    disrupts: bool = False
    """It may be drained and rebooted, or get another server."""
    upgrades: bool = False
    """The step may install another Talos."""
    serves: bool = False
    """It joins, but its Node is there and it answers. So it may have workloads."""
    reconfigures: bool = False
    server_changes: tuple[str, ...] = ()
    """The fields of its Shape that the machine source may change."""
    rebuilds: bool = False
    detaches: tuple[str, ...] = ()
    """The data volumes that come off its server."""
    zone: str = ""
    silent: bool = False
    out_of_service: bool = False
    diff: tuple[str, ...] = ()
    refused_paths: tuple[str, ...] = ()
    """Changes that need a reboot, which rollout.applyMode forbids."""
    needs_install: tuple[str, ...] = ()
    """Changes that would be sent, though only a rebuild brings them about."""

    @property
    def only_joins(self) -> bool:
        return self.joins and len(self.does) == 1

    @property
    def reboots(self) -> bool:
        """Whether the step may. A new node has no workloads, so its first boot may take what it needs."""
        return self.disrupts and not (self.serves and self.only_joins)

    @property
    def words(self) -> str:
        cost = "" if self.only_joins or self.rebuilds else " (drain and reboot)" if self.disrupts else " (no reboot)"
        return ", ".join(self.does) + cost


def plan_node(
    wanted: DesiredNode, live: ObservedCluster, apply_mode: str, held: str | None, stays: str | None
) -> NodePlan:
    """`held` forbids all disruption, and `stays` only a change of version. Each is the reason."""
    node, seen = live.nodes.get(wanted.name), live.machines.get(wanted.name)
    if not held and wanted.hold:
        held = "its nodeOverrides entry has hold"
    if not held and running_talos(wanted, live) not in (None, wanted.software.version):
        held = stays
    if node is None or node.record is None:
        joining = _joining(wanted, free=not held or wanted.name not in live.names)
        return _half_in(joining, wanted, seen) if node and seen else joining
    plan = NodePlan(
        wanted.name,
        wanted.control_plane,
        zone=_next_shape(wanted, node.record).zone if wanted.zones else "",
        silent=seen is None,
        out_of_service=seen is None or bool(node.maintenance) or not node.ready,
    )
    work = _ServerWork.of(wanted, node.record, live.servers.get(wanted.name, ServerFacts()))
    if seen:
        return _answering(plan, wanted, node, seen, work, apply_mode, held)
    return _silent(plan, wanted, node, work, held)


@dataclass(frozen=True)
class _ServerWork:
    words: tuple[str, ...]
    changes: tuple[str, ...]
    rebuilds: bool
    detaches: tuple[str, ...]
    light: tuple[str, ...]
    """What needs no drain."""

    @classmethod
    def of(cls, wanted: DesiredNode, noted: Record, facts: ServerFacts) -> "_ServerWork":
        real = replace(noted, shape=replace(noted.shape, flavor=facts.flavor or noted.shape.flavor))
        rebuilds, words = needs_rebuild(wanted, real), _server_words(wanted, real, by_hand=real != noted)
        # A rebuild detaches them with the old server.
        if spare := () if rebuilds else facts.spare_volumes:
            words.append(f"detach its volume{'s' * (len(spare) > 1)} {', '.join(spare)}")
        changes, light = _server_changes(wanted, real), [f"attach its volume {key}" for key in facts.missing_volumes]
        light += ["note its flavor"] * (real != noted and "flavor" not in changes)
        return cls(tuple(words), changes, rebuilds, spare, tuple(light))

    def goes_ahead(self, plan: NodePlan, words: list[str], *, upgrades: bool) -> NodePlan:
        plan = replace(plan, does=tuple(words), disrupts=True, upgrades=upgrades or self.rebuilds)
        return replace(plan, server_changes=self.changes, rebuilds=self.rebuilds, detaches=self.detaches)


def running_talos(wanted: DesiredNode, live: ObservedCluster) -> str | None:
    """The last report of a silent node counts, unless a new server takes its place."""
    if seen := live.machines.get(wanted.name):
        return seen.version
    node = live.nodes.get(wanted.name)
    if node is None or node.record is None or (needs_rebuild(wanted, node.record) and not wanted.hold):
        return None
    return node.talos or None


def needs_rebuild(wanted: DesiredNode, record: Record) -> bool:
    return any(_rebuilds_for(wanted, record, name) for name in _server_changes(wanted, record))


def _rebuilds_for(wanted: DesiredNode, record: Record, name: str) -> bool:
    # A wipe leads only from the boot disk. A volume stays attached until its server goes.
    by_wipe = name == "ephemeral" and wanted.moves_by_wipe and not record.shape.ephemeral
    return name in REBUILD_FIELDS and not by_wipe


def _joining(wanted: DesiredNode, *, free: bool) -> NodePlan:
    return NodePlan(
        wanted.name,
        wanted.control_plane,
        does=("join the cluster",),
        joins=True,
        disrupts=free,
        upgrades=free,
        server_changes=_SHAPE_FIELDS if free else (),
        zone=wanted.shape.zone,
    )


def _half_in(plan: NodePlan, wanted: DesiredNode, seen: Machine) -> NodePlan:
    """Its first step was cut off, or its Node has lost the record."""
    work = config_work(wanted.config, seen, None, "auto") if wanted.config else ConfigWork()
    heavy = _reboot_work(wanted.software, seen, work)
    heavy += ["wipe and move EPHEMERAL if it is on the boot disk"] * wanted.moves_by_wipe
    upgrades = plan.disrupts and not wanted.software.runs_on(seen)
    return replace(plan, does=(*plan.does, *heavy * plan.disrupts), serves=True, upgrades=upgrades)


def _silent(plan: NodePlan, wanted: DesiredNode, node: KubeNode, server: _ServerWork, held: str | None) -> NodePlan:
    """One that we took down is worth waiting for. Any other is left alone, unless it is to be rebuilt."""
    words = list(server.words)
    if not server.rebuilds:
        if not node.maintenance:
            return plan
        words += ["wait for it to come back", f"bring it to Talos {wanted.software.version} and its config"]
    if held:
        return replace(plan, waits=tuple(words), waits_because=held)
    return server.goes_ahead(plan, words, upgrades=True)


def _answering(
    plan: NodePlan,
    wanted: DesiredNode,
    node: KubeNode,
    seen: Machine,
    server: _ServerWork,
    apply_mode: str,
    held: str | None,
) -> NodePlan:
    assert node.record
    record, rebuild = node.record, server.rebuilds
    work = config_work(wanted.config, seen, record, apply_mode) if wanted.config else ConfigWork()
    heavy = [*server.words, *(() if rebuild else _reboot_work(wanted.software, seen, work))]
    if held and work.way in _SENDING and not work.is_readable_to(seen):
        heavy, work = [*heavy, _SENDING[work.way]], replace(work, way=None)
    light = [*_light_work(wanted, node, work), *server.light]
    plan = replace(
        plan,
        does=tuple(light),
        diff=tuple(diff.describe(work.changes, {*record.secret_marks, *wanted.secret_marks})),
        reconfigures=work.way is not None,
        # A new server boots with the new config.
        refused_paths=work.reboot_for if work.way == "refuse" and not rebuild else (),
        needs_install=() if rebuild or (held and work.way == "reboot") else work.needs_install(wanted.software, seen),
    )
    if heavy and held:
        return replace(plan, waits=tuple(heavy), waits_because=held)
    if heavy:
        return server.goes_ahead(plan, heavy if rebuild else heavy + light, upgrades=not wanted.software.runs_on(seen))
    if work.changes and work.way in (None, "stage"):
        return replace(plan, waits=("take the staged config",), waits_because="it has not rebooted since")
    return plan


def _light_work(wanted: DesiredNode, node: KubeNode, work: ConfigWork) -> list[str]:
    assert node.record
    words = [_SENDING[work.way]] if work.way in _SENDING else []
    noted = (node.record.labels, node.record.taints) == (tuple(sorted(wanted.labels)), tuple(sorted(wanted.taints)))
    if not noted or marking_patch(node, wanted.labels, wanted.taints):
        words.append("set its labels and taints")
    if wanted.config and not work.changes and set(wanted.secret_marks) - set(node.record.secret_marks):
        words.append("note which of its settings are secret")
    if node.record.authorities != wanted.authorities:
        words.append("note the new CA")
    if node.maintenance:
        words.append("lift our leftover cordon")
    return words


def _next_shape(wanted: DesiredNode, record: Record) -> MachineSpec:
    keeps_zone = not wanted.zones or record.shape.zone in wanted.zones
    return replace(wanted.shape, zone=record.shape.zone) if keeps_zone else wanted.shape


def _server_changes(wanted: DesiredNode, record: Record) -> tuple[str, ...]:
    new = _next_shape(wanted, record)
    return tuple(name for name in _SHAPE_FIELDS if getattr(record.shape, name) != getattr(new, name))


def _server_words(wanted: DesiredNode, record: Record, *, by_hand: bool) -> list[str]:
    old, new = record.shape, _next_shape(wanted, record)
    moves = {
        name: f"{getattr(old, name) or 'none'} -> {getattr(new, name) or 'none'}"
        for name in _server_changes(wanted, record)
    }
    if reasons := [f"{name} {move}" for name, move in moves.items() if _rebuilds_for(wanted, record, name)]:
        renewal = "reset the machine" if new.source == "metal" else "delete the server, make a new one"
        return [f"rebuild for {', '.join(reasons)}: drain, leave, {renewal}, join"]
    if by_hand and "flavor" in moves:
        moves["flavor"] += " (it was resized by hand)"
    return [_IN_PLACE[name].format(move) for name, move in moves.items()]


def _reboot_work(software: Software, seen: Machine, work: ConfigWork) -> list[str]:
    words = []
    if seen.version != software.version:
        verb = "downgrade" if versions.parse(seen.version) > versions.parse(software.version) else "upgrade"
        words.append(f"{verb} Talos {seen.version} -> {software.version}")
    if not replace(software, version=seen.version).runs_on(seen):
        words.append(f"install schematic {(seen.schematic or 'none')[:12]} -> {(software.schematic or '')[:12]}")
    if work.way == "reboot":
        words.append("stage the config")
    return words

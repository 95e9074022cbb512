"""Plans the cure of a full etcd: a defragmentation where that makes room, and else a larger quota.

While etcd is full, the API server cannot compact its history, as that starts with a write. Talos has no call to compact
either. So a defragmentation frees only what was unused before the alarm.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from talostack.machineconfig.config import ETCD_QUOTA, MachineConfig
from talostack.plan import etcd
from talostack.plan.etcd import FULL, LARGEST_QUOTA
from talostack.plan.rescue import ControlPlane, Rescue, changing
from talostack.plan.room import size_text
from talostack.spec.limits import GIB, MIB

if TYPE_CHECKING:  # Steps import this module, and the model would double their start-up time.
    from talostack.spec.cluster import ClusterSpec

# Shares of the quota. With less room, the alarm would soon be back. Less waste is what any defragmentation may leave.
_MOST_FILLED, _LEAST_WASTE = 0.9, 0.05
# A new quota must be this much larger than the database to be worth the reboots.
_LEAST_GROWTH = 1.25
# The kubelet evicts pods once less of the disk is free.
_DISK_RESERVE = 0.1


@dataclass(frozen=True)
class Rules:
    """What the declaration and the brake allow. Windows do not count, as the cluster is already out of service."""

    paused: bool = False
    braked: bool | None = False
    """None if Kubernetes does not answer."""
    apply_mode: str = "auto"
    raises_quota: bool = True

    @classmethod
    def of(cls, spec: "ClusterSpec", *, braked: bool | None) -> "Rules":
        return cls(spec.rollout.paused, braked, spec.rollout.apply_mode, spec.etcd.raise_quota)


def plan(control_planes: Sequence[ControlPlane], lacking: Sequence[str], rules: Rules) -> Rescue:
    """Plans the least that makes room. `lacking` are the members that do not vote."""
    full = [each for each in control_planes if not has_room(each.machine.config, each.etcd_size)]
    if not full:
        return Rescue(FULL, frees_etcd=True)
    declared = [(each, each.machine.config.with_etcd_quota_of(each.desired or each.machine.config)) for each in full]
    is_declared = all(has_room(config, each.etcd_size) for each, config in declared)
    if all(map(_defragmenting_helps, full)) and not (rules.braked and is_declared):
        return _defragmenting(full, rules)
    # The brake cannot be released, so it does not hold back a quota that its owner has declared.
    if is_declared:
        return _rebooting(declared, lacking, replace(rules, braked=False))
    quota, why_not = _larger_quota(control_planes, rules)
    if why_not:
        return Rescue(f"{FULL} {_advice(max(full, key=lambda each: each.etcd_size), why_not)}")
    smaller = [each for each in control_planes if not _allows(each.machine.config, quota)]
    changed = [(each, each.machine.config.with_raised_etcd_quota(quota)) for each in smaller]
    return _rebooting(changed, lacking, rules)


def has_room(config: MachineConfig, size: int) -> bool:
    return etcd.is_quota(config.etcd_quota) and fits(size, etcd.quota_of(config.etcd_quota))


def fits(size: int, quota: int | None) -> bool:
    return quota is None or size < quota * _MOST_FILLED


def keeping_quota(desired: MachineConfig, raised: int) -> MachineConfig:
    """Returns the config with the quota that a cure has set, until the declaration has at least as much."""
    return desired if desired.is_worker or _allows(desired, raised) else desired.with_raised_etcd_quota(raised)


def for_snapshot(config: MachineConfig, size: int) -> MachineConfig:
    """Returns a config with which etcd takes writes once it has been restored from a snapshot of that size."""
    while (quota := etcd.quota_of(config.etcd_quota)) and not has_room(config, size):
        config = config.with_raised_etcd_quota(2 * quota)
    return config


def _allows(config: MachineConfig, quota: int) -> bool:
    return (etcd.quota_of(config.etcd_quota) or quota) >= quota


def _defragmenting_helps(node: ControlPlane) -> bool:
    config, waste = node.machine.config, node.etcd_size - node.etcd_in_use
    return has_room(config, node.etcd_in_use) and waste >= (etcd.quota_of(config.etcd_quota) or 0) * _LEAST_WASTE


def _defragmenting(full: Sequence[ControlPlane], rules: Rules) -> Rescue:
    short = filter(None, (each.room.why_no_copy(each.name, each.etcd_in_use) for each in full))
    if reason := next(iter([*_stops(full, rules), *short]), None):
        return Rescue(f"{FULL} A defragmentation would make room, but {reason}")
    names = tuple(each.name for each in sorted(full, key=lambda each: each.leads))
    return Rescue(FULL, frees_etcd=True, defragments=names)


def _rebooting(changed: Sequence[tuple[ControlPlane, MachineConfig]], lacking: Sequence[str], rules: Rules) -> Rescue:
    reasons = [f"the etcd member {name} is not healthy. Bring it back first." for name in lacking]
    reasons += _stops([each for each, _ in changed], rules)
    if rules.apply_mode in ("noReboot", "staged"):
        reasons.append(f"rollout.applyMode is {rules.apply_mode}. Set it to auto, and run the update.")
    if reasons:
        return Rescue(f"{FULL} Its new quota takes reboots, which wait, as {reasons[0]}")
    return changing(FULL, changed, frees_etcd=True)


def _stops(nodes: Sequence[ControlPlane], rules: Rules) -> list[str]:
    reasons = ["rollout.paused is set"] * rules.paused + ["the brake is on"] * bool(rules.braked)
    reasons += [f"{each.name} has a hold in nodeOverrides" for each in nodes if each.hold]
    return [f"{reason}. To go on nonetheless, run `talostack defrag --force`." for reason in reasons]


def _larger_quota(control_planes: Sequence[ControlPlane], rules: Rules) -> tuple[int, str | None]:
    """Returns twice the quota or as much as is safe, and why Talostack may not set it."""
    size = max(each.etcd_size for each in control_planes)
    if not rules.raises_quota:
        return 0, "etcd.raiseQuota is false"
    # An interrupted cure has given some members their quota, and their API servers may be unable to start.
    if fits(size, begun := max(each.machine.config.raised_etcd_quota for each in control_planes)):
        return begun, None
    if rules.braked is None:
        return 0, "Kubernetes does not tell whether the brake is on (`talostack defrag --force` does not ask)"
    quota = max(size, *(etcd.quota_of(each.machine.config.etcd_quota) or 0 for each in control_planes))
    limits = [(LARGEST_QUOTA, f"etcd advises at most {size_text(LARGEST_QUOTA)}")]
    limits += [limit for each in control_planes for limit in _limits_of(each)]
    most, why = min(limits)
    larger = min(2 * quota, most) // MIB * MIB
    return larger, why if larger < size * _LEAST_GROWTH else None


def _limits_of(node: ControlPlane) -> list[tuple[int, str]]:
    room = node.room
    if room.memory is None or room.free is None:
        return [(0, f"{node.name} does not report its memory and its disk")]
    # etcd maps its whole file into memory, beside the API server's caches. A defragmentation needs a second copy of it.
    on_disk = (room.free - int(room.disk * _DISK_RESERVE) + node.etcd_size) // 2
    return [
        (room.memory // 2, f"{node.name} has only {size_text(room.memory)} of memory"),
        (on_disk, f"{node.name} has only {size_text(room.free)} free on its disk"),
    ]


def _advice(node: ControlPlane, why_not: str) -> str:
    size = node.etcd_size
    # The least that would do, as the member may have little to spare.
    quota = -(-int(size * _LEAST_GROWTH) // GIB) * GIB
    return (
        f"{node.name} holds {size_text(size)}, too much of it in use for a defragmentation. Talostack does not raise "
        f"the quota itself, as {why_not}. Stop whatever writes so much. Then, in controlPlane.configPatches, set "
        f'{ETCD_QUOTA} to "{quota}", and run the update.'
    )

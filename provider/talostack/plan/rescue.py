"""Plans the least work through Talos alone that brings Kubernetes back, when its API is down or etcd is full."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from talostack.machineconfig import diff, keys, trust
from talostack.machineconfig.config import ETCD_QUOTA, MachineConfig
from talostack.plan.node_work import config_work
from talostack.plan.observed import Machine
from talostack.spec.limits import GIB

FULL = "etcd is full (alarm NOSPACE), so Kubernetes takes no writes."
FULL_WITH_ADVICE = f"{FULL} Raise {ETCD_QUOTA} in controlPlane.configPatches, and run the update."
# etcd's default, and the most that it advises.
_DEFAULT_QUOTA, _LARGEST_QUOTA = 2 * GIB, 8 * GIB
# A share of the quota. With less room, the alarm would soon be back.
_MOST_FILLED = 0.9


@dataclass(frozen=True, repr=False)
class ControlPlane:
    """A reachable, voting member of etcd."""

    name: str
    machine: Machine
    desired: MachineConfig | None
    """None if it is not declared, or not known yet."""
    api_server_is_ready: bool = True
    etcd_size: int = 0
    etcd_in_use: int = 0
    hold: bool = False


@dataclass(frozen=True, repr=False)
class Rescue:
    cause: str = ""
    """What is wrong, with advice if the rescue cannot repair it. Empty if Talos sees nothing wrong."""
    configs: dict[str, MachineConfig] = field(default_factory=dict)
    """By control plane, in the order of the work."""
    diffs: list[str] = field(default_factory=list)
    frees_etcd: bool = False
    """Each config needs a reboot, and then the alarm is disarmed."""

    @property
    def proceeds(self) -> bool:
        return bool(self.configs or self.frees_etcd)


def of_api_servers(control_planes: Sequence[ControlPlane]) -> Rescue:
    """Plans new configs for the control planes whose API server is down.

    The others are left alone: the fault may be in the network, and the new config may be the bad one.
    """
    down = [each for each in control_planes if not each.api_server_is_ready]
    if not down or any(each.machine.config.restore_mark for each in control_planes):
        return Rescue()
    cause = f"The API server is down on {', '.join(each.name for each in down)}."
    changed = [(each, config) for each in down if (config := _without_reboot(each))]
    if not changed:
        return Rescue(f"{cause} `talosctl logs -k` tells why. If a patch broke it, correct that, and run the update.")
    return _with(cause, changed)


def _without_reboot(node: ControlPlane) -> MachineConfig | None:
    running, desired = node.machine.config, node.desired
    if desired is None:
        return None
    # No serial can be read, so this state may be from before a rotation.
    for kind in trust.TITLES:
        desired = desired.with_trust(kind, running.trust(kind))
    for key in keys.KINDS.values():
        desired = desired if key.read(running) in (None, key.read(desired)) else key.copy(desired, running)
    work = config_work(desired, node.machine, None, "auto")
    # An adopted node's config has checks of its own, which need Kubernetes.
    is_whole = work.method == "apply" and work.is_readable_to(node.machine) and not desired.adopted_name
    config = work.config if is_whole else running.with_api_server_of(work.config)
    return config if diff.changes(running, config) else None


def of_etcd(control_planes: Sequence[ControlPlane], lacking: Sequence[str], held: str | None, mode: str) -> Rescue:
    """Plans a larger quota for a full etcd. `lacking` are the other members, and `mode` is rollout.applyMode."""
    full = [each for each in control_planes if not _has_room(each.machine.config, each.etcd_size)]
    changed = [(each, each.machine.config.with_etcd_quota_of(each.desired or each.machine.config)) for each in full]
    if too_small := [each for each, config in changed if not _has_room(config, each.etcd_size)]:
        return Rescue(f"{FULL} {_advice_on_space(max(too_small, key=lambda each: each.etcd_size))}")
    reasons = [
        *(f"the etcd member {name} is not healthy" for name in lacking),
        *filter(None, [held]),
        *(f"{each.name} has a hold in nodeOverrides" for each in full if each.hold),
    ]
    if mode in ("noReboot", "staged"):
        reasons.append(f"rollout.applyMode is {mode}")
    if full and reasons:
        return Rescue(f"{FULL} Its new quota takes reboots, which wait, as {reasons[0]}. Put that right first.")
    return _with(FULL, changed, frees_etcd=True)


def changes_quota(desired: Mapping[str, MachineConfig], running: Mapping[str, Machine]) -> bool:
    both = ((config, running[name].config) for name, config in desired.items() if name in running)
    return any(new.etcd_quota != old.etcd_quota for new, old in both if not new.is_worker)


def _has_room(config: MachineConfig, size: int) -> bool:
    given = config.etcd_quota
    if not re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", given):
        return False  # etcd might not start with it.
    quota = int(given) or _DEFAULT_QUOTA
    return quota < 0 or size < quota * _MOST_FILLED


def _advice_on_space(node: ControlPlane) -> str:
    doubled = -(-2 * node.etcd_size // GIB) * GIB
    quota = min(doubled, _LARGEST_QUOTA) if node.etcd_size < _LARGEST_QUOTA * _MOST_FILLED else doubled
    fix = f'In controlPlane.configPatches, set {ETCD_QUOTA} to "{quota}", and run the update.'
    if _has_room(node.machine.config, node.etcd_in_use):
        how = "`talosctl etcd defrag` on one control plane after the other, and then `talosctl etcd alarm disarm`"
        fix += f" Or, as only {node.etcd_in_use / GIB:.1f} GiB are in use, run {how}."
    return f"{node.name} holds {node.etcd_size / GIB:.1f} GiB. {fix}"


def _with(cause: str, changed: Sequence[tuple[ControlPlane, MachineConfig]], *, frees_etcd: bool = False) -> Rescue:
    # Only the Nodes tell which of the old values are secret.
    diffs = {node.name: diff.describe(diff.changes(node.machine.config, config), None) for node, config in changed}
    return Rescue(cause, {node.name: config for node, config in changed}, diff.blocks(diffs), frees_etcd)

"""Plans the least work through Talos alone that brings Kubernetes back, when its API is down or etcd is full."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from talostack.machineconfig import diff, keys, trust
from talostack.machineconfig.config import MachineConfig
from talostack.plan.node_work import config_work
from talostack.plan.observed import Machine
from talostack.plan.room import Room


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
    leads: bool = False
    room: Room = field(default_factory=Room)


@dataclass(frozen=True, repr=False)
class Rescue:
    cause: str = ""
    """What is wrong, with advice if the rescue cannot repair it. Empty if Talos sees nothing wrong."""
    configs: dict[str, MachineConfig] = field(default_factory=dict)
    """By control plane, in the order of the work."""
    diffs: list[str] = field(default_factory=list)
    frees_etcd: bool = False
    """Each config needs a reboot, and then the alarm is disarmed."""
    defragments: tuple[str, ...] = ()
    """The members that are defragmented before that, in order."""

    @property
    def changes_members(self) -> bool:
        """Whether there is more to do than to disarm the alarm."""
        return bool(self.configs or self.defragments)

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
    return changing(cause, changed)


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


def changing(cause: str, changed: Sequence[tuple[ControlPlane, MachineConfig]], *, frees_etcd: bool = False) -> Rescue:
    # Only the Nodes tell which of the old values are secret.
    diffs = {node.name: diff.describe(diff.changes(node.machine.config, config), None) for node, config in changed}
    return Rescue(cause, {node.name: config for node, config in changed}, diff.blocks(diffs), frees_etcd)

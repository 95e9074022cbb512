"""The system volumes that are folders on EPHEMERAL, unless a config for 1.14 gives them partitions."""

from lab.talos.config import MachineConfig

NAMES = ("ETCD", "CRI", "KUBELET", "LOG")


def requested(config: MachineConfig) -> list[str]:
    return [name for name in NAMES if config.document("VolumeConfig", name).get("provisioning")]


def change_problem(running: MachineConfig, new: MachineConfig) -> str | None:
    """A volume stays a folder, or a partition, for as long as the node keeps its data."""
    before, after = requested(running), requested(new)
    for name in (name for name in NAMES if (name in before) != (name in after)):
        now, then = ("partition", "directory") if name in before else ("directory", "partition")
        detail = f"(current: {now}, requested: {then})"
        return f'the backing of the "{name}" system volume cannot be changed after creation {detail}'
    return None

"""The system volumes that are folders on EPHEMERAL, unless a config for Talos 1.14 gives them partitions."""

from talostack.machineconfig.config import MachineConfig
from talostack.spec.documents import dig

ETCD = "ETCD"
NAMES = (ETCD, "CRI", "KUBELET", "LOG")


def configured(config: MachineConfig) -> list[str]:
    """Returns the volumes that have a document."""
    return [each["name"] for each in config.of_kind("VolumeConfig") if each.get("name") in NAMES]


def requested(config: MachineConfig) -> list[str]:
    """Returns the volumes that get a partition, as any setting under `provisioning` asks for one."""
    settings = (("diskSelector", "match"), ("grow",), ("minSize",), ("maxSize",))
    return [
        each["name"]
        for each in config.of_kind("VolumeConfig")
        if each.get("name") in NAMES and any(dig(each, "provisioning", *keys) is not None for keys in settings)
    ]

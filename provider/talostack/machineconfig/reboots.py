"""When a changed setting takes effect: at once, at the next boot, or only when Talos is installed."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from talostack.machineconfig import partitions
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.diff import Change, changes
from talostack.spec import versions
from talostack.spec.documents import dig
from talostack.spec.layouts import lookup
from talostack.spec.layouts.layout import Group

_VOLUME_KINDS = ("VolumeConfig", "UserVolumeConfig", "RawVolumeConfig", "SwapVolumeConfig", "ExistingVolumeConfig")
_SYSTEM_VOLUMES = {"state": "VolumeConfig/STATE", "ephemeral": "VolumeConfig/EPHEMERAL"}
_CONTAINERD_KINDS = ("CRICustomizationConfig", "CRIBaseRuntimeSpecConfig")
# Talos finds, grows, unlocks and mounts a volume once in each boot.
_ON_OPENING = re.compile(r"\.(discovery\.|encryption\.|provisioning\.grow$|filesystem\.projectQuotaSupport$)")


def needs_reboot(old: MachineConfig, new: MachineConfig, talos: str) -> list[str]:
    """Returns the changed settings that take effect only after a reboot."""
    volumes = _volumes(old).keys() & _volumes(new).keys()

    def waits(change: Change) -> bool:
        if volume := next((name for name in volumes if change.path.startswith(f"{name}.")), None):
            setting = change.path.removeprefix(volume)
            # Only the boot sequence mounts a system volume.
            remounts = volume.startswith("VolumeConfig/") and setting.startswith(".mount.")
            return bool(remounts or _ON_OPENING.match(setting) or (change.old and setting == ".provisioning.maxSize"))
        if _is_for_containerd(change):
            return not versions.restarts_containerd(talos)
        return change.is_in(Group.NEEDS_REBOOT) or (change.is_in(Group.ETCD) and not new.is_worker)

    found = [change.path for change in changes(old, new) if waits(change)]
    return [*found, *_modules_to_reload(old, new), *needs_new_disks(old, new)]


def restarts_containerd(found: Iterable[Change], talos: str) -> bool:
    """Returns whether the node restarts containerd when it takes these changes without a reboot."""
    return versions.restarts_containerd(talos) and any(map(_is_for_containerd, found))


def _is_for_containerd(change: Change) -> bool:
    return change.is_in(Group.REGISTRY_LOGIN) or change.path.startswith(_CONTAINERD_KINDS)


def needs_new_disks(old: MachineConfig, new: MachineConfig) -> list[str]:
    """Returns the changes to how a volume is formatted. Talos converts none, and would fail to open the volume."""
    before, after = _volumes(old), _volumes(new)
    moved = sorted(set(partitions.requested(old)) ^ set(partitions.requested(new)))
    return [f"whether {name} has a partition" for name in moved] + [
        f"the {what} of {name.partition('/')[2]}"
        for name in sorted(before.keys() & after.keys())
        for what in ("encryption", "filesystem")
        if _format(before[name])[what] != _format(after[name])[what]
    ]


def for_live_apply(running: MachineConfig, config: MachineConfig) -> MachineConfig:
    """Returns the config with every section that needs a reboot written exactly as in the running config.

    It is for a change that needs no reboot, which Talos would refuse if only one of the two had, say, `env: {}`.
    """

    def merged(section: str) -> dict[str, Any]:
        def is_live(key: str) -> bool:
            return not lookup.is_in(f"{section}.{key}", Group.NEEDS_REBOOT)

        kept = {key: value for key, value in (running.get(section) or {}).items() if not is_live(key)}
        return kept | {key: value for key, value in (config.get(section) or {}).items() if is_live(key)}

    machine = merged("machine")
    if running.get("machine.features") or config.get("machine.features"):
        machine["features"] = merged("machine.features")
    return config.with_values({"machine": machine})


def _modules_to_reload(old: MachineConfig, new: MachineConfig) -> Iterator[str]:
    """Talos loads a new module at once, but unloads none. udev may have loaded one without its new parameters."""
    before, after = _modules(old), _modules(new)
    for name in sorted(before.keys() | after.keys()):
        if name not in after or before.get(name, []) != after[name]:
            yield f"the kernel module {name}"


def _modules(config: MachineConfig) -> dict[str, list[str]]:
    every = [*(config.get("machine.kernel.modules") or ()), *config.of_kind("KernelModuleConfig")]
    return {str(dig(each, "name")): dig(each, "parameters") or [] for each in every}


def _volumes(config: MachineConfig) -> dict[str, dict[str, Any]]:
    """Returns each volume's settings by KIND/NAME. Every node has the system volumes, with or without a document."""
    encryption = config.get("machine.systemDiskEncryption")
    found = {name: {"encryption": dig(encryption, key)} for key, name in _SYSTEM_VOLUMES.items()}
    for document in config.of_kind(*_VOLUME_KINDS):
        name = f"{document['kind']}/{document.get('name')}"
        found[name] = found.get(name, {}) | {key: value for key, value in document.items() if value}
    return found


def _format(volume: dict[str, Any]) -> dict[str, Any]:
    return {"encryption": bool(volume.get("encryption")), "filesystem": dig(volume, "filesystem", "type") or "xfs"}

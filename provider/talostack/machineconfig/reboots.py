"""When a changed setting takes effect: at once, at the next boot, or only when Talos is installed."""

import copy
import re
from collections.abc import Iterator
from typing import Any

from talostack.machineconfig import machine
from talostack.machineconfig.diff import changes
from talostack.machineconfig.machine import Config
from talostack.spec import versions
from talostack.spec.documents import dig

KERNEL_ARGUMENTS = "machine.install.extraKernelArgs"

# What a node accepts under `machine` without a reboot.
_ACCEPTED = re.compile(
    r"machine\.(ca|acceptedCAs|certSANs|time|install|network|sysfs|sysctls|logging|controlPlane|kubelet|kernel"
    r"|registries|pods|seccompProfiles|node(Labels|Annotations|Taints)"
    r"|features\.(kubePrism|hostDNS|imageCache|kubernetesTalosAPIAccess|nodeAddressSortAlgorithm))\b"
)
# A node accepts these too, but its services read them only as they start.
_READ_AT_BOOT = re.compile(r"(TrustedRootsConfig|EnvironmentConfig|SecurityProfileConfig)\b")
_ETCD = re.compile(r"cluster\.etcd\.(?!ca\.)")
# They stand in containerd's own config. Mirrors and TLS stand in files that it reads for each pull.
_LOGIN = re.compile(r"machine\.registries\.config\..+\.auth\.\w+$|RegistryAuthConfig/")
_VOLUME_KINDS = ("VolumeConfig", "UserVolumeConfig", "RawVolumeConfig", "SwapVolumeConfig", "ExistingVolumeConfig")
_SYSTEM_VOLUMES = {"state": "VolumeConfig/STATE", "ephemeral": "VolumeConfig/EPHEMERAL"}
# A volume is found, grown, unlocked and mounted once in each boot.
_ON_OPENING = re.compile(r"\.(discovery\.|encryption\.|provisioning\.grow$|filesystem\.projectQuotaSupport$)")


def needs_reboot(old: Config, new: Config, talos: str) -> list[str]:
    """The paths whose change is not in effect before a reboot."""
    has_etcd = dig(machine.main(new), "machine", "type") != "worker"
    volumes = _volumes(old).keys() & _volumes(new).keys()

    def waits(path: str, before: str | None) -> bool:
        if volume := next((name for name in volumes if path.startswith(f"{name}.")), None):
            setting = path.removeprefix(volume)
            return bool(_ON_OPENING.match(setting) or (before and setting == ".provisioning.maxSize"))
        if _LOGIN.match(path):
            return not versions.restarts_containerd(talos)
        if path.startswith(("machine.", "persist")):
            return path.startswith(KERNEL_ARGUMENTS) or not _ACCEPTED.match(path)
        return bool(_READ_AT_BOOT.match(path) or (has_etcd and _ETCD.match(path)))

    found = [path for path, before, _ in changes(old, new) if waits(path, before)]
    return [*found, *_modules_to_reload(old, new), *needs_new_disks(old, new)]


def needs_new_disks(old: Config, new: Config) -> list[str]:
    """What a volume was formatted with. Talos does not convert it: at the next boot it would not open the volume."""
    before, after = _volumes(old), _volumes(new)
    return [
        f"the {what} of {name.partition('/')[2]}"
        for name in sorted(before.keys() & after.keys())
        for what in ("encryption", "filesystem")
        if _format(before[name])[what] != _format(after[name])[what]
    ]


def for_installer(running: Config, config: Config) -> Config | None:
    """The running config with the new kernel arguments, if they differ. An installer reads no staged config."""
    old, new = (dig(machine.main(each), "machine", "install") or {} for each in (running, config))
    if (old.get("extraKernelArgs") or []) == (new.get("extraKernelArgs") or []):
        return None
    result = copy.deepcopy(running)
    # The second excludes the first, and only a Talos that has it already is sure to know it.
    keys = ["extraKernelArgs", *old.keys() & {"grubUseUKICmdline"}]
    kept = {key: value for key, value in old.items() if key not in keys}
    machine.main(result)["machine"]["install"] = kept | {key: new[key] for key in keys if key in new}
    return result


def with_blanks_of(running: Config, config: Config) -> Config:
    """For a change that needs no reboot. Talos would refuse it if only one of the two had, say, `env: {}`."""

    def section(path: str, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        live = {key: value for key, value in new.items() if _ACCEPTED.match(f"{path}.{key}")}
        return {key: value for key, value in old.items() if not _ACCEPTED.match(f"{path}.{key}")} | live

    main = machine.main(config)
    old, new = machine.main(running)["machine"], main["machine"]
    own = section("machine", old, new)
    if new.get("features") or old.get("features"):
        own["features"] = section("machine.features", old.get("features") or {}, new.get("features") or {})
    return [main | {"machine": own} if document is main else document for document in config]


def _modules_to_reload(old: Config, new: Config) -> Iterator[str]:
    """Talos loads a new module at once, but unloads none. One with parameters may be loaded already, by udev."""
    before, after = _modules(old), _modules(new)
    for name in sorted(before.keys() | after.keys()):
        if name not in after or before.get(name, []) != after[name]:
            yield f"the kernel module {name}"


def _modules(config: Config) -> dict[str, list[str]]:
    listed = dig(machine.main(config), "machine", "kernel", "modules") or []
    every = [*listed, *(each for each in config if each.get("kind") == "KernelModuleConfig")]
    return {str(dig(each, "name")): dig(each, "parameters") or [] for each in every}


def _volumes(config: Config) -> dict[str, dict[str, Any]]:
    """By their paths. Every node has the system's, which the main document may encrypt too."""
    older = dig(machine.main(config), "machine", "systemDiskEncryption")
    found = {name: {"encryption": dig(older, key)} for key, name in _SYSTEM_VOLUMES.items()}
    for document in (each for each in config if each.get("kind") in _VOLUME_KINDS):
        name = f"{document['kind']}/{document.get('name')}"
        found[name] = found.get(name, {}) | {key: value for key, value in document.items() if value}
    return found


def _format(volume: dict[str, Any]) -> dict[str, Any]:
    return {"encryption": bool(volume.get("encryption")), "filesystem": dig(volume, "filesystem", "type") or "xfs"}

"""The containerd that runs the pods. From 1.14 it restarts whenever its config changes."""

import asyncio
import tomllib

from lab.talos.config import MachineConfig
from lab.talos.rules.versions import minor
from lab.talos.system import HEALTHY, Service, System

_RESTART_SECONDS = 2
_PLUGINS = {"io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"}


def start(system: System) -> None:
    if _is_isolated(system):
        system.set_service("sandboxd", HEALTHY)
    system.set_service("cri", HEALTHY)
    if minor(system.image.version) >= 14:
        system.start("cri", _restart_on_changes)


def serves_the_kubelet(system: System) -> bool:
    """containerd is healthy without its CRI plugin, too."""
    fragments = (tomllib.loads(each.get("content", "")) for each in system.config.documents("CRICustomizationConfig"))
    return system.healthy("cri") and not any(_PLUGINS & set(each.get("disabled_plugins", ())) for each in fragments)


def _is_isolated(system: System) -> bool:
    return not system.in_container and bool(system.config.document("SecurityProfileConfig").get("workloadIsolation"))


def _settings(config: MachineConfig) -> list[object]:
    logins = {
        name: each["auth"] for name, each in config.get("machine.registries.config", {}).items() if "auth" in each
    }
    kinds = ("RegistryAuthConfig", "CRICustomizationConfig", "CRIBaseRuntimeSpecConfig")
    return [logins, config.get("machine.baseRuntimeSpecOverrides"), *map(config.documents, kinds)]


async def _restart_on_changes(system: System) -> None:
    while True:
        await _next_change(system)
        system.record("cri-restart")
        system.set_service("cri", Service("Waiting", "Waiting for etc files"))
        await asyncio.sleep(_RESTART_SECONDS)
        # It reads the live config to decide whether it needs sandboxd, which starts only at boot.
        if _is_isolated(system) and not system.running("sandboxd"):
            system.set_service("cri", Service("Waiting", 'Waiting for service "sandboxd" to be "up"'))
            return
        system.set_service("cri", HEALTHY)


async def _next_change(system: System) -> None:
    config, before = system.config, _settings(system.config)
    await system.until(lambda: system.config is not config and _settings(system.config) != before)

"""A node's image pulls, and its store of pulled images."""

import asyncio
import time

from lab.talos import limits
from lab.talos.rules import registries
from lab.talos.system import Service, System

KUBELET_BLOCKED, SLOW = "kubelet-image-blocked", "images-slow"

# Under the fault. The kubelet's image is by far the largest.
_SLOW_SECONDS, _SLOW_KUBELET_SECONDS = 5, 45
# Talos's 5 s of its 20 minutes.
_PAUSES_IN_THE_LIMIT = 240


class PullFailed(OSError):
    pass


async def fetch(system: System, reference: str) -> None:
    """Pulls without storing, as for an installer. The pauses double, so the last try is at about half the limit."""
    limit, began = limits.pull(system), time.monotonic()
    pause = limit / _PAUSES_IN_THE_LIMIT / 2
    while problem := _obstacle(system, reference):
        failure = f'failed to pull image "{reference}": failed to resolve reference "{reference}": {problem}'
        system.log(f"retrying error: {failure}")
        left = began + limit - time.monotonic()
        await asyncio.sleep(min(pause, left))
        if pause >= left:
            raise PullFailed(f"2 error(s) occurred:\n\t{failure}\n\ttimeout")
        pause = 2 * pause + limit / _PAUSES_IN_THE_LIMIT / 2
    seconds = _SLOW_KUBELET_SECONDS if registries.is_kubelet(reference) else _SLOW_SECONDS
    if SLOW in system.faults:
        system.record("slow-pull")
    await system.until(lambda: SLOW not in system.faults, timeout=seconds)


async def pull(system: System, reference: str, namespace: str = "system") -> None:
    """Pulls an image, unless the store has it."""
    if (namespace, reference) not in system.disk.ephemeral.images:
        await fetch(system, reference)
        system.disk.ephemeral.images.add((namespace, reference))


async def prepare(system: System, service: str, reference: str) -> bool:
    """A service's first stage. If it fails, nothing starts the service again by itself."""
    system.set_service(service, Service("Preparing", "Running pre state"))
    try:
        await pull(system, reference)
    except PullFailed as error:
        system.set_service(service, Service("Failed", f"Failed to run pre stage: {error}"))
        return False
    return True


def _obstacle(system: System, reference: str) -> str | None:
    if KUBELET_BLOCKED in system.faults and registries.is_kubelet(reference):
        return "failed to do request: dial tcp: i/o timeout"
    return registries.obstacle(system.config, reference, has_dns=system.has_dns())

"""Talos's own drain, which tries for a while and then continues even if pods remain."""

import asyncio
import contextlib

from lab.kubernetes.client import ApiError, Client, key_of, pod_path
from lab.kubernetes.pod_rules import controller_kind, is_mirror
from lab.talos.config import Json, dig
from lab.talos.system import System

# Talos waits a minute for the cordon and five for the drain.
_CORDON_SECONDS = 20
_DRAIN_SECONDS = 20


async def cordon_and_drain(system: System) -> None:
    """Waits for the cordon, which the machine's stage triggers, and then evicts the pods."""
    state = system.kubernetes
    if not system.disk.ephemeral.kubelet_identities:
        return
    await system.until(lambda: state.kubelet and dig(state.node, "spec.unschedulable"), _CORDON_SECONDS)
    if state.kubelet is None or not dig(state.node, "spec.unschedulable"):
        raise TimeoutError('task "cordonAndDrainNode" failed: context deadline exceeded')
    pods = (await state.kubelet.get(f"/api/v1/pods?fieldSelector=spec.nodeName={system.node_name}"))["items"]
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS), asyncio.TaskGroup() as group:
            for pod in pods:
                if not is_mirror(pod) and controller_kind(pod) not in (None, "DaemonSet"):
                    group.create_task(_evict(system, state.kubelet, pod))


async def _evict(system: System, client: Client, pod: Json) -> None:
    names = {"name": pod["metadata"]["name"], "namespace": pod["metadata"]["namespace"]}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": names}
    while True:
        try:
            await client.call("POST", f"{pod_path(pod)}/eviction", eviction)
            break
        except OSError as error:
            if not (isinstance(error, ApiError) and error.status == 429):
                system.log(f"WARNING: failed to evict pod {key_of(pod)}: {error}")
                return
            await asyncio.sleep(1)
    await system.until(lambda: dig(system.kubernetes.pods.get(key_of(pod)), "metadata.uid") != pod["metadata"]["uid"])

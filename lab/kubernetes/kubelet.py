"""A simulated kubelet, and beside it Talos's own updates to the Node."""

import asyncio
import contextlib
from collections.abc import Callable

from lab.kubernetes import credentials, node_rules
from lab.kubernetes.client import ApiError, Client
from lab.kubernetes.containers import run_containers
from lab.kubernetes.pod_rules import timestamp
from lab.kubernetes.pods import desired_mirrors, network_pods_crash, sync_pods
from lab.talos import pulls
from lab.talos.config import Json, dig
from lab.talos.rules.registries import kubelet_image
from lab.talos.rules.versions import kubernetes_version, minor
from lab.talos.system import HEALTHY, Service, System, Work

_INPUTS = "machine.kubelet machine.features.kubePrism cluster.externalCloudProvider cluster.ca cluster.acceptedCAs"
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_HEARTBEAT_SECONDS = 5


async def run_kubelet(system: System) -> None:
    if not system.started("containers"):  # They outlive a restart of the kubelet.
        system.start("containers", run_containers)
    await system.until(lambda: system.time_synced and system.node_address)
    await system.follow(lambda: _inputs(system), lambda _: _run(system, system.node_name))


def _inputs(system: System) -> list[object] | None:
    """What restarts the kubelet when it changes. From 1.14, none runs unless the config has a pod network."""
    config, talos = system.config, system.image.version
    inputs = [system.node_name, system.node_addresses, *map(config.get, _INPUTS.split())]
    if minor(talos) < 14:
        return inputs
    return [*inputs, config.node_taints] if config.get("cluster.network") is not None else None


async def announce_shutdown(system: System) -> None:
    """The kubelet's graceful shutdown, which turns the Node NotReady if the API can be reached."""
    state = system.kubernetes
    state.shutting_down = True
    system.changed()
    await system.until(lambda: not (state.kubelet and state.node and node_rules.is_ready(state.node)), timeout=3)


async def find_api_servers(system: System) -> None:
    """Without discovery, Kubernetes is how a node learns of the control planes."""
    while True:
        await system.until(lambda: system.kubernetes.kubelet and not system.members)
        with contextlib.suppress(OSError):
            if client := system.kubernetes.kubelet:
                found = await client.get("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes")
                system.kubernetes.api_server_addresses = [each["addresses"][0] for each in dig(found, "endpoints", [])]
        await asyncio.sleep(3)


async def _run(system: System, name: str) -> None:
    """The old kubelet has stopped by now, whether or not the new one's image will come."""
    state = system.kubernetes
    if not await pulls.prepare(system, "kubelet", kubelet_image(system.config, system.image.version)):
        return
    state.kubelet_has_started = True
    system.set_service("kubelet", Service("Running", "Started task kubelet"))
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(_turn_healthy(system))
            with credentials.kubelet_client(system, await credentials.kubelet_identity(system, name)) as client:
                await _retry(system, lambda: _register(system, client, name))
                state.kubelet = client
                await _serve(system, client, name)
    finally:
        state.kubelet = state.kubelet_version = None
        system.set_service("kubelet", Service("Finished", "Service finished successfully"))


async def _turn_healthy(system: System) -> None:
    """Marks the kubelet healthy, even without an API server. With one it reports first, so callers need no retry."""
    await system.until(lambda: system.kubernetes.kubelet_version, timeout=3)
    system.set_service("kubelet", HEALTHY)


async def _register(system: System, client: Client, name: str) -> None:
    """Registers the Node once per start, so a deleted Node stays gone until the kubelet restarts."""
    if await client.find(f"/api/v1/nodes/{name}") is None:
        node = node_rules.registration(system.config, name, system.image)
        await client.call("POST", "/api/v1/nodes", node)


async def _serve(system: System, client: Client, name: str) -> None:
    state, ephemeral = system.kubernetes, system.disk.ephemeral

    def show_node(nodes: dict[str, Json]) -> None:
        state.node = nodes.get(name)
        if state.node and ephemeral.cordoned != bool(dig(state.node, "spec.unschedulable")):
            ephemeral.cordoned = not ephemeral.cordoned
            system.record("cordon" if ephemeral.cordoned else "uncordon")
        system.changed()

    def show_pods(pods: dict[str, Json]) -> None:
        state.pods = pods
        system.changed()

    state.node = None
    async with asyncio.TaskGroup() as group:
        group.create_task(client.mirror("/api/v1/nodes", f"metadata.name={name}", show_node))
        group.create_task(client.mirror("/api/v1/pods", f"spec.nodeName={name}", show_pods))
        group.create_task(_heartbeat(client, name))
        for inputs, work in (
            (lambda: (state.node, _readiness(system)), lambda: _report(system, client)),
            (
                lambda: (state.pods, desired_mirrors(system), ephemeral.cni_configured, network_pods_crash(system)),
                lambda: sync_pods(system, client),
            ),
            (
                lambda: (state.node, system.config, system.stage),
                lambda: _apply_talos_settings(system, client),
            ),
        ):
            group.create_task(_reconcile(system, inputs, work))


async def _reconcile(system: System, inputs: Callable[[], object], work: Callable[[], Work]) -> None:
    async def once() -> None:
        seen = inputs()
        await _retry(system, work)
        await system.until(lambda: inputs() != seen)

    while True:
        await once()


async def _retry(system: System, work: Callable[[], Work]) -> None:
    logged = ""
    while True:
        try:
            return await work()
        except OSError as error:
            if logged != (logged := str(error)):
                system.log(f"kubelet: {logged}")
            await asyncio.sleep(0.1 if isinstance(error, ApiError) and error.status == 409 else 1)


async def _heartbeat(client: Client, name: str) -> None:
    while True:
        lease = {
            "metadata": {"name": name},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": timestamp()},
        }
        with contextlib.suppress(OSError):
            try:
                await client.call("PATCH", f"{_LEASES}/{name}", lease)
            except ApiError:
                await client.call("POST", _LEASES, lease)
        await asyncio.sleep(_HEARTBEAT_SECONDS)


def _readiness(system: System) -> Json:
    if system.kubernetes.shutting_down:
        return {"status": "False", "reason": "KubeletNotReady", "message": "node is shutting down"}
    if not system.disk.ephemeral.cni_configured:
        return {"status": "False", "reason": "KubeletNotReady", "message": "cni plugin not initialized"}
    return {"status": "True", "reason": "KubeletReady", "message": "kubelet is posting ready status"}


async def _report(system: System, client: Client) -> None:
    state, readiness = system.kubernetes, _readiness(system)
    if state.node is None:
        return
    version = kubernetes_version(system.config.get("machine.kubelet.image"), system.image.version)
    info = {
        "kubeletVersion": version,
        "osImage": f"Talos ({system.image.version})",
        "operatingSystem": "linux",
        "architecture": system.image.architecture,
        "systemUUID": system.hardware.identity,
        "machineID": system.disk.node_id,
        "bootID": system.boot_id,
    }
    conditions = dig(state.node, "status.conditions", [])
    listed = [each["address"] for each in dig(state.node, "status.addresses", []) if each["type"] == "InternalIP"]
    current = (
        listed == system.node_addresses
        and info.items() <= dig(state.node, "status.nodeInfo", {}).items()
        and any(each["type"] == "Ready" and readiness.items() <= each.items() for each in conditions)
    )
    if not current:
        times = {"lastHeartbeatTime": timestamp(), "lastTransitionTime": timestamp()}
        calm = [
            {
                "type": f"{kind}Pressure",
                "status": "False",
                "reason": f"KubeletHasNo{kind}Pressure",
                "message": "",
            }
            for kind in ("Memory", "Disk", "PID")
        ]
        room = {"cpu": "16", "memory": "64Gi", "ephemeral-storage": "20Gi", "pods": "110"}
        addresses = [
            # A merge would keep only one address of each type.
            {"$patch": "replace"},
            *({"type": "InternalIP", "address": address} for address in system.node_addresses),
            {"type": "Hostname", "address": system.node_name},
        ]
        status = {
            "nodeInfo": info,
            "conditions": [each | times for each in (*calm, {"type": "Ready", **readiness})],
            "addresses": addresses,
            "capacity": room,
            "allocatable": room,
        }
        await client.call("PATCH", f"/api/v1/nodes/{state.node['metadata']['name']}/status", {"status": status})
    if state.kubelet_version != version:
        state.kubelet_version = version
        system.changed()


async def _apply_talos_settings(system: System, kubelet: Client) -> None:
    """Writes Talos's settings to the Node: as an admin on a control plane, and as the kubelet on a worker."""
    node = system.kubernetes.node
    if node is None or system.stage == "rebooting":
        return
    cordon = system.stage in ("shutting down", "upgrading", "resetting")
    desired = node_rules.with_talos_settings(node, system.config, system.image, cordon=cordon)
    if desired != node:
        with (
            credentials.local_admin(system)
            if system.config.control_plane
            else contextlib.nullcontext(kubelet) as client
        ):
            await client.call("PUT", f"/api/v1/nodes/{node['metadata']['name']}", desired)

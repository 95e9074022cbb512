"""The one kind of container that a simulated kubelet really starts: Talos's image, as another simulated node."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator

from lab.hardware import Container
from lab.images import container_image
from lab.kubernetes import container_rules, pod_rules
from lab.kubernetes.client import ApiError, key_of, pod_path
from lab.kubernetes.container_rules import CannotStart
from lab.kubernetes.runtime import RUNTIMES, Sandbox
from lab.talos.config import Json, dig
from lab.talos.system import System

_PROBE_SECONDS = 0.25
_LONGEST_BACK_OFF = 10


async def run_containers(system: System) -> None:
    """Runs the node's containers independently of the kubelet, because they outlast its restarts."""
    begun: set[str] = set()

    def fresh() -> list[Json]:
        pods = system.kubernetes.pods.values()
        return [pod for pod in pods if container_rules.runs_talos(pod) and pod["metadata"]["uid"] not in begun]

    async with asyncio.TaskGroup() as group:
        while await system.until(fresh):
            for pod in fresh():
                begun.add(pod["metadata"]["uid"])
                group.create_task(_Pod(system, pod).live())


class _Pod:
    def __init__(self, system: System, pod: Json) -> None:
        self._system, self._pod, self._uid = system, pod, pod["metadata"]["uid"]
        self._runtime = RUNTIMES[system.run_dir]
        self._sandbox: Sandbox | None = None

    async def live(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                running = group.create_task(self._keep_running())
                await self._system.until(lambda: not self._is_desired())
                running.cancel()
        except asyncio.CancelledError:
            if self._sandbox:
                self._runtime.cut_power(self._sandbox)
            raise
        if self._sandbox:
            await self._runtime.stop(self._sandbox)
        await self._runtime.discard(self._uid)
        await self._call("DELETE", pod_path(self._pod), {"gracePeriodSeconds": 0, "preconditions": {"uid": self._uid}})

    def _is_desired(self) -> bool:
        pod = self._system.kubernetes.pods.get(key_of(self._pod))
        return pod is not None and pod["metadata"]["uid"] == self._uid and not pod_rules.is_deleted(pod)

    async def _keep_running(self) -> None:
        system, pod = self._system, self._pod
        await system.until(lambda: system.disk.ephemeral.cni_configured)
        address = self._runtime.new_pod_address(system.config.get("cluster.network.podSubnets")[0])
        for restarts in itertools.count():
            try:
                self._sandbox = await self._prepare(address)
            except CannotStart as reason:
                await self._report(container_rules.waiting_status(pod, system.host.address, str(reason)))
            else:
                await self._runtime.start(self._sandbox)
                async for ready in self._readiness(self._sandbox):
                    status = container_rules.running_status(pod, system.host.address, address, restarts, ready=ready)
                    await self._report(status)
            await asyncio.sleep(min(restarts + 1, _LONGEST_BACK_OFF))

    async def _prepare(self, address: str) -> Sandbox:
        pod, runtime, container = self._pod, self._runtime, container_rules.container_of(self._pod)
        if (image := container_image(container["image"], self._system.image.architecture)) is None:
            raise CannotStart("ErrImagePull")
        secrets = {name: await self._read("secrets", name) for name in container_rules.secret_names(pod)}
        claims = {}
        for volume, name in container_rules.claim_names(pod).items():
            if (claim := await self._read("persistentvolumeclaims", name)) is None:
                raise CannotStart("ContainerCreating")
            claims[volume] = claim["metadata"]["uid"]
        folders = {volume: runtime.folder(uid) for volume, uid in claims.items()}
        mounts = container_rules.mounts(pod, folders, runtime.folder(self._uid))
        for folder in mounts.values():
            folder.mkdir(parents=True, exist_ok=True)
        return Sandbox(
            cluster=self._system.config.get("cluster.id"),
            pod=key_of(pod),
            name=container_rules.journal_name(pod),
            volume=next(iter(claims.values()), self._uid),
            address=address,
            image=image,
            container=Container(
                environment=container_rules.environment(pod, secrets),
                mounts=mounts,
                privileged=bool(dig(container, "securityContext.privileged")),
                kernel_boot_id=self._system.boot_id,
            ),
        )

    async def _readiness(self, sandbox: Sandbox) -> AsyncIterator[bool]:
        """Yields each change of readiness, until the container has exited."""
        port, before = container_rules.probed_port(self._pod), None
        while self._runtime.is_running(sandbox):
            if (ready := port is None or self._runtime.listens(sandbox, port)) != before:
                yield (before := ready)
            await asyncio.sleep(_PROBE_SECONDS)
        yield False

    async def _read(self, collection: str, name: str) -> Json | None:
        return await self._call("GET", f"/api/v1/namespaces/{self._pod['metadata']['namespace']}/{collection}/{name}")

    async def _report(self, status: Json) -> None:
        await self._call("PATCH", f"{pod_path(self._pod)}/status", {"metadata": {"uid": self._uid}, "status": status})

    async def _call(self, method: str, path: str, body: Json | None = None) -> Json | None:
        """Waits for the kubelet and the API server. None if the object is gone, or is a successor."""
        while True:
            with contextlib.suppress(OSError):
                try:
                    if client := self._system.kubernetes.kubelet:
                        return await client.call(method, path, body)
                except ApiError as error:
                    if error.status in (404, 409):
                        return None
                    self._system.log(f"kubelet: {error}")
            await asyncio.sleep(0.5)

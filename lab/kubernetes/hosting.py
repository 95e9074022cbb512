"""Volumes, Services and load balancers, for a cluster that hosts Talos's pods.

A StorageClass of the lab's provisioner turns them on, so that other clusters don't pay for them.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from lab.kubernetes import hosting_rules
from lab.kubernetes.client import ApiError, Client
from lab.kubernetes.credentials import local_admin
from lab.kubernetes.runtime import RUNTIMES
from lab.talos.config import Json
from lab.talos.system import System, Work

# After a conflict, the binder looks at a claim again only at its next sync.
CONTROLLERS = {"controllers": "endpointslice,persistentvolume-binder", "pvclaimbinder-sync-period": "1s"}
_VOLUMES = "/api/v1/persistentvolumes"


async def host_pods(system: System, run_controllers: Callable[[], Work]) -> None:
    with local_admin(system) as client:
        async with asyncio.TaskGroup() as group:
            watch = _Watch(client, group)
            classes = watch.add("/apis/storage.k8s.io/v1/storageclasses")
            while all(each["provisioner"] != hosting_rules.PROVISIONER for each in classes.values()):
                await watch.change()
            group.create_task(run_controllers())
            await _serve(system, client, watch)


class _Watch:
    def __init__(self, client: Client, group: asyncio.TaskGroup) -> None:
        self._client, self._group, self._changed = client, group, asyncio.Event()

    def add(self, collection: str) -> dict[str, Json]:
        """The result follows the collection."""
        items: dict[str, Json] = {}

        def show(now: dict[str, Json]) -> None:
            items.clear()
            items.update(now)
            self._changed.set()

        self._group.create_task(self._client.mirror(collection, "", show))
        return items

    async def change(self) -> None:
        await self._changed.wait()
        self._changed.clear()


async def _serve(system: System, client: Client, watch: _Watch) -> None:
    runtime, cluster = RUNTIMES[system.run_dir], system.config.get("cluster.id")
    claims, volumes = watch.add("/api/v1/persistentvolumeclaims"), watch.add(_VOLUMES)
    services, slices = watch.add("/api/v1/services"), watch.add("/apis/discovery.k8s.io/v1/endpointslices")
    sets = watch.add("/apis/apps/v1/statefulsets")

    async def reconcile() -> None:
        runtime.expect(cluster, hosting_rules.expected_pods(sets.values()))
        runtime.forward(cluster, hosting_rules.forwards(services.values(), slices.values()))
        for volume in filter(None, [hosting_rules.volume_for(claim) for claim in claims.values()]):
            await _unless_done(client.call("POST", _VOLUMES, volume))
        for name, volume in list(volumes.items()):
            if volume["status"].get("phase") == "Released" and "deletionTimestamp" not in volume["metadata"]:
                await runtime.discard(volume["spec"]["claimRef"]["uid"])
                await _unless_done(client.call("DELETE", f"{_VOLUMES}/{name}"))
        for service in list(filter(hosting_rules.needs_balancer, services.values())):
            metadata, ingress = service["metadata"], [{"ip": runtime.new_balancer_address()}]
            path = f"/api/v1/namespaces/{metadata['namespace']}/services/{metadata['name']}/status"
            await _unless_done(client.call("PUT", path, service | {"status": {"loadBalancer": {"ingress": ingress}}}))

    while True:
        await watch.change()
        while True:
            with contextlib.suppress(OSError):
                await reconcile()
                break
            await asyncio.sleep(0.5)


async def _unless_done(call: Awaitable[Json]) -> None:
    """Makes an API call that may repeat an earlier one, whose result the watch has not shown yet."""
    try:
        await call
    except ApiError as error:
        if error.status not in (404, 409):
            raise

"""Lets one control plane at a time do something, for as long as etcd has quorum."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from lab.talos.etcd.client import Etcd, encoded
from lab.talos.system import System, Work

# Talos's lease lasts a minute, which is how long a VIP takes to leave a dead node.
TALOS_LEASE_SECONDS, LEASE_SECONDS = 60, 10


async def while_elected(system: System, name: str, duty: Callable[[], Work], seconds: int = LEASE_SECONDS) -> None:
    key = encoded(f"talos:v1:{name}")
    with Etcd.local(system) as etcd:
        while True:
            await system.until(lambda: system.healthy("etcd"))
            with contextlib.suppress(OSError):
                if not (await etcd.call("kv/range", key=key)).get("kvs"):
                    await _campaign(system, etcd, key, duty, seconds)
            await asyncio.sleep(1)


async def _campaign(system: System, etcd: Etcd, key: str, duty: Callable[[], Work], seconds: int) -> None:
    lease = (await etcd.call("lease/grant", TTL=seconds))["ID"]
    try:
        vacant = {"key": key, "target": "CREATE", "create_revision": 0}
        take = {"request_put": {"key": key, "value": encoded(system.hostname), "lease": lease}}
        if (await etcd.call("kv/txn", compare=[vacant], success=[take])).get("succeeded"):
            async with asyncio.TaskGroup() as group:
                task = group.create_task(duty())
                await _renew_until_lost(etcd, lease, seconds)
                task.cancel()
    finally:
        if not system.power_cut:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(2):
                    await etcd.call("lease/revoke", ID=lease)


async def _renew_until_lost(etcd: Etcd, lease: str, seconds: int) -> None:
    expiry = time.monotonic() + seconds
    while (asked := time.monotonic()) < expiry:
        with contextlib.suppress(OSError):
            async with asyncio.timeout(expiry - asked):
                if not (await etcd.call("lease/keepalive", ID=lease))["result"].get("TTL"):
                    return
            expiry = asked + seconds
        await asyncio.sleep(2)

"""The fault `etcd-full`. The alarm is etcd's own, and so are its refusals. Only the gigabytes are made up."""

import asyncio
import contextlib

from lab.talos.etcd.client import Etcd
from lab.talos.system import System

_DEFAULT_QUOTA = 2 << 30


async def keep_quota(system: System) -> None:
    """The member grows to its quota, and stays that large until `clear`. An alarm outlasts both."""
    # Talos does not restart etcd for a new config.
    given = str(system.config.get("cluster.etcd.extraArgs.quota-backend-bytes", ""))
    quota = (int(given) if given.lstrip("-").isdigit() else 0) or _DEFAULT_QUOTA

    def is_struck() -> bool:
        return quota > 0 and "etcd-full" in system.faults

    while True:
        record = system.disk.ephemeral.etcd
        record.ballast = (record.ballast or quota) if is_struck() else 0
        record.is_full = record.ballast >= quota > 0
        if not record.is_full:
            await system.until(lambda: is_struck() != bool(system.disk.ephemeral.etcd.ballast))
            continue
        # As the next write would, also after a disarming.
        with contextlib.suppress(OSError), Etcd.local(system) as etcd:
            if record.member_id:
                await etcd.call("maintenance/alarm", action="ACTIVATE", memberID=record.member_id, alarm="NOSPACE")
        await asyncio.sleep(0.5)

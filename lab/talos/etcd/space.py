"""The faults that fill etcd. Most write real data, and so need a small quota. `etcd-full` makes up gigabytes."""

import asyncio
import contextlib
import math

from lab.errors import LabError
from lab.talos.etcd.client import Etcd, EtcdError, encoded
from lab.talos.system import System

FULL = "etcd-full"
FILLS, FILLS_WITH_WASTE, FRAGMENTS, CORRUPT = "etcd-fills", "etcd-fills-with-waste", "etcd-fragments", "etcd-corrupt"
STRIKE_ONCE = frozenset({FILLS, FILLS_WITH_WASTE, FRAGMENTS, CORRUPT})

QUOTA_FLAG = "quota-backend-bytes"
_DEFAULT_QUOTA, _SMALL_QUOTA = 2 << 30, 256 << 20
_LARGE_WRITE, _SMALL_WRITE = 256 << 10, 16 << 10


def quota_setting(system: System) -> str:
    return str(system.config.get(f"cluster.etcd.extraArgs.{QUOTA_FLAG}", "") or 0)


def _quota(system: System) -> int:
    given = quota_setting(system)
    return (int(given) if given.lstrip("-").isdigit() else 0) or _DEFAULT_QUOTA


async def strike(system: System, kind: str) -> None:
    """Does to the real etcd what the fault stands for. Every member gets the same writes."""
    if not system.running("etcd"):
        raise LabError(f"{system.hardware.name} runs no etcd")
    if kind != CORRUPT and not 0 < _quota(system) <= _SMALL_QUOTA:
        raise LabError(f"{kind} writes real data, so set etcd's {QUOTA_FLAG} to at most {_SMALL_QUOTA}")
    with Etcd.local(system, patient=True) as etcd:
        if kind == CORRUPT:
            member = system.disk.ephemeral.etcd.member_id
            await etcd.call("maintenance/alarm", action="ACTIVATE", memberID=member, alarm="CORRUPT")
        elif kind == FILLS:
            await _fill_without_gaps(system, etcd)
        else:
            await _write_history(etcd, _LARGE_WRITE, _quota(system) * 0.6 if kind == FRAGMENTS else math.inf)
            await _compact(etcd)


async def _fill_without_gaps(system: System, etcd: Etcd) -> None:
    """In so small a file the gaps between commits are up to a fifth, and freeing those would already make room."""
    for step, share in ((_LARGE_WRITE, 0.7), (_SMALL_WRITE, 0.9), (_SMALL_WRITE, 0.95)):
        await _write_history(etcd, step, _quota(system) * share)
        for member in system.disk.ephemeral.etcd.members:
            await _defragment(system, member.address)
    await _write_history(etcd, _SMALL_WRITE, math.inf)


async def _defragment(system: System, address: str) -> None:
    with contextlib.suppress(OSError), Etcd(system, lambda: [address]) as etcd:
        await etcd.call("maintenance/defragment")


async def _write_history(etcd: Etcd, step: int, size: float) -> None:
    """Writes one key again and again, as a controller in a hot loop does, until the file has that size or is full."""
    key, value = encoded("/lab/history"), encoded("x" * step)
    while int((await etcd.call("maintenance/status"))["dbSize"]) < size:
        try:
            await etcd.call("kv/put", key=key, value=value)
        except EtcdError as error:
            if "database space exceeded" not in str(error):
                raise
            return


async def _compact(etcd: Etcd) -> None:
    """Drops the history, as the API server does every five minutes while etcd takes its writes."""
    newest = int((await etcd.call("maintenance/status"))["header"]["revision"])
    # etcd counts pages as free only after later commits, and a compaction is one even while it is full.
    for revision in range(newest - 4, newest + 1):
        await etcd.call("kv/compaction", revision=revision, physical=True)


async def keep_quota(system: System) -> None:
    """Under `etcd-full` the member grows to its quota, and stays that large until `clear`. An alarm outlasts both."""
    # Talos does not restart etcd for a new config.
    quota = _quota(system)
    is_small = 0 < quota <= _SMALL_QUOTA

    def is_struck() -> bool:
        return quota > 0 and FULL in system.faults

    while True:
        record = system.disk.ephemeral.etcd
        record.ballast = (record.ballast or quota) if is_struck() else 0
        if record.ballast >= quota > 0:
            record.is_full = True
            # As the next write would, also after a disarming.
            with contextlib.suppress(OSError), Etcd.local(system) as etcd:
                if record.member_id:
                    await etcd.call("maintenance/alarm", action="ACTIVATE", memberID=record.member_id, alarm="NOSPACE")
        elif is_small:
            with contextlib.suppress(OSError), Etcd.local(system) as etcd:
                record.is_full = "NOSPACE" in str((await etcd.call("maintenance/status")).get("errors"))
        else:
            record.is_full = False
            await system.until(lambda: is_struck() != bool(system.disk.ephemeral.etcd.ballast))
            continue
        await asyncio.sleep(0.5)

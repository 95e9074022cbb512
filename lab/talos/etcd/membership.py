"""Leaving etcd, forfeiting its leadership, and Talos's check before an upgrade."""

import asyncio
import contextlib
import time

from lab.talos.etcd.client import Etcd, EtcdError
from lab.talos.system import System

_LEAVE_SECONDS = 300


async def remove_member(system: System, etcd: Etcd, member_id: int) -> None:
    names = {int(member["ID"]): member.get("name") for member in await etcd.members()}
    try:
        await etcd.change_members("remove", ID=member_id)
    except EtcdError as error:
        raise EtcdError(f"failed to remove member {member_id}: {error}") from error
    own = member_id == system.disk.ephemeral.etcd.member_id
    node = system.hardware.name if own else names.get(member_id) or f"{member_id:016x}"
    system.journal.record(node, "etcd-leave", member=f"{member_id:016x}", by=system.hardware.name)


async def leave(system: System) -> None:
    """Leaves etcd. The member stays out until the next boot, when it joins again."""
    member_id = await _own_id(system)
    if "etcd-leave-fails" in system.faults:
        raise EtcdError(f"failed to remove member {member_id}: etcdserver: request timed out")
    deadline = time.monotonic() + _LEAVE_SECONDS
    # A member that removes itself may stop before it answers, so the others are asked first.
    with Etcd(
        system,
        lambda: sorted(system.control_plane_addresses(), key=system.addresses_ever.__contains__),
        patient=True,
    ) as etcd:
        while True:
            try:
                await remove_member(system, etcd, member_id)
                break
            except OSError as error:
                if "member not found" in str(error):
                    break
                passing = isinstance(error, ConnectionError) or any(
                    reason in str(error) for reason in ("unhealthy cluster", "server stopped")
                )
                if not passing or time.monotonic() > deadline:
                    raise
                await asyncio.sleep(1)
    await system.stop("etcd")
    system.disk.wipe_etcd()
    system.changed()


async def forfeit_leadership(system: System) -> str:
    """Returns the new leader's name, or nothing if this member was not the leader."""
    own = await _own_id(system)
    with Etcd.anywhere(system, patient=True) as cluster, Etcd.local(system, patient=True) as local:
        others = [member for member in await cluster.members() if int(member["ID"]) != own]
        if not others:
            raise EtcdError("cannot forfeit leadership, only one member")
        if int((await local.call("maintenance/status")).get("leader", 0)) != own:
            return ""
        await local.call("maintenance/transfer-leadership", targetID=others[0]["ID"])
        return str(others[0].get("name", ""))


async def check_for_upgrade(system: System) -> None:
    with Etcd.anywhere(system) as etcd:
        await etcd.members()
    members = system.disk.ephemeral.etcd.members
    if len(members) == 2:
        raise EtcdError("etcd member count(2) is insufficient to maintain quorum if upgrade commences")
    for member in members:
        if not member.name:
            raise EtcdError(
                f"etcd member {member.id:016x} is not started, all members must be running to perform an upgrade"
            )
        if not await is_healthy(system, member.address):
            raise EtcdError(
                f"etcd member {member.id:016x} is not healthy;"
                " all members must be healthy to perform an upgrade: context deadline exceeded"
            )


async def is_healthy(system: System, address: str) -> bool:
    with contextlib.suppress(OSError), Etcd(system, lambda: [address]) as etcd:
        await etcd.check_quorum()
        return True
    return False


async def _own_id(system: System) -> int:
    record = system.disk.ephemeral.etcd
    if not await system.until(lambda: record.member_id, timeout=10) or record.member_id is None:
        raise EtcdError("failed to get local etcd member ID: context deadline exceeded")
    return record.member_id

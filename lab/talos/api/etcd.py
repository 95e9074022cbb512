"""The calls about etcd. As in Talos, those that need a member that is not running wait for it forever."""

import uuid
from collections.abc import AsyncIterator

from grpclib.const import Status
from grpclib.exceptions import GRPCError

from lab.talos.api.calls import Call, failing_as
from lab.talos.config import Json
from lab.talos.etcd import membership, service
from lab.talos.etcd.client import CLIENT_PORT, Etcd, EtcdError
from lab.talos.process import flags, run_program
from lab.talos.rules.versions import etcd_version

_CHUNK = 1 << 20


async def bootstrap(call: Call) -> Json:
    system, request = call.system, call.request
    if "cri" not in system.services:
        raise GRPCError(Status.FAILED_PRECONDITION, "bootstrap is not available yet")
    if not system.config.control_plane:
        raise GRPCError(Status.FAILED_PRECONDITION, "bootstrap can only be performed on a control plane node")
    if not await system.until(lambda: system.time_synced, timeout=5):
        raise GRPCError(Status.FAILED_PRECONDITION, "time is not in sync yet")
    if service.has_data(system):
        raise GRPCError(Status.ALREADY_EXISTS, "etcd data directory is not empty")
    await service.bootstrap(system, recover=request.recover_etcd, skip_hash_check=request.recover_skip_hash_check)
    return {}


async def members(call: Call) -> Json:
    call.require_control_plane("member list")
    with (Etcd.local if call.request.query_local else Etcd.anywhere)(call.system, patient=True) as etcd:
        listed = await etcd.members()
    return {
        "legacy_members": [member.get("name", "") for member in listed],
        "members": [
            {
                "id": int(member["ID"]),
                "hostname": member.get("name", ""),
                "peer_urls": member["peerURLs"],
                "client_urls": member.get("clientURLs", []),
                "is_learner": member.get("isLearner", False),
            }
            for member in listed
        ],
    }


async def status(call: Call) -> Json:
    call.require_control_plane("etcd status")
    with failing_as("failed to query etcd status: "), Etcd.local(call.system, patient=True) as etcd:
        answer = await etcd.call("maintenance/status", needs_leader=False)
    numbers = {
        "leader": "leader",
        "raft_index": "raftIndex",
        "raft_term": "raftTerm",
        "raft_applied_index": "raftAppliedIndex",
    }
    ballast, version = call.system.disk.ephemeral.etcd.ballast, etcd_version(call.system.image.version)
    return {
        "member_status": {
            "member_id": int(answer["header"]["member_id"]),
            "protocol_version": version,
            "storage_version": version.rpartition(".")[0] + ".0",
            "db_size": max(int(answer.get("dbSize", 0)), ballast),
            "db_size_in_use": max(int(answer.get("dbSizeInUse", 0)), ballast),
            "errors": answer.get("errors", []),
            "is_learner": answer.get("isLearner", False),
            **{ours: int(answer.get(theirs, 0)) for ours, theirs in numbers.items()},
        }
    }


async def alarms(call: Call) -> Json:
    call.require_control_plane("etcd alarm list")
    with failing_as("failed to list etcd alarms: "), Etcd.local(call.system, patient=True) as etcd:
        raised = (await etcd.call("maintenance/alarm", action="GET")).get("alarms", [])
    return _alarm_list(raised)


async def disarm(call: Call) -> Json:
    """Disarms every alarm, of any kind."""
    # Talos names the wrong call here.
    call.require_control_plane("etcd alarm list")
    with failing_as("failed to disarm etcd alarm: "), Etcd.local(call.system, patient=True) as etcd:
        raised = (await etcd.call("maintenance/alarm", action="GET")).get("alarms", [])
        for each in raised:
            await etcd.call("maintenance/alarm", action="DEACTIVATE", **each)
    call.system.record("disarm", alarms=sorted({each["alarm"] for each in raised}))
    return _alarm_list(raised)


async def defragment(call: Call) -> Json:
    """Talos checks nothing first, so a caller can block every member at once."""
    call.require_control_plane("etcd defragment")
    with failing_as("failed to defragment etcd: "), Etcd.local(call.system, patient=True) as etcd:
        status = await etcd.call("maintenance/status", needs_leader=False)
        call.system.record("defragment-start", leader=status.get("leader") == status["header"]["member_id"])
        try:
            await etcd.call("maintenance/defragment", needs_leader=False)
        finally:
            call.system.record("defragment-end")
    return {}


def _alarm_list(raised: list[Json]) -> Json:
    return {"member_alarms": [{"member_id": int(each["memberID"]), "alarm": each["alarm"]} for each in raised]}


async def remove_member(call: Call) -> Json:
    call.require_control_plane("etcd remove member")
    with failing_as("failed to remove member: "), Etcd.anywhere(call.system, patient=True) as etcd:
        try:
            await membership.remove_member(call.system, etcd, call.request.member_id)
        except EtcdError as error:
            if "member not found" in str(error):
                raise GRPCError(Status.NOT_FOUND, str(error)) from error
            raise
    return {}


async def leave(call: Call) -> Json:
    call.require_control_plane("etcd leave")
    with failing_as("failed to leave cluster: "):
        await membership.leave(call.system)
    return {}


async def forfeit_leadership(call: Call) -> Json:
    call.require_control_plane("etcd forfeit leadership")
    with failing_as("failed to forfeit leadership: "):
        return {"member": await membership.forfeit_leadership(call.system)}


async def snapshot(call: Call) -> AsyncIterator[Json]:
    call.require_control_plane("etcd snapshot")
    system = call.system
    await system.until(lambda: system.running("etcd"))
    file = system.disk.folder / f"{uuid.uuid4()}.snapshot"
    tls = {
        "endpoints": f"https://127.0.0.1:{CLIENT_PORT}",
        "cacert": "etcd-ca.crt",
        "cert": "etcd.pem",
        "key": "etcd.pem",
    }
    if await run_program(system, "etcdctl", "snapshot", "save", str(file), *flags(tls)):
        raise GRPCError(Status.UNKNOWN, "failed reading etcd snapshot")
    content = file.read_bytes()
    file.unlink()
    for start in range(0, len(content), _CHUNK):
        yield {"bytes": content[start : start + _CHUNK]}


async def recover(call: Call) -> Json:
    if not call.system.running("cri"):
        raise GRPCError(Status.FAILED_PRECONDITION, "etcd service is not ready for recovery yet")
    call.require_control_plane("etcd recover")
    call.system.disk.recovery_snapshot.write_bytes(b"".join(chunk.bytes for chunk in call.requests))
    return {}

"""The calls that only read."""

import time
from collections.abc import AsyncIterator

from grpclib.const import Status
from grpclib.exceptions import GRPCError

from lab.hardware import GIB
from lab.talos import cri
from lab.talos.api import protos
from lab.talos.api.calls import Call
from lab.talos.config import Json
from lab.talos.rules import bootloader, partitions
from lab.talos.rules.versions import minor

_ETCD_DATABASE = "/var/lib/etcd/member/snap/db"
_CHUNK = 1 << 20
_MEMORY = 16 * GIB
# What the other partitions, the images and the logs take.
_IN_USE = 4 * GIB


async def version(call: Call) -> Json:
    system = call.system
    if not system.configured and minor(system.image.version) < 13:
        raise GRPCError(Status.UNIMPLEMENTED, "API is not implemented in maintenance mode")
    platform = system.hardware.platform
    return {
        "version": {"tag": system.image.version, "os": "linux", "arch": system.image.architecture},
        "platform": {"name": platform, "mode": "cloud" if platform == "openstack" else platform},
        "features": {"rbac": True},
    }


async def services(call: Call) -> Json:
    listed = []
    for name, service in sorted(call.system.services.items()):
        since = {"seconds": int(service.since)}
        health = {"unknown": service.healthy is None, "healthy": bool(service.healthy), "last_change": since}
        event = {"msg": service.message, "state": service.state, "ts": since}
        listed.append({"id": name, "state": service.state, "health": health, "events": {"events": [event]}})
    return {"services": listed}


async def containers(call: Call) -> Json:
    """No container runs in the lab, so this only tells whether the runtime answers."""
    if not cri.serves_the_kubelet(call.system):
        raise GRPCError(Status.UNKNOWN, "unknown service runtime.v1.RuntimeService")
    return {}


async def disks(call: Call) -> Json:
    drives = call.system.disk.drives
    return {
        "disks": [
            {"device_name": f"/dev/{drive.name}", "system_disk": drive == drives.system}
            | {"size": drive.size, "model": drive.model, "serial": drive.serial, "wwid": drive.wwid}
            for drive in drives.all()
        ]
    }


async def memory(_: Call) -> Json:
    """Every node has the same, whatever its flavor. Linux counts it in KiB."""
    return {"meminfo": {"memtotal": _MEMORY >> 10}}


async def mounts(call: Call) -> Json:
    disk = call.system.disk
    stats = [{"filesystem": "overlay", "size": 80 << 20, "available": 0, "mounted_on": "/"}]
    for label, path in (("EPHEMERAL", "/var"), ("ETCD", "/var/lib/etcd")):
        drive = disk.drives.holding(label)
        if drive or (label == "EPHEMERAL" and call.system.in_container):
            size = drive.size if drive else 100 * GIB
            available = max(0, size - _IN_USE - disk.ephemeral.etcd.ballast)
            stats.append({"filesystem": label, "size": size, "available": available, "mounted_on": path})
    return {"stats": stats}


async def read(call: Call) -> AsyncIterator[Json]:
    system = call.system
    if call.request.path == _ETCD_DATABASE:
        if not (file := system.disk.etcd_folder / "member/snap/db").exists():
            raise GRPCError(Status.NOT_FOUND, f"stat {_ETCD_DATABASE}: no such file or directory")
        with file.open("rb") as database:
            while chunk := database.read(_CHUNK):
                yield {"bytes": chunk}
        return
    files = {
        "/proc/sys/kernel/random/boot_id": system.boot_id,
        "/proc/cmdline": bootloader.command_line(system.image, system.hardware.platform),
    }
    if call.request.path not in files:
        raise GRPCError(Status.UNIMPLEMENTED, f"the lab's nodes have no files but etcd's, {' and '.join(files)}")
    yield {"bytes": f"{files[call.request.path]}\n".encode()}


async def list_files(call: Call) -> AsyncIterator[Json]:
    system, root = call.system, call.request.root.rstrip("/")
    if root != "/var/lib/etcd":
        raise GRPCError(Status.UNIMPLEMENTED, "the lab's nodes have no folder but etcd's")
    if "cri" not in system.services and "ETCD" in partitions.requested(system.config):
        # Only the mount point is there.
        yield {"name": root, "relative_name": ".", "is_dir": True}
        return
    if "cri" not in system.services or not system.config.control_plane:
        raise GRPCError(Status.UNKNOWN, f"lstat {root}: no such file or directory")
    yield {"name": root, "relative_name": ".", "is_dir": True}
    if system.disk.etcd_folder.exists():
        yield {"name": f"{root}/member", "relative_name": "member", "is_dir": True}


async def events(call: Call) -> AsyncIterator[Json]:
    request, feed = call.request, call.system.events
    position = 0 if request.tail_events < 0 else max(len(feed.items) - request.tail_events, 0)
    if request.tail_seconds:
        position = sum(event.time < time.time() - request.tail_seconds for event in feed.items)
    # The client takes an empty message as the sign that the stream stands.
    yield {}
    async for event in feed.follow(position):
        if request.with_actor_id in ("", event.actor):
            name = f"machine.{event.kind}"
            data = {"type_url": f"talos/runtime/{name}", "value": protos.encode(name, event.fields)}
            yield {"actor_id": event.actor, "data": data}

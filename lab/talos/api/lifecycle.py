"""The calls that take a node down or change its disks. Each answers before its sequence has run."""

import functools

from grpclib.const import Status
from grpclib.exceptions import GRPCError

from lab.images import installer_image
from lab.kubernetes.kubelet import run_kubelet
from lab.talos import pulls, sequences
from lab.talos.api.calls import Call, failing_as
from lab.talos.config import Json
from lab.talos.drives import partition_name
from lab.talos.etcd.membership import check_for_upgrade
from lab.talos.rules import partitions
from lab.talos.rules.versions import minor
from lab.talos.sequences import Sequence

_SYSTEM_DISK_ONLY, _USER_DISKS_ONLY = 1, 2
_CRI_NAMESPACE = 2
_PARTITIONS = ("STATE", "EPHEMERAL", "META", *partitions.NAMES)


async def reboot(call: Call) -> Json:
    _refuse_in_container(call)
    takeover = call.system.stage in ("rebooting", "resetting")
    return {"actor_id": Sequence(call.system, "reboot").start(sequences.reboot, takeover=takeover)}


async def shutdown(call: Call) -> Json:
    _refuse_in_container(call)
    steps = functools.partial(sequences.shutdown, drain=not call.request.force, cause="shutdown")
    return {"actor_id": Sequence(call.system, "shutdown").start(steps, takeover=True)}


async def rollback(call: Call) -> Json:
    _refuse_in_container(call)
    disk = call.system.disk
    if disk.previous_image is None:
        raise GRPCError(Status.UNKNOWN, "cannot rollback: no previous Talos image is on the disk")
    disk.image, disk.previous_image = disk.previous_image, disk.image
    Sequence(call.system, "reboot").start(sequences.reboot, takeover=True)
    return {}


async def restart_service(call: Call) -> Json:
    system, name = call.system, call.request.id
    if name != "kubelet":
        raise GRPCError(Status.UNIMPLEMENTED, "the lab's nodes restart no service but the kubelet")
    if name not in system.services:
        raise GRPCError(Status.UNKNOWN, f'service "{name}" not defined')
    await system.stop(name)
    system.start(name, run_kubelet)
    return {"resp": f'Service "{name}" restarted'}


async def pull_image(call: Call) -> Json:
    """The lab knows which installers exist. Any other image does, if the node reaches its registry."""
    reference = call.request.reference
    if "installer" in reference and installer_image(call.system.run_dir, reference) is None:
        raise GRPCError(Status.NOT_FOUND, f"error pulling image: {_not_found(reference)}")
    await pulls.pull(call.system, reference, "cri" if call.request.namespace == _CRI_NAMESPACE else "system")
    return {}


async def upgrade(call: Call) -> Json:
    _refuse_in_container(call)
    system, request = call.system, call.request
    image = installer_image(system.run_dir, reference := request.image, system.image.architecture)
    if image is None:
        raise GRPCError(Status.UNKNOWN, f'error validating installer image "{reference}": {_not_found(reference)}')
    # Another containerd runs the installer, so an earlier pull spares it nothing.
    with failing_as(f'error validating installer image "{reference}": '):
        await pulls.fetch(system, reference)
    if system.config.control_plane and not request.force:
        with failing_as("error validating etcd for upgrade: "):
            await check_for_upgrade(system)
    steps = functools.partial(sequences.upgrade, image=image, staged=request.stage)
    return {"ack": "Upgrade request received", "actor_id": Sequence(system, "upgrade").start(steps)}


async def reset(call: Call) -> Json:
    request, drives = call.request, call.system.disk.drives
    paths = {f"/dev/{drive.name}": drive for drive in drives.all()}
    labels = [partition.label for partition in request.system_partitions_to_wipe if partition.wipe]
    invalid = "reset failed: invalid input, wipe mode {} doesn't support {} parameter"
    if request.user_disks_to_wipe and request.mode == _SYSTEM_DISK_ONLY:
        raise OSError(invalid.format("SYSTEM_DISK", "UserDisksToWipe"))
    if labels and request.mode == _USER_DISKS_ONLY:
        raise OSError(invalid.format("USER_DISKS", "SystemPartitionsToWipe"))
    for device in request.user_disks_to_wipe:
        if device not in paths or paths[device] == drives.system:
            problem = "is the system disk" if device in paths else "wasn't found"
            raise OSError(f"reset user disk failed: device {device} {problem}")
    for label in labels:
        if label not in _PARTITIONS:
            raise OSError(f'failed to get volume status with label "{label}": resource doesn\'t exist')
        if drives.holding(label):
            continue
        if label not in partitions.NAMES or minor(call.system.image.version) < 14:
            raise OSError(f'failed to reset: volume "{label}" is not located')
        if "EPHEMERAL" not in labels:
            raise OSError(f'failed to reset: volume "{label}" resides on volume "EPHEMERAL"')
    if call.system.in_container:
        return {"actor_id": Sequence(call.system, "reset").start(sequences.reset_container)}
    wipe = [] if request.mode == _USER_DISKS_ONLY else labels or ["system"]
    wipe += request.user_disks_to_wipe
    steps = functools.partial(sequences.reset, graceful=request.graceful, wipe=wipe, then_reboot=request.reboot)
    return {"actor_id": Sequence(call.system, "reset").start(steps)}


async def wipe_disk(call: Call) -> Json:
    system, drives = call.system, call.system.disk.drives
    if not system.configured and minor(system.image.version) < 10:
        await refuse_in_maintenance(call)
    disks = {drive.name: drive for drive in drives.all()}
    partitions = {partition_name(drive, label): drive for drive in disks.values() for label in drive.partitions}
    devices = [each.device for each in call.request.devices]
    for device in devices:
        if (drive := (disks | partitions).get(device)) is None:
            raise GRPCError(Status.NOT_FOUND, f'blockdevice "{device}" not found')
        if used := [label for label in sorted(_PARTITIONS) if label in drive.partitions]:
            raise GRPCError(Status.FAILED_PRECONDITION, f'blockdevice "{device}" is in use by volume "{used[0]}"')
    for device in devices:
        system.log(f'wiping block device "{device}" with fast method')
        if device in disks:
            drives.wipe(disks[device])
    system.changed()
    return {}


async def refuse_in_maintenance(call: Call) -> Json:
    raise GRPCError(Status.UNIMPLEMENTED, "API is not implemented in maintenance mode")


def _refuse_in_container(call: Call) -> None:
    if call.system.in_container:
        raise GRPCError(Status.FAILED_PRECONDITION, "method is not supported in container mode")


def _not_found(reference: str) -> str:
    return f'failed to pull image "{reference}": failed to resolve reference "{reference}": not found'

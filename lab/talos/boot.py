"""From power on to the stage `running`."""

import asyncio
import base64
import binascii
import gzip

from lab.images import PLAIN_INSTALLER, installer_image
from lab.kubernetes import control_plane, kubelet, manifests
from lab.talos import container, controllers, cri, encryption, files, limits, pulls, tailscale
from lab.talos.api import apid, trustd
from lab.talos.config import MachineConfig
from lab.talos.drives import NoDisk
from lab.talos.etcd.service import run_etcd
from lab.talos.etcd.space import keep_quota
from lab.talos.resources import status
from lab.talos.rules import bootloader, needs, partitions
from lab.talos.system import HEALTHY, NO_CONFIG, Service, System
from lab.talos.validation import InvalidConfig, load_config

_METADATA_SERVICE = "169.254.169.254"
# Between two tries, and before the reboot: long enough for a client to meet the node.
_INSTALL_SECONDS = 4


def boot(system: System) -> None:
    if system.disk.image is None and system.hardware.platform != "metal":
        system.log("no bootable device")
        return
    if system.hardware.secure_boot and not system.image.signed:
        system.log("Secure Boot: the firmware refuses the unsigned bootloader")
        system.halt = "off"
        return
    given = system.hardware.container
    if given and (problem := container.start_problem(given, system.image.version)):
        system.log(problem)
        system.halt = "off"
        return
    system.observers += [status.publish, encryption.save_to_meta, _record_up]
    system.record("boot", version=system.image.version, schematic=system.image.schematic)
    system.start("boot", _boot)


async def _boot(system: System) -> None:
    for name in ("machined", "containerd", *([] if system.in_container else ["udevd"])):
        system.set_service(name, HEALTHY)
    if "STATE" in system.disk.contents:
        await _open(system, "STATE")
    config = system.disk.state.config or await _from_platform(system)
    if config and config.main:
        system.config = config
    else:
        await _maintenance(system)
    if system.disk.image is None:
        await _install(system)
        return
    if not system.in_container:
        system.disk.drives.provide("STATE", NO_CONFIG, system.image.version)
    system.changed()
    system.start("dummy-links", controllers.keep_dummy_links)
    system.start("firewall", controllers.keep_firewall)
    system.start("time", controllers.sync_time)
    system.start("discovery", controllers.discover)
    system.start("apid", apid.serve)
    await _open(system, "STATE")
    system.disk.state.config = system.config
    await system.until(lambda: system.in_container or _provide_ephemeral(system))
    await _open(system, "EPHEMERAL")
    await system.until(lambda: system.in_container or _provide_partitions(system))
    for label in partitions.requested(system.config):
        await _open(system, label)
    files.write_at_boot(system)
    _start_services(system)
    if not await system.until(lambda: _services_are_up(system), timeout=limits.BOOT):
        system.log("boot sequence failed: context deadline exceeded")
        system.record_down("boot-timeout")
        system.halt = "reboot"
        system.changed()
        return
    system.stage = "running"
    system.emit("SequenceEvent", sequence="boot", action="STOP")
    system.changed()


def _services_are_up(system: System) -> bool:
    return all(each.state == "Running" and each.healthy for each in system.services.values())


async def _from_platform(system: System) -> MachineConfig | None:
    """A node that cannot get or use its user data serves no API at all."""
    try:
        data = await _user_data(system)
        if not data:
            return None
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        return (await load_config(data, system.image.version, "container" if system.in_container else "cloud"))[0]
    except (InvalidConfig, binascii.Error) as error:
        system.log(f"failed to validate config acquired via platform {system.hardware.platform}: {error}")
        # Talos tries again forever, and user data never changes.
        await system.until(lambda: False)
        raise


async def _user_data(system: System) -> bytes | None:
    hardware = system.hardware
    if hardware.container:
        return base64.b64decode(hardware.container.environment.get("USERDATA", "").replace("\n", ""), validate=True)
    if hardware.platform == "metal":
        return None
    if not hardware.config_drive and not system.host.reaches("metadata", _METADATA_SERVICE):
        system.log("retrying the metadata service")
        while not system.host.reaches("metadata", _METADATA_SERVICE):
            await asyncio.sleep(1)
    return None if (hardware.user_data or b"").startswith(b"#cloud-config") else hardware.user_data


async def _maintenance(system: System) -> None:
    system.stage = "maintenance"
    system.start("maintenance", apid.serve_maintenance)
    system.changed()
    await system.until(lambda: system.configured)
    system.stage, system.up = "booting", False
    await system.stop("maintenance")


async def _install(system: System) -> None:
    """Installs Talos. If that fails, the reboot loses the config, as there is no disk to keep it on.

    With an UnattendedInstallConfig, the node instead keeps the config in memory, serves its API and tries again.
    """
    is_unattended = bool(system.config.document("UnattendedInstallConfig"))
    if is_unattended:
        _report_install(system, "installing")
        system.start("discovery", controllers.discover)
        system.start("apid", apid.serve)
    else:
        system.stage = "installing"
    system.changed()
    while not await _run_installer(system) and is_unattended:
        await asyncio.sleep(_INSTALL_SECONDS)
    if is_unattended:
        _report_install(system, "waiting-for-reboot")
        await asyncio.sleep(_INSTALL_SECONDS)
    system.halt = "reboot"
    system.changed()


async def _run_installer(system: System) -> bool:
    reference = system.config.get("machine.install.image") or f"{PLAIN_INSTALLER}:{system.image.version}"
    image = installer_image(system.run_dir, reference, system.image.architecture)
    try:
        drive = system.disk.drives.install_target(system.config)
        await pulls.fetch(system, reference)
    except (NoDisk, pulls.PullFailed) as error:
        _report_install(system, "pending" if isinstance(error, NoDisk) else "failed", str(error))
        return False
    if image is None:
        _report_install(system, "failed", "the installer image cannot be pulled")
        return False
    system.log(f"installing Talos to disk /dev/{drive.name}")
    system.disk.drives.install(drive)
    system.disk.image = bootloader.installed(image, system.config, secure_boot=system.hardware.secure_boot)
    await _open(system, "STATE")
    system.disk.state.config = system.config
    return True


def _report_install(system: System, phase: str, error: str = "") -> None:
    if error:
        system.log(f"install failed: {error}")
    # Go leaves out the first phase, as it does any zero.
    system.install_status = ({} if phase == "pending" else {"phase": phase}) | ({"error": error} if error else {})
    system.changed()


async def _open(system: System, label: str) -> None:
    def attempt() -> bool:
        is_open = encryption.try_to_open(system, label)
        status.publish(system)
        return is_open

    await system.until(attempt)


def _provide_ephemeral(system: System) -> bool:
    problem = None
    try:
        system.disk.drives.provide("EPHEMERAL", system.config, system.image.version)
    except NoDisk as error:
        problem = str(error)
    system.ephemeral_problem = problem
    status.publish(system)
    return problem is None


def _provide_partitions(system: System) -> bool:
    try:
        for label in partitions.requested(system.config):
            system.disk.drives.provide(label, system.config, system.image.version)
    except NoDisk:
        return False
    return True


def _start_services(system: System) -> None:
    cri.start(system)
    system.start("extensions", _run_extensions)
    system.start("tailscale", tailscale.run)
    system.start("kubelet", kubelet.run_kubelet)
    system.start("endpoints", kubelet.find_api_servers)
    waiting = ["apid", "kubelet"]
    if system.config.control_plane:
        system.start("trustd", trustd.serve)
        system.start("etcd", run_etcd)
        system.start("etcd-quota", keep_quota)
        system.start("vip", controllers.share_addresses)
        system.start("api-server", _run_api_server)
        system.start("controllers", control_plane.run_controllers)
        system.start("manifests", manifests.apply_manifests)
        waiting += ["trustd", "etcd"]
    for name in waiting:
        if name not in system.services:
            system.set_service(name, Service("Waiting", "Waiting for time sync"))


async def _run_api_server(system: System) -> None:
    """Runs the API server. A static pod needs a kubelet to start, but not to keep running."""
    await system.until(lambda: system.kubernetes.kubelet_has_started)
    await control_plane.run_api_server(system)


async def _run_extensions(system: System) -> None:
    async def show(waits: dict[str, str | None]) -> None:
        for name, need in waits.items():
            system.set_service(name, Service("Waiting", f"Waiting for {need}") if need else HEALTHY)

    device = system.hardware.guest_agent_device
    await system.follow(lambda: needs.extension_services(system.image, system.config, device), show)


def _record_up(system: System) -> None:
    """Records `up` once the node serves again, even if a CNI or an extension is missing."""
    serving = system.kubernetes.kubelet_version and (system.healthy("etcd") or not system.config.control_plane)
    if (serving or system.stage == "maintenance") and not (system.up or system.went_down):
        system.up = True
        system.record("up", version=system.image.version, stage=system.stage)

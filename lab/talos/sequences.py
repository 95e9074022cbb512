"""The ways in which a node goes down: reboot, shutdown, upgrade and reset."""

import asyncio
import contextlib
import uuid
from collections.abc import Callable, Collection, Iterator

from lab.hardware import BootImage
from lab.kubernetes.drain import cordon_and_drain
from lab.kubernetes.kubelet import announce_shutdown
from lab.talos.controllers import discovery_registry
from lab.talos.etcd.membership import leave
from lab.talos.rules import bootloader, partitions
from lab.talos.rules.versions import minor, upgrade_problem
from lab.talos.system import Stage, System, Work
from lab.talos.validation import InvalidConfig, load_config

_STAGES: dict[str, Stage] = {
    "reboot": "rebooting",
    "shutdown": "shutting down",
    "upgrade": "upgrading",
    "reset": "resetting",
}


class SequenceError(Exception):
    pass


class Sequence:
    """One run. Its events carry the actor id, by which talosctl follows it."""

    def __init__(self, system: System, name: str) -> None:
        self.system, self.name, self.actor = system, name, str(uuid.uuid4())

    def start(self, steps: Callable[["Sequence"], Work], *, takeover: bool = False) -> str:
        if self.system.started("sequence") and not takeover:
            self._report("LOCKED", "sequence not started: locked")
        else:
            self.system.start("sequence", lambda _: self._run(steps))
        return self.actor

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self.system.emit("PhaseEvent", self.actor, phase=name, action="START")
        yield
        self.system.emit("PhaseEvent", self.actor, phase=name, action="STOP")

    async def stop_workloads(self, cause: str) -> None:
        self.system.record_down(cause)
        with self.phase("cleanup"):
            await announce_shutdown(self.system)
            await self.system.stop("vip", "controllers", "manifests", "kubelet")

    async def stop_services(self) -> None:
        with self.phase("stopServices"):
            await self.system.stop("api-server")
            await self.system.stop("etcd", "trustd")
            await self.system.stop("tailscale")

    async def halt(self, *, reboot: bool) -> None:
        # After this event, a talosctl that waits for a boot would miss one as quick as the lab's.
        if self.name in ("reset", "shutdown"):
            self.system.emit("TaskEvent", self.actor, task="stopAllServices", action="START")
        # Lets the last events reach their readers.
        await asyncio.sleep(0.3)
        self.system.halt = "reboot" if reboot else "off"
        self.system.changed()

    async def _run(self, steps: Callable[["Sequence"], Work]) -> None:
        system = self.system
        await system.stop("boot")
        system.emit("SequenceEvent", self.actor, sequence=self.name, action="START")
        system.stage = _STAGES[self.name]
        system.changed()
        try:
            await steps(self)
        except (SequenceError, OSError) as error:
            # Any failure is fatal: Talos reboots into what it had.
            self._report("FATAL", f"sequence failed: error running {self.name} sequence: {error}")
            system.stage = "rebooting"
            system.changed()
            system.record_down(self.name)
            await asyncio.sleep(1)
            system.halt = "reboot"
            system.changed()

    def _report(self, code: str, message: str) -> None:
        self.system.log(message)
        self.system.emit("SequenceEvent", self.actor, sequence=self.name, error={"code": code, "message": message})


async def reboot(sequence: Sequence) -> None:
    await sequence.stop_workloads("reboot")
    await sequence.stop_services()
    await sequence.halt(reboot=True)


async def shutdown(sequence: Sequence, *, drain: bool, cause: str) -> None:
    if drain:
        with sequence.phase("drain"):
            await cordon_and_drain(sequence.system)
    await sequence.stop_workloads(cause)
    await sequence.stop_services()
    await sequence.halt(reboot=False)


async def reset_container(sequence: Sequence) -> None:
    """Stops a container, with no drain and no wipe. Its host starts it again, so the referee sees a reboot."""
    await shutdown(sequence, drain=False, cause="reboot")


async def upgrade(sequence: Sequence, image: BootImage, *, staged: bool) -> None:
    system = sequence.system
    if not staged:
        with sequence.phase("drain"):
            await cordon_and_drain(system)
    await sequence.stop_workloads("upgrade")
    await sequence.stop_services()
    with sequence.phase("upgrade"):
        await system.until(lambda: "upgrade-hangs" not in system.faults)
        if problem := upgrade_problem(system.image.version, image.version):
            raise SequenceError(f"pre-flight checks failed: {problem}")
        if minor(image.version) >= 13:
            await _validate_as_installer(system, image)
        rolled_back = "upgrade-rolls-back" in system.faults
        if not rolled_back:
            system.disk.previous_image = system.image
            system.disk.image = bootloader.installed(image, system.config, secure_boot=system.hardware.secure_boot)
        system.record(
            "upgrade",
            previous=system.image.version,
            version=image.version,
            schematic=image.schematic,
            rolled_back=rolled_back,
        )
    await sequence.halt(reboot=True)


async def _validate_as_installer(system: System, image: BootImage) -> None:
    """The installer is handed the active config, and applies its own version's rules."""
    try:
        mode = "metal" if system.hardware.platform == "metal" else "cloud"
        await load_config(system.config.text.encode(), image.version, mode)
    except InvalidConfig as error:
        raise SequenceError(f"machine configuration is invalid: {error}") from error


async def reset(sequence: Sequence, *, graceful: bool, wipe: Collection[str], then_reboot: bool) -> None:
    """`wipe` holds partition labels, `system` for the whole system disk, and the paths of other disks."""
    system, disk = sequence.system, sequence.system.disk
    if graceful:
        with sequence.phase("drain"), contextlib.suppress(OSError):
            await cordon_and_drain(system)
    await sequence.stop_workloads("reset")
    if graceful and system.running("etcd"):
        with sequence.phase("leave"):
            try:
                await leave(system)
            except OSError as error:
                raise SequenceError(f"failed to leave cluster: {error}") from error
    await system.stop("discovery")
    if registry := discovery_registry(system):
        registry.withdraw(disk.node_id)
    await sequence.stop_services()
    with sequence.phase("reset"):
        system.record("reset", graceful=graceful, wiped=sorted(wipe))
        if "system" in wipe:
            disk.wipe()
        for label in set(wipe) & set(partitions.NAMES):
            disk.wipe_volume(label)
        if "EPHEMERAL" in wipe:
            disk.wipe_ephemeral()
        if "STATE" in wipe:
            disk.wipe_state()
        for label in wipe:
            disk.contents.pop(label, None)
        # An older Talos empties a partition but leaves it where it is.
        for label in wipe if minor(system.image.version) >= 12 else ():
            disk.drives.drop(label)
        for drive in disk.drives.all():
            if f"/dev/{drive.name}" in wipe:
                disk.drives.wipe(drive)
    await sequence.halt(reboot=then_reboot)

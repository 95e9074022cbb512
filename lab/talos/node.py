"""A simulated Talos machine, as the rest of the lab sees it: a power button, faults and facts."""

import asyncio
import contextlib
import hashlib
import shutil
from pathlib import Path

from lab.hardware import Hardware
from lab.journal import Journal
from lab.kubernetes.pod_rules import is_evictable
from lab.talos import encryption, limits, pulls, sequences
from lab.talos.boot import boot
from lab.talos.container import container_disk
from lab.talos.disk import Disk
from lab.talos.drives import Drives, fitted
from lab.talos.etcd import space
from lab.talos.etcd.client import Etcd
from lab.talos.facts import Facts
from lab.talos.rules.network import full_hostname
from lab.talos.rules.versions import kubernetes_version
from lab.talos.system import System

FAULTS = frozenset({"upgrade-rolls-back", "upgrade-hangs", "etcd-leave-fails", "address-moves-slowly", "clear"})
FAULTS |= {pulls.KUBELET_BLOCKED, pulls.SLOW, limits.GIVES_UP_EARLY, encryption.KMS_BLOCKED}
FAULTS |= {"reboots-slowly", "static-pods-slow", "network-pods-crash", space.FULL}

_REBOOT_SECONDS = 1.5
# Longer than a Node stays Ready without a sign of life, as when a real machine goes through its firmware.
_SLOW_REBOOT_SECONDS = 60
# Nova cuts the power of a guest that ignores the button.
_SHUTDOWN_SECONDS = 30


class Node:
    def __init__(self, hardware: Hardware, folder: Path, journal: Journal, run_dir: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.hardware, self._journal, self._run_dir = hardware, journal, run_dir
        self._disk = _new_disk(hardware, folder.resolve(), run_dir)
        # Nova's hypervisor knows the machine by its id alone.
        (console := run_dir / "consoles" / hardware.identity).parent.mkdir(exist_ok=True)
        console.unlink(missing_ok=True)
        console.symlink_to(self._disk.folder / "console.log")
        self._faults: set[str] = set()
        self._system = self._new_system()
        self._life: asyncio.Task[None] | None = None
        self._switched_on = False

    async def power_on(self) -> None:
        """Switches the machine on and returns at once. The node boots in the background."""
        if self._life and not self._switched_on:
            await asyncio.wait([self._life])
        if not self._switched_on:
            self._switched_on = True
            self.hardware.host.set_link(True)
            self._system = self._new_system()
            self._life = asyncio.create_task(self._live())

    async def power_off(self, *, graceful: bool) -> None:
        """Switches the machine off. A graceful stop is the ACPI button, on which Talos shuts down without a drain."""
        if self._life is None or self._life.done():
            return
        self._switched_on, system = False, self._system
        if graceful and system.halt is None:
            sequences.Sequence(system, "shutdown").start(
                lambda sequence: sequences.shutdown(sequence, drain=False, cause="power"), takeover=True
            )
            await asyncio.wait([self._life], timeout=_SHUTDOWN_SECONDS)
        if system.halt is None:
            system.record_down("power")
            self.hardware.host.set_link(False)
            system.power_cut, system.halt = True, "off"
        system.changed()
        await asyncio.wait([self._life])

    async def stopped(self) -> None:
        """Waits until the machine is off, or the container has exited."""
        if self._life:
            await asyncio.wait([self._life])

    def refit(self, hardware: Hardware) -> None:
        """Changes the hardware. Disks and links may change at any time, and the host only while the power is off."""
        self.hardware = self._system.hardware = hardware
        self._disk.drives.attached = fitted(hardware)
        self._system.changed()

    async def destroy(self) -> None:
        await self.power_off(graceful=False)
        shutil.rmtree(self._disk.folder, ignore_errors=True)

    def set_fault(self, kind: str) -> None:
        """Sets a fault. It stays until `clear`, which also resumes a hanging upgrade."""
        if kind not in FAULTS:
            raise ValueError(f"unknown fault {kind!r}")
        if kind == "clear":
            self._faults.clear()
        else:
            self._faults.add(kind)
        self._system.changed()

    async def crash_etcd_if_leader(self) -> None:
        """Kills etcd if this member leads. Talos starts it again after a few seconds."""
        system = self._system
        if "etcd" not in system.programs:
            return
        with contextlib.suppress(OSError, KeyError), Etcd.local(system) as etcd:
            status = await etcd.call("maintenance/status")
            if status["leader"] == status["header"]["member_id"]:
                system.programs["etcd"].kill()
                system.record("etcd-crash")

    async def strike_etcd(self, kind: str) -> None:
        await space.strike(self._system, kind)

    def facts(self) -> Facts:
        system, etcd = self._system, self._disk.ephemeral.etcd
        alive = self._life is not None and system.halt is None
        config = system.config if alive and system.configured else self._disk.state.config
        api_server = system.kubernetes.api_server if alive else None
        pods = system.kubernetes.pods if alive else {}
        return Facts(
            powered=self._life is not None and not self._life.done(),
            up=system.up,
            cluster_id=_digest(config.get("cluster.id", "")) if config else None,
            role=config.role if config else None,
            hostname=full_hostname(config, self.hardware.name).partition(".")[0] if config else None,
            talos_version=system.image.version,
            etcd_partition="ETCD" if self._disk.drives.holding("ETCD") else "EPHEMERAL",
            etcd_running=alive and system.running("etcd"),
            etcd_cluster_id=etcd.cluster_id,
            etcd_member_id=etcd.member_id,
            etcd_voter=etcd.voter,
            etcd_full=etcd.is_full,
            etcd_members=etcd.members,
            etcd_members_seen=etcd.seen,
            kubelet_version=system.kubernetes.kubelet_version if alive else None,
            api_server_version=None
            if api_server is None
            else kubernetes_version(api_server.get("image"), system.image.version),
            evictable_pods=tuple(sorted(name for name, pod in pods.items() if is_evictable(pod))),
            cordoned=self._disk.ephemeral.cordoned,
            addresses=tuple(system.own_addresses),
            fingerprint=system.fingerprint if alive and system.stage == "maintenance" else None,
        )

    def _new_system(self) -> System:
        return System(self.hardware, self._disk, self._journal, self._run_dir, self._faults)

    async def _live(self) -> None:
        try:
            while await self._run_until_halt() == "reboot" and not self._system.in_container:
                self.hardware.host.set_link(False)
                await self._pass_the_firmware()
                if not self._switched_on:
                    break
                self.hardware.host.set_link(True)
                self._system = self._new_system()
        finally:
            self._switched_on = False
            # A pod's network outlives its container.
            if not self._system.in_container:
                self.hardware.host.set_link(False)

    async def _pass_the_firmware(self) -> None:
        await asyncio.sleep(_REBOOT_SECONDS)
        if "reboots-slowly" in self._faults:
            self._system.record("slow-reboot")
            await self._system.until(
                lambda: "reboots-slowly" not in self._faults or not self._switched_on, _SLOW_REBOOT_SECONDS
            )

    async def _run_until_halt(self) -> str | None:
        system = self._system
        try:
            boot(system)
            await system.until(lambda: system.halt)
        finally:
            await system.stop_everything()
        return system.halt


def _new_disk(hardware: Hardware, folder: Path, run_dir: Path) -> Disk:
    if hardware.container:
        return container_disk(hardware, hardware.container, folder)
    if hardware.platform == "metal":
        # It starts from installation media.
        return Disk(folder, None, Drives(fitted(hardware), None, imaged=False), folder)
    return Disk(folder, hardware.image, Drives(fitted(hardware), run_dir, imaged=True), folder)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()[:12]

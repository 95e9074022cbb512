"""Puts EPHEMERAL on a disk of its own. It reads from the disks how far an earlier run came."""

from talostack.clients.talos import disks as talos_disks
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.nodes import consent, health, maintenance, restart
from talostack.nodes.configure import read_machine
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet
from talostack.plan import disks as policy
from talostack.plan.diagnosis import Contact
from talostack.plan.disks import Disk, Ephemeral
from talostack.plan.observed import Machine

_SEE = "`talosctl get volumestatus EPHEMERAL -o yaml` and `talosctl get discoveredvolumes` tell more."


def provide(session: Session, target: Target, desired: Ephemeral | None) -> None:
    """Wipes a new node's scratch disk if its boot waits for EPHEMERAL. Talos does not use a formatted disk."""
    if desired is None or _wait_for_phase(session, target, "ready", "failed") == "ready":
        return
    _clear_disk(session, target, desired)
    _wait_for_phase(session, target, "ready")


def must_move(session: Session, target: Target, desired: Ephemeral | None) -> bool:
    """Returns whether EPHEMERAL has to move. Raises before any drain if no disk suits, or a loss lacks consent."""
    if desired is None or not desired.by_wipe:
        return False
    disks = _read_disks(session, target, desired)
    if (holder := policy.holder(disks)) and policy.suits(holder, desired):
        return False
    policy.disk_to_wipe(target.name, disks, desired)
    consent.require(session, target.name, wipes=True)
    return True


def move(session: Session, target: Target, desired: Ephemeral) -> Machine:
    """Moves EPHEMERAL of a drained worker that has been sent its config. Returns once the node serves again."""
    name = target.name
    with maintenance.uncordoned_on_failure(session, target):
        if reason := policy.why_not_move(name, target.control_plane, read_machine(session, target).version):
            raise TalostackError(reason)
        consent.require(session, name, wipes=True)
        # The disk is cleared first, so that the node comes back by itself even if this run ends during the reboot.
        paths = _clear_disk(session, target, desired)
        restart.request_wipe(session, target)

    def moved() -> None:
        cause = f"It stays cordoned. {_SEE}"
        try:
            volume = talos_disks.ephemeral(session.talos, target.address)
        except TalosError:
            raise NotYet("it is down", cause) from None
        if volume.disk not in paths:
            raise NotYet(volume.problem or f"EPHEMERAL is on {volume.disk or 'no disk'}", cause)

    session.until(f"{name} to come back with EPHEMERAL on its new disk", moved)
    health.wait_until_serving(session, target)
    return read_machine(session, target)


def _wait_for_phase(session: Session, target: Target, *phases: str) -> str:
    def attempt() -> str:
        volume = talos_disks.ephemeral(session.talos, target.address)
        if volume.phase not in phases:
            raise NotYet(volume.problem or f"it is {volume.phase}", _SEE)
        return volume.phase

    return session.until(f"EPHEMERAL of {target.name}", attempt)


def _read_disks(session: Session, target: Target, desired: Ephemeral) -> tuple[Disk, ...]:
    def attempt() -> tuple[Disk, ...]:
        disks = talos_disks.disks(session.talos, target.address)
        if unknown := [disk.path for disk in disks if disk.content is None and policy.suits(disk, desired)]:
            raise NotYet(f"Talos has not probed {unknown[0]}", _SEE)
        return disks

    return session.retry(f"the disks of {target.name}", attempt)


def _clear_disk(session: Session, target: Target, desired: Ephemeral) -> set[str]:
    """Wipes the disk, and returns where EPHEMERAL may now go. Each try reads first, so no wipe is repeated."""

    def attempt() -> set[str]:
        disks = _read_disks(session, target, desired)
        if disk := policy.disk_to_wipe(target.name, disks, desired):
            session.log(f"wiping the scratch disk {disk.path} of {target.name}")
            try:
                talos_disks.wipe(session.talos, target.address, disk)
            except TalosError as error:
                if error.contact is Contact.ANSWERED:
                    raise TalostackError(f"{target.name} refused to wipe {disk.path}: {error}") from None
                raise
        return {disk.path for disk in disks if policy.suits(disk, desired)}

    return session.retry(f"a blank disk on {target.name}", attempt)

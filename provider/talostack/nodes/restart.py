"""Reboots and upgrades one node."""

from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import health, installing, maintenance
from talostack.nodes.configure import read_machine, send_config
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet, going_down, meanwhile
from talostack.plan.disks import EPHEMERAL
from talostack.plan.node_work import Software
from talostack.plan.observed import Machine


def upgrade(session: Session, target: Target, software: Software) -> None:
    """Drains the node, upgrades its Talos, and uncordons it once it serves again."""
    maintenance.cordon_and_drain(session, target)
    with maintenance.uncordoned_on_failure(session, target):
        installing.prepare_upgrade(session, target, software)
    restart_drained(session, target, software)
    maintenance.uncordon(session, target)


def reboot(session: Session, target: Target, annotations: dict[str, str | None] | None = None) -> None:
    """Drains the node, reboots it, and uncordons it once it serves again. Its Node gets `annotations` before that."""
    maintenance.cordon_and_drain(session, target)
    restart_drained(session, target, None)
    if annotations:
        session.edit_node(target.name, lambda _: ({}, annotations))
    maintenance.uncordon(session, target)


def restart_drained(session: Session, target: Target, software: Software | None) -> Machine:
    """Upgrades if given software, else reboots into the config that is staged. Returns once the node serves again."""
    name = target.name
    with maintenance.uncordoned_on_failure(session, target):
        with meanwhile(lambda: maintenance.forfeit_leadership(session, target)):
            before = wait_for_boot_mark(session, target)
        maintenance.check_quorum_again(session, target)
        if software:
            session.log(f"upgrading {name} to {software.version}")
            with going_down(name, "upgrade"):
                session.talos.upgrade(target.address, software.installer, session.deadlines.node)
        else:
            request_reboot(session, target)
    wait_for_new_boot(session, target, before)
    health.wait_until_serving(session, target)
    seen = read_machine(session, target)
    if software and not software.runs_on(seen):
        maintenance.uncordon(session, target)
        raise TalostackError(
            f"{name} came back with Talos {seen.version}, schematic {seen.schematic}, instead of {software.installer}. "
            f"The new image failed and Talos rolled back: {target.traits.console(name)} tells why. "
            "If the installer calls the config invalid, correct it in an update that keeps the Talos version."
        )
    if target.control_plane:
        health.wait_for_static_pods(session, target, seen.config)
    if software and (missing := installing.missing_kernel_args(session, target, software, seen.config)):
        maintenance.uncordon(session, target)
        raise TalostackError(
            f"{name} runs Talos {seen.version}, but without the kernel arguments {', '.join(missing)}. "
            "To set them, remove extraKernelArgs and grubUseUKICmdline from its patches with its next upgrade."
        )
    return seen


def reboot_undrained(session: Session, target: Target, config: MachineConfig) -> None:
    """Reboots a control plane that does not serve yet into this config, and waits until it is reachable."""
    before = wait_for_boot_mark(session, target)
    send_config(session, target, config, "staged")
    request_reboot(session, target)
    wait_for_new_boot(session, target, before, f"{target.traits.console(target.name)} tells where it stopped.")
    health.wait_until_reachable(session, target)


def boot_mark(session: Session, target: Target) -> str:
    """Returns a value that differs after each start of Talos."""
    return (session.talos.start_time if target.traits.in_container else session.talos.boot_id)(target.address)


def wait_for_boot_mark(session: Session, target: Target) -> str:
    return session.retry(f"the Talos API of {target.name}", lambda: boot_mark(session, target))


def request_reboot(session: Session, target: Target) -> None:
    """Tells Talos to reboot. It makes no check, and does not wait."""
    session.log(f"rebooting {target.name}")
    with going_down(target.name, "reboot"):
        if target.traits.in_container:
            session.talos.restart_container(target.address)
        else:
            session.talos.reboot(target.address)


def request_wipe(session: Session, target: Target, *others: str) -> None:
    """Tells Talos to wipe EPHEMERAL and these other partitions, and reboot. It makes no check, and does not wait."""
    what = " and ".join([EPHEMERAL, *others])
    session.log(f"wiping {what} of {target.name}, and rebooting it")
    with going_down(target.name, f"wipe {what}"):
        session.talos.reset(target.address, EPHEMERAL, *others)


def wait_for_new_boot(session: Session, target: Target, before: str | None, cause: str = "") -> None:
    where = target.traits.console(target.name)
    cause = cause or f"It stays cordoned. `talosctl dmesg` or {where} tells where it stopped."

    def rebooted() -> None:
        try:
            if boot_mark(session, target) != before:
                return
        except TalosError:
            raise NotYet("it is down", cause) from None
        raise NotYet("it has not gone down yet", cause)

    session.until(f"{target.name} to come back", rebooted)

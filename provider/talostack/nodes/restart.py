"""Upgrading or rebooting a node that is out of service, and reading the result back."""

from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import health, installing, maintenance
from talostack.nodes.configure import read_machine, send_config
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet, going_down, meanwhile
from talostack.plan.diagnosis import console
from talostack.plan.node_work import Software
from talostack.plan.observed import Machine


def restart(
    session: Session, target: Target, software: Software | None, staged: MachineConfig | None = None
) -> Machine:
    """Upgrades if given software, else reboots into the config that is staged. Returns once the node serves again."""
    talos, name, address = session.talos, target.name, target.address
    with maintenance.given_back_on_failure(session, target):
        with meanwhile(lambda: maintenance.hand_over(session, target)):
            before = session.persist(f"the Talos API of {name}", lambda: boot_mark(session, target))
        maintenance.check_quorum_again(session, target)
        session.say(f"upgrading {name} to {software.version}" if software else f"rebooting {name}")
        with going_down(name, "upgrade" if software else "reboot"):
            if software:
                talos.upgrade(address, software.installer, session.deadlines.node)
            else:
                reboot(session, target, staged)
    wait_for_new_boot(session, target, before)
    health.wait_until_serving(session, target)
    seen = read_machine(session, target)
    if software and not software.runs_on(seen):
        maintenance.give_back(session, target)
        raise TalostackError(
            f"{name} came back with Talos {seen.version}, schematic {seen.schematic}, instead of {software.installer}. "
            f"The new image failed and Talos rolled back: {console(name, target.source)} tells why."
        )
    if target.control_plane:
        health.wait_for_static_pods(session, target, seen.config)
    if software and (missing := installing.missing_kernel_args(session, target, software, seen.config)):
        maintenance.give_back(session, target)
        raise TalostackError(
            f"{name} runs Talos {seen.version}, but without the kernel arguments {', '.join(missing)}. "
            "Take extraKernelArgs and grubUseUKICmdline out of its patches with its next upgrade, which then sets them."
        )
    return seen


def reboot_undrained(session: Session, target: Target, config: MachineConfig) -> None:
    """For a control plane that does not serve yet. Returns once its API answers with this config."""
    before = session.persist(f"the Talos API of {target.name}", lambda: boot_mark(session, target))
    send_config(session, target, config, "staged")
    session.say(f"rebooting {target.name}")
    with going_down(target.name, "reboot"):
        reboot(session, target, config)
    wait_for_new_boot(session, target, before, f"{console(target.name, target.source)} tells where it stopped.")
    health.wait_for_answer(session, target)


def boot_mark(session: Session, target: Target) -> str:
    """It differs after each start of Talos."""
    return (session.talos.start_time if target.in_container else session.talos.boot_id)(target.address)


def reboot(session: Session, target: Target, staged: MachineConfig | None) -> None:
    if target.in_container and staged:
        # A container refuses to reboot, but this mode ends its first process, and the host starts it again.
        session.talos.apply(target.address, staged, "reboot")
    else:
        session.talos.reboot(target.address)


def wait_for_new_boot(session: Session, target: Target, before: str | None, cause: str = "") -> None:
    where = console(target.name, target.source)
    cause = cause or f"It stays cordoned. `talosctl dmesg` or {where} tells where it stopped."

    def rebooted() -> None:
        try:
            if boot_mark(session, target) != before:
                return
        except TalosError:
            raise NotYet("it is down", cause) from None
        raise NotYet("it has not gone down yet", cause)

    session.until(f"{target.name} to come back", rebooted)

"""Pulls images before anything stops for them, gives an installer its config, and checks the kernel arguments."""

from talostack.clients.factory import Factory
from talostack.clients.http import HttpError
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.machineconfig import diff, kernel_args
from talostack.machineconfig.config import MachineConfig
from talostack.nodes.configure import read_machine, record_staged, send_config
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet
from talostack.plan.node_work import Software, secure_boot_refusal
from talostack.plan.services import PULL_ADVICE
from talostack.spec.layouts import v1_14

_INSTALL_ADVICE = "It keeps trying. Correct its installer, disk or registries, and run `pulumi up` again."


def wait_until_installed(session: Session, target: Target, config: str) -> None:
    """Waits for a machine that installs from an UnattendedInstallConfig, and gives it any correction of its config.

    Until its reboot, it answers like any booting node, but runs the Talos of its boot medium. After a failure it
    tries again, and does not return to maintenance mode.
    """
    if not (target.traits.installs_itself and v1_14.INSTALL in config):
        return
    desired = MachineConfig.parse(config)

    def attempt() -> None:
        stage, running = session.talos.status(target.address).stage, session.talos.config(target.address)
        if (status := unfinished_install(session, target, stage, running)) is None:
            return
        phase = status.get("phase", "pending")
        if status and phase != "waiting-for-reboot" and diff.changes(running, desired):
            send_config(session, target, desired, "no-reboot")
        raise NotYet(status.get("error") or f"the installation is {phase}", _INSTALL_ADVICE)

    session.until(f"{target.name} to install Talos", attempt)


def unfinished_install(session: Session, target: Target, stage: str, running: MachineConfig) -> dict[str, str] | None:
    """Returns the status of an unattended installation, which is empty at first, or None if there is none under way."""
    if stage == "running" or not (target.traits.installs_itself and running.of_kind(v1_14.INSTALL)):
        return None
    status: dict[str, str] = next(iter(session.talos.get(target.address, "unattendedinstallstatuses")), {})
    return None if status.get("phase") == "installed" else status


def prepare_upgrade(session: Session, target: Target, software: Software, config: MachineConfig | None = None) -> bool:
    """Applies the config for the installer, which reads only the active one. Returns whether a staged one is lost."""
    seen = read_machine(session, target)
    if refusal := secure_boot_refusal(target.name, software.installer, enforced=seen.secure_boot):
        raise TalostackError(f"{refusal.cause}. {refusal.fix}.")
    config = with_kernel_args(session, config or kernel_args.removed(seen.config), software)
    if not diff.changes(seen.config, config):
        return False
    record_staged(session, target, None)
    send_config(session, target, config, "no-reboot")
    return True


def with_kernel_args(session: Session, config: MachineConfig, software: Software) -> MachineConfig:
    arguments = software.kernel_args
    if software.factory and software.schematic and not kernel_args.come_from_image(config):
        try:
            arguments = Factory(software.factory).kernel_args_in(software.schematic)
        except HttpError as error:
            # The nodes may reach a factory that this machine does not, and most schematics have no arguments.
            session.log(f"the schematic cannot be read, so GRUB gets none of its kernel arguments: {error}")
    return kernel_args.added(config, arguments)


def missing_kernel_args(session: Session, target: Target, software: Software, config: MachineConfig) -> list[str]:
    if not software.kernel_args:
        return []
    line = session.retry(f"the command line of {target.name}", lambda: session.talos.command_line(target.address))
    return kernel_args.missing(software.kernel_args, config, line)


def pull(session: Session, target: Target, image: str, unaffected: str, namespace: str = "system") -> None:
    """Pulls the image. `unaffected` is a sentence for the error, which says what a failure has left alone."""
    try:
        session.talos.pull(target.address, image, session.deadlines.node, namespace)
    except TalosError as error:
        raise TalostackError(f"{target.name} cannot pull {image}: {error}\n{unaffected} {PULL_ADVICE}") from None


def pull_if_reachable(session: Session, target: Target, image: str, unaffected: str) -> None:
    """Like `pull`, but skips an unreachable node, for which its own step waits later."""
    try:
        pull(session, target, image, unaffected)
    except TalostackError:
        # Ask the node, because a pull from a blocked registry times out with the same error.
        if session.talos.machines([target.address]):
            raise

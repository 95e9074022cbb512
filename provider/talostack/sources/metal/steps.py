"""Gives a machine its first config, and resets it to maintenance mode when it is released."""

import contextlib

from talostack.clients.talos.maintenance_mode import MaintenanceMode
from talostack.clients.talos.snapshots import is_blank
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import installing, leave
from talostack.nodes.identify import identify, identify_machine
from talostack.nodes.session import Session
from talostack.nodes.tasks import Claimed, ClaimTask, ReleaseTask, Target
from talostack.nodes.waiting import NotYet, going_down
from talostack.plan.first_contact import Expected, Finding, Ours, Unreachable, Waiting, objection


def claim(session: Session, task: ClaimTask, previous: Claimed | None) -> Claimed | None:
    """Sends the machine its config. It runs again after a failed installation, and then only on the same machine."""
    expected = task.expected

    def attempt() -> Claimed | None:
        found = identify_machine(session.talos, expected)
        if refusal := objection(expected, found):
            if isinstance(found, Unreachable):
                raise NotYet(found.error, f"{refusal.fix}.")
            raise TalostackError(f"{expected.name} is not touched: {refusal.cause}. {refusal.fix}.")
        if not isinstance(found, Waiting):
            return previous
        if previous and previous.uuid != found.uuid:
            raise TalostackError(
                f"The machine at {expected.address} is not the one that was {expected.name}, and is not touched. "
                "If it is to take that one's place, raise its generation in nodeOverrides."
            )
        assert task.software
        config = installing.with_kernel_args(session, MachineConfig.parse(task.config), task.software).dump()
        session.log(f"giving {expected.name} its config")
        MaintenanceMode(session.talos.talosctl, expected.address, expected.fingerprint).apply(config)
        return Claimed(found.uuid)

    return session.until(f"{expected.name} to take its config", attempt)


def release(session: Session, task: ReleaseTask) -> None:
    cluster_stays = not session.run.destroying
    expected, found = task.expected, _identify_with_retries(session, task.expected)
    is_itself = isinstance(found, Ours) and not objection(expected, found)
    if cluster_stays and isinstance(found, Unreachable) and expected.address in session.run.reused:
        # Its next claim would find it configured, and take it for wiped.
        raise TalostackError(
            f"{expected.name} cannot be wiped while it does not answer. Run `pulumi up` again once it is back, or "
            f"once another machine is in maintenance mode at {expected.address}."
        )
    if cluster_stays and (is_itself or (task.control_plane and not isinstance(found, Waiting))):
        _leave_first(session, task, is_itself=is_itself)
    if not (is_itself and isinstance(found, Ours)):
        session.log(f"{expected.name} does not answer as itself, so it is not reset")
        return
    talos, node = session.talos, expected.address
    if found.is_direct:
        talos, node = talos.through(expected.address), expected.name
    others = session.retry(f"the volumes of {expected.name}", lambda: talos.data_partitions(node))
    session.log(f"resetting {expected.name}")
    with going_down(expected.name, "reset"):
        talos.reset(node, "STATE", "EPHEMERAL", *others)

    def wiped() -> None:
        if not isinstance(identify(session.talos, expected), Waiting):
            cause = "A reset takes a static address away: set it again on the console. Then run the same command again."
            raise NotYet("it is not in maintenance mode", cause)

    session.until(f"the reset of {expected.name}", wiped)


def _identify_with_retries(session: Session, expected: Expected) -> Finding:
    """Waits for an answer, because this is the only chance to reset the machine, and it may be rebooting."""

    def attempt() -> Finding:
        if isinstance(found := identify_machine(session.talos, expected), Unreachable):
            raise NotYet(found.error)
        return found

    try:
        return session.retry(f"{expected.name} to answer", attempt)
    except TalostackError as error:
        return Unreachable(str(error))


def _leave_first(session: Session, task: ReleaseTask, *, is_itself: bool) -> None:
    """Removes the node from the cluster. One whose own step never ended may vote and run pods, yet has no `delete`."""
    name, address = task.expected.name, task.expected.address
    with contextlib.suppress(TalosError):
        if task.control_plane and is_itself and is_blank(session.talos.through(address), name):
            return
    try:
        members = session.until("etcd's members", session.members, session.deadlines.safe)
    except TalostackError:
        raise TalostackError(
            f"{name} may still serve, and cannot be removed while the cluster does not answer. "
            "Declare it again until the cluster is back, or destroy."
        ) from None
    node = session.node(name)
    if (node and not node.foreign) or any(member.name == name for member in members):
        leave.remove(session, Target(name, address, task.control_plane))

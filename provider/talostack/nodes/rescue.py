"""Repairs Kubernetes through the Talos API alone. No Node can be cordoned or drained meanwhile."""

from collections.abc import Sequence

from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import configure, health, maintenance, probe, restart
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet, steadily
from talostack.plan import rescue
from talostack.plan.node_plan import DesiredNode
from talostack.plan.observed import Member
from talostack.plan.rescue import ControlPlane, Rescue
from talostack.plan.services import StaticPods

# Seconds between Talos's checks of its static pods.
_TALOS_POLL_INTERVAL = 15
_FULL_AGAIN = (
    "etcd has raised its alarm NOSPACE again. A member takes a new quota only as it starts, so run `talosctl reboot` "
    "on one control plane after the other, and then the update."
)


def observe(session: Session, declared: Sequence[DesiredNode], held: str | None, apply_mode: str) -> Rescue:
    """Reads the control planes, and returns the rescue that they need. It changes nothing."""
    talos, members, desired = session.talos, session.members(), {node.name: node for node in declared}
    statuses = talos.etcd_statuses([member.address for member in members])
    voters = {address: status for address, status in statuses.items() if status.votes}
    machines, is_full = talos.machines(list(voters)), any(status.is_full for status in voters.values())

    def control_plane(member: Member) -> ControlPlane:
        seen, status, own = machines[member.address], voters[member.address], desired.get(member.name)
        config = own.config if own else None
        # It may be another component's, or not adopted yet.
        is_ours = config and config.claimant == seen.config.claimant
        ready, hold = is_full or talos.static_pods(member.address).api_server_is_ready, bool(own and own.hold)
        return ControlPlane(member.name, seen, config if is_ours else None, ready, status.size, status.in_use, hold)

    found = [control_plane(each) for each in sorted(members, key=lambda each: each.name) if each.address in machines]
    if not is_full:
        return rescue.of_api_servers(found)
    lacking = [member.name or member.address for member in members if member.address not in machines]
    return rescue.of_etcd(found, lacking, held, apply_mode)


def repair_api_server(session: Session, target: Target, config: MachineConfig) -> None:
    previous, before = configure.read_machine(session, target).config, configure.read_static_pods(session, target)
    configure.send_config(session, target, config, "no-reboot")
    with configure.reverted_on_failure(session, target, previous):
        _wait_for_api_server(session, target, before)
        _wait_for_vote(session, target)


def _wait_for_api_server(session: Session, target: Target, before: StaticPods) -> None:
    """Waits until Talos has reported the API server Ready twice. The API's address may still be on a broken node."""
    last = None

    def attempt() -> None:
        nonlocal last
        container = health.sound_static_pods(session, target, before).api_server
        if not (container and container.ready):
            raise NotYet("it is not Ready", health.POD_CAUSE)
        if last != (last := container.id):
            raise NotYet("it has only just started", health.POD_CAUSE)

    steady_for = _TALOS_POLL_INTERVAL + configure.API_SERVER_PROVES_ITSELF
    session.until(f"the API server on {target.name}", steadily(attempt, steady_for))


def raise_quota(session: Session, target: Target, config: MachineConfig) -> None:
    maintenance.check_quorum_again(session, target)
    configure.send_config(session, target, config, "staged")
    maintenance.forfeit_leadership(session, target)
    before = restart.wait_for_boot_mark(session, target)
    maintenance.check_quorum_again(session, target)
    restart.request_reboot(session, target)
    restart.wait_for_new_boot(session, target, before, "`talosctl dmesg` or its console tells where it stopped.")
    _wait_for_vote(session, target)


def _wait_for_vote(session: Session, target: Target) -> None:
    def attempt() -> None:
        if not (session.talos.is_healthy(target.address, "etcd") and session.talos.healthy_voters([target.address])):
            raise NotYet("it does not vote", "`talosctl logs etcd` tells why.")

    session.until(f"etcd on {target.name}", attempt)


def disarm(session: Session) -> None:
    """Disarms etcd's alarms through a voting member. Talos disarms them all, but one with CORRUPT does not vote."""

    def at(address: str) -> None:
        if not session.talos.healthy_voters([address]):
            raise NotYet("etcd has no leader, or another alarm", "`talosctl etcd alarm list` tells more.")
        session.talos.disarm_etcd(address)

    def takes_writes() -> None:
        if probe.etcd_is_full(session):
            raise TalostackError(_FULL_AGAIN)
        session.renew_revision()

    session.require_lease()
    session.log("disarming etcd's alarm")
    session.retry("etcd to disarm its alarm", lambda: session.ask_control_plane(at))
    session.until("Kubernetes to take writes", takes_writes)


def wait_for_kubernetes(session: Session, targets: Sequence[Target]) -> None:
    session.retry("the Kubernetes API", lambda: session.kubernetes.check_ready())
    for target in targets:
        health.wait_until_serving(session, target)

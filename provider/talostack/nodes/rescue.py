"""Repairs Kubernetes through the Talos API alone. No Node can be cordoned or drained meanwhile."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import configure, defragment, events, health, maintenance, probe, restart
from talostack.nodes import etcd as etcd_state
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet, steadily
from talostack.plan import etcd, full_etcd, rescue, safety
from talostack.plan.full_etcd import Rules
from talostack.plan.node_plan import DesiredNode
from talostack.plan.observed import Member
from talostack.plan.rescue import ControlPlane, Rescue
from talostack.plan.room import size_text
from talostack.plan.services import StaticPods

# Seconds between Talos's checks of its static pods.
_TALOS_POLL_INTERVAL = 15
_FULL_AGAIN = (
    "etcd has raised its alarm NOSPACE again. Either something fills it very fast, or a quota was changed by hand. A "
    "member takes that only as it starts, so then run `talosctl reboot` on one control plane after the other."
)


def observe(session: Session, declared: Sequence[DesiredNode], rules: Rules, held: Collection[str] = ()) -> Rescue:
    """Reads the control planes, and returns the rescue that they need. It changes nothing."""
    talos, members, desired = session.talos, session.members(), {node.name: node for node in declared}
    statuses = talos.etcd_statuses([member.address for member in members])
    alarms = tuple(sorted({alarm for status in statuses.values() for alarm in status.alarms}))
    if set(alarms) - {etcd.NO_SPACE}:
        return Rescue(etcd.advice(etcd.Etcd(alarms=alarms)))
    voters = {address: status for address, status in statuses.items() if status.votes}
    machines, is_full = talos.machines(list(voters)), any(status.is_full for status in voters.values())

    def control_plane(member: Member) -> ControlPlane:
        seen, status, own = machines[member.address], voters[member.address], desired.get(member.name)
        config = own.config if own else None
        # It may be another component's, or not adopted yet.
        is_ours = config and config.claimant == seen.config.claimant
        found = ControlPlane(member.name, seen, config if is_ours else None, hold=member.name in held)
        if not is_full:
            return replace(found, api_server_is_ready=talos.static_pods(member.address).api_server_is_ready)
        leads, room = status.leader == status.member, talos.room(member.address)
        return replace(found, etcd_size=status.size, etcd_in_use=status.in_use, leads=leads, room=room)

    found = [control_plane(each) for each in sorted(members, key=lambda each: each.name) if each.address in machines]
    if not is_full:
        return rescue.of_api_servers(found)
    if not found:
        raise TalosError("no control plane's config can be read")
    lacking = [member.name or member.address for member in members if member.address not in machines]
    return full_etcd.plan(found, lacking, rules)


def await_members(session: Session) -> None:
    """Gives the members a moment to vote, as an interrupted cure may have left one rebooting."""

    def attempt() -> None:
        if reason := safety.trouble(*session.etcd()):
            raise NotYet(reason)

    with contextlib.suppress(TalostackError):
        session.until("etcd's members", attempt, session.deadlines.safe)


def repair_api_server(session: Session, target: Target, config: MachineConfig) -> None:
    previous, before = configure.read_machine(session, target).config, configure.read_static_pods(session, target)
    configure.send_config(session, target, config, "no-reboot")
    with configure.reverted_on_failure(session, target, previous):
        _wait_for_api_server(session, target, before)
        defragment.wait_for_vote(session, target.name, target.address)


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


def free_etcd(session: Session, plan: Rescue, source: str, before_each: Callable[[], object]) -> list[Target]:
    """Makes room in a full etcd, disarms its alarm, and returns the nodes that it has rebooted.

    A run that follows an interrupted one finds what is left in the members' sizes and configs.
    """
    addresses = {each.name: each.address for each in session.retry("etcd's members", session.members)}
    if gone := [name for name in (*plan.defragments, *plan.configs) if name not in addresses]:
        raise TalostackError(f"{gone[0]} has left etcd meanwhile. Run this again.")
    defragmented, rebooted = [], [Target(name, addresses[name], True, source) for name in plan.configs]
    for name in plan.defragments:
        before_each()
        defragmented.append(defragment.member(session, name, addresses[name]))
    for target in rebooted:
        before_each()
        raise_quota(session, target, plan.configs[target.name])
    sizes = ", ".join(map(_filled, disarm(session).members))
    # A full etcd took no Event.
    for each in defragmented:
        each.record(session, "it was full")
    for name, config in plan.configs.items():
        why = f"Rebooted {name} without a drain, to set etcd's quota to {config.etcd_quota} bytes, as etcd was full."
        events.record(session, "EtcdQuotaRaised", why, node=name, warning=True)
    # The sizes also show what an interrupted cure did, which recorded nothing.
    why = f"Disarmed etcd's alarm NOSPACE, as it has room again: {sizes}."
    events.record(session, "EtcdAlarmDisarmed", why, warning=True)
    return rebooted


def _filled(member: etcd.EtcdMember) -> str:
    of_quota = f" of {size_text(member.quota)}" if member.quota else ""
    return f"{member.name} takes {size_text(member.size)}{of_quota}" if member.answers else f"{member.name} is down"


def raise_quota(session: Session, target: Target, config: MachineConfig) -> None:
    maintenance.check_quorum_again(session, target)
    configure.send_config(session, target, config, "staged")
    maintenance.forfeit_leadership(session, target)
    before = restart.wait_for_boot_mark(session, target)
    maintenance.check_quorum_again(session, target)
    # No lease can be written, so another run may have done this node, and be about to reboot the next.
    if configure.read_machine(session, target).config.etcd_quota != config.etcd_quota:
        restart.request_reboot(session, target)
        restart.wait_for_new_boot(session, target, before, "`talosctl dmesg` or its console tells where it stopped.")
    defragment.wait_for_vote(session, target.name, target.address)


def disarm(session: Session) -> etcd.Etcd:
    """Disarms etcd's alarm once every member that answers has room. Talos would disarm any other alarm too."""

    def attempt() -> etcd.Etcd:
        seen = etcd_state.read(session)
        if set(seen.alarms) - {etcd.NO_SPACE}:
            raise TalostackError(etcd.advice(seen))
        if tight := [each.name for each in seen.members if not full_etcd.fits(each.size, each.quota)]:
            raise TalostackError(f"etcd on {tight[0]} still has no room, so its alarm stays. Run this again.")
        if not (voter := next((each for each in seen.members if each.votes), None)):
            raise NotYet("etcd has no leader", "`talosctl etcd status` tells more.")
        session.talos.disarm_etcd(voter.address)
        return seen

    def takes_writes() -> None:
        if probe.etcd_is_full(session):
            raise TalostackError(_FULL_AGAIN)
        session.renew_revision()

    session.require_lease()
    session.log("disarming etcd's alarm")
    found = session.retry("etcd to disarm its alarm", attempt)
    session.until("Kubernetes to take writes", takes_writes)
    return found


def wait_for_kubernetes(session: Session, targets: Sequence[Target]) -> None:
    session.retry("the Kubernetes API", lambda: session.kubernetes.check_ready())
    for target in targets:
        health.wait_until_serving(session, target)

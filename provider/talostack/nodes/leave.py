"""Removes a node from the cluster. The engine deletes its server only after this has succeeded."""

import os
import sys
from dataclasses import replace

from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.machineconfig.labels import SPARE
from talostack.nodes import consent, lease, maintenance, pacing, planned_files, run_socket, spares
from talostack.nodes.session import Session
from talostack.nodes.tasks import LeaveTask, PruneTask, RunState, SessionSettings, Target
from talostack.nodes.waiting import NotYet
from talostack.plan import holds, safety
from talostack.plan.observed import Member

_SKIP_DRAIN = "TALOSTACK_SKIP_DRAIN"


def leave(session: Session, task: LeaveTask) -> None:
    """The `delete` of a node's step."""
    if session.run.destroying and session.access.client:
        _leave_with_pool(session, task.target, task.server)
    else:
        _leave(session, task.target, task.server)


def _leave(session: Session, target: Target, server: str) -> None:
    """Removes the node that runs on `server`, which may have been deleted already."""
    if target.name in session.run.provisioned:
        # Only the step is replaced, or a new server has the name. Talos drops its old member as that one joins.
        return
    planned_files.require_unchanged()
    node = session.node(target.name)
    if node and node.record and node.record.server != server:
        return
    if node is None and not (target.control_plane and _member(session, target)):
        return
    if not session.run.destroying and session.run.was_unreachable and target.address not in session.run.reused:
        raise TalostackError(
            f"{target.name} is kept, because the cluster was unreachable when this update began. Run the update again."
        )
    if reason := session.run.held or holds.why_held(False, (), session.brake(), pacing.now()):
        raise TalostackError(f"{target.name} may not be removed while {reason}. Its server is kept.")
    remove(session, target)
    session.close()


def _leave_with_pool(session: Session, target: Target, server: str) -> None:
    """Removes a node of a WorkerPool that is being destroyed. All leave at once, as fast as their budgets allow."""
    if os.environ.get(_SKIP_DRAIN):
        return
    limits = replace(session.limits, max_unavailable=sys.maxsize, pool_limits={})
    run = RunState(session.run.leaving, destroying=True)
    settings = SessionSettings(session.endpoints, limits, run)
    session = Session(replace(session.access, settings=settings), session.log)
    try:
        session.until("the Kubernetes API", lambda: session.kubernetes.node(target.name), session.deadlines.safe)
    except TalostackError as error:
        raise TalostackError(
            f"{target.name} cannot be drained, so it is kept. {error}\nIf the control planes have moved, run "
            f"`pulumi up` once first. If the cluster is gone for good, destroy with {_SKIP_DRAIN}=1."
        ) from None
    lease.Lease(session.endpoints.owner, lambda: session.kubernetes, session.log, pid=os.getpid()).require_free()
    pool = [node for node in session.retry("the Nodes", session.kubernetes.nodes).values() if node.ours]
    # The first steps check the whole pool, so that a destroy that cannot end does not begin.
    if pool and not any(node.maintenance for node in pool):
        consent.require(session, *(node.name for node in pool), wipes=True, removes=True)
    _leave(session, target, server)
    # A node whose own step never ended may run pods, yet has no `delete`. Its server goes only after this step.
    for node in (node for node in pool if node.record is None and node.name != target.name):
        _leave(session, Target.of(node, node.address or ""), "")


def prune(session: Session, task: PruneTask) -> None:
    """The step that removes undeclared nodes, one by one."""
    if task.names:
        maintenance.uncordon_leftovers(session)
    for name in task.names:
        node = session.node(name)
        member = next((each for each in session.retry("etcd's members", session.members) if each.name == name), None)
        if node is None and member is None:
            continue
        try:
            pacing.before_disrupting(session, task.pacing, [name])
        except pacing.Held as reason:
            # If this step succeeded, the engine would go on to delete the server.
            raise TalostackError(f"{name} is not removed, as {reason}. Run `pulumi up` again later.") from None
        address = member.address if member else node and node.address
        remove(session, Target(name, address or "", control_plane=member is not None))
        if node and SPARE in node.labels:
            spares.record_removal(session, name)
    if task.names:
        session.close()


def remove(session: Session, target: Target) -> None:
    """Drains the node, takes it out of etcd, and deletes its Node. It checks consent and quorum first."""

    def can_leave() -> None:
        if target.control_plane:
            members, healthy = session.etcd()
            member = next((each for each in members if _is(each, target)), None)
            if member and (reason := safety.why_not_remove(member, members, healthy)):
                raise NotYet(reason, maintenance.UNSAFE)

    run = session.run
    returns = target.name not in run.leaving and (target.name in run.expected or target.address in run.reused)
    consent.require(session, target.name, wipes=True, removes=not returns)
    maintenance.cordon_and_drain(session, target, etcd_gate=can_leave)
    with maintenance.uncordoned_on_failure(session, target):
        # Check again, as a volume may have been created on the node before the cordon.
        consent.require(session, target.name, wipes=True, removes=not returns)
        if target.control_plane and (member := _member(session, target)):
            _leave_etcd(session, target, member)
    delete_node(session, target.name)


def delete_node(session: Session, name: str, why: str = "") -> None:
    session.log(f"deleting the Node {name}{why}")
    session.retry(f"the deletion of the Node {name}", lambda: session.kubernetes.delete_node(name))
    run_socket.take(maintenance.CORDON_TOPIC + name)


def drop_dead_members(session: Session) -> None:
    """Removes the dead members that are no longer declared, because etcd takes no new member while one is dead."""
    if session.run.leaving:
        members, healthy = session.retry("etcd's members", session.etcd)
        for member in members:
            if member.name in session.run.leaving and member.id not in healthy:
                remove(session, Target(member.name, member.address, control_plane=True))


def drop_dead_member(session: Session, target: Target) -> None:
    """Takes a dead node out of etcd, unless its member is healthy after all. Its Node stays."""

    def find() -> Member | None:
        members, healthy = session.etcd(avoid=target.address)
        if (member := next((each for each in members if _is(each, target)), None)) and member.id in healthy:
            raise TalostackError(f"{target.name} is not rebuilt, as its etcd member is healthy.")
        if member and (reason := safety.why_not_remove(member, members, healthy)):
            raise NotYet(reason, maintenance.UNSAFE)
        return member

    if member := session.until(f"a safe moment to take {target.name} out of etcd", find, session.deadlines.safe):
        _leave_etcd(session, target, member)


def _is(member: Member, target: Target) -> bool:
    """Compares by name, or by address for a member that has not started and so has no name."""
    return member.name == target.name or (not member.name and member.address == target.address)


def _member(session: Session, target: Target) -> Member | None:
    return next((each for each in session.retry("etcd's members", session.members) if _is(each, target)), None)


def _leave_etcd(session: Session, target: Target, member: Member) -> None:
    session.log(f"taking {target.name} out of etcd")
    failure = "it is still listed"
    try:
        if member.id in session.talos.healthy_voters([target.address]):
            maintenance.forfeit_leadership(session, target)
            session.talos.leave_etcd(target.address)
        else:
            session.ask_control_plane(lambda survivor: session.talos.remove_member(survivor, member), target.address)
    except TalosError as error:
        failure = str(error)

    def gone() -> None:
        if member.id in (each.id for each in session.members(avoid=target.address)):
            raise NotYet(failure, "Its server is kept, since it still votes. `talosctl logs etcd` tells more.")

    session.until(f"{target.name} to leave etcd", gone, session.deadlines.safe)

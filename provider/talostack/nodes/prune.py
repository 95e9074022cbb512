"""Removing the live nodes that the declaration no longer names, one by one."""

from talostack.errors import TalostackError
from talostack.nodes import leave, maintenance, pacing
from talostack.nodes.session import Session
from talostack.nodes.tasks import PruneTask, Target


def prune(session: Session, task: PruneTask) -> None:
    if task.names:
        maintenance.give_back_leftovers(session)
    for name in task.names:
        node = session.node(name)
        member = next((each for each in session.persist("etcd's members", session.members) if each.name == name), None)
        if node is None and member is None:
            continue
        try:
            pacing.before_disrupting(session, task.pacing, [name])
        except pacing.Held as reason:
            # Were this step to succeed, the engine would go on to delete the server.
            raise TalostackError(f"{name} is not removed, as {reason}. Run `pulumi up` again later.") from None
        address = member.address if member else node and node.address
        leave.remove(session, Target(name, address or "", control_plane=member is not None))
    if task.names:
        session.close()

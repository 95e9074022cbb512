"""Reports a spare node's coming and going."""

from collections.abc import Callable

from talostack.errors import TalostackError
from talostack.nodes import events
from talostack.nodes.session import Session
from talostack.nodes.tasks import NodeTask
from talostack.nodes.waiting import NotYet
from talostack.plan import surge

_STOPPED = "The roll stops here, as this spare is not in service. If you undo the change, the next update removes it."


def join(session: Session, task: NodeTask, converge: Callable[[Session, NodeTask], None]) -> None:
    """Runs a spare's own step, and records whether that brings it into service."""
    name = task.target.name
    node = session.node(name)
    has_joined = node and node.record and node.record.server == task.server
    try:
        converge(session, task)
        session.until(f"{name} to take pods", lambda: _require_schedulable(session, name))
    except TalostackError as error:
        why = f"The spare {name} did not come into service, so no node is drained in its place."
        events.record(session, "SpareFailed", why, node=name, warning=True)
        raise TalostackError(f"{error}\n{_STOPPED}") from None
    if has_joined:
        return
    keeps = "etcd keeps its members while a control plane is rebuilt"
    keeps = keeps if task.target.control_plane else "its pool keeps its capacity while nodes are drained"
    events.record(session, "SpareAdded", f"The spare {name} has joined, so that {keeps}.", node=name)


def _require_schedulable(session: Session, name: str) -> None:
    nodes = session.kubernetes.nodes()
    if name in nodes and (keys := surge.startup_taints(nodes[name], nodes.values())):
        raise NotYet(f"it still has the taint {', '.join(keys)}", "Check the cloud controller and the CNI's pods.")


def record_removal(session: Session, name: str) -> None:
    events.record(session, "SpareRemoved", f"The spare {name} has left, as no roll needs it any more.", node=name)

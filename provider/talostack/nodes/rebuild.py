"""What an update does in the cluster before and after it replaces a dead node's server."""

import time
from dataclasses import dataclass

from talostack.errors import TalostackError
from talostack.nodes import consent, events, leave, pacing, repair_records
from talostack.nodes.session import NodeEdit, Session
from talostack.nodes.tasks import OneOffTask, Target
from talostack.nodes.waiting import NotYet
from talostack.plan import holds, rebuilds, repairs
from talostack.plan.observed import KubeNode
from talostack.plan.stored import REPAIRS

_KEPT = "Its server is kept. Run the update again to see the new plan."


@dataclass(frozen=True)
class DeadNode:
    target: Target
    server: str
    why: str
    is_gone: bool
    is_fenced: bool


@dataclass(frozen=True, repr=False)
class StartTask(OneOffTask):
    nodes: list[DeadNode]
    backs_off: bool
    """Whether `repair` is declared. Otherwise only a record that exists counts the attempts."""


def start(session: Session, task: StartTask) -> None:
    """The step before the servers are replaced. It checks again, as a backup may have taken long since the plan."""
    for node in task.nodes:
        _require_dead(session, node)
    for node in task.nodes:
        session.require_lease()
        _record(session, node, task.backs_off)
        # etcd takes no new member beside a dead one, so all of those leave before any server boots.
        if node.target.control_plane:
            leave.drop_dead_member(session, node.target)
    session.close()


def _require_dead(session: Session, dead: DeadNode) -> None:
    name, address = dead.target.name, dead.target.address

    def is_silent() -> None:
        # Nova also reports a server as deleted when it cannot reach its host, where the node may still run.
        if (node := session.kubernetes.node(name)) and node.ready is not None:
            raise NotYet("Kubernetes still counts on its kubelet", f"The node may still be running. {_KEPT}")

    session.until(f"{name} to fall silent", is_silent)
    if session.talos.machines([address]):
        raise TalostackError(f"{name} is not rebuilt, as it answers again. {_KEPT}")
    if reason := holds.why_held(False, (), session.brake(), pacing.now()):
        raise TalostackError(f"{name} is not rebuilt, as {reason}.")
    record = repairs.decode(session.retry("the Kubernetes API", session.kubernetes.cluster_annotations)).get(name)
    if dead.is_fenced and not (record and record.condemns(dead.server)):
        raise TalostackError(f"{name} is not rebuilt, as its repair was called off. {_KEPT}")
    if not dead.is_gone:
        consent.require(session, name, wipes=True)


def _record(session: Session, dead: DeadNode, backs_off: bool) -> None:
    def count(record: repairs.RepairRecord | None) -> repairs.RepairRecord | None:
        return rebuilds.attempted(record, dead.server, dead.why, time.time()) if record or backs_off else None

    name = dead.target.name
    repair_records.edit(session, name, count)
    session.log(f"rebuilding {name}")
    events.record(session, "Rebuilding", f"{name} gets a new server, as {dead.why}.", node=name)


def forget_repairs(session: Session) -> None:
    """Drops the repairs that a restore has brought back. A server may have run again since, and be off by choice."""
    session.retry("the Kubernetes API", lambda: session.kubernetes.edit_cluster_annotation(REPAIRS, lambda _: None))
    for node in session.retry("the Nodes", session.kubernetes.nodes).values():
        if any(map(repairs.is_our_taint, node.taints)):
            return_to_service(session, node.name)


def return_to_service(session: Session, name: str) -> None:
    """Removes the taint that a repair has set. Kubernetes would keep deleting the pods of the new server."""

    def edit(node: KubeNode) -> NodeEdit:
        others = [each for each in node.taints if not repairs.is_our_taint(each)]
        return {"spec": {"taints": others}} if len(others) < len(node.taints) else {}, {}

    session.edit_node(name, edit)

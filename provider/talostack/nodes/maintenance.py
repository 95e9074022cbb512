"""Cordons and drains a node when that is safe, and uncordons it."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator

from talostack.errors import TalostackError
from talostack.nodes import awaited_pods, consent, health, run_socket
from talostack.nodes.drain import drain
from talostack.nodes.session import NodeEdit, Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet
from talostack.plan import safety
from talostack.plan.observed import KubeNode
from talostack.plan.stored import AWAITED, CORDONED, FOUND_CORDONED, MAINTENANCE

# Seconds. Less than etcd itself takes to notice a lost member.
_STILL_FRESH = 1
# The provider keeps a topic with this prefix for each node that the run has cordoned.
# It cannot ask the cluster, whose API may be down when the run ends.
CORDON_TOPIC = "cordoned "
UNSAFE = "Nothing was done to it. Bring the other node back, or replace it by raising its generation in nodeOverrides."


def cordon_and_drain(
    session: Session, target: Target, timeout: float | None = None, etcd_gate: Callable[[], None] | None = None
) -> None:
    """Checks consent, quorum and availability, then cordons and drains. So no flag of Pulumi's can skip a check."""

    gate, what = etcd_gate or (lambda: _can_stop(session, target)), _safe_moment(target)

    def claim() -> None:
        gate()
        session.require_lease()
        _claim(session, target)

    consent.require(session, target.name)
    session.until(what, claim, timeout or session.deadlines.safe)
    with uncordoned_on_failure(session, target):
        began = time.monotonic()
        drain(session, target.name)
        awaited_pods.record(session, target.name)
        # A drain can take minutes, in which another member may have failed.
        if time.monotonic() - began > _STILL_FRESH:
            session.until(what, gate, timeout or session.deadlines.safe)
            session.require_lease()


def check_quorum_again(session: Session, target: Target) -> None:
    """Checks quorum just before a reboot, because each call since the drain may have taken minutes."""
    session.until(_safe_moment(target), lambda: _can_stop(session, target), session.deadlines.safe)
    session.require_lease()


def _safe_moment(target: Target) -> str:
    return f"a safe moment to take {target.name} down"


def _can_stop(session: Session, target: Target) -> None:
    if target.control_plane and (reason := safety.why_not_stop(target.name, *session.etcd())):
        raise NotYet(reason, UNSAFE)


def _claim(session: Session, target: Target) -> None:
    """Cordons the node, and checks again. Of two steps that do so at once, one sees the other, so no lock is needed."""
    node, limits = session.kubernetes.node(target.name), session.limits
    if node is None:
        return

    def objection() -> str | None:
        return safety.why_not_cordon(node, session.staying_nodes(), limits.workers, limits.has_cni)

    if not node.maintenance and (reason := objection()):
        raise NotYet(reason, UNSAFE)
    if not (node.maintenance and node.unschedulable):
        mark = FOUND_CORDONED if node.unschedulable else CORDONED
        session.kubernetes.patch_node(node, {"spec": {"unschedulable": True}}, {MAINTENANCE: mark})
    if node.maintenance == CORDONED or not node.unschedulable:
        run_socket.mark(CORDON_TOPIC + target.name)
    # Check an existing cordon too: its reply may have been lost, or its run killed, before this check.
    if reason := session.retry("the Kubernetes API", objection):
        uncordon(session, target)
        raise NotYet(reason, UNSAFE)


def uncordon(session: Session, target: Target) -> None:
    """Lifts Talostack's own cordon, and no one else's."""

    def edit(node: KubeNode) -> NodeEdit:
        patch = {"spec": {"unschedulable": None}} if node.maintenance == CORDONED else {}
        return patch, {MAINTENANCE: None, AWAITED: None} if node.maintenance else {}

    session.edit_node(target.name, edit)
    run_socket.take(CORDON_TOPIC + target.name)


def uncordon_leftovers(session: Session, worth_waiting_for: Collection[str] = ()) -> None:
    """Uncordons the nodes that a killed run left cordoned, which would block every other node's drain."""
    for node in session.retry("the Kubernetes API", session.staying_nodes):
        if node.maintenance and node.address and (node.ready or node.name in worth_waiting_for):
            target = Target.of(node, node.address)
            health.wait_until_reachable(session, target)
            health.wait_until_serving(session, target)
            uncordon(session, target)


@contextlib.contextmanager
def uncordoned_on_failure(session: Session, target: Target) -> Iterator[None]:
    try:
        yield
    except TalostackError:
        with contextlib.suppress(TalostackError):
            uncordon(session, target)
        raise


def forfeit_leadership(session: Session, target: Target) -> None:
    """Moves etcd's leadership off the node. A leader that vanishes stalls every write until the others notice."""
    talos, address = session.talos, target.address
    leads = target.control_plane and any(talos.healthy_voters([address]).values())
    if leads and len(session.retry("etcd's members", session.members)) > 1:
        session.retry(f"{target.name} to forfeit etcd's leadership", lambda: talos.forfeit_leadership(address))


def cordon_warning() -> str | None:
    """Returns a message that names the nodes which this run has cordoned, and not uncordoned."""
    topics = (topic for topic in list(run_socket.published) if topic.startswith(CORDON_TOPIC))
    names = sorted(topic.removeprefix(CORDON_TOPIC) for topic in topics)
    message = f"This run left nodes cordoned: {', '.join(names)}. The next update uncordons each once it is back."
    return message if names else None

"""Records a node's network pods before it goes down, and waits for them after its boot."""

from talostack.nodes.session import NodeEdit, Session
from talostack.nodes.waiting import NotYet, steadily
from talostack.plan import awaited_pods as policy
from talostack.plan.awaited_pods import Agent, recorded
from talostack.plan.observed import KubeNode
from talostack.plan.stored import AWAITED

# Seconds. Flannel and kube-proxy have no probe, so one that crashes is Ready for a moment after each start.
_STEADY_FOR = 5


def record(session: Session, name: str) -> None:
    """Writes to the Node which DaemonSets on the host's network have to be Ready again after the boot."""
    # While the only node is cordoned, nothing that such a pod may need can start, not even CoreDNS.
    may_be_alone = len(session.endpoints.control_planes) == 1
    if may_be_alone and len(session.retry("the Kubernetes API", session.kubernetes.nodes)) == 1:
        return
    agents = session.retry("the Kubernetes API", lambda: _agents(session, name))

    def edit(node: KubeNode) -> NodeEdit:
        desired = policy.before_going_down(node, agents)
        return {}, {AWAITED: desired.encode()} if desired.starts else {}

    session.edit_node(name, edit)


def wait(session: Session, node: KubeNode) -> None:
    """Waits for the pods that `record` wrote down. `node` is as its kubelet has reported it in this boot."""
    if not (awaited := recorded(node)):
        return
    name = node.name
    if not policy.lacking(awaited, node.boot_id, session.retry("the Kubernetes API", lambda: _agents(session, name))):
        return
    cause = (
        "The node stays cordoned, because that pod was Ready before the node went down. `kubectl describe pod` and "
        f"`kubectl logs` tell why. To skip it, run `kubectl annotate node {name} {AWAITED}-`, and update again."
    )

    def attempt() -> None:
        agents = _agents(session, name)
        present = {each.daemon_set for each in agents}
        # Without a pod here, and with none missing anywhere, a DaemonSet no longer wants this node.
        absent = policy.lacking(awaited, node.boot_id, agents)
        if lacking := [each for each in absent if each in present or session.kubernetes.lacks_pods(*each.split("/"))]:
            raise NotYet(f"no pod of {', '.join(lacking)} has become Ready", cause)

    session.until(f"the network's pods on {name}", steadily(attempt, _STEADY_FOR))


def _agents(session: Session, name: str) -> list[Agent]:
    return [
        Agent(f"{pod.namespace}/{pod.owner.name}", pod.ready and not pod.terminating, pod.started)
        for pod in session.kubernetes.pods_on(name)
        if pod.host_network and pod.owner and pod.owner.kind == "DaemonSet"
    ]

"""Restarting the CNI, kube-proxy and CoreDNS once the API has a new CA, before any node is drained.

Until then they cannot verify the API, so an evicted pod's successor would get no address, no traffic and no name.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from talostack.clients.kubernetes import KubernetesError, Pod
from talostack.machineconfig import credentials
from talostack.nodes.session import Session
from talostack.nodes.waiting import NotYet
from talostack.spec.bundle import KeyPair


def wait_until_published(session: Session, new: KeyPair, namespace: str = "kube-system") -> None:
    def attempt() -> None:
        if not credentials.is_among(new, session.kubernetes.published_authorities(namespace)):
            raise NotYet("kube-root-ca.crt lacks it", "See the controller manager's log with `talosctl logs -k`.")

    session.until("new pods to be given the new CA", attempt)


def restart(session: Session, waves: Sequence[Sequence[str]], new: KeyPair) -> None:
    """Restarts those pods. Each of `waves` names nodes that may be disrupted together."""
    session.log("restarting the network's pods")
    for wave in waves:
        _restart_agents(session, wave, new)
    _restart_dns(session)


def _restart_agents(session: Session, nodes: Sequence[str], new: KeyPair) -> None:
    def agents() -> list[Pod]:
        """Returns the DaemonSets' pods on the host's network, as no label is common to all CNIs."""
        pods = session.kubernetes.pods_on(*nodes)
        return [pod for pod in pods if pod.host_network and pod.owner and pod.owner.kind == "DaemonSet"]

    old = session.retry("the Kubernetes API", agents)
    for namespace in sorted({pod.namespace for pod in old}):
        wait_until_published(session, new, namespace)
    session.require_lease()
    for pod in old:
        session.retry(f"the deletion of the pod {pod}", lambda: _try_to_remove(session.kubernetes.delete_pod, pod))  # noqa: B023
    _wait_for_successors(session, agents, old, gone=old)


def _restart_dns(session: Session) -> None:
    kubernetes = session.kubernetes
    nodes = session.retry("the Kubernetes API", kubernetes.nodes)
    for pod in session.retry("the Kubernetes API", kubernetes.dns_pods):
        # On a cordoned node, its successor may have nowhere to go.
        if not pod.controller or pod.node not in nodes or nodes[pod.node].unschedulable:
            continue
        before = session.retry("the Kubernetes API", kubernetes.dns_pods)
        session.require_lease()
        if session.retry(f"the eviction of the pod {pod}", lambda: _try_to_remove(kubernetes.evict, pod)):  # noqa: B023
            _wait_for_successors(session, kubernetes.dns_pods, before, gone=[pod])


def _try_to_remove(call: Callable[[Pod], None], pod: Pod) -> bool:
    """Returns False if a budget forbids it. The node's drain then handles the pod, and honours forceDrain."""
    try:
        call(pod)
    except KubernetesError as error:
        # With 409, another pod has its name by now.
        if error.status not in (409, 429):
            raise
        return error.status == 409
    return True


def _wait_for_successors(
    session: Session, listing: Callable[[], list[Pod]], before: Sequence[Pod], gone: Sequence[Pod]
) -> None:
    """Waits until as many pods are Ready as before, so that one that was already broken holds nothing up."""

    def serving(pods: Sequence[Pod]) -> Counter[str]:
        ready = (pod for pod in pods if pod.ready and not pod.terminating)
        return Counter(f"{pod.namespace}/{pod.owner.name}" for pod in ready if pod.owner)

    def attempt() -> None:
        ended = {pod.uid for pod in gone}
        if lacking := serving(before) - serving([pod for pod in listing() if pod.uid not in ended]):
            raise NotYet(f"{min(lacking)} has no Ready pod in its place", "`kubectl describe pod` tells why.")

    session.until(f"a successor to {', '.join(map(str, gone))}", attempt)

"""Evicts a node's pods, within their disruption budgets."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from talostack.clients.kubernetes import KubernetesError, Pod
from talostack.errors import TalostackError
from talostack.nodes import consent
from talostack.nodes.session import Session
from talostack.nodes.waiting import NotYet
from talostack.plan import losses
from talostack.plan.losses import Loss

_FORCE = "or set rollout.forceDrain. The node is schedulable again, and has not been touched."


def drain(session: Session, name: str) -> None:
    """Evicts the pods of a cordoned node, and waits for their volumes to detach."""
    session.log(f"draining {name}")
    work, may_detach, what = _Drain(session, name), True, f"the drain of {name}"

    def passes(what: str, attempt: Callable[[], None]) -> bool:
        """Waits for the attempt. If that fails, a forced drain goes on, and any other raises."""
        try:
            session.until(what, attempt, session.deadlines.drain)
        except TalostackError:
            if not session.limits.force_drain:
                raise
            return False
        return True

    def remove_pods(*, only_with_claims: bool) -> None:
        work.only_with_claims = only_with_claims
        if not passes(what, work.evict):
            session.until(f"the forced drain of {name}", work.delete, session.deadlines.drain)

    if session.until(what, lambda: session.kubernetes.attached_volumes(name), session.deadlines.drain):
        # The CSI driver's controller may be among the other pods, with no node to go to, and only it can detach.
        remove_pods(only_with_claims=True)
        may_detach = passes(f"volumes to detach from {name}", work.detached)
    remove_pods(only_with_claims=False)
    if may_detach:
        passes(f"volumes to detach from {name}", work.detached)
    # The volumes may have taken minutes, in which a pod can have come.
    session.until(what, work.nothing_to_lose, session.deadlines.drain)


@dataclass
class _Drain:
    """The state of one drain.

    A pod that tolerates the cordon, as Cilium's operator may, can be replaced on the same node without end. Such a
    replacement stays on the node if its budget allows an eviction.
    """

    session: Session
    name: str
    only_with_claims: bool = False
    _replaced: dict[str | None, set[str]] = field(default_factory=dict)
    """By controller: the pods that it had here when the first of them was evicted."""
    _at_budget: set[str | None] = field(default_factory=set)
    """The controllers whose budget has refused an eviction."""

    def _pods(self) -> list[Pod] | None:
        """Returns the node's pods, or None if its kubelet is unreachable and so would never report one gone."""
        node = self.session.kubernetes.node(self.name)
        return None if node is None or node.ready is None else self.session.kubernetes.pods_on(self.name)

    def _movable(self) -> tuple[list[Pod], list[Loss]]:
        """Returns the pods to evict, and the losses that lack consent. A pod can arrive on a cordoned node."""
        pods = [pod for pod in self._pods() or () if pod.evictable]
        missing = consent.lacking(consent.ended(self.session, pods))
        names = {each.name for each in missing}
        return [pod for pod in pods if losses.pod_name(str(pod)) not in names], missing

    def _due(self, pods: list[Pod]) -> list[Pod]:
        return [pod for pod in pods if pod.claims or not self.only_with_claims]

    def _came_back(self, pod: Pod) -> bool:
        return pod.controller in self._replaced and pod.uid not in self._replaced[pod.controller]

    def _record_removal(self, pod: Pod, pods: list[Pod]) -> None:
        if pod.controller and pod.controller not in self._replaced:
            self._replaced[pod.controller] = {each.uid for each in pods if each.controller == pod.controller}

    def evict(self) -> None:
        (pods, missing), refusals = self._movable(), []
        back = Counter(pod.controller for pod in pods if self._came_back(pod))
        # A dry run tells whether the budget allows one eviction, and says nothing of two.
        crowded = {controller for controller in self._at_budget if back[controller] > 1}
        leaving = [pod for pod in self._due(pods) if not self._came_back(pod) or pod.controller in crowded]
        for pod in (pod for pod in self._due(pods) if not pod.terminating):
            try:
                self.session.kubernetes.evict(pod, dry_run=pod not in leaving)
                self._record_removal(pod, pods)
            except KubernetesError as error:
                self._at_budget.add(pod.controller)
                refusals.append(f"pod {pod}: {error}")
        if refusals:
            raise NotYet("; ".join(refusals[:3]), f"Give the workload more replicas or a looser budget, {_FORCE}")
        if leaving:
            fix = f"Check its finalizers, raise timeouts.drain, {_FORCE}"
            raise NotYet(f"pod {leaving[0]} is still terminating", fix)
        if missing:
            raise consent.objection(self.session, missing)

    def delete(self) -> None:
        pods, missing = self._movable()
        if missing:
            raise consent.objection(self.session, missing)
        # A terminating pod has had the whole drain to end, or can still end during the node's shutdown.
        leaving = [pod for pod in self._due(pods) if not pod.terminating and not self._came_back(pod)]
        for pod in leaving:
            self.session.kubernetes.delete_pod(pod)
            self._record_removal(pod, pods)
        if leaving:
            raise NotYet(f"deleted pod {leaving[0]} in spite of its budget")

    def nothing_to_lose(self) -> None:
        if missing := self._movable()[1]:
            raise consent.objection(self.session, missing)

    def detached(self) -> None:
        """Raises NotYet while a volume is attached. After a quick reboot, its pod would get a Multi-Attach error."""
        kubernetes = self.session.kubernetes
        if not (attached := kubernetes.attached_volumes(self.name)) or (pods := self._pods()) is None:
            return
        staying = (pod for pod in pods if not pod.evictable or self._came_back(pod))
        in_use = {kubernetes.volume_of(pod.namespace, claim) for pod in staying for claim in pod.claims}
        if left := sorted(attached - in_use):
            raise NotYet(f"{', '.join(left)} still attached", f"Check the CSI driver's controller, {_FORCE}")

"""Watches a node's kubelet and etcd start."""

from collections.abc import Mapping

from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet
from talostack.plan import services
from talostack.plan.services import ETCD, KUBELET


class ServiceWatch:
    """Watches during one wait. It restarts a failed kubelet only once, so that a second failure can be read."""

    def __init__(self, session: Session, target: Target) -> None:
        self._session, self._target, self._failure = session, target, ""

    def require(self, name: str) -> None:
        """Raises NotYet unless the service runs."""
        service = self._session.talos.service(self._target.address, name)
        if service.runs:
            return
        if name == KUBELET and service.has_failed and not self._failure:
            restart_kubelet(self._session, self._target)
            self._failure = service.event
        was_restarted = name == KUBELET and self._failure and service.is_preparing
        event = f"restarted after: {self._failure}" if was_restarted else service.event
        raise NotYet(f"the {name} service of {self._target.name} does not run ({event})", services.cause(name, service))

    def explain(self, unmet: Mapping[str, str]) -> None:
        """Raises NotYet where a service's last event says more than the node's own status."""
        if services.is_missed(KUBELET, unmet):
            self.require(KUBELET)
        if services.is_missed(ETCD, unmet) and self._session.talos.service(self._target.address, ETCD).has_failed:
            self.require(ETCD)


def restart_kubelet(session: Session, target: Target) -> None:
    session.log(f"restarting the kubelet of {target.name}")
    session.talos.restart_kubelet(target.address)


def unstick_kubelet(session: Session, target: Target, *, can_pull_now: bool) -> None:
    def attempt() -> None:
        if session.talos.service(target.address, KUBELET).is_stuck(can_pull_now=can_pull_now):
            restart_kubelet(session, target)

    session.retry(f"the Talos API of {target.name}", attempt)

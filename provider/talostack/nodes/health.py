"""Waits for one node to be reachable, to start its services, to join and to serve."""

import contextlib
from collections.abc import Mapping

from talostack.clients.http import HttpError
from talostack.clients.parallel import in_parallel
from talostack.clients.talos import snapshots
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import awaited_pods
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target
from talostack.nodes.waiting import NotYet, steadily
from talostack.plan import diagnosis, safety, services
from talostack.plan.diagnosis import Contact
from talostack.plan.observed import KubeNode
from talostack.plan.services import CRI, ETCD, KUBELET, StaticPods

STEADY_STAGES = ("booting", "running")
_HALF_REMOVED = "If an earlier run began to remove it, raise its generation in nodeOverrides."
RESTORE_ADVICE = "If etcd has lost quorum, or every control plane is gone, `talostack restore` brings a backup back."
_NO_ETCD = (
    "No control plane runs etcd, though this cluster had one. Talostack never starts an empty one in its place. "
    "Run `talostack restore FILE` with a backup. If you have none, destroy the cluster and create it again."
)
POD_CAUSE = "`talosctl logs -k` tells why."
KUBELET_CAUSE = "`talosctl logs kubelet` tells why."
_CNI_CAUSE = "Check the CNI's pod on it, and its image pulls."
_FILES_CAUSE = "One of those settings has a field that Talos cannot read: `talosctl logs controller-runtime` names it."
_ETCD_CAUSE = f"etcd adds a member only while all others are healthy: see `talosctl logs etcd`. {_HALF_REMOVED}"


def wait_until_reachable(session: Session, target: Target) -> None:
    """Waits until the node's API answers, and any upgrade or reboot that an earlier run started has ended."""

    def attempt() -> None:
        try:
            stage = session.talos.status(target.address).stage
        except TalosError as error:
            raise _why_unreachable(session, target, error) from None
        if stage not in STEADY_STAGES:
            raise NotYet(f"it is {stage}", diagnosis.stage_cause(stage, ""))

    session.until(f"the Talos API of {target.name}", attempt)


def wait_for_tailnet_name(session: Session, target: Target, then: str = diagnosis.UPDATE_AGAIN) -> None:
    """Waits until this node's own tailnet name works.

    Calls succeed through any control plane, which would hide a stale name until the others fail.
    """
    if not (session.endpoints.tailnet and target.control_plane):
        return
    name = f"{target.name}.{session.endpoints.tailnet}"

    def attempt() -> None:
        try:
            session.talos.through(name).status(target.address)
        except TalosError as error:
            stale = error.contact in (Contact.UNTRUSTED, Contact.WRONG_NAME)
            state = "it answers with another cluster's certificate" if stale else "no answer"
            within = session.deadlines.safe if stale else None
            raise NotYet(state, diagnosis.tailnet_cause(error.contact, name, then), within=within) from None

    session.until(f"the tailnet name {name}", attempt)


def _why_unreachable(session: Session, target: Target, error: TalosError) -> NotYet:
    contact, proxied = error.contact, not target.control_plane or len(session.endpoints.control_planes) > 1
    if contact is Contact.UNREACHABLE and proxied:
        try:
            session.ask_control_plane(session.talos.status, avoid=target.address)
        except TalosError as other:
            proxied = other.contact is not Contact.UNREACHABLE
    cause = diagnosis.talos_cause(contact, target.name, proxied, target.source)
    if contact is Contact.UNREACHABLE and not target.traits.boots_quickly:
        # Firmware and an installation, or a pod's volume and image, take as long as any other stage.
        return NotYet("no answer", cause)
    if contact is Contact.UNREACHABLE:
        state = "no answer" if proxied else f"no answer (is this machine in {target.traits.allowlists['talos']}?)"
        return NotYet(state, cause, within=session.deadlines.reach)
    return NotYet(str(error), cause)


def require_etcd(session: Session, target: Target) -> None:
    """Raises unless a control plane has etcd's data. If all were rebuilt, they would wait for each other for ever."""

    def holds_data(address: str) -> bool | None:
        with contextlib.suppress(TalosError):
            return not snapshots.is_blank(session.talos, address)
        return None

    def attempt() -> None:
        if holds_data(target.address):
            return
        found = in_parallel(holds_data, session.endpoints.control_planes)
        if set(found) == {False}:
            raise TalostackError(_NO_ETCD)
        if not any(found):
            raise NotYet("no control plane that answers has its data", RESTORE_ADVICE)

    session.until("etcd", attempt)


def wait_for_api(session: Session) -> None:
    def attempt() -> None:
        try:
            session.kubernetes.check_ready()
        except HttpError as error:
            # By now a control plane holds the address within seconds, and at least refuses the connection.
            within = session.deadlines.reach if error.contact is Contact.UNREACHABLE else None
            raise NotYet(str(error), diagnosis.kubernetes_cause(error.contact), within=within) from None

    session.until("the Kubernetes API", attempt)


def wait_for_clock(session: Session, target: Target) -> None:
    def attempt() -> None:
        if not session.talos.clock_in_sync(target.address):
            raise NotYet("time is not in sync", diagnosis.CLOCK_CAUSE)

    session.until(f"the clock of {target.name}", attempt)


def wait_until_serving(session: Session, target: Target) -> None:
    """Waits for Talos's stage `running`, a Node that is Ready on this boot, and on a control plane a vote in etcd."""
    watch = ServiceWatch(session, target)

    def attempt() -> KubeNode:
        status, has_cni = session.talos.status(target.address), session.limits.has_cni
        if "time" in status.unmet:
            raise NotYet("time is not in sync", diagnosis.CLOCK_CAUSE)
        watch.explain(status.unmet)
        if "etcd" in status.unmet.get("services", ""):
            raise NotYet("its etcd is not healthy", _ETCD_CAUSE)
        ready_expected = has_cni or safety.expects_ready(session.staying_nodes(), has_cni)
        if (node := session.kubernetes.node(target.name)) is None:
            raise NotYet("its kubelet has not registered", f"{KUBELET_CAUSE} {_HALF_REMOVED}")
        if not safety.serving(node, ready_expected):
            raise NotYet(f"it is not Ready ({node.not_ready_because})", _CNI_CAUSE)
        unmet = "; ".join(f"{key}: {why}" for key, why in status.unmet.items() if ready_expected or key != "nodeReady")
        if status.stage != "running" or unmet:
            raise NotYet(f"it is {status.stage} ({unmet or 'not ready'})", diagnosis.stage_cause(status.stage, unmet))
        # A Node stays Ready for most of a minute after its machine went down.
        if node.boot_id and node.boot_id != session.talos.boot_id(target.address):
            raise NotYet("its kubelet has not reported since the boot", KUBELET_CAUSE)
        if target.control_plane and not session.talos.healthy_voters([target.address]):
            raise NotYet("it does not vote in etcd", _ETCD_CAUSE)
        return node

    awaited_pods.wait(session, session.until(f"{target.name} to serve", attempt))


def wait_for_static_pods(
    session: Session, target: Target, config: MachineConfig, steady_for: float = 0, before: StaticPods | None = None
) -> None:
    """Waits until the static pods run the new config. An old pod stays Ready until the kubelet next fetches them.

    `before` is their state from before the config was applied.
    """

    def attempt() -> None:
        pods = sound_static_pods(session, target, before)
        for component in (each for each in pods.configs if not config.is_disabled(each)):
            if not pods.runs_with(component, session.kubernetes.ready_pod_versions(component, target.name)):
                raise NotYet(f"{component} is not Ready with the new config", POD_CAUSE)

    session.until(f"the control plane on {target.name}", steadily(attempt, steady_for))


def sound_static_pods(session: Session, target: Target, before: StaticPods | None = None) -> StaticPods:
    """Returns the static pods, or raises NotYet with a short deadline if the API server is broken.

    The node may hold the API's address, and Talos does not move that away from a broken API server.
    """
    pods = session.talos.static_pods(target.address)
    if before and pods.lacks_files(before):
        state = "Talos has not written the admission, audit, authorization and scheduler settings"
        raise NotYet(state, _FILES_CAUSE, within=session.deadlines.safe)
    if pods.api_server and pods.api_server.keeps_exiting:
        raise NotYet("its API server keeps exiting", POD_CAUSE, within=session.deadlines.reach)
    return pods


def wait_for_kubelet(session: Session, target: Target) -> None:
    """Waits for the kubelet's first health check. Until then, Talos's status passes it and the Node stays Ready."""

    def attempt() -> None:
        if not session.talos.is_healthy(target.address, "kubelet"):
            raise NotYet("it is not healthy", KUBELET_CAUSE)

    session.until(f"the kubelet of {target.name}", attempt)


def wait_for_containerd(session: Session, target: Target) -> None:
    """Waits until containerd serves again. A Node stays Ready for half a minute without it."""
    cause = "`talosctl logs cri` tells why."

    def attempt() -> None:
        if not session.talos.is_healthy(target.address, CRI):
            raise NotYet("it is not healthy", cause)
        try:
            session.talos.check_cri(target.address)
        except TalosError as error:
            raise NotYet(f"it does not serve the kubelet ({error})", cause) from None

    session.until(f"containerd on {target.name}", attempt, session.deadlines.reach)


def wait_for_heartbeat(session: Session, target: Target) -> None:
    """Waits for the kubelet to renew its lease. A Node stays Ready for most of a minute after a lockout."""
    last = session.retry("the Kubernetes API", lambda: session.kubernetes.heartbeat(target.name))

    def attempt() -> None:
        if session.kubernetes.heartbeat(target.name) == last:
            raise NotYet("it has not renewed its lease", KUBELET_CAUSE)

    session.until(f"the kubelet of {target.name}", attempt)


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
            _restart_kubelet(self._session, self._target)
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


def _restart_kubelet(session: Session, target: Target) -> None:
    session.log(f"restarting the kubelet of {target.name}")
    session.talos.restart_kubelet(target.address)


def unstick_kubelet(session: Session, target: Target, *, can_pull_now: bool) -> None:
    def attempt() -> None:
        if session.talos.service(target.address, KUBELET).is_stuck(can_pull_now=can_pull_now):
            _restart_kubelet(session, target)

    session.retry(f"the Talos API of {target.name}", attempt)

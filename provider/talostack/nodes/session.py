"""A step's connection to its cluster."""

import contextlib
import functools
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from talostack.clients.kubernetes import Kubernetes, KubernetesError
from talostack.clients.rbac import RbacClient
from talostack.clients.talos.api import Talos
from talostack.clients.talos.talosctl import Talosctl, TalosError
from talostack.errors import TalostackError
from talostack.machineconfig import credentials, trust
from talostack.machineconfig.labels import POOL
from talostack.nodes import lease, waiting
from talostack.nodes.tasks import Access
from talostack.plan import observed, serial
from talostack.plan.diagnosis import Contact
from talostack.plan.observed import KubeNode, Member
from talostack.plan.stored import BRAKE, REVISION
from talostack.spec.bundle import KeyPair

T = TypeVar("T")

# Longer than any one step, and it never leaves memory.
_CERTIFICATE_LIFETIME = timedelta(days=3)

NodeEdit = tuple[dict[str, Any], dict[str, str | None]]


class Session:
    def __init__(self, access: Access, log: waiting.Log) -> None:
        self.access, self.log, self.deadlines = access, log, access.settings.limits.deadlines
        self.endpoints, self.limits, self.run = access.settings.endpoints, access.settings.limits, access.settings.run
        self._control_planes = list(self.endpoints.control_planes)

    @functools.cached_property
    def talos(self) -> Talos:
        ca = self.access.talos_ca
        client = self.access.client or credentials.talos_client(ca, datetime.now(UTC), _CERTIFICATE_LIFETIME)
        roots = trust.join_pems([ca.crt, *self.access.also_trusted])
        config = credentials.talosconfig(self.access.cluster, roots, client, self.endpoints.talos, ())
        return Talos(Talosctl.suiting(self.endpoints.talos_version), config)

    @functools.cached_property
    def kubernetes_login(self) -> tuple[str, KeyPair]:
        return self.ask_control_plane(self.talos.kubernetes_login)

    @functools.cached_property
    def kubernetes(self) -> Kubernetes:
        urls = self.endpoints.kubernetes_urls
        return Kubernetes(urls, *self.kubernetes_login, owner=self.endpoints.owner, renew=self._log_in_again)

    @functools.cached_property
    def rbac(self) -> RbacClient:
        return RbacClient(self.endpoints.kubernetes_urls, *self.kubernetes_login, renew=self._log_in_again)

    def _log_in_again(self) -> tuple[str, KeyPair] | None:
        try:
            self.kubernetes_login = self.ask_control_plane(self.talos.kubernetes_login)
        except TalosError:
            return None
        return self.kubernetes_login

    def warm_up(self) -> None:
        """Logs in to Kubernetes early. If that fails, the first real call tries again and says why."""
        with contextlib.suppress(TalostackError):
            _ = self.kubernetes

    def until(self, what: str, attempt: Callable[[], T], seconds: float | None = None) -> T:
        return waiting.until(self.log, what, seconds or self.deadlines.node, attempt)

    def retry(self, what: str, attempt: Callable[[], T]) -> T:
        """Retries a call that should work at once, but fails while the API's address moves."""
        return self.until(what, attempt, self.deadlines.reach)

    def ask_control_plane(self, ask: Callable[[str], T], avoid: str | None = None) -> T:
        """Asks each control plane in turn until one answers. Later calls ask the failed ones last."""
        failure = TalosError("no other control plane is declared")
        for address in [each for each in self._control_planes if each != avoid]:
            try:
                return ask(address)
            except TalosError as error:
                failure = error
                self._control_planes = sorted(self._control_planes, key=address.__eq__)
        raise failure

    def members(self, avoid: str | None = None) -> tuple[Member, ...]:
        return observed.by_node_name(self.ask_control_plane(self.talos.members, avoid), self.endpoints.full_names)

    def etcd(self, avoid: str | None = None) -> tuple[tuple[Member, ...], set[str]]:
        """Returns etcd's members, and the ids of those that report themselves healthy."""
        members = self.members(avoid)
        return members, set(self.talos.healthy_voters([member.address for member in members]))

    def node(self, name: str) -> KubeNode | None:
        return self.retry("the Kubernetes API", lambda: self.kubernetes.node(name))

    def staying_nodes(self) -> list[KubeNode]:
        """Returns the nodes that are not leaving. One that is being rebuilt has no Node, and counts as unavailable."""
        absent = {
            name: KubeNode(name, None, role, ready=None, labels={POOL: self.run.pools.get(name, "")})
            for name, role in self.run.expected.items()
        }
        ours = {name: node for name, node in self.kubernetes.nodes().items() if node.ours}
        return [node for name, node in (absent | ours).items() if name not in self.run.leaving]

    def edit_node(self, name: str, edit: Callable[[KubeNode], NodeEdit]) -> None:
        """Patches a Node. `edit` returns a merge patch and annotations, and runs again if the Node changes."""

        def attempt() -> None:
            if (node := self.kubernetes.node(name)) and any(change := edit(node)):
                # Even an uncordon needs the lease, as the run that has it now may rely on the cordon.
                self.require_lease()
                self.kubernetes.patch_node(node, *change)

        self.retry(f"an update of the Node {name}", attempt)

    def require_lease(self) -> None:
        """Raises if this run has lost the cluster to another."""
        lease.require(self.access, lambda: self.kubernetes)

    def brake(self) -> str | None:
        return self.retry("the Kubernetes API", lambda: self.kubernetes.cluster_annotations().get(BRAKE))

    def close(self) -> None:
        """Changes the cluster's revision, so that a step runs again if the same drift returns."""
        self.retry("the Kubernetes API", self.renew_revision)

    def renew_revision(self) -> None:
        self.kubernetes.annotate_cluster(REVISION, secrets.token_hex(4))


def accepted_access(access: Access, cas: Sequence[KeyPair]) -> Access:
    """Returns the access with the newest Talos CA that the control planes accept. It trusts no older one then."""
    *older, newest = cas
    every, preferred = [each.crt for each in cas], replace(access, talos_ca=newest, also_trusted=[])
    if not older:
        return preferred
    for candidate in (preferred, *(replace(access, talos_ca=each, also_trusted=every) for each in reversed(older))):
        session = Session(candidate, lambda _: None)
        try:
            session.ask_control_plane(session.talos.status)
            return candidate
        except TalosError as error:
            if error.contact is Contact.UNREACHABLE:
                break
    return preferred


def kubernetes_as_admin(urls: Sequence[str], ca: KeyPair) -> Kubernetes:
    """Signs its own admin certificate, and so needs no call to Talos."""
    now, group = datetime.now(UTC), credentials.KUBERNETES_ADMINS
    admin = credentials.kubernetes_client(ca, now, _CERTIFICATE_LIFETIME, group, "admin")
    return Kubernetes(urls, ca.crt, admin)


def reach_kubernetes(access: Access, talos_cas: Sequence[KeyPair], kubernetes_ca: KeyPair | None) -> Kubernetes:
    """Connects by either CA, so that it works when the other has been rotated. A WorkerPool has neither key."""
    is_foreign = False
    if kubernetes_ca:
        direct = kubernetes_as_admin(access.settings.endpoints.kubernetes_urls, kubernetes_ca)
        try:
            direct.cluster_uid()
            return direct
        except TalostackError as error:
            is_foreign = _is_foreign(error)
            if not (is_foreign or (isinstance(error, KubernetesError) and error.status == 401)):
                raise
    try:
        return Session(accepted_access(access, talos_cas or [access.talos_ca]), lambda _: None).kubernetes
    except TalosError as error:
        # A machine in maintenance mode has a foreign certificate too, but serves no Kubernetes.
        if is_foreign and _is_foreign(error):
            raise serial.unknown_cas() from None
        raise


def _is_foreign(error: TalostackError) -> bool:
    is_a_clock = re.search("expired|not yet valid", str(error))
    return waiting.contact_of(error) is Contact.UNTRUSTED and not is_a_clock

"""A small client for the Kubernetes API."""

import base64
import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, urlencode

import urllib3

from talostack.clients import http, tls
from talostack.codec import BadRecord
from talostack.machineconfig.labels import OWNER, ROLE
from talostack.plan.lease import DURATION, Holder
from talostack.plan.local_volumes import Requirement, Volume
from talostack.plan.observed import KubeNode
from talostack.plan.stored import AWAITED, MAINTENANCE, RECORD, RESTARTED_FOR, RUN, Record
from talostack.spec.bundle import KeyPair
from talostack.spec.documents import dig

_TIMEOUT = urllib3.Timeout(connect=5, read=15)
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_OUR_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
_SYSTEM = "/api/v1/namespaces/kube-system"
_NO_SPACE = " (etcd is full, and has raised its alarm NOSPACE)"
# In place of a method: the PATCH of a server-side apply.
APPLY = "APPLY"


class KubernetesError(http.ApiError):
    """A refusal by the Kubernetes API."""


@dataclass(frozen=True)
class Owner:
    group: str
    kind: str
    name: str


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    uid: str
    controller: str | None
    """The uid of the controller that would replace the pod."""
    evictable: bool
    """False for a DaemonSet's pod, a static pod and a finished pod."""
    terminating: bool
    claims: tuple[str, ...]
    node: str
    owner: Owner | None
    """Its controller."""
    ready: bool
    host_network: bool
    started: str = ""
    """When the first of its running containers started."""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Secret:
    namespace: str
    name: str
    token: str = field(default="", repr=False)
    """Only for a service account's Secret."""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Kubernetes:
    def __init__(
        self,
        urls: Sequence[str],
        ca: str,
        client: KeyPair,
        owner: str = "",
        renew: Callable[[], tuple[str, KeyPair] | None] = lambda: None,
    ) -> None:
        """Connects through any of the URLs. `owner` is the id of the calling WorkerPool, if the caller is one.

        `renew` returns a new CA and certificate once these are refused, because a long step may outlive them.
        """
        self._urls, self._owner, self._renew = list(urls), owner, renew
        self._date = ""
        self._log_in(ca, client)

    def _log_in(self, ca: str, client: KeyPair) -> None:
        context = tls.mutual(ca, client)
        self._pools = {url: http.pool_for(url, context) for url in self._urls}

    @property
    def url(self) -> str:
        return self._urls[0]

    @property
    def time(self) -> float:
        """The API server's clock at its last reply, in seconds since 1970. Ours, if that reply had no date."""
        try:
            return parsedate_to_datetime(self._date).timestamp()
        except ValueError:
            return time.time()

    def _call(self, method: str, path: str, body: Any = None) -> Any:
        try:
            return self._send_to_any(method, path, body)
        except KubernetesError as error:
            if error.status != 401 or not (login := self._renew()):
                raise
        self._log_in(*login)
        return self._send_to_any(method, path, body)

    def _send_to_any(self, method: str, path: str, body: Any) -> Any:
        """Sends a request. A server that fails moves to the end of the list, and only a read is retried on the next."""
        candidates = self._urls if method == "GET" else self._urls[:1]
        for url in candidates:
            try:
                return self._send(url, method, path, body)
            except (http.HttpError, KubernetesError) as error:
                if isinstance(error, KubernetesError) and error.status < 500:
                    raise
                self._urls, failure = sorted(self._urls, key=url.__eq__), error
        raise failure

    def _send(self, url: str, method: str, path: str, body: Any) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        method, kind = ("PATCH", "application/apply-patch+yaml") if method == APPLY else (method, kind)
        data = None if body is None else json.dumps(body)
        with http.failing_as(f"the Kubernetes API at {url}"):
            response = self._pools[url].request(
                method, url + path, body=data, headers={"Content-Type": kind}, retries=False, timeout=_TIMEOUT
            )
        self._date = response.headers.get("Date", "")
        answer = response.json() if response.data.startswith(b"{") else {}
        if response.status >= 300:
            causes = [cause.get("message", "") for cause in dig(answer, "details", "causes") or []]
            message = " ".join([answer.get("message", f"{path} answers {response.status}"), *causes])
            raise KubernetesError(
                response.status, message + _NO_SPACE if "database space exceeded" in message else message
            )
        return answer

    def _unless_gone(self, method: str, path: str, body: Any = None) -> Any:
        with http.ignoring(404):
            return self._call(method, path, body)
        return None

    def _list(self, path: str, **query: str) -> Iterator[Any]:
        more: str | None = ""
        while more is not None:
            page = self._call("GET", f"{path}?{urlencode({'limit': 500, **query, 'continue': more})}")
            yield from page["items"]
            more = page["metadata"].get("continue") or None

    def _collection(self, manifest: dict[str, Any]) -> str | None:
        """Returns the path of the objects of the manifest's kind and namespace, or None if there is no such kind."""
        version, kind = str(manifest["apiVersion"]), manifest["kind"]
        scope = f"/namespaces/{quote(str(manifest['metadata'].get('namespace') or 'default'), '')}"
        for each in self._call("GET", api_root(version))["resources"]:
            if each["kind"] == kind and "/" not in each["name"]:
                return f"{api_root(version)}{scope if each['namespaced'] else ''}/{each['name']}"
        return None

    def check_ready(self) -> None:
        self._call("GET", "/readyz")

    def nodes(self) -> dict[str, KubeNode]:
        return {item["metadata"]["name"]: _node(item, self._owner) for item in self._list("/api/v1/nodes")}

    def node(self, name: str) -> KubeNode | None:
        found = self._unless_gone("GET", f"/api/v1/nodes/{quote(name)}")
        return _node(found, self._owner) if found else None

    def patch_node(self, node: KubeNode, patch: dict[str, Any], annotations: dict[str, str | None]) -> None:
        """Patches the Node. Fails with 409 if the Node has changed since it was read."""
        metadata = patch.get("metadata", {}) | {"annotations": annotations, "resourceVersion": node.resource_version}
        self._call("PATCH", f"/api/v1/nodes/{quote(node.name)}", patch | {"metadata": metadata})

    def delete_node(self, name: str) -> None:
        self._unless_gone("DELETE", f"/api/v1/nodes/{quote(name)}")

    def cluster_annotations(self) -> dict[str, str]:
        return dict(self._call("GET", _SYSTEM)["metadata"].get("annotations", {}))

    def cluster_uid(self) -> str:
        return str(self._call("GET", _SYSTEM)["metadata"]["uid"])

    def annotate_cluster(self, key: str, value: str | None) -> None:
        """Annotates kube-system through its status, which works while a namespace webhook such as Rancher's is down."""
        self._call("PATCH", f"{_SYSTEM}/status", {"metadata": {"annotations": {key: value}}})

    def edit_cluster_annotation(self, key: str, edit: Callable[[dict[str, str]], str | None]) -> None:
        """Sets the annotation to what `edit` makes of all. Fails with 409 if kube-system changes meanwhile."""
        metadata = self._call("GET", _SYSTEM)["metadata"]
        if (value := edit(annotations := metadata.get("annotations", {}))) != annotations.get(key):
            changed = {"annotations": {key: value}, "resourceVersion": metadata["resourceVersion"]}
            self._call("PATCH", f"{_SYSTEM}/status", {"metadata": changed})

    def create_event(self, event: dict[str, Any]) -> None:
        """Creates an Event in the namespace `default`, which has those of all objects that are in no namespace."""
        self._call("POST", "/api/v1/namespaces/default/events", event)

    def lease(self, name: str) -> Holder | None:
        if not (found := self._unless_gone("GET", f"{_OUR_LEASES}/{quote(name)}")):
            return None
        annotations = found["metadata"].get("annotations", {})
        return Holder(
            token=annotations.get(RUN, ""),
            identity=dig(found, "spec", "holderIdentity") or "unknown",
            since=dig(found, "spec", "acquireTime") or "an unknown time",
            seconds=dig(found, "spec", "leaseDurationSeconds") or DURATION,
            version=found["metadata"]["resourceVersion"],
        )

    def write_lease(self, name: str, holder: Holder, over: Holder | None) -> None:
        """Writes the Lease. Fails with 404 or 409 if it has changed since `over` was read."""
        metadata = {"name": name, "annotations": {RUN: holder.token}}
        spec = {
            "holderIdentity": holder.identity,
            "leaseDurationSeconds": holder.seconds,
            "acquireTime": holder.since,
            "renewTime": micro_time(),
        }
        if over:
            metadata["resourceVersion"] = over.version
            self._call("PATCH", f"{_OUR_LEASES}/{quote(name)}", {"metadata": metadata, "spec": spec})
        else:
            self._call("POST", _OUR_LEASES, {"metadata": metadata, "spec": spec})

    def delete_lease(self, name: str, found: Holder) -> None:
        only = {"preconditions": {"resourceVersion": found.version}}
        self._unless_gone("DELETE", f"{_OUR_LEASES}/{quote(name)}", only)

    def pods_on(self, *nodes: str) -> list[Pod]:
        """Returns the nodes' pods from one listing, because the API server may read every pod for each listing."""
        desired = set(nodes)
        selector = f"spec.nodeName={nodes[0]}" if len(nodes) == 1 else "spec.nodeName!="
        pods = map(_pod, self._list("/api/v1/pods", fieldSelector=selector) if nodes else ())
        return [pod for pod in pods if pod.node in desired]

    def dns_pods(self) -> list[Pod]:
        return list(map(_pod, self._list(f"{_SYSTEM}/pods", labelSelector="k8s-app=kube-dns")))

    def lacks_pods(self, namespace: str, daemon_set: str) -> bool:
        """Returns whether the DaemonSet exists and lacks a Ready pod on some node."""
        found = self._unless_gone("GET", f"/apis/apps/v1/namespaces/{quote(namespace)}/daemonsets/{quote(daemon_set)}")
        return bool(dig(found, "status", "numberUnavailable"))

    def job(self, namespace: str, name: str) -> dict[str, Any] | None:
        path = f"/apis/batch/v1/namespaces/{quote(namespace)}/jobs/{quote(name)}"
        found: dict[str, Any] | None = self._unless_gone("GET", path)
        return found

    def kinds_in(self, group: str) -> set[str] | None:
        """Returns the kinds that an API group serves, or None if the group's own API server is down."""
        path = f"/apis/{quote(group, safe='')}"
        with http.ignoring(503):
            versions = dig(self._unless_gone("GET", path), "versions") or ()
            served = [self._unless_gone("GET", f"{path}/{quote(each['version'])}") for each in versions]
            return {resource["kind"] for each in served for resource in dig(each, "resources") or ()}
        return None

    def volumes(self) -> list[Volume]:
        """Returns the PersistentVolumes whose data is still claimed or retained."""
        claimed = [item for item in self._list("/api/v1/persistentvolumes") if "claimRef" in item["spec"]]
        claims = self._list("/api/v1/persistentvolumeclaims") if claimed else ()
        lasting = {dig(claim, "spec", "volumeName") for claim in claims if _outlives_pod(claim["metadata"])}
        return [_volume(item) for item in claimed if item["metadata"]["name"] in lasting or _is_retained(item)]

    def ready_pod_versions(self, component: str, node: str) -> dict[str, str]:
        """Returns the versions of a static pod's `config`, `config-file` and `secrets`, if the pod is Ready."""
        pod = self._unless_gone("GET", f"{_SYSTEM}/pods/{quote(f'{component}-{node}')}")
        annotations = (dig(pod, "metadata", "annotations") or {}) if _is_ready(pod) else {}
        return {
            found[1]: text
            for key, text in annotations.items()
            if (found := re.fullmatch("talos.dev/(.+)-version", key))
        }

    def heartbeat(self, node: str) -> str | None:
        lease = self._unless_gone("GET", f"{_LEASES}/{quote(node)}")
        renewed: str | None = dig(lease, "spec", "renewTime")
        return renewed

    def published_authorities(self, namespace: str) -> str:
        """Returns the CAs that a new pod in the namespace gets."""
        path = f"/api/v1/namespaces/{quote(namespace)}/configmaps/kube-root-ca.crt"
        return str(dig(self._unless_gone("GET", path), "data", "ca.crt") or "")

    def edit_system_config(self, name: str, entry: str, edit: Callable[[str], str]) -> None:
        """Edits an entry of a ConfigMap in kube-system, if it exists. Fails with 409 if that changes meanwhile."""
        found = self._unless_gone("GET", path := f"{_SYSTEM}/configmaps/{quote(name)}")
        if (text := dig(found, "data", entry)) and (edited := edit(text)) != text:
            metadata = {"resourceVersion": found["metadata"]["resourceVersion"]}
            self._call("PATCH", path, {"metadata": metadata, "data": {entry: edited}})

    def all_secrets(self) -> list[Secret]:
        """Lists every Secret. The pages are short, as each Secret may have a megabyte."""
        return [_secret(item) for item in self._list("/api/v1/secrets", limit="50")]

    def token_secrets(self) -> list[Secret]:
        found = self._list("/api/v1/secrets", fieldSelector="type=kubernetes.io/service-account-token")
        return [_secret(item, dig(item, "data", "token") or "") for item in found]

    def rewrite_secret(self, secret: Secret) -> None:
        """Sends an empty patch, which undoes nobody's change. It is stored only if the Secret is under an old key."""
        self._unless_gone("PATCH", _secret_path(secret), {})

    def remove_token(self, secret: Secret) -> None:
        self._unless_gone("PATCH", _secret_path(secret), {"data": {"token": None}})

    def bind_group(self, group: str, cluster_role: str) -> None:
        """Binds the group to the role, unless a binding of that name exists."""
        api = "rbac.authorization.k8s.io"
        binding = {
            "metadata": {"name": group},
            "roleRef": {"apiGroup": api, "kind": "ClusterRole", "name": cluster_role},
            "subjects": [{"apiGroup": api, "kind": "Group", "name": group}],
        }
        if self._unless_gone("GET", f"/apis/{api}/v1/clusterrolebindings/{quote(group)}") is None:
            self._call("POST", f"/apis/{api}/v1/clusterrolebindings", binding)

    def evict(self, pod: Pod, *, dry_run: bool = False) -> None:
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": _same_uid(pod) | {"dryRun": ["All"] if dry_run else []},
        }
        self._unless_gone("POST", f"{_pod_path(pod)}/eviction", body)

    def delete_pod(self, pod: Pod) -> None:
        self._unless_gone("DELETE", _pod_path(pod), _same_uid(pod))

    def attached_volumes(self, node: str) -> set[str]:
        specs = (item["spec"] for item in self._list("/apis/storage.k8s.io/v1/volumeattachments"))
        return {dig(spec, "source", "persistentVolumeName") for spec in specs if spec["nodeName"] == node} - {None}

    def volume_of(self, namespace: str, claim: str) -> str | None:
        path = f"/api/v1/namespaces/{quote(namespace)}/persistentvolumeclaims/{quote(claim)}"
        name: str | None = dig(self._unless_gone("GET", path), "spec", "volumeName")
        return name


def api_root(version: str) -> str:
    return f"/apis/{quote(version)}" if "/" in version else f"/api/{quote(version)}"


def micro_time() -> str:
    """Returns the current time in a Lease's format."""
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"


def _pod_path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{quote(pod.namespace)}/pods/{quote(pod.name)}"


def _secret_path(secret: Secret) -> str:
    return f"/api/v1/namespaces/{quote(secret.namespace)}/secrets/{quote(secret.name)}"


def _secret(item: dict[str, Any], token: str = "") -> Secret:
    metadata = item["metadata"]
    return Secret(metadata["namespace"], metadata["name"], base64.b64decode(token).decode(errors="replace"))


def _same_uid(pod: Pod) -> dict[str, Any]:
    """Returns a precondition on the uid, because a StatefulSet may have started a pod of that name on another node."""
    return {"preconditions": {"uid": pod.uid}}


def _pod(item: dict[str, Any]) -> Pod:
    metadata, volumes = item["metadata"], item["spec"].get("volumes", [])
    owners = metadata.get("ownerReferences", [])
    stays = (
        "kubernetes.io/config.mirror" in metadata.get("annotations", {})
        or any(owner["kind"] == "DaemonSet" for owner in owners)
        or dig(item, "status", "phase") in ("Succeeded", "Failed")
    )
    claims = [volume["persistentVolumeClaim"]["claimName"] for volume in volumes if "persistentVolumeClaim" in volume]
    claims += [f"{metadata['name']}-{volume['name']}" for volume in volumes if "ephemeral" in volume]
    owner = next((owner for owner in owners if owner.get("controller")), None)
    starts = (dig(each, "state", "running", "startedAt") for each in dig(item, "status", "containerStatuses") or ())
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        controller=owner["uid"] if owner else None,
        evictable=not stays,
        terminating="deletionTimestamp" in metadata,
        claims=tuple(claims),
        node=item["spec"].get("nodeName", ""),
        owner=Owner(owner["apiVersion"].rpartition("/")[0], owner["kind"], owner["name"]) if owner else None,
        ready=_is_ready(item),
        host_network=bool(item["spec"].get("hostNetwork")),
        started=min(filter(None, starts), default=""),
    )


def _is_ready(pod: dict[str, Any] | None) -> bool:
    return any(each["type"] == "Ready" and each["status"] == "True" for each in dig(pod, "status", "conditions") or ())


def _outlives_pod(claim: dict[str, Any]) -> bool:
    """Returns whether the claim outlives its pod, which an ephemeral volume's claim does not."""
    is_scratch = any(owner["kind"] == "Pod" for owner in claim.get("ownerReferences", ()))
    return not (is_scratch or "deletionTimestamp" in claim)


def _is_retained(volume: dict[str, Any]) -> bool:
    was_used = dig(volume, "status", "phase") in ("Bound", "Released")
    is_kept = volume["spec"].get("persistentVolumeReclaimPolicy") == "Retain"
    return was_used and is_kept and "deletionTimestamp" not in volume["metadata"]


def _volume(item: dict[str, Any]) -> Volume:
    spec = item["spec"]

    def requirements(term: dict[str, Any]) -> tuple[Requirement, ...]:
        every = [*term.get("matchExpressions", ()), *term.get("matchFields", ())]
        return tuple(Requirement(each["key"], each["operator"], tuple(each.get("values", ()))) for each in every)

    return Volume(
        name=item["metadata"]["name"],
        uid=item["metadata"]["uid"],
        claim=f"{spec['claimRef'].get('namespace')}/{spec['claimRef'].get('name')}",
        storage_class=spec.get("storageClassName", ""),
        is_path="local" in spec or "hostPath" in spec,
        affinity=tuple(map(requirements, dig(spec, "nodeAffinity", "required", "nodeSelectorTerms") or ())),
    )


def _node(item: dict[str, Any], owner: str) -> KubeNode:
    metadata, status = item["metadata"], item.get("status", {})
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    info = status.get("nodeInfo", {})
    ready: dict[str, str] = next((each for each in status.get("conditions", []) if each["type"] == "Ready"), {})
    record, text = None, annotations.get(RECORD)
    # Talos labels a Node just after it registers. Until then the Node has no owner.
    foreign = bool(ROLE in labels or text) and labels.get(OWNER, "") != owner
    try:
        record = Record.decode(text, metadata["name"]) if text else None
    except BadRecord:
        # A kubelet can write its own record, and must not be able to block the components that do not manage it.
        if not foreign:
            raise
    addresses = tuple(each["address"] for each in status.get("addresses", []) if each["type"] == "InternalIP")
    talos = re.search(r"\((v[^)]+)\)", info.get("osImage", ""))
    return KubeNode(
        name=metadata["name"],
        address=record.address if record else next(iter(addresses), None),
        internal_addresses=addresses,
        control_plane="node-role.kubernetes.io/control-plane" in labels,
        ready={"True": True, "False": False}.get(ready.get("status", "")),
        not_ready_because=ready.get("message", "its kubelet has not reported"),
        unschedulable=bool(dig(item, "spec", "unschedulable")),
        maintenance=annotations.get(MAINTENANCE),
        kubelet=info.get("kubeletVersion", "").removeprefix("v"),
        talos=talos[1] if talos else "",
        boot_id=info.get("bootID", ""),
        labels=labels,
        taints=tuple(dig(item, "spec", "taints") or ()),
        record=record,
        resource_version=metadata["resourceVersion"],
        foreign=foreign,
        restarted_for=annotations.get(RESTARTED_FOR, ""),
        awaited=annotations.get(AWAITED, ""),
        provider_id=dig(item, "spec", "providerID") or "",
        created=_seconds(metadata.get("creationTimestamp")),
        ready_changed=_seconds(ready.get("lastTransitionTime") or metadata.get("creationTimestamp")),
    )


def _seconds(moment: str | None) -> float:
    return datetime.fromisoformat(moment).timestamp() if moment else 0

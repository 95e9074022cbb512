"""The pure decisions that add-ons share: about charts and their values, Kubernetes objects, and Helm releases."""

import base64
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import quote

from talostack.addons.inputs import UNKNOWN, HelmChart
from talostack.spec.documents import dig
from talostack.spec.problems import Path, Problem

NAMESPACE = "kube-system"
"""The one namespace where Talos's Pod Security lets privileged pods run."""

Manifest = dict[str, Any]
HOLDER = "talostack.io/holder"
MANAGED_BY, TALOSTACK = "app.kubernetes.io/managed-by", "talostack"

Workload = dict[str, Any]
UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"


@dataclass(frozen=True)
class Upstream:
    name: str
    """The name of the chart, and of our release."""
    repository: str
    version: str

    def location(self, chart: HelmChart) -> dict[str, Any]:
        """Returns the inputs that tell a Helm Release where the chart is."""
        source, version = chart.source or self.repository, chart.version or self.version
        if source.startswith(("http://", "https://")):
            return {"chart": self.name, "version": version, "repositoryOpts": {"repo": source}}
        return {"chart": source, "version": version} if source.startswith("oci://") else {"chart": source}


def merge_values(*layers: dict[str, Any]) -> dict[str, Any]:
    """Merges the layers, and later ones win. Mappings merge, lists replace, and null removes a key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            below = merged.pop(key, None)
            if isinstance(value, dict):
                merged[key] = merge_values(below if isinstance(below, dict) else {}, value)
            elif value is not None:
                merged[key] = value
    return merged


def manifest(version: str, kind: str, name: str, namespace: str | None, **body: Any) -> Manifest:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **body.pop("metadata", {})}
    metadata["labels"] = {MANAGED_BY: TALOSTACK, **metadata.get("labels", {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}


def path_of(desired: Manifest) -> str:
    """Returns the object's path in the Kubernetes API. It knows only the plurals of the kinds that add-ons create."""
    version, kind, metadata = desired["apiVersion"], desired["kind"].lower(), desired["metadata"]
    scope = f"/namespaces/{quote(metadata['namespace'])}" if "namespace" in metadata else ""
    plural = kind + ("es" if kind.endswith("s") else "s")
    return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}/{quote(metadata['name'])}"


def opaque_secret(name: str, namespace: str, entries: Mapping[str, str | None], **metadata: Any) -> Manifest:
    """Returns a Secret. It uses `data`, because the API server never removes a key that came from `stringData`."""
    data = {
        key: UNKNOWN if UNKNOWN in text else base64.b64encode(text.encode()).decode()
        for key, text in entries.items()
        if text
    }
    return manifest("v1", "Secret", name, namespace, metadata=metadata, type="Opaque", data=data)


def is_ours(live: Manifest) -> bool:
    """Returns whether any add-on created the object.

    The API server refuses a second add-on, as the holders conflict.
    """
    return bool(holder_of(live) or dig(live, "metadata", "labels", MANAGED_BY) == TALOSTACK)


def name_conflicts(field: Path, desired: Manifest, live: Manifest | None) -> Iterator[Problem]:
    """Yields a problem if the user owns an object of this name.

    Creating ours would merge into that object, and removing the add-on would delete it. `field` is the input that sets
    the name, or empty if no input does.
    """
    if live and not is_ours(live):
        cause = f"the {desired['kind']} {full_name(desired)} exists, and Talostack did not create it"
        yield Problem(field, cause, "Choose another name, or delete that object" if field else "Delete that object")


def holder_of(live: Manifest) -> str | None:
    holder: str | None = dig(live, "metadata", "annotations", HOLDER)
    return holder


def full_name(manifest: Manifest) -> str:
    return "/".join(filter(None, (manifest["metadata"].get("namespace"), manifest["metadata"]["name"])))


@dataclass(frozen=True)
class Pending:
    """Helm's record of an unfinished install or upgrade. It blocks the next one, and Helm never clears it."""

    secret: str
    began: datetime
    values: dict[str, Any] = field(repr=False)

    def is_ours(self, values: dict[str, Any] | None, *, is_saved: bool) -> bool:
        """Returns whether this add-on began it. A killed install saves no state, so only its values can tell."""
        return is_saved or self.values == values


@dataclass(frozen=True)
class Repair:
    message: str
    blocking_secret: str | None = None
    """A Secret that must be deleted before the release runs."""


def pending_warning(pending: Pending) -> Problem:
    cause = "Helm is blocked by an unfinished install, whose values are not this add-on's"
    fix = f"If that was a killed run of this add-on, run `kubectl -n {NAMESPACE} delete secret {pending.secret}`"
    return Problem((), cause, fix, warning=True)


def why_not_working(workloads: Sequence[Workload], node_taints: Sequence[Collection[str]]) -> str | None:
    """Returns why a release does not work yet, or None.

    `workloads` are its Deployments and DaemonSets, and `node_taints` has the taint keys of each Node. Helm's own wait
    is not enough: it subtracts `maxUnavailable` from the pods that it waits for, which can leave none.
    """
    if all(UNINITIALIZED in keys for keys in node_taints):
        # The others start after the cloud controller, which may be waiting for this release.
        workloads = [each for each in workloads if _tolerates(each, UNINITIALIZED)]
    for each in workloads:
        seen = (dig(each, "status", "observedGeneration") or 0) >= each["metadata"]["generation"]
        if not seen or (desired_pods(each) and not _works(each)):
            return f"{each['metadata']['name']} has no ready pod"
    if workloads and not any(map(desired_pods, workloads)):
        return f"{workloads[0]['metadata']['name']} has no pod on any node"
    return None


def desired_pods(workload: Workload) -> int:
    return int(workload.get("status", {}).get("desiredNumberScheduled", workload["spec"].get("replicas", 0)))


def ready_pods(workload: Workload) -> int:
    status = workload.get("status", {})
    return int(status.get("numberReady", status.get("readyReplicas", 0)))


def _works(workload: Workload) -> bool:
    """Returns whether a pod of the new version is ready. With the strategy OnDelete, any ready pod counts."""
    status = workload["status"]
    every = status.get("currentNumberScheduled", status.get("replicas", 0))
    older = every - status.get("updatedNumberScheduled", status.get("updatedReplicas", 0))
    return bool(ready_pods(workload) > (0 if dig(workload, "spec", "updateStrategy", "type") == "OnDelete" else older))


def _tolerates(workload: Workload, taint: str) -> bool:
    tolerations = dig(workload, "spec", "template", "spec", "tolerations") or ()
    return any(each.get("key", "") in ("", taint) and each.get("effect") != "NoExecute" for each in tolerations)

"""Whether a release works. Helm takes `maxUnavailable` off the pods that it waits for, which can leave none."""

from collections.abc import Collection, Sequence
from typing import Any

from talostack.spec.documents import dig

Workload = dict[str, Any]
UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"


def why_not_working(workloads: Sequence[Workload], node_taints: Sequence[Collection[str]]) -> str | None:
    """`workloads` are its Deployments and DaemonSets, and `node_taints` has the keys on each Node."""
    if all(UNINITIALIZED in keys for keys in node_taints):
        # The others start after the cloud controller, which may be waiting for this release.
        workloads = [each for each in workloads if _tolerates(each, UNINITIALIZED)]
    for each in workloads:
        seen = (dig(each, "status", "observedGeneration") or 0) >= each["metadata"]["generation"]
        if not seen or (wanted(each) and not _works(each)):
            return f"{each['metadata']['name']} has no ready pod"
    if workloads and not any(map(wanted, workloads)):
        return f"{workloads[0]['metadata']['name']} has no pod on any node"
    return None


def wanted(workload: Workload) -> int:
    return int(workload.get("status", {}).get("desiredNumberScheduled", workload["spec"].get("replicas", 0)))


def ready(workload: Workload) -> int:
    status = workload.get("status", {})
    return int(status.get("numberReady", status.get("readyReplicas", 0)))


def _works(workload: Workload) -> bool:
    """A pod of the version before proves nothing, unless only its owner ever replaces it."""
    status = workload["status"]
    every = status.get("currentNumberScheduled", status.get("replicas", 0))
    older = every - status.get("updatedNumberScheduled", status.get("updatedReplicas", 0))
    return bool(ready(workload) > (0 if dig(workload, "spec", "updateStrategy", "type") == "OnDelete" else older))


def _tolerates(workload: Workload, taint: str) -> bool:
    tolerations = dig(workload, "spec", "template", "spec", "tolerations") or ()
    return any(each.get("key", "") in ("", taint) and each.get("effect") != "NoExecute" for each in tolerations)

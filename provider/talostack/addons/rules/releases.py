"""Decides whether a Helm release works, and what repairs it needs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from talostack.addons.rules.charts import NAMESPACE
from talostack.spec.documents import dig
from talostack.spec.problems import Problem

Workload = dict[str, Any]
UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"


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


def clear_pending(pending: Pending) -> Repair:
    return Repair(f"clear {pending.secret}, which a killed run left pending", pending.secret)


def pending_warning(pending: Pending) -> Problem:
    cause = "Helm is held up by an install that has not ended, and whose values are not this add-on's"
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
    """Returns whether a pod of the new version is ready. With the strategy OnDelete, any ready pod counts."""
    status = workload["status"]
    every = status.get("currentNumberScheduled", status.get("replicas", 0))
    older = every - status.get("updatedNumberScheduled", status.get("updatedReplicas", 0))
    return bool(ready(workload) > (0 if dig(workload, "spec", "updateStrategy", "type") == "OnDelete" else older))


def _tolerates(workload: Workload, taint: str) -> bool:
    tolerations = dig(workload, "spec", "template", "spec", "tolerations") or ()
    return any(each.get("key", "") in ("", taint) and each.get("effect") != "NoExecute" for each in tolerations)

"""A node's labels, and which of them its own kubelet is allowed to set."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Steps import this module, and the model would double their start-up time.
    from talostack.spec.cluster import ClusterSpec
    from talostack.spec.nodes import Node

ROLE, POOL, PROJECT, OWNER, SPARE = (f"talostack.io/{name}" for name in ("role", "pool", "project", "owner", "spare"))
NOT_BALANCED = "node.kubernetes.io/exclude-from-external-load-balancers"

_RESTRICTED = re.compile(r"(.+\.)?(kubernetes|k8s)\.io/.+")
_OPEN_TO_KUBELETS = re.compile(r"(.+\.)?(kubelet|node)\.kubernetes\.io/.+|topology\.kubernetes\.io/(zone|region)")


def node_labels(spec: "ClusterSpec", node: "Node", project: str, owner: str) -> dict[str, str]:
    """Returns all of a node's labels. `owner` is the id of a WorkerPool, and is empty for a cluster's own nodes."""
    project = re.sub(r"[^A-Za-z0-9._-]+", "_", project)[:63].strip("._-")
    project = project if node.pool.traits.in_cloud_network else ""
    every = {ROLE: node.role, POOL: node.pool_name, PROJECT: project, OWNER: owner}
    every[SPARE] = "true" if node.is_spare else ""
    defaults = {key: value for key, value in every.items() if value}
    return dict(sorted((defaults | spec.labels | node.pool.labels | node.override.labels).items()))


def self_assignable(labels: dict[str, str]) -> dict[str, str]:
    """Returns the labels that a kubelet may set. With any other, Kubernetes would reject them all."""
    allowed = (key for key in labels if not _RESTRICTED.fullmatch(key) or _OPEN_TO_KUBELETS.fullmatch(key))
    return {key: labels[key] for key in allowed}


def taint_objects(taints: dict[str, str]) -> list[dict[str, str]]:
    """Converts a mapping of key to VALUE:EFFECT into Kubernetes's form."""
    split = ((key, *text.split(":")) for key, text in taints.items())
    return [{"key": key, **({"value": value} if value else {}), "effect": effect} for key, value, effect in split]

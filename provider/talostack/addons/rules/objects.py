"""Kubernetes objects that several add-ons make."""

import base64
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from talostack.addons.inputs.common import UNKNOWN
from talostack.addons.rules.charts import NAMESPACE

Manifest = dict[str, Any]
HOLDER = "talostack.io/holder"
MANAGED_BY, TALOSTACK = "app.kubernetes.io/managed-by", "talostack"
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_RBAC = "rbac.authorization.k8s.io"


def manifest(version: str, kind: str, name: str, namespace: str | None, **body: Any) -> Manifest:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **body.pop("metadata", {})}
    metadata["labels"] = {MANAGED_BY: TALOSTACK, **metadata.get("labels", {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}


def path_of(wanted: Manifest) -> str:
    """In the API. It knows the plurals of the kinds that add-ons make."""
    version, kind, metadata = wanted["apiVersion"], wanted["kind"].lower(), wanted["metadata"]
    scope = f"/namespaces/{quote(metadata['namespace'])}" if "namespace" in metadata else ""
    plural = kind + ("es" if kind.endswith("s") else "s")
    return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}/{quote(metadata['name'])}"


def secret(name: str, namespace: str, entries: Mapping[str, str | None], **metadata: Any) -> Manifest:
    """As `data`, since the API server does not track who owns the keys of `stringData`, and so never drops one."""
    data = {
        key: UNKNOWN if UNKNOWN in text else base64.b64encode(text.encode()).decode()
        for key, text in entries.items()
        if text
    }
    return manifest("v1", "Secret", name, namespace, metadata=metadata, type="Opaque", data=data)


def service_account(name: str) -> Manifest:
    return manifest("v1", "ServiceAccount", name, NAMESPACE, automountServiceAccountToken=False)


def role_binding(account: str, role: str) -> Manifest:
    return manifest(
        f"{_RBAC}/v1",
        "ClusterRoleBinding",
        account,
        None,
        roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": role},
        subjects=[{"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}],
    )


def token_name(account: str) -> str:
    return f"{account}-token"


def token_request(account: str) -> Manifest:
    """Kubernetes fills it with a token that lasts until the Secret is deleted."""
    metadata = {"annotations": {"kubernetes.io/service-account.name": account}}
    kind = "kubernetes.io/service-account-token"
    return manifest("v1", "Secret", token_name(account), NAMESPACE, metadata=metadata, type=kind)

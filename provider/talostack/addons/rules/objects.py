"""Builds Kubernetes objects, and tells Talostack's objects from the user's."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from talostack.addons.inputs import UNKNOWN
from talostack.spec.documents import dig
from talostack.spec.problems import Path, Problem

Manifest = dict[str, Any]
HOLDER = "talostack.io/holder"
MANAGED_BY, TALOSTACK = "app.kubernetes.io/managed-by", "talostack"


def manifest(version: str, kind: str, name: str, namespace: str | None, **body: Any) -> Manifest:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **body.pop("metadata", {})}
    metadata["labels"] = {MANAGED_BY: TALOSTACK, **metadata.get("labels", {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}


def path_of(wanted: Manifest) -> str:
    """Returns the object's path in the Kubernetes API. It knows only the plurals of the kinds that add-ons create."""
    version, kind, metadata = wanted["apiVersion"], wanted["kind"].lower(), wanted["metadata"]
    scope = f"/namespaces/{quote(metadata['namespace'])}" if "namespace" in metadata else ""
    plural = kind + ("es" if kind.endswith("s") else "s")
    return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}/{quote(metadata['name'])}"


def secret(name: str, namespace: str, entries: Mapping[str, str | None], **metadata: Any) -> Manifest:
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
    labels = dig(live, "metadata", "labels") or {}
    return bool(holder_of(live)) or labels.get(MANAGED_BY) == TALOSTACK


def taken(field: Path, wanted: Manifest, live: Manifest | None) -> Iterator[Problem]:
    """Yields a problem if the user owns an object of this name.

    Creating ours would merge into that object, and removing the add-on would delete it. `field` is the input that sets
    the name, or empty if no input does.
    """
    if live and not is_ours(live):
        cause = f"the {wanted['kind']} {full_name(wanted)} exists, and Talostack did not make it"
        yield Problem(field, cause, "Choose another name, or delete that object" if field else "Delete that object")


def holder_of(live: Manifest) -> str | None:
    holder: str | None = dig(live, "metadata", "annotations", HOLDER)
    return holder


def full_name(manifest: Manifest) -> str:
    return "/".join(filter(None, (manifest["metadata"].get("namespace"), manifest["metadata"]["name"])))

"""Updates the objects that Talos created, with server-side apply."""

import base64
import re
from typing import Any
from urllib.parse import quote

from talostack.clients.kubernetes import APPLY, Kubernetes, KubernetesError
from talostack.spec.documents import dig

# This is Talos's own manager name, so that its upgrades and ours each remove the fields that the other set.
_MANAGER = "talos"
_WRITERS = re.compile("talos$|talosctl")
# From 1.13 Talos marks its objects with this annotation, which no manifest has.
_INVENTORY = "config.k8s.io/owning-inventory"


class Applier(Kubernetes):
    def apply(self, desired: dict[str, Any]) -> None:
        """Applies the manifest. Fields that it no longer has are removed, and fields that only others set stay."""
        if not (collection := self._collection(desired)):
            raise KubernetesError(404, "no such kind")
        metadata = desired["metadata"]
        path = f"{collection}/{quote(str(metadata['name']), '')}"
        if found := dig(self._unless_gone("GET", path), "metadata"):
            if entries := as_applied(found.get("managedFields") or [], desired["apiVersion"]):
                patch = {"managedFields": entries, "resourceVersion": found["resourceVersion"]}
                self._call("PATCH", path, {"metadata": patch})
            if inventory := dig(found, "annotations", _INVENTORY):
                metadata = metadata | {"annotations": {_INVENTORY: inventory} | (metadata.get("annotations") or {})}
        self._call(APPLY, f"{path}?fieldManager={_MANAGER}&force=true", _as_stored(desired) | {"metadata": metadata})


def _as_stored(desired: dict[str, Any]) -> dict[str, Any]:
    """Moves a Secret's `stringData` into `data`, because an apply never removes a key from `stringData`."""
    texts = desired.get("stringData") if desired["kind"] == "Secret" else None
    if not (isinstance(texts, dict) and all(isinstance(text, str) for text in texts.values())):
        return desired
    data = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
    rest = {key: value for key, value in desired.items() if key != "stringData"}
    return rest | {"data": (desired.get("data") or {}) | data}


def as_applied(entries: list[dict[str, Any]], version: str) -> list[dict[str, Any]] | None:
    """Returns managed fields that mark Talos's writes as applied, or None if they are marked already.

    An apply removes only the fields that an earlier apply set.
    """
    ours = [each for each in entries if _WRITERS.match(each.get("manager", "")) and not each.get("subresource")]
    if all((each["manager"], each["operation"]) == (_MANAGER, "Apply") for each in ours):
        return None
    fields = _union([each.get("fieldsV1", {}) for each in ours])
    merged = ours[0] | {"manager": _MANAGER, "operation": "Apply", "apiVersion": version, "fieldsV1": fields}
    return [merged, *(each for each in entries if each not in ours)]


def _union(trees: list[dict[str, Any]]) -> dict[str, Any]:
    return {key: _union([tree[key] for tree in trees if key in tree]) for each in trees for key in each}

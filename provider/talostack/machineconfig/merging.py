"""Works around talosctl's merge, which erases some values that a later patch does not repeat."""

import re
from collections.abc import Sequence
from typing import Any

from talostack.machineconfig.diff import Change
from talostack.spec import documents
from talostack.spec.documents import Keys, dig

_PROVISIONING = (("provisioning", "diskSelector", "match"), ("provisioning", "minSize"), ("provisioning", "maxSize"))
# Talos replaces these expressions and sizes with those of the patch, even if the patch has none.
_LOST: dict[str, tuple[Keys, ...]] = {
    **dict.fromkeys(("VolumeConfig", "UserVolumeConfig", "RawVolumeConfig", "SwapVolumeConfig"), _PROVISIONING),
    "ExistingVolumeConfig": (("discovery", "volumeSelector", "match"),),
    "LinkAliasConfig": (("selector", "match"),),
    "OOMConfig": (("triggerExpression",), ("cgroupRankingExpression",)),
}


def keeping_earlier_values(patches: Sequence[str]) -> list[str]:
    """Returns the patches, each extended by the earlier patches' values that it would otherwise erase."""
    given: dict[tuple[str, str, Keys], Any] = {}

    def complete(document: dict[str, Any]) -> bool:
        kind, changed = str(document.get("kind")), False
        for keys in _LOST.get(kind, ()):
            place = kind, str(document.get("name")), keys
            if any(dig(document, *keys[:length], "$patch") for length in range(len(keys) + 1)):
                given.pop(place, None)
            elif (value := dig(document, *keys)) not in (None, ""):
                given[place] = value
            elif place in given:
                _put(document, keys, given[place])
                changed = True
        return changed

    def completed(text: str) -> str:
        found = documents.load(text) if any(kind in text for kind in _LOST) else []
        changes = [complete(document) for document in found]
        return documents.dump(found) if any(changes) else text

    return [completed(text) for text in patches]


def restores_erased_value(change: Change) -> bool:
    """Returns whether the change gives a node a value that a merge may have erased."""
    kind = re.split(r"[/.]", change.path)[0]
    return not change.old and any(change.path.endswith(".".join(("", *keys))) for keys in _LOST.get(kind, ()))


def _put(holder: Any, keys: Keys, value: Any) -> None:
    for key in keys[:-1]:
        if holder.get(key) is None:
            holder[key] = {}
        if not isinstance(holder := holder[key], dict):
            return  # The patch is malformed, and talosctl will report it.
    holder[keys[-1]] = value

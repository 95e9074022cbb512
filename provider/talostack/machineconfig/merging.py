"""What a patch changes in talosctl's merge, which also erases some values that a later patch does not repeat."""

import re
from collections.abc import Sequence
from typing import Any

from talostack.machineconfig.diff import Change
from talostack.spec import documents
from talostack.spec.documents import Document, Keys, dig

_PROVISIONING = (("provisioning", "diskSelector", "match"), ("provisioning", "minSize"), ("provisioning", "maxSize"))
# Talos replaces these expressions and sizes with those of the patch, even if the patch has none.
_LOST: dict[str, tuple[Keys, ...]] = {
    **dict.fromkeys(("VolumeConfig", "UserVolumeConfig", "RawVolumeConfig", "SwapVolumeConfig"), _PROVISIONING),
    "ExistingVolumeConfig": (("discovery", "volumeSelector", "match"),),
    "LinkAliasConfig": (("selector", "match"),),
    "UnattendedInstallConfig": (("provisioning", "diskSelector", "match"),),
    "OOMConfig": (("triggerExpression",), ("cgroupRankingExpression",)),
}


def keeping_earlier_values(patches: Sequence[str]) -> list[str]:
    """Returns the patches, each extended by the earlier patches' values that it would otherwise erase."""
    given: dict[tuple[str, str, Keys], Any] = {}

    def complete(document: Document) -> Document:
        kind = str(document.get("kind"))
        for keys in _LOST.get(kind, ()):
            place = kind, str(document.get("name")), keys
            sections = [dig(document, *keys[:n]) for n in range(len(keys))]
            if any(dig(each, "$patch") for each in (*sections, dig(document, *keys))):
                given.pop(place, None)
            elif (value := dig(document, *keys)) not in (None, ""):
                given[place] = value
            # A section that is no mapping stays as it is, so that talosctl reports it.
            elif place in given and all(isinstance(each, dict | None) for each in sections):
                document = documents.with_value(document, keys, given[place])
        return document

    def completed(text: str) -> str:
        found = documents.load(text) if any(kind in text for kind in _LOST) else []
        extended = list(map(complete, found))
        return text if extended == found else documents.dump(extended)

    return [completed(text) for text in patches]


def restores_erased_value(change: Change) -> bool:
    """Returns whether the change gives a node a value that a merge may have erased."""
    kind = re.split(r"[/.]", change.path)[0]
    return not change.old and any(change.path.endswith(".".join(("", *keys))) for keys in _LOST.get(kind, ()))


def touches(value: Any, keys: Sequence[str]) -> bool:
    """Returns whether a config or a patch sets the path in any list item, or has a `$patch` on the way to it."""
    if not keys:
        return value is not None
    if isinstance(value, list):
        return any(touches(item, keys) for item in value)
    return isinstance(value, dict) and ("$patch" in value or touches(value.get(keys[0]), keys[1:]))

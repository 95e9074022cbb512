"""Where Talos has no types, as in static pods and the kubelet's extraConfig, talosctl guesses them.

It would make 1.1 of an argument `1.10`, and add a time to a date. Quotes keep such text as it was written.
"""

import re
from typing import Any

from talostack.spec import documents
from talostack.spec.documents import Plain
from talostack.spec.problems import Path

# Where Kubernetes takes nothing but text. A scheduler plugin's `args` is a mapping, and holds numbers.
_LISTS_OF_TEXT = frozenset(["args", "command"])
_MAPPINGS_OF_TEXT = frozenset([
    "labels", "annotations", "nodeSelector", "systemReserved", "kubeReserved", "evictionHard", "evictionSoft",
    "evictionMinimumReclaim",
])  # fmt: skip
# No field holds a date as such, nor a number that is too long for 64 bits.
_NEVER_TYPED = re.compile(r"\d{4}-\d\d?-\d.*|[-+]?\d{21,}")


def with_text_quoted(value: Any, path: Path = ()) -> Any:
    if isinstance(value, dict):
        return {key: with_text_quoted(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [with_text_quoted(item, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(value, Plain | int | float):
        return value
    text = documents.spell_scalar(value)
    return text if _takes_text(path) or _NEVER_TYPED.fullmatch(text) else value


def _takes_text(path: Path) -> bool:
    if len(path) < 2:
        return False
    holders = _LISTS_OF_TEXT if isinstance(path[-1], int) else _MAPPINGS_OF_TEXT
    return path[-2] in holders or path[-3::2] == ("env", "value")

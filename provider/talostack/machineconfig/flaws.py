"""What is wrong with a rendered config, and which patch brought it in."""

from dataclasses import dataclass
from typing import Any

from talostack.spec.documents import Keys, under_its_kind
from talostack.spec.layouts import lookup


@dataclass(frozen=True)
class Flaw:
    cause: str
    """It quotes no value of a patch, which may be secret."""
    fix: str
    places: tuple[Keys, ...]
    """The original paths of the settings, or kinds of document, whose patch is to blame."""

    def may_come_from(self, document: dict[str, Any]) -> bool:
        every = (place.path for keys in self.places for place in lookup.places(keys))
        return any(_touches(under_its_kind(document), keys) for keys in every)


def _touches(value: Any, keys: Keys) -> bool:
    if not keys:
        return value is not None
    if isinstance(value, list):
        return any(_touches(item, keys) for item in value)
    return isinstance(value, dict) and ("$patch" in value or _touches(value.get(keys[0]), keys[1:]))

"""What is wrong with a rendered config, and which patch brought it in."""

from dataclasses import dataclass
from typing import Any

Keys = tuple[str, ...]


@dataclass(frozen=True)
class Flaw:
    cause: str
    """It quotes no value of a patch, which may be secret."""
    fix: str
    places: tuple[Keys, ...]
    """Each starts with `machine`, `cluster` or a document's kind."""

    def may_come_from(self, document: dict[str, Any]) -> bool:
        return any(_touches(under_its_kind(document), keys) for keys in self.places)


def under_its_kind(document: dict[str, Any]) -> dict[str, Any]:
    return {str(document["kind"]): document} if "kind" in document else document


def _touches(value: Any, keys: Keys) -> bool:
    if not keys:
        return value is not None
    if isinstance(value, list):
        return any(_touches(item, keys) for item in value)
    return isinstance(value, dict) and ("$patch" in value or _touches(value.get(keys[0]), keys[1:]))


def is_true(value: Any) -> bool:
    return str(value).lower() == "true"

"""Reads and writes a setting by its original path, in whichever format the documents have.

An adopted config can mix formats, so the documents decide where a setting is, and not the contract. No function
changes its arguments.
"""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from talostack.spec import versions
from talostack.spec.documents import Document, Keys
from talostack.spec.layouts.layout import Group, Place


def places(keys: Keys, contract: str | None = None) -> list[Place]:
    """Returns where the formats up to the contract keep a setting, oldest first. The default is every format."""
    found = [Place(keys[0], keys[1:]) if keys[0][:1].isupper() else Place(None, keys)]
    for first, layout in versions.LAYOUTS.items():
        length = max((n for n in range(1, len(keys) + 1) if ".".join(keys[:n]) in layout.moved), default=0)
        if length and (contract is None or first <= versions.series(contract)):
            section = layout.moved[".".join(keys[:length])]
            found.append(replace(section, keys=(*section.keys, *keys[length:])))
    return found


def get(documents: Sequence[Any], path: str) -> Any:
    """Returns the setting's value, or None."""
    found = [value for place in places(split(path)) for value in place.read(documents)]
    return next((value for value in found if value not in (None, "")), found[0] if found else None)


def put(documents: list[Document], path: str, value: Any) -> list[Document]:
    """Returns the documents with the setting in the newest place whose document they have. None removes it."""
    present = [place for place in places(split(path)) if any(map(place.is_in, documents))]
    for place in present if value is None else present[-1:]:
        documents = place.write(documents, value)
    return documents


def copy(documents: list[Document], source: list[Document], path: str) -> list[Document]:
    """Returns the documents with a setting or section exactly as the source has it, in each of its places."""
    inside = (place for old, place in _moves() if old.startswith(f"{path}."))
    for place in (Place(each.kind, each.keys) for each in (*places(split(path)), *inside)):
        if place.keys:
            value = next(iter(place.read(source)), None)
            documents = place.write(documents if value is None else _with_document(documents, place), value)
        else:
            documents = [*(each for each in documents if not place.is_in(each)), *filter(place.is_in, source)]
    return documents


def patch(contract: str, values: Mapping[str, Any]) -> list[Document]:
    """Returns the documents of a patch that sets these values, in the contract's format."""
    documents: list[Document] = [{}]
    for path, value in values.items():
        documents = put(_with_document(documents, places(split(path), contract)[-1]), path, value)
    return documents


def original(path: str) -> str:
    """Returns the path that a value of a flattened config has in the oldest format."""
    moved = {".".join(place.path): old for old, place in _moves()}
    new = max((each for each in moved if is_under(path, each)), key=len, default=None)
    return moved[new] + path.removeprefix(new) if new else path


def is_under(path: str, section: str) -> bool:
    return f"{path}.".startswith((f"{section}.", f"{section}["))


def is_in(path: str, group: Group) -> bool:
    return bool(_pattern(group).match(path) or _pattern(group).match(original(path)))


def split(path: str) -> Keys:
    return tuple(path.split("."))


@functools.cache
def _pattern(group: Group) -> re.Pattern[str]:
    parts = (part for layout in versions.LAYOUTS.values() for part in layout.groups.get(group, ()))
    return re.compile("|".join(parts), re.DOTALL)


def _moves() -> list[tuple[str, Place]]:
    return [move for layout in versions.LAYOUTS.values() for move in layout.moved.items()]


def _with_document(documents: list[Document], place: Place) -> list[Document]:
    is_there = any(map(place.is_in, documents))
    return documents if is_there else [*documents, {"apiVersion": "v1alpha1", "kind": place.kind}]

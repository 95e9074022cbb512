"""Reads and writes a setting by its original path, in whichever format the documents have.

An adopted config can mix formats, so the documents decide where a setting is, and not the contract. A value has its
oldest form, wherever it is stored. No function changes its arguments.
"""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from talostack.spec import versions
from talostack.spec.documents import Document, Keys
from talostack.spec.layouts.forms import Switch
from talostack.spec.layouts.layout import Group, Place


def places(keys: Keys, contract: str | None = None) -> list[Place]:
    """Returns where the formats up to the contract keep a setting, oldest first. The default is every format."""
    found = [Place(keys[0], keys[1:]) if keys[0][:1].isupper() else Place(None, keys)]
    for first, layout in versions.LAYOUTS.items():
        length = max((n for n in range(1, len(keys) + 1) if ".".join(keys[:n]) in layout.moved), default=0)
        if length and (contract is None or first <= versions.series(contract)):
            found.append(layout.moved[".".join(keys[:length])].part(keys[length:]))
    return found


def get(documents: Sequence[Any], path: str) -> Any:
    """Returns the setting's value, or None."""
    found = [value for place in places(split(path)) for value in place.read(documents)]
    return next((value for value in found if value not in (None, "")), found[0] if found else None)


def place_in(documents: Sequence[Any], path: str) -> Place:
    """Returns the newest place that the documents use for the setting, or else its original one."""
    oldest, *later = places(split(path))
    is_barred = bool(later) and any(is_under(path, old) for old, _ in excluded_by(documents))
    return next((place for place in reversed(later) if is_barred or place.is_used_by(documents)), oldest)


def put(documents: list[Document], path: str, value: Any) -> list[Document]:
    """Returns the documents with the setting in their format. None removes it from every place.

    A path that starts with a kind changes only a document that is there.
    """
    oldest, *_ = every = places(split(path))
    chosen = place_in(documents, path)
    for place in every if value is None else [chosen]:
        if place.is_used_by(documents) or (place == chosen != oldest):
            documents = place.write(documents, value)
    return documents


def copy(documents: list[Document], source: list[Document], path: str) -> list[Document]:
    """Returns the documents with a setting, or every document of a kind, exactly as the source has it."""
    for place in (Place(each.kind, each.keys) for each in places(split(path))):
        if place.keys:
            documents = place.write(documents, next(iter(place.read(source)), None))
        else:
            documents = [*(each for each in documents if not place.is_in(each)), *filter(place.is_in, source)]
    return documents


def patch(contract: str, values: Mapping[str, Any], like: Sequence[Document] | None = None) -> list[Document]:
    """Returns the documents of a patch that sets these values, in the format of `like`, or else of the contract."""
    documents: list[Document] = []
    for path, value in values.items():
        place = places(split(path), contract)[-1] if like is None else place_in(like, path)
        documents = documents if value is None else place.patch(documents, value)
    return documents


def has_document(contract: str, kind: str) -> bool:
    """Returns whether the contract's format keeps settings in documents of this kind."""
    layouts = (layout for first, layout in versions.LAYOUTS.items() if first <= versions.series(contract))
    return any(place.kind == kind for layout in layouts for place in layout.moved.values())


def excluded_by(documents: Sequence[Any]) -> list[tuple[str, str]]:
    """Returns each original path that must not stand beside these documents, with the kind that excludes it."""
    return [
        (old, str(new.kind))
        for new, paths in _conflicts()
        if any(value is not None for value in new.read(documents))
        for old in paths
    ]


def original(path: str) -> str:
    """Returns the path that a value of a flattened config has in the oldest format, if it has one."""
    if not path[:1].isupper():
        return path
    # A document with a name was an item of a list.
    unnamed = re.sub(r"^(\w+)/[^.]*", r"\1[]", path)
    moved = _original_paths(re.split(r"\W", path)[0])
    new = max((each for each in moved if is_under(unnamed, each)), key=len, default=None)
    return moved[new] + unnamed.removeprefix(new) if new else path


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


@functools.cache
def _original_paths(kind: str) -> dict[str, str]:
    moves = (move for layout in versions.LAYOUTS.values() for move in layout.moved.items())
    return {".".join(new.path): old for old, new in moves if new.kind == kind and not isinstance(new, Switch)}


@functools.cache
def _conflicts() -> list[tuple[Place, tuple[str, ...]]]:
    every = (each for layout in versions.LAYOUTS.values() for each in layout.conflicts.items())
    return [(places(split(new))[0], paths) for new, paths in every]

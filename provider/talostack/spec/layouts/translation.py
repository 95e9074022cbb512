"""Rewrites the documents of a patch for another format."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from talostack.spec import versions
from talostack.spec.documents import Document, Keys, dig, with_value
from talostack.spec.layouts import lookup
from talostack.spec.layouts.forms import Converted, NamedDocuments, Reshaped, Switch
from talostack.spec.layouts.layout import DELETE, Place


class Translation(NamedTuple):
    documents: list[Document]
    moved: list[str]
    left_over: list[str]
    """The paths for which no document has a place."""


def to_main_document(*patches: Document) -> Document:
    """Returns a patch in the oldest format, without the keys that it has no place for."""
    main = next((each for each in patches if each.get("kind") in (None, "", "v1alpha1")), {})
    for old, place in _places():
        values = [place.read_patch(each) for each in patches if place.is_in(each)]
        if values := [each for each in values if each is not None]:
            value = [item for each in values for item in each] if isinstance(place, NamedDocuments) else values[-1]
            main = with_value(main, lookup.split(old), value)
    return main


def to_documents(main: Document, sections: Iterable[str]) -> Translation:
    """Returns these sections of a patch of the main document in the newest format."""
    found = [each for keys in map(lookup.split, sections) for each in _settings(keys, dig(main, *keys))]
    documents: list[Document] = []
    moved, left_over = [], []
    # A switch comes last, as it may delete the document that the other keys have filled.
    for path, place, value in sorted(found, key=lambda each: isinstance(each[1], Switch)):
        has_own_key = isinstance(place, Converted) or not isinstance(place, Reshaped)
        if place and (has_own_key or value != DELETE):
            documents = place.patch(documents, value)
            moved.append(path)
        else:
            left_over.append(path)
    return Translation(documents, moved, left_over)


def _settings(keys: Keys, value: Any) -> Iterator[tuple[str, Place | None, Any]]:
    path, (_, *later) = ".".join(keys), lookup.places(keys)
    is_section = not later and any(lookup.is_under(old, path) for old, _ in _places())
    if is_section and isinstance(value, dict) and value != DELETE:
        for key, item in value.items():
            yield from _settings((*keys, key), item)
    elif value is not None:
        yield path, later[-1] if later else None, value


def _places() -> list[tuple[str, Place]]:
    layouts = versions.LAYOUTS.values()
    return [each for layout in layouts for each in (*layout.moved.items(), *layout.alternatives.items())]

"""Rewrites a document of a patch for another format."""

from collections.abc import Iterator
from typing import Any

from talostack.spec import versions
from talostack.spec.documents import Document, Keys, with_value
from talostack.spec.layouts import lookup
from talostack.spec.layouts.forms import Converted, Reshaped, Switch
from talostack.spec.layouts.layout import DELETE, Place


def to_main_document(patch: Document) -> Document:
    """Returns the patch in the oldest format, without the keys that it has no place for."""
    if patch.get("kind") in (None, "", "v1alpha1"):
        return patch
    main: Document = {}
    for old, place in _places():
        if place.is_in(patch) and (value := place.read_patch(patch)) is not None:
            main = with_value(main, lookup.split(old), value)
    return main


def to_documents(section: Keys, value: Any) -> tuple[list[Document], list[str]]:
    """Returns a section of a main document as documents, and the paths in it that no document has a place for."""
    documents: list[Document] = []
    left_over = []
    # A switch comes last, as it may delete the document that the other keys have filled.
    for keys, place, item in sorted(_settings(section, value), key=lambda each: isinstance(each[1], Switch)):
        if place is None or (item == DELETE and isinstance(place, Reshaped) and not isinstance(place, Converted)):
            left_over.append(".".join(keys))
        else:
            documents = place.patch(documents, item)
    return documents, left_over


def _settings(keys: Keys, value: Any) -> Iterator[tuple[Keys, Place | None, Any]]:
    _, *later = lookup.places(keys)
    path = ".".join(keys)
    if (
        not later
        and isinstance(value, dict)
        and value != DELETE
        and any(lookup.is_under(old, path) for old, _ in _places())
    ):
        for key, item in value.items():
            yield from _settings((*keys, key), item)
    elif value is not None:
        yield keys, later[-1] if later else None, value


def _places() -> list[tuple[str, Place]]:
    return [
        each for layout in versions.LAYOUTS.values() for each in (*layout.moved.items(), *layout.alternatives.items())
    ]

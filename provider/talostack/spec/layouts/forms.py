"""Places at which a value has another form than in the oldest format. They read and write it in the oldest form."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from talostack.spec.documents import Document, Keys, dig, is_true, with_value
from talostack.spec.layouts.layout import DELETE, Place, content_of, document


@dataclass(frozen=True)
class Reshaped(Place):
    inner: Keys = field(default=(), kw_only=True)
    """The path to a part of the value, in the oldest form."""

    def load(self, documents: Sequence[Any]) -> Any:
        raise NotImplementedError

    def store(self, documents: list[Document], value: Any) -> list[Document]:
        raise NotImplementedError

    @property
    def path(self) -> Keys:
        return (*super().path, *self.inner)

    def part(self, keys: Keys) -> Place:
        return replace(self, inner=(*self.inner, *keys))

    def read(self, documents: Sequence[Any]) -> list[Any]:
        value = self.load(documents)
        return [] if value is None else [dig(value, *self.inner)]

    def write(self, documents: list[Document], value: Any) -> list[Document]:
        if self.inner:
            value = with_value(self.load(documents) or {}, self.inner, value) or None
        return self.store(documents, value)

    @property
    def as_written(self) -> Place:
        return Place(self.kind, self.keys)

    def written(self, documents: Sequence[Any]) -> Any:
        return next(iter(self.as_written.read(documents)), None)


class Form(NamedTuple):
    """Converts a value each way. Neither function gets None or a deletion, but a patch may give them any other type."""

    to_old: Callable[[Any], Any]
    to_new: Callable[[Any], Any]


@dataclass(frozen=True)
class Converted(Reshaped):
    form: Form = field(kw_only=True)

    def load(self, documents: Sequence[Any]) -> Any:
        value = self.written(documents)
        return value if value in (None, DELETE) else self.form.to_old(value)

    def store(self, documents: list[Document], value: Any) -> list[Document]:
        return self.as_written.write(documents, value if value in (None, DELETE) else self.form.to_new(value))


def to_base64(pem: Any) -> str:
    return base64.b64encode(str(pem or "").encode()).decode()


def to_pem(encoded: Any) -> str:
    """Returns an empty text for what is not base64, which Talos then refuses."""
    try:
        return base64.b64decode(str(encoded or "")).decode()
    except ValueError:
        return ""


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


INVERTED = Form(lambda on: not is_true(on), lambda off: not is_true(off))
PEM = Form(to_base64, to_pem)
KEY_PAIR = Form(
    lambda pair: {"crt": to_base64(dig(pair, "cert")), "key": to_base64(dig(pair, "key"))},
    lambda pair: {"cert": to_pem(dig(pair, "crt")), "key": to_pem(dig(pair, "key"))},
)


def each_under(key: str) -> Form:
    """For a list of values that has become a list of mappings."""
    return Form(lambda new: [dig(each, key) for each in items(new)], lambda old: [{key: each} for each in items(old)])


@dataclass(frozen=True)
class Switch(Reshaped):
    """A flag that is on for as long as the document exists."""

    content: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """What the document needs at least."""

    def load(self, documents: Sequence[Any]) -> Any:
        return next(("$patch" not in each for each in documents if self.is_in(each)), None)

    def store(self, documents: list[Document], value: Any) -> list[Document]:
        if not is_true(value):
            return [each for each in documents if not self.is_in(each)]
        return documents if self.is_used_by(documents) else [*documents, document(str(self.kind), **self.content)]

    def patch(self, documents: list[Document], value: Any) -> list[Document]:
        if is_true(value):
            return self.store(documents, True)
        name = {key: text for key, text in self.content.items() if key == "name"}
        return [*self.store(documents, False), document(str(self.kind), **name) | DELETE]


@dataclass(frozen=True)
class NamedDocuments(Reshaped):
    """A list whose items have become documents, each with the item's name."""

    renamed: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """The documents' key for each key of an item that has another."""

    def load(self, documents: Sequence[Any]) -> Any:
        old = {new: key for key, new in self.renamed.items()}
        found = (content_of(each) for each in documents if self.is_in(each))
        return [{old.get(key, key): value for key, value in each.items()} for each in found] or None

    def store(self, documents: list[Document], value: Any) -> list[Document]:
        """Puts the documents where the first of the earlier ones was."""
        given = (content_of(each) for each in items(value) if isinstance(each, dict))
        new = [document(str(self.kind)) | {self.renamed.get(key, key): each[key] for key in each} for each in given]
        at = next((index for index, each in enumerate(documents) if self.is_in(each)), len(documents))
        return [*documents[:at], *new, *(each for each in documents[at:] if not self.is_in(each))]

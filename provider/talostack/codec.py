"""Writes and reads the JSON records that outlive a run. A record is a plain dataclass.

A field's key is its name, unless `key` gives another. Unknown keys are ignored, because older and newer releases read
each other's records. So a new field needs a default, and a change that older releases would misread needs a new FORMAT.
"""

import dataclasses
import functools
import json
from typing import Any, TypeVar, cast

import pydantic
from pydantic_core import core_schema

from talostack.errors import TalostackError

FORMAT = 1
# The `metadata` of a field of a Flat record. It holds another record, or a dict of further keys.
INLINE = {"inline": True}
# The `metadata` of a field that is left out while it is empty, so that a record without it stays as it was.
OMIT_EMPTY = {"omit_empty": True}
T = TypeVar("T")


class BadRecord(TalostackError):
    """The text is not a record of the expected type. The message quotes no value, as any may be a secret."""


class NewerFormat(BadRecord):
    def __init__(self, number: int) -> None:
        super().__init__("This stack was last updated by a newer Talostack. Update the provider.")
        self.number = number


class Flat:
    """The base of a record that stores the keys of its INLINE fields beside its own."""

    @classmethod
    def __get_pydantic_core_schema__(cls, kind: Any, handler: Any) -> core_schema.CoreSchema:
        inline = [each.name for each in dataclasses.fields(kind) if each.metadata == INLINE]
        own = {key_of(each) for each in dataclasses.fields(kind) if each.name not in inline}

        def nest(data: Any) -> Any:
            if not isinstance(data, dict):
                return data
            rest = {name: value for name, value in data.items() if name not in own}
            return data | dict.fromkeys(inline, rest)

        return core_schema.no_info_before_validator_function(nest, handler(kind))


def key(name: str) -> dict[str, str]:
    """Returns the `metadata` of a dataclass field that is stored under `name`."""
    return {"alias": name}


def key_of(field: "dataclasses.Field[Any]") -> str:
    return str(field.metadata.get("alias", field.name))


def by_key(record: Any) -> dict[str, Any]:
    """Returns the record's values by their stored keys. Nested records stay as they are."""
    if isinstance(record, dict):
        return record
    data = {}
    for each in dataclasses.fields(record):
        value = getattr(record, each.name)
        if value or each.metadata != OMIT_EMPTY:
            data.update(by_key(value) if each.metadata == INLINE else {key_of(each): value})
    return data


def encode(record: Any, *, sort_keys: bool = True, indent: int | None = None) -> str:
    """Returns a record, or a dict that may hold records, as JSON with the key `format`."""
    data, separators = {"format": FORMAT, **by_key(record)}, None if indent else (",", ":")
    return json.dumps(data, default=by_key, sort_keys=sort_keys, indent=indent, separators=separators)


def decode(kind: type[T], text: str) -> T:
    """Returns the record in `text`, or raises BadRecord."""
    try:
        data = json.loads(text)
    except ValueError:
        raise BadRecord(f"A stored {kind.__name__} is not JSON.") from None
    if isinstance(data, dict) and isinstance(number := data.pop("format", None), int) and number > FORMAT:
        raise NewerFormat(number)
    try:
        record: T = adapter(cast(Any, kind)).validate_python(data)
    except pydantic.ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"])) or "its top"
        raise BadRecord(f"A stored {kind.__name__} cannot be read at {place}: {first['msg']}.") from None
    return record


@functools.cache
def adapter(kind: Any) -> "pydantic.TypeAdapter[Any]":
    """Builds the type's validator on first use. The first of a process also loads most of pydantic."""
    return pydantic.TypeAdapter(kind)

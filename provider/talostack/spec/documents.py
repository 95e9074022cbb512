"""Reads and writes YAML without guessing types.

An unquoted scalar stays as it was written, so `1.10`, `no` and `0644` reach their reader unchanged.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import yaml

from talostack.spec.limits import MAX_TEXT, MIB
from talostack.spec.problems import Invalid, Path
from talostack.spec.yaml_reader import TAG, Binary, Reader
from talostack.spec.yaml_reader import Plain as Plain

Document = dict[str, Any]
Keys = tuple[str, ...]

# Neither YAML 1.1 nor Go's parser takes these for anything but text.
_SURELY_TEXT = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z/$].*", re.DOTALL)


def decode(data: bytes) -> str:
    """Returns the text of a user's file in UTF-8, UTF-16 or UTF-32, without its BOM. A bad byte is an error."""
    if len(data) > MAX_TEXT:
        raise Invalid(f"it is larger than {MAX_TEXT // MIB} MiB", "Check that it is the right file")
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding).count("\n") + 1
        name = "-".join(encoding.upper().split("-")[:2])
        raise Invalid(f"line {line} is not {name}", "Save the file as UTF-8") from None


def encode_like(text: str, original: bytes) -> bytes:
    """Encodes the text as the original file is encoded, with a BOM if that has one."""
    encoding = json.detect_encoding(original)
    if encoding in ("utf-16", "utf-32"):  # These codecs would write this machine's byte order.
        return f"\ufeff{text}".encode(f"{encoding}-{'le' if original.startswith(codecs.BOM_UTF16_LE) else 'be'}")
    return text.encode(encoding)


def load(text: str) -> list[Any]:
    """Returns the documents in the text, without the empty ones. Errors never quote the text, as it may be secret."""
    return Reader(text).documents()


def lines(text: str) -> dict[Path, int]:
    """Returns the line of each key and of each item of a list."""
    found: dict[Path, int] = {}
    Reader(text, found).documents()
    return found


def dump(documents: Iterable[Any]) -> str:
    nodes = [_node(document) for document in documents]
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    try:
        text: str = yaml.serialize_all(nodes, Dumper=dumper, width=2**30, allow_unicode=True)
    except UnicodeError:
        raise Invalid("it holds text that is not Unicode", "Read the file as UTF-8") from None
    return text


def dig(document: Any, *path: str) -> Any:
    """Returns the value at the path, or None."""
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def with_value(document: Document, keys: Keys, value: Any) -> Document:
    """Returns a copy with the value at the path, or without that key if the value is None. It shares the rest."""
    key, inner = keys[0], document.get(keys[0])
    if len(keys) > 1:
        if value is None and not isinstance(inner, dict):
            return document
        value = with_value(inner if isinstance(inner, dict) else {}, keys[1:], value)
    return {k: v for k, v in document.items() if k != key} if value is None else document | {key: value}


def under_its_kind(document: Document) -> Document:
    """Nests a Talos document under its kind, so that one path such as `KIND.key` leads into it."""
    return {str(document["kind"]): document} if "kind" in document else document


def is_true(value: Any) -> bool:
    """Reads a boolean as Talos does, whether it is parsed or still text."""
    return str(value).lower() in ("true", "yes", "on")


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yields each scalar in the value, with its path."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def map_leaves(change: Callable[[Path, Any], Any], value: Any, path: Path = ()) -> Any:
    """Returns a copy in which each scalar is what `change` returns for its path and its value."""
    if isinstance(value, dict):
        return {key: map_leaves(change, item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [map_leaves(change, item, (*path, index)) for index, item in enumerate(value)]
    return change(path, value)


def scalars(value: Any) -> list[str]:
    """Returns every text in the value, at any depth."""
    return [each for _, each in leaves(value) if isinstance(each, str)]


def levels(value: Any) -> Iterator[list[Any]]:
    """Yields the values at each depth, starting with the value itself. It does not recurse, so any depth is safe."""
    level = [value]
    while level:
        yield level
        containers = (each for each in level if isinstance(each, dict | list))
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]


def measure(value: Any) -> tuple[int, int]:
    """Returns how many values it holds, and how many characters they and their keys have."""
    values = [each for level in levels(value) for each in level]
    keys = (key for each in values if isinstance(each, dict) for key in each)
    return len(values), sum(len(each) for each in values if isinstance(each, str)) + sum(map(len, keys))


_RESOLVER = yaml.resolver.Resolver()


def _implied_tag(text: str) -> str:
    return str(_RESOLVER.resolve(yaml.ScalarNode, text, (True, False)))  # type: ignore[no-untyped-call]


def _node(value: Any) -> yaml.Node:
    if isinstance(value, dict):
        pairs = [(_node(key), _node(item)) for key, item in value.items()]
        return yaml.MappingNode(f"{TAG}map", pairs)
    if isinstance(value, list | tuple):
        return yaml.SequenceNode(f"{TAG}seq", [_node(item) for item in value])
    if isinstance(value, Binary):
        return yaml.ScalarNode(f"{TAG}binary", str(value))
    if isinstance(value, str) and not isinstance(value, Plain):
        style = "|" if "\n" in value else None if _SURELY_TEXT.fullmatch(value) else '"'
        return yaml.ScalarNode(f"{TAG}str", value, style=style)
    text = "null" if value is None else format_scalar(value)
    return yaml.ScalarNode(_implied_tag(text), text)


def format_scalar(value: str | bool | float) -> str:
    """Returns the value as YAML text. Pulumi turns every number into a float, so a whole number loses its `.0` here."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)

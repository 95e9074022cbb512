"""Decodes, merges and encodes a value by the type of its field.

A type is a `Leaf`, a list of one type, or a struct: a dict from each key to its type. These marks may follow a key:
`!` it is written even when empty, `^` a patch replaces it, `*` it is a pointer, for which zero is a value.
"""

import enum
import ipaddress
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias
from urllib.parse import urlsplit, urlunsplit

from lab.talosctl.config.documents import Json, Plain, untyped
from lab.talosctl.errors import Failure


class Leaf(enum.Enum):
    TEXT = "string"
    FLAG = "bool"
    NUMBER = "int"
    MODE = "os.FileMode"
    DURATION = "time.Duration"
    URL = "meta.URL"
    PREFIX = "netip.Prefix"
    CEL = "cel.Expression"
    TEXTS = "map[string]string"
    ARGS = "meta.Args"
    FREE = "map[string]interface {}"


Struct: TypeAlias = dict[str, Any]
Type: TypeAlias = Leaf | list[Any] | Struct

_MAPS = (Leaf.TEXTS, Leaf.ARGS, Leaf.FREE)
_FLAGS = dict.fromkeys(["true", "yes", "on", "y"], True) | dict.fromkeys(["false", "no", "off", "n"], False)
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SPAN = r"(\d+\.?\d*)(ns|us|ms|s|m|h)"


class LookupFailed(Exception):
    pass


def members(struct: Struct) -> Iterator[tuple[str, str, Type]]:
    """Each key, with its marks and its type."""
    for marked, kind in struct.items():
        key = marked.rstrip("!^*")
        yield key, marked[len(key) :], kind


def unknown_keys(value: Any, kind: Type) -> Any:
    """The part of the value for which there is no field."""
    if isinstance(kind, list) and isinstance(value, list):
        return [found for item in value if (found := unknown_keys(item, kind[0]))]
    if not (isinstance(kind, dict) and isinstance(value, dict)):
        return None
    known = {key: inner for key, _, inner in members(kind)}
    nested = {key: found for key in value if key in known and (found := unknown_keys(value[key], known[key]))}
    return {key: item for key, item in value.items() if key not in known} | nested


def decode(value: Any, kind: Type) -> Any:
    if isinstance(kind, dict) and isinstance(value, dict):
        return {key: decode(value[key], inner) for key, _, inner in members(kind) if value.get(key) is not None}
    if isinstance(kind, list) and isinstance(value, list):
        return [decode(item, kind[0]) for item in value if item is not None]
    if kind is Leaf.FREE and isinstance(value, dict):
        return untyped(value)
    if kind in _MAPS and isinstance(value, dict):
        return {key: _entry(item, kind) for key, item in value.items()}
    if isinstance(kind, Leaf) and isinstance(value, str) and (scalar := _scalar(value, kind)) is not None:
        return scalar
    written = "!!map" if isinstance(value, dict) else "!!seq" if isinstance(value, list) else f"!!str `{value}`"
    wanted = kind.value if isinstance(kind, Leaf) else "a list" if isinstance(kind, list) else "a struct"
    raise Failure(f"cannot unmarshal {written} into {wanted}")


def _entry(value: Any, kind: Type) -> Any:
    if kind is Leaf.ARGS and isinstance(value, list):
        return decode(value, [Leaf.TEXT])
    text = decode(value or "", Leaf.TEXT)
    return text or None if kind is Leaf.ARGS else text


def _scalar(text: str, kind: Leaf) -> Any:
    match kind:
        case Leaf.TEXT | Leaf.URL | Leaf.CEL:
            return str(text)
        case Leaf.FLAG if isinstance(text, Plain):
            return _FLAGS.get(text.lower())
        case Leaf.NUMBER | Leaf.MODE if type(number := untyped(text)) is int:
            return Plain(oct(number)) if kind is Leaf.MODE else number
        case Leaf.DURATION if re.fullmatch(f"0|-?({_SPAN})+", text):
            return _duration(text)
        case Leaf.PREFIX if "/" in text:
            try:
                return str(ipaddress.ip_interface(text))
            except ValueError:
                return None
    return None


def _duration(text: str) -> str:
    """As Go prints it."""
    total = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_SPAN, text))
    hours, minutes, seconds = int(total // 3600), int(total % 3600 // 60), f"{total % 60:g}s"
    longer = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return "-" * text.startswith("-") + (f"{total * 1000:g}ms" if 0 < total < 1 else longer + seconds) if total else ""


def encode(value: Any, kind: Type) -> Any:
    if isinstance(kind, dict):
        value = value or {}
        return {
            key: encode(value.get(key), inner)
            for key, marks, inner in members(kind)
            if "!" in marks or not _is_zero(value.get(key), marks, inner)
        }
    if isinstance(kind, list):
        return [encode(item, kind[0]) for item in value or []]
    if kind in _MAPS:
        return untyped(value or {})
    return (0 if kind in (Leaf.NUMBER, Leaf.MODE) else "") if value is None else value


def _is_zero(value: Any, marks: str, kind: Type) -> bool:
    if "*" in marks or kind is Leaf.FLAG:
        return value is None
    if isinstance(kind, dict) and value:
        return all(_is_zero(value.get(key), *rest) for key, *rest in members(kind))  # type: ignore[arg-type]
    return not value


def merge(left: Any, right: Any, kind: Type, marks: str = "") -> Any:
    """None stands for a field that is not set."""
    if kind is Leaf.CEL:
        return right  # So a patch that leaves the expression out erases it.
    if isinstance(kind, dict) and (right is not None or "*" not in marks):
        left, right = left or {}, right or {}
        merged = {key: merge(left.get(key), right.get(key), inner, own) for key, own, inner in members(kind)}
        return {key: value for key, value in merged.items() if value is not None}
    if right is None or left is None:
        return left if right is None else right
    if isinstance(kind, list):
        return right if "^" in marks else left + right
    if kind is Leaf.ARGS:
        return left | right
    if kind in _MAPS:
        return right or left if "^" in marks else _merge_untyped(left, right)
    if kind is Leaf.URL:
        # Talos merges it part by part, so a URL without a path keeps the old one.
        return urlunsplit([new or old for old, new in zip(urlsplit(left), urlsplit(right), strict=True)])
    return left if _is_zero(right, marks, kind) else right


def _merge_untyped(left: Any, right: Any) -> Any:
    if left is None:
        return right
    if right is None:
        raise Failure("panic: reflect: call of reflect.Value.Type on zero Value")
    if type(left) is not type(right):
        raise Failure(f"merge type mismatch left {type(left).__name__} right {type(right).__name__}")
    if isinstance(left, dict):
        return left | {key: _merge_untyped(left.get(key), item) for key, item in right.items()}
    if isinstance(left, list):
        return left + right
    return right if right or isinstance(right, bool) else left


def delete(value: Any, kind: Type, path: Sequence[str | Json]) -> None:
    """Removes a field, or from a list of structs the first one that has the field and value at the path's end."""
    step, *rest = path
    if isinstance(step, dict):
        [(key, wanted)] = step.items()
        has_structs = isinstance(kind, list) and isinstance(kind[0], dict)
        if not (found := [item for item in value or [] if has_structs and str(item.get(key)) == wanted]):
            raise LookupFailed
        value.remove(found[0])
        return
    if isinstance(kind, dict):
        fields = {key: (marks, inner) for key, marks, inner in members(kind)}
        if step not in fields or (rest and "*" in fields[step][0] and step not in value):
            raise LookupFailed
        kind = fields[step][1]
    elif not isinstance(value, dict) or step not in value:
        raise LookupFailed
    if rest:
        delete(value.get(step, {}), kind, rest)
    else:
        value.pop(step, None)

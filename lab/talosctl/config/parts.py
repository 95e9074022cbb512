"""Splits a document into what talosctl 1.12.6 knows and what was added since, and joins the two again."""

import copy
import json
from dataclasses import dataclass

from lab.talos.v1alpha1 import dig
from lab.talosctl.config import documents, fields, kinds
from lab.talosctl.config.documents import Document, Identity, Json
from lab.talosctl.errors import Failure

# 1.12.6 takes only text as an argument's value, so a list or an empty text travels as this mark and JSON.
_PACKED = "packed:"


@dataclass
class Parts:
    identity: Identity
    old: Json | None
    """None for a kind that 1.12.6 lacks."""
    new: Json
    """Decoded."""


def type_of(kind: str, minor: int) -> fields.Struct:
    """The type of a document's new part."""
    return kinds.new_kind(kind, minor) or kinds.new_fields(kind, minor)


def load(text: bytes, minor: int) -> list[Parts]:
    loaded = documents.load(text)
    if not loaded:
        raise Failure("config not found")
    refuse_duplicates(loaded)
    return [split(document, minor) for document in loaded]


def refuse_duplicates(loaded: list[Document]) -> None:
    seen = set()
    for document in loaded:
        if (label := documents.label(document)) in seen:
            raise Failure(f"duplicate document {label} is not allowed (line {document.line})")
        seen.add(label)


def split(document: Document, minor: int) -> Parts:
    kind, _ = identity = documents.identity(document)
    struct, rest = type_of(kind, minor), copy.deepcopy(dict(document))
    old: Json | None = rest
    try:
        if kinds.new_kind(kind, minor):
            if (version := rest.pop("apiVersion", None)) != "v1alpha1":
                raise Failure(f'"{kind}" "{version}": not registered' if version else "missing apiVersion")
            old, new = None, {key: value for key, value in rest.items() if key != "kind"}
        elif kinds.new_kind(kind, 14):
            raise Failure(f'"{kind}" "{rest.get("apiVersion", "")}": not registered')
        else:
            new = {path: documents.take(rest, path) for path, _, _ in fields.members(struct)}
        if unknown := fields.unknown_keys(new, struct):
            raise Failure(f"unknown keys found during decoding:\n{documents.dump([unknown]).decode()}")
        if not kind:
            _pack_arguments(rest)
        return Parts(identity, old, fields.decode(new, struct))
    except Failure as error:
        raise Failure(f"error decoding document {documents.label(document)} (line {document.line}): {error}") from None


def join(parts: Parts, minor: int) -> Json:
    kind, _ = parts.identity
    new = fields.encode(parts.new, type_of(kind, minor))
    if parts.old is None:
        return {"apiVersion": "v1alpha1", "kind": kind, **new}
    document = copy.deepcopy(parts.old)
    for path, value in new.items():
        documents.put(document, path, value)
    if not kind:
        _unpack_arguments(document)
        if minor >= 14 and dig(document, "cluster.controlPlane") is None:
            documents.take(document, "cluster.controlPlane")
    return document


def _arguments(main: Json) -> list[Json]:
    return [found for path in kinds.ARGUMENT_PATHS if isinstance(found := dig(main, path), dict)]


def _pack_arguments(main: Json) -> None:
    for arguments in _arguments(main):
        for name, value in arguments.items():
            if isinstance(value, list) or not value:
                arguments[name] = _PACKED + json.dumps(fields.decode({name: value}, fields.Leaf.ARGS)[name])


def _unpack_arguments(main: Json) -> None:
    for arguments in _arguments(main):
        for name, value in arguments.items():
            if isinstance(value, str) and value.startswith(_PACKED):
                arguments[name] = json.loads(value.removeprefix(_PACKED))

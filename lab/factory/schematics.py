"""Schematics, whose id is the digest of the text that Go's YAML encoder makes of them.

A value of several lines is written differently here, so it gets another id than on the real factory.
"""

import hashlib
import json
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

# In the order in which they are written.
FIELDS = {
    "overlay": {"image": str, "name": str},
    "customization": {
        "embeddedMachineConfiguration": str,
        "extraKernelArgs": [str],
        "meta": [{"key": int, "value": str}],
        "systemExtensions": {"officialExtensions": [str]},
        "bootloader": str,
        "secureboot": {"enrollKeys": str, "includeWellKnownCertificates": bool},
        "diskImage": {"sectorSize": int},
    },
}
WRITTEN_WHEN_EMPTY = {"customization", "key", "value"}
INDENT = "    "
NUMBER_OR_BOOLEAN_TO_GO_ONLY = re.compile(r"[yYnN]|[-+]?(0o[0-7]+|(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?)")


class InvalidSchematic(Exception):
    pass


@dataclass(frozen=True)
class Schematic:
    text: str

    @property
    def id(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    @property
    def extensions(self) -> tuple[str, ...]:
        customization = yaml.safe_load(self.text)["customization"]
        return tuple(customization.get("systemExtensions", {}).get("officialExtensions", ()))

    @property
    def kernel_args(self) -> tuple[str, ...]:
        return tuple(yaml.safe_load(self.text)["customization"].get("extraKernelArgs", ()))


def parse(body: bytes) -> Schematic:
    try:
        document = yaml.compose(body, yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise InvalidSchematic(f"yaml: {error}") from None
    if document is None:
        raise InvalidSchematic("EOF")
    return Schematic("".join(f"{line}\n" for line in _lines(_decode(document, FIELDS))))


def _decode(node: yaml.Node | None, schema: Any) -> Any:
    """Decodes a YAML node by a schema. It takes nodes because Go keeps a number as typed where it wants a string."""
    if node is None or node.tag.endswith(":null"):
        if isinstance(schema, dict):
            return _decode_fields({}, schema)
        return [] if isinstance(schema, list) else schema()
    if isinstance(schema, dict) and isinstance(node, yaml.MappingNode):
        for key, _ in node.value:
            if key.value not in list(schema):
                raise InvalidSchematic(f"yaml: line {key.start_mark.line + 1}: field {key.value} not found")
        return _decode_fields({key.value: value for key, value in node.value}, schema)
    if isinstance(schema, list) and isinstance(node, yaml.SequenceNode):
        return [_decode(item, schema[0]) for item in node.value]
    if schema is str and isinstance(node, yaml.ScalarNode):
        return node.value
    if schema in (int, bool) and node.tag.endswith(f":{schema.__name__}"):
        return yaml.safe_load(node.value)
    raise InvalidSchematic(f"yaml: line {node.start_mark.line + 1}: a value of the wrong type")


def _decode_fields(given: dict[str, yaml.Node], schema: dict[str, Any]) -> dict[str, Any]:
    fields = {name: _decode(given.get(name), field_schema) for name, field_schema in schema.items()}
    return {name: value for name, value in fields.items() if value or name in WRITTEN_WHEN_EMPTY}


def _lines(fields: dict[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, dict) and value:
            yield f"{name}:"
            yield from (INDENT + line for line in _lines(value))
        elif isinstance(value, list):
            yield f"{name}:"
            for item in value:
                first, *rest = _lines(item) if isinstance(item, dict) else [_scalar(item)]
                yield f"{INDENT}- {first}"
                yield from (f"{INDENT}  {line}" for line in rest)
        else:
            yield f"{name}: {_scalar(value)}"


def _scalar(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    implicit_types = yaml.SafeLoader.yaml_implicit_resolvers.get(value[:1], [])
    reads_as_other_type = any(pattern.match(value) for _, pattern in implicit_types)
    if reads_as_other_type or NUMBER_OR_BOOLEAN_TO_GO_ONLY.fullmatch(value) or "\n" in value:
        return json.dumps(value, ensure_ascii=False)
    return yaml.safe_dump([value], width=2**31, allow_unicode=True).removeprefix("- ").rstrip("\n")


class Store:
    """Keeps schematics on disk, because the nodes' process looks installers up here too."""

    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / "schematics"

    def put(self, schematic: Schematic) -> None:
        self._folder.mkdir(exist_ok=True)
        draft = self._folder / f"draft-{threading.get_ident()}"
        draft.write_text(schematic.text)
        draft.replace(self._folder / schematic.id)

    def get(self, schematic_id: str) -> Schematic | None:
        if not re.fullmatch("[0-9a-f]{64}", schematic_id):
            return None
        if schematic_id == EMPTY.id:
            return EMPTY  # On the public factory, somebody has always registered it before.
        path = self._folder / schematic_id
        return Schematic(path.read_text()) if path.exists() else None


EMPTY = parse(b"{}")

"""YAML as Go reads it, where a scalar's type is that of the field that it fills."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from lab.talosctl.errors import Failure

Json = dict[str, Any]
Identity = tuple[str, str]
"""A document's kind and name. Both are empty for the main document."""

NUMBER_PATTERN = re.compile(r"[-+]?(0[xob][\da-fA-F]+|(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?)")


class Plain(str):
    """A scalar that was written without quotes, and is written back so."""


class Document(Json):
    line = 1


def identity(document: Json) -> Identity:
    kind = str(document.get("kind") or "")
    return kind, str(document.get("name") or "") if kind else ""


def label(document: Document) -> str:
    kind, name = identity(document)
    return f"{document.get('apiVersion') or ''}/{kind or 'v1alpha1'}/{name}"


def load(text: bytes | str) -> list[Document]:
    try:
        nodes = list(yaml.compose_all(text, yaml.CSafeLoader))
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "invalid text")
        raise Failure(f"decode error: yaml: line {mark.line + 1 if mark else 1}: {problem}") from None
    documents = []
    for node in nodes:
        if isinstance(value := _value(node), dict):
            documents.append(Document(value))
            documents[-1].line = node.start_mark.line + 1
        elif value is not None:
            raise Failure(f"expected a YAML document at line {node.start_mark.line + 1}")
    return documents


def _value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        own: Json = {}
        for key, item in node.value:
            if key.value in own:
                raise Failure(
                    f'decode error: line {key.start_mark.line + 1}: mapping key "{key.value}" already defined'
                )
            own[key.value] = _value(item)
        shared = own.pop("<<", [])
        for mapping in shared if isinstance(shared, list) else [shared]:
            own = mapping | own
        return own
    if node.tag.endswith(":null"):
        return None
    return Plain(node.value) if isinstance(node, yaml.ScalarNode) and not node.style else node.value


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _plain(dumper: _Dumper, text: Plain) -> yaml.Node:
    tag = dumper.resolve(yaml.ScalarNode, str(text), (True, False))  # type: ignore[no-untyped-call]
    return yaml.ScalarNode(tag, str(text))


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    style = "|" if "\n" in text else '"' if NUMBER_PATTERN.fullmatch(text) else None
    return yaml.ScalarNode("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(Plain, _plain)
_Dumper.add_representer(str, _text)
_Dumper.add_representer(Document, _Dumper.represent_dict)


def dump(documents: Iterable[Json]) -> bytes:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, indent=4, width=-1, allow_unicode=True).encode()


def untyped(value: Any) -> Any:
    """The value as Go reads it into a field of no particular type."""
    if isinstance(value, dict):
        return {key: untyped(item) for key, item in sorted(value.items())}
    if isinstance(value, list):
        return [untyped(item) for item in value]
    if not isinstance(value, Plain):
        return value
    if value in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return value.lower() == "true"
    if not NUMBER_PATTERN.fullmatch(value):
        return str(value)
    for base in (0, 8):
        try:
            return int(value, base)
        except ValueError:
            continue
    return str(value) if re.search("[xob]", value) else float(value.replace("_", ""))


def take(tree: Json, path: str) -> Any:
    """Removes the value at a dotted path, and returns it."""
    *parents, last = path.split(".")
    inner: Any = tree
    for key in parents:
        inner = inner.get(key) if isinstance(inner, dict) else None
    return inner.pop(last, None) if isinstance(inner, dict) else None


def put(tree: Json, path: str, value: Any) -> None:
    *parents, last = path.split(".")
    for key in parents:
        tree[key] = tree.get(key) or {}
        tree = tree[key]
    tree[last] = value

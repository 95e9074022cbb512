"""The reference of inputs and outputs, in Markdown, derived from the model."""

import typing
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from talostack.plugin import schema
from talostack.spec import introspection
from talostack.spec.model import Secret
from talostack.spec.rollout import Portion

_INTRO = """\
# Inputs and outputs

<!-- Generated from provider/talostack/spec by `make generate`. -->

This page lists the inputs and outputs of `talostack:index:TalosCluster`, `talostack:index:WorkerPool` and the
[add-ons](../how-to/addons.md). It spells names as TypeScript and YAML do. Python uses snake_case, so
`controlPlane.bootVolume.sizeGb` is `control_plane["boot_volume"]["size_gb"]`.
"""
_SCALARS = {str: "text", int: "number", bool: "boolean", Any: "text or mapping", Portion: "number or text"}


def reference() -> str:
    parts = [_INTRO]
    seen: dict[Any, str] = {}
    for token, (inputs, outputs) in schema.COMPONENTS.items():
        name = token.rpartition(":")[2]
        parts += _sections(inputs, f"{name} inputs", seen, outputs=False)
        parts += _sections(outputs, f"{name} outputs", seen, outputs=True)
    return "\n".join(parts)


def _sections(model: type[BaseModel], title: str, seen: dict[Any, str], *, outputs: bool) -> Iterator[str]:
    nested, top = {}, " " in title
    rows = [f"| Name | Type | {'Secret' if outputs else 'Default'} | Meaning |", "|---|---|---|---|"]
    for name, field in introspection.fields_of(model).items():
        kind = introspection.bare(field.annotation)
        inner = introspection.item_type(kind) or kind
        if introspection.is_model(inner) and inner not in seen:
            path = (f"pool.{name}" if title.startswith("WorkerPool") else name) if top else f"{title}.{name}"
            seen[inner] = nested[inner] = path if inner is kind else f"{path}.NAME"
        if outputs:
            remark = "yes" if Secret in field.metadata else ""
        else:
            remark = "required" if field.is_required() else f"`{d}`" if (d := schema.default(field)) else ""
        rows.append(f"| `{name}` | {_type(kind, seen)} | {remark} | {schema.description(model, name)} |")
    yield "\n".join([f"{'##' if top else '###'} {title}", "", *rows, ""])
    for inner, path in nested.items():
        yield from _sections(inner, path, seen, outputs=outputs)


def _type(kind: Any, seen: dict[Any, str]) -> str:
    if introspection.is_model(kind):
        return f"[object](#{seen[kind].lower().replace('.', '')})"
    if item := introspection.item_type(kind):
        return f"{'list' if typing.get_origin(kind) is list else 'map'} of {_type(item, seen)}"
    return _SCALARS[kind]

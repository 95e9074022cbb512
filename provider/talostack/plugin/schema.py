"""The Pulumi package schema, derived from the model.

Defaults are only described: SDKs would bake them in, unevenly, and they belong to the provider.
"""

import inspect
import json
import typing
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from talostack.addons.builtin import ADDONS
from talostack.spec import introspection
from talostack.spec.cluster import ClusterSpec
from talostack.spec.model import Secret
from talostack.spec.outputs import ClusterOutputs, PoolOutputs
from talostack.spec.rollout import Portion
from talostack.spec.tokens import CLUSTER_TYPE, PACKAGE, POOL_TYPE, token_of
from talostack.spec.worker_pool import WorkerPoolSpec

COMPONENTS: dict[str, tuple[type[BaseModel], type[BaseModel]]] = {
    CLUSTER_TYPE: (ClusterSpec, ClusterOutputs),
    POOL_TYPE: (WorkerPoolSpec, PoolOutputs),
    **{token: (addon.inputs, addon.outputs) for token, addon in ADDONS.items()},
}
_SCALARS = {str: "string", int: "integer", bool: "boolean"}


def _component(taken: type[BaseModel], given: type[BaseModel], types: dict[str, Any]) -> dict[str, Any]:
    inputs, outputs = _object(taken, types), _object(given, types)
    for name, field in introspection.fields_of(given).items():
        if Secret in field.metadata:
            outputs["properties"][name]["secret"] = True
    return {
        "description": inputs["description"],
        "isComponent": True,
        "inputProperties": inputs["properties"],
        "requiredInputs": inputs["required"],
        "properties": outputs["properties"],
        "required": outputs["required"],
    }


def package_schema(version: str) -> dict[str, Any]:
    types: dict[str, Any] = {}
    resources = {token: _component(*models, types) for token, models in COMPONENTS.items()}
    return {
        "name": PACKAGE,
        "displayName": "Talostack",
        "version": version,
        "description": "Talos Linux Kubernetes clusters on OpenStack, on bare metal or in pods, as one Pulumi resource",
        "keywords": ["pulumi", "talos", "kubernetes", "openstack", "kind/component"],
        "license": "Apache-2.0",
        "language": {
            "csharp": {"respectSchemaVersion": True},
            "go": {"importBasePath": "talostack.io/pulumi/sdk/go/talostack", "respectSchemaVersion": True},
            "nodejs": {"packageName": "@talostack/pulumi", "respectSchemaVersion": True},
            "python": {"packageName": "pulumi_talostack", "respectSchemaVersion": True, "pyproject": {"enabled": True}},
        },
        "resources": resources,
        "types": dict(sorted(types.items())),
    }


def description(model: type[BaseModel], name: str) -> str:
    kind = introspection.bare(introspection.fields_of(model)[name].annotation)
    return " ".join((introspection.descriptions_of(model).get(name) or inspect.getdoc(kind) or "").split())


def default(field: FieldInfo) -> str | None:
    """Returns the default as text, or None if it is empty."""
    if field.is_required() or field.default_factory or field.default in (None, "", [], {}):
        return None
    return field.default if isinstance(field.default, str) else json.dumps(field.default).replace('"', "")


def _object(model: type[BaseModel], types: dict[str, Any]) -> dict[str, Any]:
    properties = {}
    for name, field in introspection.fields_of(model).items():
        text = description(model, name) + (f" Default: `{value}`." if (value := default(field)) else "")
        properties[name] = {**_type(introspection.bare(field.annotation), types), "description": text}
    return {
        "type": "object",
        "description": " ".join((model.__doc__ or "").split()),
        "properties": properties,
        "required": [name for name, field in introspection.fields_of(model).items() if field.is_required()],
    }


def _type(kind: Any, types: dict[str, Any]) -> dict[str, Any]:
    if kind is Any:
        return {"$ref": "pulumi.json#/Any"}
    if kind is Portion:
        return {"oneOf": [{"type": "integer"}, {"type": "string"}]}
    if introspection.is_model(kind):
        token = token_of(kind.__name__)
        types[token] = _object(kind, types)
        return {"$ref": f"#/types/{token}"}
    if typing.get_origin(kind) is list:
        return {"type": "array", "items": _type(introspection.item_type(kind), types)}
    if typing.get_origin(kind) is dict:
        return {"type": "object", "additionalProperties": _type(introspection.item_type(kind), types)}
    return {"type": _SCALARS[kind]}

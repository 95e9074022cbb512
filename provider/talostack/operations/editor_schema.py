"""A JSON Schema of cluster.yaml, for editors."""

from collections.abc import Iterable
from typing import Any

from pydantic.json_schema import models_json_schema

from talostack.addons.api import Addon
from talostack.project.settings import Settings
from talostack.spec import introspection
from talostack.spec.cluster import ClusterSpec


def editor_schema(addons: Iterable[Addon]) -> dict[str, Any]:
    sections: dict[str, Any] = {}
    definitions = models_json_schema([(ClusterSpec, "validation"), (Settings, "validation")])[1]["$defs"]
    for model in (ClusterSpec, Settings):
        sections |= definitions.pop(model.__name__)["properties"]
    for addon in addons:
        sections[addon.name] = {"description": addon.summary}
        if introspection.is_model(model := getattr(addon, "model", None)):  # type: ignore[assignment]
            own = model.model_json_schema(ref_template=f"#/$defs/{addon.name}.{{model}}")
            definitions |= {f"{addon.name}.{name}": each for name, each in own.pop("$defs", {}).items()}
            sections[addon.name]["anyOf"] = [own, {"type": "null"}]
    lenient = _lenient({"properties": sections, "$defs": definitions})
    top = {"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object", "additionalProperties": False}
    return top | {"required": ["name", "talos", "kubernetes", "controlPlane"], **lenient}


def _lenient(schema: Any) -> Any:
    """As the reader is: text needs no quotes, and what is required may stand in secrets.yaml."""
    if isinstance(schema, list):
        return list(map(_lenient, schema))
    if not isinstance(schema, dict):
        return schema
    kept = {
        key: _lenient(value) for key, value in schema.items() if not (key == "required" and isinstance(value, list))
    }
    return kept | {"type": ["string", "number", "boolean"]} if kept.get("type") == "string" else kept

"""The base of every group of inputs, and the marks that an input can carry."""

from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from talostack.spec import introspection


def _describe(schema: dict[str, Any], model: type[BaseModel]) -> None:
    for name, text in introspection.descriptions_of(model).items():
        schema["properties"][name]["description"] = text


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True, json_schema_extra=_describe
    )


class Secret:
    """Marks an input whose value is never shown."""


class Late:
    """Marks an input that may be unknown in a preview, such as the output of a resource that does not exist yet."""

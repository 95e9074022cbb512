"""One setting of a declaration, for a command that a mistake elsewhere in it must not stop."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from talostack.project.failures import BadInput
from talostack.spec.documents import dig
from talostack.spec.problems import Refused
from talostack.spec.validator import InputValidator, is_blank


def declared(inputs: Mapping[str, Any], kind: Any, *path: str) -> Any:
    """None if it is not given."""
    if is_blank(given := dig(inputs, *path)):
        return None
    sieve = InputValidator(frozenset(), frozenset())
    kept = sieve.value(kind, given, path)
    if sieve.problems:
        raise BadInput(str(Refused(sieve.problems)))
    return TypeAdapter(kind).validate_python(kept)

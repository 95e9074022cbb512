"""Reads the input models' own type annotations and docstrings."""

import ast
import functools
import inspect
import itertools
import sys
import types
import typing
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from talostack.spec.problems import Path


def bare(annotation: Any) -> Any:
    """Returns the type without its validators, and without None."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (Annotated, typing.Union, types.UnionType):
        return bare(arguments[0])
    return annotation


def is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


def item_type(annotation: Any) -> Any:
    """Returns the type that a list or a map holds, or None for any other type."""
    return bare(typing.get_args(annotation)[-1]) if typing.get_origin(annotation) in (list, dict) else None


@functools.cache
def fields_of(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """Returns the fields, by the names that users write."""
    return {field.alias or name: field for name, field in model.model_fields.items()}


@functools.cache
def descriptions_of(model: type[BaseModel]) -> dict[str, str]:
    """Returns the docstrings of the model's own and inherited fields, by the names that users write.

    Pydantic could read them too, but it does so at import, which costs a tenth of the provider's start-up time.
    """
    own = (each for each in reversed(model.__mro__) if each.__module__.partition(".")[0] != "pydantic")
    texts = {name: text for each in own for name, text in _in_module(each.__module__).get(each.__name__, {}).items()}
    return {field.alias or name: texts[name] for name, field in model.model_fields.items() if name in texts}


def along(model: type[BaseModel], path: Path) -> Iterator[tuple[Any, FieldInfo | None]]:
    """Yields the type at each step of the path, with its field if it is one. It stops where the path leaves the
    model."""
    current: Any = model
    for part in path:
        field = fields_of(current).get(str(part)) if is_model(current) else None
        current = bare(field.annotation) if field else item_type(current)
        if current is None:
            return
        yield current, field


def with_indexes(model: type[BaseModel], path: Path) -> Path:
    """Adds the index 0 to a path that leads into a single value which the user gave in place of a list."""
    for length, (kind, _) in enumerate(along(model, path), 1):
        if typing.get_origin(kind) is list and isinstance(next(iter(path[length:]), 0), str):
            return (*path[:length], 0, *path[length:])
    return path


def marked(model: type[BaseModel], path: Path, marker: type) -> bool:
    """Returns whether the path leads to, or into, a field with that marker."""
    return any(field and marker in field.metadata for _, field in along(model, path))


@functools.cache
def _in_module(name: str) -> dict[str, dict[str, str]]:
    try:
        tree = ast.parse(inspect.getsource(sys.modules[name]))
    except (KeyError, OSError, TypeError):
        return {}
    return {node.name: _in_class(node) for node in tree.body if isinstance(node, ast.ClassDef)}


def _in_class(node: ast.ClassDef) -> dict[str, str]:
    found = {}
    for pair in itertools.pairwise(node.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
    return found

"""Validates what the user wrote against the model, value by value, and keeps what is valid.

An invalid or unknown value is left out or replaced by a placeholder, so that the later checks still run and one preview
reports every problem.
"""

import functools
import typing
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from talostack.spec import introspection, scalars
from talostack.spec.cluster import ClusterSpec
from talostack.spec.limits import MAX_ENTRIES
from talostack.spec.model import Late, Secret
from talostack.spec.problems import Invalid, Path, Problem, closest, is_within, overlaps, suggest

_EXPECTED = {bool: "true or false", int: "a whole number", str: "text"}


@dataclass
class InputValidator:
    """Each method returns what it keeps of a value, or None."""

    unknown: frozenset[Path]
    secret: frozenset[Path]
    root: type[BaseModel] = ClusterSpec
    problems: list[Problem] = field(default_factory=list)
    placeholders: set[Path] = field(default_factory=set)

    def cluster(self, given: Any) -> dict[str, Any]:
        kept: dict[str, Any] | None = self.value(ClusterSpec, given, ())
        return kept or self._section(ClusterSpec, {}, ())

    def value(self, annotation: Any, given: Any, path: Path) -> Any:
        kind = introspection.bare(annotation)
        if path in self.unknown or (kind is Any and overlaps(path, self.unknown)):
            return self._not_known_yet(path)
        if kind is not Any and isinstance(given, list | dict) and len(given) > MAX_ENTRIES:
            return self._refuse(Problem(path, f"it has {len(given):,} entries", f"Give at most {MAX_ENTRIES:,}"))
        if typing.get_origin(kind) is list:
            return self._list(typing.get_args(kind)[0], given, path)
        if typing.get_origin(kind) is not dict and not introspection.is_model(kind):
            return self._single(annotation, given, path)
        if not isinstance(given, dict) and not is_blank(given):
            return self._refuse(Problem(path, "it has the wrong type", "Give a mapping"))
        if introspection.is_model(kind):
            return self._section(kind, given if isinstance(given, dict) else {}, path)
        return self._map(kind, given if isinstance(given, dict) else {}, path)

    def _section(self, model: type[BaseModel], given: dict[str, Any], path: Path) -> dict[str, Any]:
        known = introspection.fields_of(model)
        for key in (key for key in given if key not in known):
            self.problems.append(Problem((*path, key), "unknown key", suggest(key, known)))
            if (meant := closest(key, known)) and is_blank(given.get(meant)):
                self.placeholders.add((*path, meant))
        kept = {name: self._field(info, given.get(name), (*path, name)) for name, info in known.items()}
        return {name: value for name, value in kept.items() if value is not None}

    def _field(self, info: FieldInfo, given: Any, path: Path) -> Any:
        kind, kept = introspection.bare(info.annotation), None
        if self._is_given(kind, given, path):
            kept = self.value(info.rebuild_annotation(), given, path)
        if kept is not None:
            return kept
        if info.is_required() and not is_within(path, self.placeholders):
            self._refuse(Problem(path, "it is required", f"Add it, such as: {_example(str(path[-1]), info)}"))
        if info.is_required() and introspection.is_model(kind):
            return self._section(kind, {}, path)
        return info.examples[0] if info.examples and (info.is_required() or overlaps(path, self.unknown)) else None

    def _list(self, item: Any, given: Any, path: Path) -> list[Any] | None:
        kept = []
        for index, value in enumerate(given if isinstance(given, list) else [given]):
            counts = self._is_given(introspection.bare(item), value, (*path, index))
            kept.append(self.value(item, value, (*path, index)) if counts else None)
        if introspection.bare(item) is Any:
            return kept  # Patches stand alone, and later problems name them by their index.
        if overlaps(path, self.placeholders):
            self.placeholders.add(path)
        return [value for value in kept if value is not None] or None

    def _map(self, kind: Any, given: dict[str, Any], path: Path) -> dict[str, Any]:
        key_kind, item = typing.get_args(kind)
        kept = {}
        for written, value in given.items():
            key, value = self._single(key_kind, written, (*path, written)), self.value(item, value, (*path, written))
            if key in kept:
                self._refuse(Problem((*path, written), f"it repeats the key '{key}'", "Merge the two entries"))
            elif key is not None and value is not None:
                kept[key] = value
            if key not in (None, written):
                self._rename_marks((*path, written), (*path, key))
        return kept

    def _is_given(self, kind: Any, given: Any, path: Path) -> bool:
        """Returns whether the user gave a value. An empty section counts: `ingress: {}` asks for an ingress address."""
        return path in self.unknown or not is_blank(given) or (given == {} and introspection.is_model(kind))

    def _rename_marks(self, written: Path, normalised: Path) -> None:
        """Adds the marks of an entry under its normalised key, by which the later checks know it."""

        def moved(paths: Iterable[Path]) -> set[Path]:
            return {(*normalised, *path[len(normalised) :]) for path in paths if is_within(path, [written])}

        self.placeholders |= moved(self.placeholders)
        self.secret |= moved(self.secret)

    def _single(self, annotation: Any, given: Any, path: Path) -> Any:
        try:
            kept = _adapter(annotation).validate_python(given)
        except ValidationError as failure:
            error = failure.errors()[0]
        else:
            misread = scalars.refusal(given, path) if isinstance(kept, str) else None
            return self._refuse(misread.at(*path)) if misread else kept
        context, kind = error.get("ctx", {}), introspection.bare(annotation)
        if isinstance(invalid := context.get("error"), Invalid):
            if kind is str and (misread := scalars.refusal(given, path, invalid)):
                return self._refuse(misread.at(*path))
            # The checks of an input that is always secret never quote its value.
            quotes_secret = overlaps(path, self.secret) and not introspection.marked(self.root, path, Secret)
            cause, fix = "its secret value is not valid" if quotes_secret else invalid.cause, invalid.fix
        elif "ge" in context:
            cause, fix = "it is too small", f"Give at least {context['ge']}"
        elif "le" in context:
            cause, fix = "it is too large", f"Give at most {context['le']}"
        else:
            cause, fix = "it has the wrong type", f"Give {_EXPECTED.get(kind, 'text or a number')}"
        return self._refuse(Problem(path, cause, fix))

    def _not_known_yet(self, path: Path) -> Any:
        self.placeholders.add(path)
        if not introspection.marked(self.root, path, Late):
            cause = "it is not known until another resource is created, and the plan depends on it"
            fix = "Give a plain value, or create that resource in an earlier `pulumi up`"
            self.problems.append(Problem(path, cause, fix))

    def _refuse(self, problem: Problem) -> Any:
        self.problems.append(problem)
        self.placeholders.add(problem.path)


def is_blank(value: Any) -> bool:
    return value in (None, [], {}) or (isinstance(value, str) and not value.strip())


@functools.cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


def _example(name: str, info: FieldInfo) -> str:
    kind = introspection.bare(info.annotation)
    if not introspection.is_model(kind):
        return f"{name}: {info.examples[0] if info.examples else '...'}"
    if info.examples:
        return f"{name}: {{{', '.join(f'{key}: {value}' for key, value in info.examples[0].items())}}}"
    required = [_example(*inner) for inner in introspection.fields_of(kind).items() if inner[1].is_required()]
    return f"{name}: {{{', '.join(required) or '...'}}}"

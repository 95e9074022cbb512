"""The Pulumi programs that a cluster.yaml stands for: one for the cluster, and one for each add-on."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pulumi

from talostack.addons import api
from talostack.errors import TalostackError
from talostack.operations.identity import SECRET_SECTIONS
from talostack.project.files import Files
from talostack.spec import documents, shapes
from talostack.spec.outputs import ClusterOutputs
from talostack.spec.problems import Path
from talostack.spec.tokens import CLUSTER_TYPE


@dataclass(repr=False)
class Program:
    declare: Callable[[], Mapping[str, Any]]
    before: Callable[[], None] = lambda: None
    """In an update, it runs while the stack's lock is held."""
    results: dict[str, Any] | None = field(default=None, init=False)
    """Of the last run. None if a preview does not know them all."""

    def __call__(self) -> None:
        self.results = None
        try:
            self.before()
            results = dict(self.declare())
        except Exception as error:  # An add-on is other people's code.
            known = isinstance(error, TalostackError | pulumi.RunError)
            raise pulumi.RunError(str(error) if known else f"{type(error).__name__}: {error}") from None
        pulumi.Output.from_input(results).apply(self._note)

    def _note(self, results: Any) -> None:
        self.results = results

    def gave(self, saved: Mapping[str, Any]) -> bool:
        """Whether the last run's results are those that the state has."""
        return self.results is not None and _comparable(self.results) == _comparable(saved)


def _comparable(value: Any) -> Any:
    """Pulumi drops what is None, and turns whole numbers into floats."""
    return json.loads(
        json.dumps(value, default=str), object_hook=lambda pairs: {k: v for k, v in pairs.items() if v is not None}
    )


def cluster(files: Files) -> Program:
    def declare() -> dict[str, Any]:
        outputs = dict.fromkeys(shapes.fields_of(ClusterOutputs))
        inputs = as_inputs(files.inputs, files.secret, pulumi.Output.secret)
        component = pulumi.ComponentResource(CLUSTER_TYPE, files.name, inputs | outputs, remote=True)
        pulumi.export(SECRET_SECTIONS, files.secret_sections)
        return {key: getattr(component, key) for key in outputs} | {SECRET_SECTIONS: files.secret_sections}

    return Program(declare)


def addon(plugin: api.Addon, context: api.Context) -> Program:
    def declare() -> Mapping[str, Any]:
        results = plugin.declare(context) or {}
        for key, value in results.items():
            # It was given secrets as plain values, so nothing tells which results hold one.
            pulumi.export(key, pulumi.Output.secret(value))
        return results

    return Program(declare)


def as_inputs(value: Any, secret: frozenset[Path], mark: Callable[[Any], Any], path: Path = ()) -> Any:
    """A patch travels as text, since only YAML keeps `"1"` apart from `1`."""
    in_list = path[-2:-1] == ("configPatches",) and isinstance(path[-1], int)
    is_patch = (
        isinstance(value, dict | list) if in_list else path[-1:] == ("configPatches",) and isinstance(value, dict)
    )
    if is_patch:
        value = documents.dump([value])
    elif isinstance(value, dict):
        value = {key: as_inputs(item, secret, mark, (*path, key)) for key, item in value.items()}
    elif isinstance(value, list):
        value = [as_inputs(item, secret, mark, (*path, index)) for index, item in enumerate(value)]
    elif isinstance(value, str):
        value = str(value)
    return mark(value) if path in secret else value

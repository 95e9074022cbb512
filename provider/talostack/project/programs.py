"""The command's own Pulumi programs: the one that a cluster.yaml stands for, and those that only ask a provider."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pulumi

from talostack.errors import BadInput, TalostackError
from talostack.project.engine import Engine
from talostack.project.events import Listener, Transcript
from talostack.project.files import SECRET_SECTIONS, Files
from talostack.spec import documents, introspection
from talostack.spec.outputs import ClusterOutputs
from talostack.spec.problems import Invalid, Path
from talostack.spec.tokens import CLUSTER_TYPE

T = TypeVar("T")


@dataclass(repr=False)
class Program:
    declare: Callable[[], Mapping[str, Any]]
    """Declares the resources, and returns the program's results."""
    saved_results: Mapping[str, Any] = field(default_factory=dict)
    """The results of its last update."""
    before: Callable[[], None] = lambda: None
    """Runs first. In an update, Pulumi holds the stack's lock by then."""
    results: dict[str, Any] | None = field(default=None, init=False)
    """The results of the last run. None if a preview does not know them all."""

    def __call__(self) -> None:
        self.results = None
        try:
            self.before()
            results = dict(self.declare())
        except Exception as error:  # An add-on may raise anything.
            known = isinstance(error, TalostackError | pulumi.RunError)
            raise pulumi.RunError(str(error) if known else f"{type(error).__name__}: {error}") from None
        pulumi.Output.from_input(results).apply(self._record)

    def _record(self, results: Any) -> None:
        self.results = results

    def preview(self, engine: Engine, stack: str, *, refresh: bool, exclude: Sequence[str] = ()) -> Transcript:
        return engine.preview(stack, self, refresh=refresh, exclude=list(exclude) or None)

    def up(self, engine: Engine, stack: str, listener: Listener, losses: list[str], *, refresh: bool) -> Transcript:
        return engine.up(stack, self, listener, losses, refresh=refresh)

    def has_same_results(self) -> bool:
        """Whether the results of the last run equal the saved ones."""
        return self.results is not None and _comparable(self.results) == _comparable(self.saved_results)


def _comparable(value: Any) -> Any:
    """Returns the value as it would come back from the state, in which Pulumi drops every None."""
    text = json.dumps(value, default=str)
    return json.loads(text, object_hook=lambda pairs: {key: item for key, item in pairs.items() if item is not None})


def cluster(files: Files, saved_results: Mapping[str, Any] | None = None) -> Program:
    def declare() -> dict[str, Any]:
        outputs = dict.fromkeys(introspection.fields_of(ClusterOutputs))
        if not files.declaration.spec.cloud.network.ipv6:
            # It is empty, and a new output would show as a change in the plan of every older cluster.
            del outputs["ipv6"]
        inputs = as_inputs(files.inputs, files.secret, pulumi.Output.secret)
        component = pulumi.ComponentResource(CLUSTER_TYPE, files.name, inputs | outputs, remote=True)
        pulumi.export(SECRET_SECTIONS, files.secret_sections)
        return {key: getattr(component, key) for key in outputs} | {SECRET_SECTIONS: files.secret_sections}

    return Program(declare, saved_results or {})


def as_inputs(value: Any, secret: frozenset[Path], mark: Callable[[Any], Any], path: Path = ()) -> Any:
    """Returns a declaration as Pulumi inputs, with `mark` applied to the values at the `secret` paths.

    Config patches become YAML text, because only that keeps `"1"` apart from `1`.
    """
    is_listed_patch = path[-2:-1] == ("configPatches",) and isinstance(path[-1], int) and isinstance(value, dict | list)
    is_only_patch = path[-1:] == ("configPatches",) and isinstance(value, dict)
    if is_listed_patch or is_only_patch:
        value = documents.dump([value])
    elif isinstance(value, dict):
        value = {key: as_inputs(item, secret, mark, (*path, key)) for key, item in value.items()}
    elif isinstance(value, list):
        value = [as_inputs(item, secret, mark, (*path, index)) for index, item in enumerate(value)]
    elif isinstance(value, str):
        value = str(value)
    return mark(value) if path in secret else value


def run_in_scratch(
    engine: Engine, stack: str, work: Callable[[pulumi.Resource], Awaitable[T]], listener: Listener | None = None
) -> tuple[T, Transcript]:
    """Runs `work` in a temporary stack, and returns its result. Without a listener, the run is only a preview."""
    results: list[Any] = []

    async def guarded(parent: pulumi.Resource) -> None:
        try:
            results.append(await work(parent))
        except Invalid as invalid:
            results.append(TalostackError(engine.tidy(f"{invalid.cause}. {invalid.fix}.")))
        except TalostackError as error:
            kind = BadInput if isinstance(error, BadInput) else TalostackError
            results.append(kind(engine.tidy(str(error))))

    def program() -> None:
        parent = pulumi.ComponentResource("talostack:command:Cloud", "cloud")
        pulumi.export("ended", asyncio.ensure_future(guarded(parent)))

    name = stack.rpartition("/")[2]
    with engine.scratch(name) as scratch:
        try:
            transcript = scratch.up(name, program, listener, []) if listener else scratch.preview(name, program)
        finally:
            if results and isinstance(results[0], TalostackError):
                raise results[0]
    return results[0], transcript

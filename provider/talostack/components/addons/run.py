"""One construction of an add-on: its checked inputs, and the way from plain values to Pulumi's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pulumi

from talostack.components import stack_state
from talostack.components.addons.view import View
from talostack.components.saved_state import SavedState
from talostack.components.values import Inputs, maybe, warn_or_refuse
from talostack.spec import documents
from talostack.spec.addons.common import UNKNOWN, AddonCluster
from talostack.spec.addons.parse import CLUSTER
from talostack.spec.problems import Path, Problem, overlaps


@dataclass(frozen=True)
class Run:
    component: pulumi.Resource
    name: str
    inputs: Inputs
    depends_on: Sequence[pulumi.Resource]
    holder: str
    """Tells what this resource made from what a renamed or a second one did."""
    cluster: AddonCluster
    view: View
    held: bool
    """The brake is on, so what exists keeps its saved inputs."""

    def options(self, *after: pulumi.Resource, **more: Any) -> pulumi.ResourceOptions:
        """The edges to the cluster are what removes an add-on before it."""
        depends_on = [*self.depends_on, *self.inputs.dependencies, *after]
        return pulumi.ResourceOptions(parent=self.component, depends_on=depends_on, **more)

    async def saved(self, suffix: str) -> dict[str, Any]:
        """A child's outputs, as the last run left them. Empty if it was not made."""
        state = await SavedState.of(self.component, await stack_state.read_once())
        return child.outputs if (child := state.children.get(f"{self.name}-{suffix}")) else {}

    def knows(self, *paths: Path) -> bool:
        return not any(overlaps(path, self.inputs.unknown) for path in paths)

    def is_secret(self, *paths: Path) -> bool:
        return any(overlaps(path, self.inputs.secret) for path in paths)

    def missing(self, **outputs: Any) -> list[Problem]:
        """Of the cluster's outputs that not every add-on needs."""
        absent = [key for key, value in outputs.items() if value in (None, {}) and self.knows((*CLUSTER, key))]
        return [Problem((*CLUSTER, key), "this add-on needs it", f"Give the cluster's output {key}") for key in absent]

    def report(self, found: Iterable[Problem]) -> None:
        warn_or_refuse(self.component, list(found))

    def sealed(self, value: Any) -> Any:
        """A text is unknown, or secret, if it was made from an input that is."""
        return _sealed(value, self._secret_texts())

    def _secret_texts(self) -> list[str]:
        texts = []
        for path in (path for path in self.inputs.secret if path[:1] != CLUSTER):
            value: Any = self.inputs.plain
            for key in path:
                value = value[key]
            texts += [text.strip() for text in documents.scalars(value) if text.strip()]
        return texts


def _sealed(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _sealed(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_sealed(item, secrets) for item in value]
    if not isinstance(value, str):
        return value
    if UNKNOWN in value:
        return maybe(None)
    return pulumi.Output.secret(value) if any(secret in value for secret in secrets) else value

"""Constructs an add-on's component: checks its inputs, reads its cluster, and calls its builder."""

import asyncio
import functools
import os
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pulumi
from pulumi_command import local

from talostack import codec
from talostack.addons.base import BuiltinAddon
from talostack.addons.client.kubeconfig import Reader
from talostack.addons.inputs import CLUSTER, UNKNOWN, AddonCluster, parse_addon
from talostack.addons.rules import NAMESPACE
from talostack.errors import TalostackError
from talostack.nodes import pacing, reporting
from talostack.plan import holds
from talostack.plan.stored import BRAKE
from talostack.resources import stack_state
from talostack.resources.commands import Launcher
from talostack.resources.saved_state import SavedState
from talostack.resources.tracked import TrackedComponent
from talostack.resources.values import Inputs, hidden, maybe, warn_or_refuse
from talostack.spec import documents
from talostack.spec.digest import short_digest
from talostack.spec.documents import dig
from talostack.spec.problems import Path, Problem, overlaps

T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    """What an add-on's builder works with during one construction of its component."""

    component: pulumi.Resource
    name: str
    inputs: Inputs
    depends_on: Sequence[pulumi.Resource]
    holder: str
    """Identifies this resource on its objects, so that a renamed or a second add-on does not delete them."""
    cluster: AddonCluster
    view: "View"
    held: bool
    """Whether the brake is on. Existing resources then keep their saved inputs."""

    def options(self, *after: pulumi.Resource, **more: Any) -> pulumi.ResourceOptions:
        """Returns a child's options. Its edges to the inputs make a destroy remove the add-on before its cluster."""
        depends_on = [*self.depends_on, *self.inputs.dependencies, *after]
        return pulumi.ResourceOptions(parent=self.component, depends_on=depends_on, **more)

    def launcher(self, prefix: str | None = None) -> Launcher:
        identifier = self.cluster.cluster_id
        key = None if identifier == UNKNOWN else f"{prefix or self.holder}-{short_digest(identifier)}"
        launcher = Launcher(self.component, key)
        launcher.install()
        return launcher

    def command(self, suffix: str, verb: str, task: Any, reason: str, **more: Any) -> local.Command:
        """Declares a step that runs whenever its task or its reason changes."""
        text = codec.encode(task)
        return local.Command(
            f"{self.name}-{suffix}",
            create=verb,
            stdin=hidden(None if UNKNOWN in text else text),
            environment={"PLAN": reason},
            logging=local.Logging.STDERR,
            add_previous_output_in_env=False,
            **more,
        )

    async def saved(self, suffix: str) -> dict[str, Any]:
        """Returns a child's outputs from the last run, or an empty dict if the child does not exist."""
        return child.outputs if (child := (await self._state()).children.get(f"{self.name}-{suffix}")) else {}

    async def saved_under_any_name(self, text: str) -> bool:
        """Returns whether any step's task has the text. A renamed add-on still has its children under the old name."""
        return any(text in str(child.outputs.get("stdin")) for child in (await self._state()).children.values())

    async def _state(self) -> SavedState:
        return await SavedState.of(self.component, await stack_state.read_once())

    def knows(self, *paths: Path) -> bool:
        return not any(overlaps(path, self.inputs.unknown) for path in paths)

    def is_secret(self, *paths: Path) -> bool:
        return any(overlaps(path, self.inputs.secret) for path in paths)

    def missing(self, **outputs: Any) -> list[Problem]:
        """Returns a problem for each of these optional outputs of the cluster that the program did not pass."""
        absent = [key for key, value in outputs.items() if value in (None, {}) and self.knows((*CLUSTER, key))]
        return [Problem((*CLUSTER, key), "this add-on needs it", f"Give the cluster's output {key}") for key in absent]

    def report(self, found: Iterable[Problem]) -> None:
        warn_or_refuse(self.component, list(found))

    def as_input(self, value: Any) -> Any:
        """Returns the value as a Pulumi input. A string that contains an unknown or a secret input is marked so."""
        given = documents.leaves(self.inputs.plain)
        own = [leaf for path, leaf in given if path[:1] != CLUSTER and self.is_secret(path)]
        secrets = [text.strip() for text in documents.scalars(own) if text.strip()]

        def marked(_: Path, leaf: Any) -> Any:
            if not isinstance(leaf, str):
                return leaf
            if UNKNOWN in leaf:
                return maybe(None)
            return pulumi.Output.secret(leaf) if any(secret in leaf for secret in secrets) else leaf

        return documents.map_leaves(marked, value)


class View:
    """Reads a cluster before an add-on writes to it, and remembers why it could not."""

    def __init__(self, what: str, kubeconfig: str | None, context: str | None = None) -> None:
        self._what, self._kubeconfig, self._context = what, kubeconfig, context
        self.failure: str | None = None

    @functools.cached_property
    def _reader(self) -> Reader:
        return Reader(self._kubeconfig, self._context)

    async def read(self, query: Callable[[Reader], T]) -> T | None:
        """Runs a read. Returns None if the cluster is unreachable, or unknown to this preview.

        A failure is only recorded, because it must not stop the same program from repairing the cluster.
        """
        if self._kubeconfig == UNKNOWN or self.failure:
            return None
        try:
            return await asyncio.to_thread(lambda: query(self._reader))
        except TalostackError as error:
            self.failure = str(error).rstrip(".")
            return None

    def guard(self, resource: str) -> pulumi.ResourceHookBinding | None:
        """Returns hooks that refuse to write the resource, if reading the cluster has failed."""
        if not self.failure:
            return None

        def refuse(_: pulumi.ResourceHookArgs) -> None:
            raise TalostackError(
                f"Nothing is written, as Talostack could not read {self._what} first: {self.failure}. "
                "Run again once it answers, with a kubeconfig that has a token, a client certificate or an exec plugin."
            )

        hook = pulumi.ResourceHook(f"{resource}-unread", refuse)
        return pulumi.ResourceHookBinding(before_create=[hook], before_update=[hook])


async def construct(
    addon: BuiltinAddon,
    component: TrackedComponent,
    name: str,
    given: Mapping[str, Any],
    depends_on: Sequence[pulumi.Resource],
) -> dict[str, Any]:
    """Declares the children of an add-on's component, and returns its outputs."""
    inputs = await Inputs.resolve(given)
    spec = parse_addon(addon.inputs, inputs.plain, inputs.unknown, inputs.secret)
    holder = f"pulumi-{short_digest(await component.urn.future() or name)}"
    view = View("the cluster", spec.cluster.kubeconfig)
    run = Run(component, name, inputs, depends_on, holder, spec.cluster, view, await _is_held(component, view))
    outputs: dict[str, Any] = await pkgutil.resolve_name(f"talostack.{addon.builder}")(run, spec)
    if spec.cluster.cluster_id != UNKNOWN:
        await component.steps.require_included(component)
    return outputs


async def _is_held(component: pulumi.Resource, view: View) -> bool:
    system = await view.read(lambda reader: reader.get(f"/api/v1/namespaces/{NAMESPACE}"))
    if not (reason := holds.why_held(False, (), dig(system, "metadata", "annotations", BRAKE), pacing.now())):
        return False
    pulumi.log.warn(f"Changes to this add-on wait, as {reason}.", component)
    # The command enforces the brake itself, and previews the update to list the changes that wait.
    return not (pulumi.runtime.is_dry_run() and reporting.WANTED in os.environ)

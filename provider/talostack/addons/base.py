"""The base classes of the built-in add-ons. Each passes its section of cluster.yaml to a component of the provider."""

import importlib.metadata
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel

from talostack.addons.api import Addon, Context, Section
from talostack.addons.inputs import CLUSTER, AddonCluster, OnCluster, Settings, parse_addon
from talostack.addons.rules import NAMESPACE
from talostack.addons.stored import WAIT
from talostack.machineconfig import traits
from talostack.machineconfig.traits import Traits
from talostack.spec import documents, introspection
from talostack.spec.cluster import ClusterSpec
from talostack.spec.problems import Problem, Refused, overlaps
from talostack.spec.tokens import token_of

if TYPE_CHECKING:
    from talostack.addons.client.objects import Objects


class BuiltinAddon(Addon):
    kind: str
    """The name of its component."""
    model: type[Settings]
    """Its section of cluster.yaml."""
    inputs: type[OnCluster]
    outputs: type[BaseModel]
    builder: str
    """The coroutine that declares its resources, as `module:name`, so that only the provider imports Pulumi."""
    create_steps: ClassVar[Mapping[str, str]] = {}
    """The function of each of its verbs, as in the table of steps."""
    delete_steps: ClassVar[Mapping[str, str]] = {}
    reads_configs = False
    """Whether it gets the machine configs. They hold the cluster's keys, so only an add-on that needs them does."""
    values_path: documents.Keys = ("values",)
    """Where its section has chart values, if it has any."""

    def validate(self, section: Section, cluster: ClusterSpec) -> list[Problem]:
        try:
            settings = self.settings(section)
        except Refused as refused:
            problems = refused.problems
        else:
            found = traits.of_declaration(cluster) if self.reads_configs else None
            problems = list(self.cluster_problems(settings, found)) if found else []
        return [
            replace(each, path=(self.name,) if each.path == CLUSTER else (self.name, *each.path)) for each in problems
        ]

    def declare(self, context: Context) -> Mapping[str, Any]:
        import pulumi

        desired = introspection.fields_of(AddonCluster).keys() - (() if self.reads_configs else {"machineConfigs"})
        cluster = {key: value for key, value in context.cluster_inputs().items() if key in desired}
        outputs = introspection.fields_of(self.outputs)
        inputs = self.inherited(context) | self.with_values_as_text(context.section).inputs() | {"cluster": cluster}
        options = pulumi.ResourceOptions(version=importlib.metadata.version("pulumi-talostack"))
        component = pulumi.ComponentResource(
            token_of(self.kind), self.name, dict.fromkeys(outputs) | inputs, options, remote=True
        )
        return {key: getattr(component, key) for key in outputs}

    def status(self, context: Context) -> Mapping[str, Any]:
        return dict(context.results.get(self.name, {}))

    def settings(self, section: Section) -> Any:
        return parse_addon(self.model, section.settings, secret=section.secret)

    def cluster_problems(self, settings: Any, found: Traits) -> Iterable[Problem]:
        """Returns the reasons why the add-on does not fit the declared cluster."""
        return ()

    def inherited(self, context: Context) -> dict[str, Any]:
        """Returns the inputs that it takes from the results of earlier add-ons."""
        return {}

    def with_values_as_text(self, section: Section) -> Section:
        """Turns the chart values into YAML text, because Pulumi drops a mapping's nulls and its scalars' quotes."""
        settings = dict(section.settings)
        if isinstance(values := documents.dig(settings, *self.values_path), dict):
            settings = documents.with_value(settings, self.values_path, documents.dump([values]))
        secret = section.secret | {self.values_path} if overlaps(self.values_path, section.secret) else section.secret
        return Section(settings, secret)


class HelmAddon(BuiltinAddon):
    """An add-on that installs one Helm release."""

    reads_configs = True
    create_steps: ClassVar = {WAIT: "addons.steps:wait"}

    def status(self, context: Context) -> Mapping[str, Any]:
        ready = {name: f"{ready}/{desired} ready" for name, (ready, desired) in self._readiness(context).items()}
        return {**super().status(context), **ready}

    def check(self, context: Context) -> list[str]:
        if not (workloads := self._readiness(context)):
            return ["its workloads are missing"]
        return [
            f"{name} has {has} of {desired} pods ready" for name, (has, desired) in workloads.items() if has < desired
        ]

    def _readiness(self, context: Context) -> dict[str, tuple[int, int]]:
        release = context.results.get(self.name, {}).get("release")
        return connect(context).readiness(NAMESPACE, release) if release else {}


def connect(context: Context) -> "Objects":
    """Returns a client of the cluster. The import is late, so that `talostack validate` loads no client."""
    from talostack.addons.client.objects import Objects

    return Objects(context.cluster["kubeconfig"])

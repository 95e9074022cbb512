"""Our add-ons at the door. Each hands its section to the provider's component."""

import importlib.metadata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from talostack.addons import templates
from talostack.addons.api import Addon, Context, Section
from talostack.addons.cilium import rules as cilium_values
from talostack.addons.cilium.inputs import CiliumSettings
from talostack.addons.gitops.inputs import ArgoCdSettings, FluxSettings
from talostack.addons.inputs.catalog import ADDONS
from talostack.addons.inputs.common import AddonCluster, Settings
from talostack.addons.inputs.parse import CLUSTER, parse_addon
from talostack.addons.openstack.inputs import CinderCsiSettings, CloudControllerSettings
from talostack.addons.rancher.inputs import RancherSettings
from talostack.addons.rules import charts, fit, objects, repairs, traits
from talostack.addons.rules.traits import Traits
from talostack.spec import documents, shapes
from talostack.spec.cluster import ClusterSpec
from talostack.spec.problems import Path, Problem, Refused, overlaps
from talostack.spec.tokens import token_of

if TYPE_CHECKING:
    from talostack.addons.client.objects import Objects

_VALUES = (("values",), ("apps", "values"))


@dataclass
class _Component(Addon):
    name: str
    kind: str
    model: type[Settings]
    summary: str
    template: str
    after: tuple[str, ...]
    reads_configs: bool = False
    """The machine configs hold the cluster's keys, so only those get them that need them."""

    def validate(self, section: Section, cluster: ClusterSpec) -> list[Problem]:
        try:
            settings = self._settings(section)
        except Refused as refused:
            problems = refused.problems
        else:
            found = traits.of_declaration(cluster) if self.reads_configs else None
            problems = list(self._misfits(settings, found)) if found else []
        return [replace(each, path=(self.name, *each.path * (each.path != CLUSTER))) for each in problems]

    def declare(self, context: Context) -> Mapping[str, Any]:
        import pulumi

        wanted = shapes.fields_of(AddonCluster).keys() - (() if self.reads_configs else {"machineConfigs"})
        cluster = {key: value for key, value in context.cluster_inputs().items() if key in wanted}
        outputs = shapes.fields_of(ADDONS[self.kind][1])
        inputs = self._inherited(context) | _with_values_as_text(context.section).inputs() | {"cluster": cluster}
        options = pulumi.ResourceOptions(version=importlib.metadata.version("pulumi-talostack"))
        component = pulumi.ComponentResource(
            token_of(self.kind), self.name, dict.fromkeys(outputs) | inputs, options, remote=True
        )
        return {key: getattr(component, key) for key in outputs}

    def status(self, context: Context) -> Mapping[str, Any]:
        return dict(context.results.get(self.name, {}))

    def _settings(self, section: Section) -> Any:
        return parse_addon(self.model, section.settings, secret=section.secret)

    def _misfits(self, settings: Any, found: Traits) -> Iterable[Problem]:
        return ()

    def _inherited(self, context: Context) -> dict[str, Any]:
        """Inputs from the results of earlier add-ons."""
        return {}


class _Release(_Component):
    def status(self, context: Context) -> Mapping[str, Any]:
        ready = {name: f"{ready}/{wanted} ready" for name, (ready, wanted) in self._readiness(context).items()}
        return {**super().status(context), **ready}

    def check(self, context: Context) -> list[str]:
        if not (workloads := self._readiness(context)):
            return ["its workloads are missing"]
        return [f"{name} has {has} of {wanted} pods ready" for name, (has, wanted) in workloads.items() if has < wanted]

    def _readiness(self, context: Context) -> dict[str, tuple[int, int]]:
        release = context.results.get(self.name, {}).get("release")
        return _cluster(context).readiness(charts.NAMESPACE, release) if release else {}


class _Cilium(_Release):
    def check(self, context: Context) -> list[str]:
        findings, now = super().check(context), datetime.now(UTC)
        if cilium_values.relay_needs_renewal(self._settings(context.section).values):
            secrets = _cluster(context).secrets(charts.NAMESPACE, charts.CILIUM.name)
            findings += [f"a converge would {each.words}" for each in repairs.renewals(secrets, now)]
            findings += map(str, repairs.authority_problems(secrets, now))
        return findings

    def _misfits(self, settings: CiliumSettings, found: Traits) -> Iterable[Problem]:
        return fit.cilium_problems(found, 0, settings.values)


class _CloudController(_Release):
    def _misfits(self, settings: CloudControllerSettings, found: Traits) -> Iterable[Problem]:
        return fit.cloud_controller_problems(found)


class _Rancher(_Component):
    def check(self, context: Context) -> list[str]:
        from talostack.addons.rancher.steps import Membership, survey

        outputs, settings = context.cluster, self._settings(context.section)
        found = survey(Membership.of(settings, context.cluster_name, outputs["clusterId"], outputs["kubeconfig"]))
        findings = [f"a converge would {work}" for work in (*found.to_import, *found.to_join)]
        if found.cluster and found.cluster.state != "active":
            findings.append(f"Rancher shows the cluster as {found.cluster.state}")
        return findings + found.warnings


class _OnHub(_Component):
    def check(self, context: Context) -> list[str]:
        token = objects.token_name(self._settings(context.section).service_account)
        present = _cluster(context).exists("v1", "secrets", charts.NAMESPACE, token)
        return [] if present else [f"the Secret {token} is missing, so the hub cannot log in"]


class _ArgoCd(_OnHub):
    def _inherited(self, context: Context) -> dict[str, Any]:
        return {"rancherClusterId": context.results.get("rancher", {}).get("rancherClusterId")}


def _cluster(context: Context) -> "Objects":
    from talostack.addons.client.objects import Objects

    return Objects(context.cluster["kubeconfig"])


def _with_values_as_text(section: Section) -> Section:
    """On its way through Pulumi, a mapping would lose its nulls, and which of its scalars had quotes."""

    def converted(value: Any, path: Path) -> Any:
        if not isinstance(value, dict):
            return value
        if path in _VALUES:
            return documents.dump([value])
        return {key: converted(item, (*path, key)) for key, item in value.items()}

    secret = section.secret | {path for path in _VALUES if overlaps(path, section.secret)}
    return Section(converted(dict(section.settings), ()), secret)


_BASE = ("cilium", "cloudController")

cilium = _Cilium("cilium", "Cilium", CiliumSettings, "Cilium as the CNI", templates.CILIUM, (), reads_configs=True)
cloud_controller = _CloudController(
    "cloudController",
    "CloudController",
    CloudControllerSettings,
    "The OpenStack cloud controller manager",
    templates.CLOUD_CONTROLLER,
    ("cilium",),
    reads_configs=True,
)
cinder_csi = _Release(
    "cinderCsi", "CinderCsi", CinderCsiSettings, "Cinder volumes", templates.CINDER_CSI, _BASE, reads_configs=True
)
rancher = _Rancher("rancher", "Rancher", RancherSettings, "Import into Rancher", templates.RANCHER, _BASE)
argocd = _ArgoCd("argocd", "ArgoCd", ArgoCdSettings, "Hand over to Argo CD", templates.ARGO_CD, (*_BASE, "rancher"))
flux = _OnHub("flux", "Flux", FluxSettings, "Hand over to Flux", templates.FLUX, _BASE)

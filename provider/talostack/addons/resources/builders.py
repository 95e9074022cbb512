"""The add-ons' builders, by the type of their component."""

import functools
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import pulumi

from talostack.addons.cilium import resources as cilium_resources
from talostack.addons.gitops import resources as gitops_resources
from talostack.addons.inputs.catalog import ADDONS
from talostack.addons.inputs.common import UNKNOWN
from talostack.addons.inputs.parse import parse_addon
from talostack.addons.openstack.resources import cloud
from talostack.addons.rancher import resources as rancher_resources
from talostack.addons.resources.run import Run
from talostack.addons.resources.view import View
from talostack.addons.rules.charts import NAMESPACE
from talostack.nodes import pacing, reporting
from talostack.plan import holds
from talostack.plan.observed import BRAKE
from talostack.resources.tracked import TrackedComponent
from talostack.resources.values import Inputs
from talostack.spec.digest import short_digest
from talostack.spec.documents import dig
from talostack.spec.tokens import token_of

_BUILD: dict[str, Callable[[Run, Any], Awaitable[dict[str, Any]]]] = {
    "Cilium": cilium_resources.build,
    "CloudController": cloud.build_controller,
    "CinderCsi": cloud.build_cinder,
    "Rancher": rancher_resources.build,
    "ArgoCd": gitops_resources.build_argo_cd,
    "Flux": gitops_resources.build_flux,
}


async def _build(
    kind: str, component: TrackedComponent, name: str, given: Mapping[str, Any], depends_on: Sequence[pulumi.Resource]
) -> dict[str, Any]:
    inputs = await Inputs.resolve(given)
    spec = parse_addon(ADDONS[kind][0], inputs.plain, inputs.unknown, inputs.secret)
    holder = f"pulumi-{short_digest(await component.urn.future() or name)}"
    view = View("the cluster", spec.cluster.kubeconfig)
    run = Run(component, name, inputs, depends_on, holder, spec.cluster, view, await _is_held(component, view))
    outputs = await _BUILD[kind](run, spec)
    if spec.cluster.cluster_id != UNKNOWN:
        await component.steps.require_included(component)
    return outputs


async def _is_held(component: pulumi.Resource, view: View) -> bool:
    system = await view.ask(lambda reader: reader.get(f"/api/v1/namespaces/{NAMESPACE}"))
    if not (reason := holds.why_held(False, (), dig(system, "metadata", "annotations", BRAKE), pacing.now())):
        return False
    pulumi.log.warn(f"Changes to this add-on wait, as {reason}.", component)
    # The command holds the run back itself, and previews it to list what waits.
    return not (pulumi.runtime.is_dry_run() and reporting.WANTED in os.environ)


BUILDERS: dict[str, Callable[..., Awaitable[dict[str, Any]]]] = {
    token_of(kind): functools.partial(_build, kind) for kind in ADDONS
}

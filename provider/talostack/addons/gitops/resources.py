"""Declares Argo CD and Flux: a service account in the cluster, and objects on the hub that hold its token."""

import base64
from collections.abc import Callable
from typing import Any

import pulumi

from talostack.addons.gitops import rules
from talostack.addons.gitops.inputs import ArgoCdSpec, FluxSpec
from talostack.addons.gitops.rules import APPS_VALUES, Target
from talostack.addons.inputs import UNKNOWN
from talostack.addons.resources.kubernetes import Destination
from talostack.addons.resources.run import Run, View
from talostack.addons.rules import Manifest
from talostack.errors import TalostackError
from talostack.resources.values import created, hidden, known, maybe


async def build_argo_cd(run: Run, spec: ArgoCdSpec) -> dict[str, Any]:
    cluster, hub = _destinations(run, spec)
    place, path = Target.of(spec, spec.cluster.api, UNKNOWN), f"/api/v1/namespaces/{spec.namespace}/secrets"
    secrets = await hub.view.read(lambda reader: reader.items(path, labelSelector=rules.CLUSTER_SECRETS)) or []
    entry = rules.argo_entry(place, secrets)
    run.report(rules.other_entries(place, entry, run.holder, secrets))

    def render(target: Target) -> dict[str, Manifest]:
        manifests = rules.argo_cd(spec, target, entry)
        if spec.apps and spec.apps.helm:
            helm = manifests["apps"]["spec"]["source"]["helm"]
            if not run.knows(APPS_VALUES):
                helm["valuesObject"] = maybe(None)
            elif run.is_secret(APPS_VALUES):
                helm["valuesObject"] = hidden(run.as_input(helm["valuesObject"]))
        return manifests

    retained = "cluster" if rules.outlives_addon(spec, place, entry) else None
    return await _register(run, spec, cluster, hub, render, retained)


async def build_flux(run: Run, spec: FluxSpec) -> dict[str, Any]:
    return await _register(run, spec, *_destinations(run, spec), lambda target: rules.flux(spec, target))


def _destinations(run: Run, spec: ArgoCdSpec | FluxSpec) -> tuple[Destination, Destination]:
    cluster = Destination.of_cluster(run)
    if not (hub := spec.hub):
        return cluster, cluster
    view = View("the hub", hub.kubeconfig, hub.context)
    return cluster, Destination(run, view, "hub", hub.kubeconfig, context=run.as_input(hub.context))


async def _register(
    run: Run,
    spec: ArgoCdSpec | FluxSpec,
    cluster: Destination,
    hub: Destination,
    render: Callable[[Target], dict[str, Manifest]],
    retained: str | None = None,
) -> dict[str, Any]:
    """Declares the service account and the hub's objects. `retained` is the suffix of one that outlives the add-on."""
    name = spec.service_account
    login = rules.service_account(name), rules.role_binding(name, spec.cluster_role), rules.token_request(name)
    place = Target.of(spec, spec.cluster.api, UNKNOWN)
    on_hub = render(place).values() if place.name != UNKNOWN else ()
    run.report([*await cluster.taken(("serviceAccount",), *login), *await hub.taken(("name",), *on_hub)])
    account = cluster.object("account", login[0])
    binding, request = cluster.object("binding", login[1], account), cluster.object("token", login[2], account)
    await created(account.kind, binding.kind, request.kind)
    if not (token := (await known(request.data) or {}).get("token")) and not pulumi.runtime.is_dry_run():
        raise TalostackError(f"Kubernetes has created no token for {name} yet. Run `pulumi up --refresh`.")

    target = Target.of(spec, spec.cluster.api, base64.b64decode(token).decode() if token else UNKNOWN)
    # Each depends on the one before, which orders the deletes: Argo CD keeps a project that has an application.
    previous: list[pulumi.Resource] = [binding, request]
    for suffix, manifest in render(target).items():
        previous = [written := hub.object(suffix, manifest, *previous, retained=suffix == retained)]
        await created(written.kind)
    return dict(run.as_input({"nameOnHub": target.name, "server": target.server, "serviceAccount": name}))

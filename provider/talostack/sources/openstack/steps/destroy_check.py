"""Probes the cloud and the state at the start of a plain `pulumi destroy`."""

import os

from talostack.clients import stack_export
from talostack.clients.http import HttpError
from talostack.errors import TalostackError
from talostack.nodes.context import RunContext
from talostack.nodes.waiting import Log
from talostack.project.state import Resource, Snapshot, name_of
from talostack.sources.openstack.client import ambient_login
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.client.cloud_settings import PROJECT_SETTINGS, CloudSettings
from talostack.sources.openstack.rules import project, untracked
from talostack.sources.openstack.rules.foreign import foreign_resources, is_balancer_port
from talostack.sources.openstack.rules.ownership import BALANCER_KINDS, Data, Kind, OwnedResources
from talostack.sources.openstack.rules.project import CloudProject
from talostack.sources.openstack.steps import removal
from talostack.sources.openstack.stored import DestroyTask
from talostack.spec.children import Child
from talostack.spec.documents import dig

SKIP = "TALOSTACK_SKIP_DESTROY_CHECK"
# The kinds to remove. The others cannot block the network's deletion, and a volume carries no cluster id.
_KINDS = set(Kind) - {*BALANCER_KINDS, Kind.VOLUME, Kind.IMAGE}


def check(task: DestroyTask, context: RunContext, log: Log) -> None:
    """Refuses a destroy that would fail or only forget resources, and removes untracked ones. An outage only logs."""
    if os.environ.get(SKIP) or not context.is_destroy:
        return

    def is_ours(resource: Data) -> bool:
        is_check = name_of(resource["urn"]) == Child.DESTROY_CHECK.of(task.cluster)
        return is_check and task.cluster_id in (dig(resource, "inputs", "interpreter") or ())

    exported = stack_export.find(task.stack, is_ours) or {}
    state, parents = Snapshot.of(exported), [each["parent"] for each in exported.get("resources", ()) if is_ours(each)]
    try:
        api = _sign_in(task, state, [each for each in state.resources if each.parent in parents])
        own = OwnedResources(removal.listing_with_optional_octavia(api, log), task.cluster, task.cluster_id, [])
        found = foreign_resources(own)
    except HttpError as error:
        log(f"not looking for what would block the network, as {error}")
        return
    if refusal := found.refusal("run `talostack sweep --load-balancers`"):
        raise TalostackError(refusal)
    if exported:
        _remove_untracked(api, own, state, log)
    else:
        log("not looking for what the state lacks, as `pulumi stack export` does not give the state here")
    for warning in found.warnings:
        log(warning)


def _sign_in(task: DestroyTask, state: Snapshot, children: list[Resource]) -> Cloud:
    used = {each.provider for each in children if Kind.of(each.type)}
    settings = next((each.inputs for each in state.resources if f"{each.urn}::{each.id}" in used), {})
    cloud = settings["cloud"] if isinstance(settings.get("cloud"), str) else task.cloud
    try:
        api = ambient_login.sign_in(CloudSettings({"cloud": cloud}), task.project_id, task.region)
    except ambient_login.OtherProject as other:
        if settings.keys() & PROJECT_SETTINGS and not (cloud or os.environ.get("OS_CLOUD")):
            raise
        records = (each for each in children if each.name == Child.CLOUD_PROJECT.of(task.cluster))
        name = next((dig(each.inputs, "input", "name") for each in records), None)
        refusal = project.refusal(task.cluster, CloudProject(task.project_id, task.region, name or ""), other.project)
        assert refusal
        raise TalostackError(
            f"{refusal[0]}, so a destroy would only forget its resources. {refusal[1]}. "
            f"If the OpenStack provider signs in another way, set {SKIP}=1."
        ) from None
    api.renew_token = lambda: ambient_login.sign_in(CloudSettings({"cloud": cloud}), task.project_id, task.region).token
    return api


def _remove_untracked(api: Cloud, own: OwnedResources, state: Snapshot, log: Log) -> None:
    saved = untracked.Recorded.of(state)
    try:
        # Each load balancer has such a port, so without one there is no need to ask Octavia.
        is_balanced = any(map(is_balancer_port, own.listing(Kind.PORT)))
        to_remove = untracked.to_destroy(own, saved, None, _KINDS | ({Kind.BALANCER} if is_balanced else set()))
    except HttpError as error:
        log(f"not looking for what the state lacks, as {error}")
        return
    consent = os.environ.get(untracked.CONSENT, "")
    refusal = untracked.destroy_refusal(own, saved, to_remove, consent, takes_killed_runs=False)
    if refusal := refusal or untracked.foreign_routers_refusal(own, saved):
        raise TalostackError(refusal)
    removal.remove_before_destroy(api, own, to_remove, log)
    for each in own.of(Kind.FLOATING_IP):
        if each.id not in saved.ids and each not in to_remove:
            log(f"The {each} is not in the state, and stays behind.")

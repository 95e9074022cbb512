"""Checking the quota against what is still to be made."""

import asyncio
from collections import Counter

from talostack.clients.http import HttpError
from talostack.sources.openstack.client.cloud import OCTAVIA, OpenStack
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import listeners, quota, tags
from talostack.spec.cluster import pool_path
from talostack.spec.pools import OPENSTACK
from talostack.spec.problems import Problem


async def check_quota(survey: Survey, also: Counter[str] | None = None) -> list[Problem]:
    spec, api = survey.declaration.spec, survey.api
    if api is None:
        return [_unreadable("any", "the provider gives no token")] if survey.scope else []
    needs = quota.total_needs(spec, survey.nodes, survey.flavors) + (also or Counter())
    services = ["compute", "network", *["volume"] * bool(needs["volumes"])]
    services += [OCTAVIA] * bool(needs["load balancers"] and api.offers(OCTAVIA))
    answers = await asyncio.gather(
        *(asyncio.to_thread(api.allowances, each) for each in services), return_exceptions=True
    )
    problems: list[Problem] = []
    allowances: dict[str, quota.Allowance] = {}
    for service, answer in zip(services, answers, strict=True):
        if isinstance(answer, HttpError):
            problems.append(_unreadable(f"the {service}", str(answer)))
        elif isinstance(answer, BaseException):
            raise answer
        else:
            allowances |= answer
    problems += quota.oversized_groups(spec, allowances)
    counts_hold = survey.declaration.trusts(("name",), *((*pool_path(name), "count") for name in spec.pools))
    # What the cluster already has takes more calls to learn, and matters only when the whole would not fit.
    if counts_hold and any(quota.shortages(needs, Counter(), allowances)):
        try:
            problems += quota.shortages(needs, await asyncio.to_thread(_held, survey, api), allowances)
        except HttpError as error:
            problems.append(_unreadable("this cluster's share of the", str(error)))
    return problems


def _held(survey: Survey, api: OpenStack) -> Counter[str]:
    spec = survey.declaration.spec
    held = api.network_holdings(survey.place_tags)
    sizes = {
        each.name: {"cores": each.flavor.cores, "MiB of RAM": each.flavor.ram_mb}
        for each in api.servers(survey.place_tags)
    }
    for node in (node for node in survey.nodes if node.name in sizes):
        needs, size = quota.server_needs(node, survey.flavors.get(node.pool_name)), sizes[node.name]
        held.update({what: min(amount, size.get(what, amount)) for what, amount in needs.items()})
    if any(node.pool.data_volumes for node in survey.nodes):
        held += quota.held_volumes(survey.nodes, api.volumes(tags.volume_metadata(survey.place_tags)))
    if listeners.balanced(spec) and api.offers(OCTAVIA):
        held += api.balancer_holdings(survey.place_tags)
    groups = {
        tags.server_group_name(spec.name, name, pool.anti_affinity) for name, pool in spec.pools_of(OPENSTACK).items()
    }
    held["server groups"] = len(groups & set(api.server_group_names()))
    return held


def _unreadable(which: str, why: str) -> Problem:
    cause = f"{which} quota cannot be read ({why})"
    return Problem(("openstack",), cause, "Compare it yourself, with `openstack quota show --usage`", warning=True)

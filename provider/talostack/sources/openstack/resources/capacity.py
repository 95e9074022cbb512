"""Reads the project's quota, and checks it against what is still to be created."""

import asyncio
from collections import Counter

from talostack.clients.http import HttpError
from talostack.sources.openstack import stored
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import balancers, quota
from talostack.sources.openstack.rules.offer import OCTAVIA
from talostack.sources.openstack.rules.ownership import Kind
from talostack.spec.cluster import pool_path
from talostack.spec.problems import Problem
from talostack.spec.sources.openstack import OPENSTACK


async def check_quota(survey: Survey, also: Counter[str] | None = None) -> list[Problem]:
    spec, api = survey.spec, survey.api
    if api is None:
        return [_unreadable("any", "the provider gives no token")]
    needs = quota.total_needs(spec, survey.nodes, survey.flavors) + (also or Counter())
    optional = {"volume": needs["volumes"], OCTAVIA: needs["load balancers"] and api.offers(OCTAVIA)}
    services = ["compute", "network", *(service for service in optional if optional[service])]
    answers = await asyncio.gather(*(asyncio.to_thread(api.quotas, each) for each in services), return_exceptions=True)
    problems: list[Problem] = []
    quotas: dict[str, quota.Quota] = {}
    for service, answer in zip(services, answers, strict=True):
        if isinstance(answer, HttpError):
            problems.append(_unreadable(f"the {service}", str(answer)))
        elif isinstance(answer, BaseException):
            raise answer
        else:
            quotas |= answer
    problems += quota.oversized_groups(spec, quotas, survey.nodes)
    counts_hold = survey.declaration.trusts(("name",), *((*pool_path(name), "count") for name in spec.pools))
    # Listing the cluster's own usage takes more calls, and matters only if the whole cluster would not fit.
    if counts_hold and any(quota.shortages(needs, Counter(), quotas)):
        try:
            problems += quota.shortages(needs, await asyncio.to_thread(_own_usage, survey, api), quotas)
        except HttpError as error:
            problems.append(_unreadable("this cluster's share of the", str(error)))
    return problems


def _own_usage(survey: Survey, api: Cloud) -> Counter[str]:
    spec = survey.spec
    usage = api.network_usage(survey.stack_tags)
    sizes = {
        each.name: {"cores": each.flavor.cores, "MiB of RAM": each.flavor.ram_mb}
        for each in api.servers(survey.stack_tags)
    }
    for node in (node for node in survey.nodes if node.name in sizes):
        needs, size = quota.server_needs(node, survey.flavors.get(node.pool_name)), sizes[node.name]
        usage.update({what: min(amount, size.get(what, amount)) for what, amount in needs.items()})
    if any(node.pool.data_volumes for node in survey.nodes):
        usage += quota.volume_usage(survey.nodes, api.volumes(stored.volume_metadata(survey.stack_tags)))
    if balancers.balanced(spec) and api.offers(OCTAVIA):
        usage += api.balancer_usage(survey.stack_tags)
    groups = {
        stored.server_group_name(spec.name, name, pool.anti_affinity) for name, pool in spec.pools_of(OPENSTACK).items()
    }
    usage["server groups"] = len(groups & {each["name"] for each in api.owned(Kind.SERVER_GROUP)})
    return usage


def _unreadable(which: str, why: str) -> Problem:
    cause = f"{which} quota cannot be read ({why})"
    return Problem(("openstack",), cause, "Compare it yourself, with `openstack quota show --usage`", warning=True)

"""The quota, and the settings that are fixed at creation."""

from collections import Counter

import pytest

from talostack.plan import fixed
from talostack.sources.openstack.rules import quota
from talostack.sources.openstack.rules.quota import Quota
from talostack.sources.openstack.rules.servers import Flavor
from talostack.spec.cluster import ClusterSpec
from talostack.spec.nodes import declared_nodes

CLOUD = {"externalNetwork": "public", "allow": {"talos": ["203.0.113.0/24"], "kubernetes": ["0.0.0.0/0"]}}
FLAVORS = {"controlplane": Flavor("small", 2, 4096, 20), "general": Flavor("large", 8, 16384)}


def cluster(**more):
    smallest = {
        "name": "prod",
        "talos": {"version": "v1.12.6"},
        "kubernetes": {"version": "1.34.3"},
        "openstack": CLOUD,
        "controlPlane": {"count": 3, "flavor": "small"},
        "workers": {"general": {"count": 2, "flavor": "large", "bootVolume": {"sizeGb": 40}}},
    }
    return ClusterSpec.model_validate(smallest | more)


def needs_of(spec):
    return quota.total_needs(spec, declared_nodes(spec), FLAVORS)


def test_needs_add_up_over_the_pools():
    servers = {"instances": 5, "cores": 22, "MiB of RAM": 45056, "volumes": 2, "GiB of volumes": 80}
    network = {"networks": 1, "routers": 1, "ports": 6, "floating IPs": 4, "server groups": 1}
    assert dict(needs_of(cluster())).items() >= (servers | network).items()


def test_what_the_user_supplies_takes_no_quota():
    supplied = {"network": {"name": "mine"}, "api": {"floatingIp": "203.0.113.9"}, "nodeFloatingIps": "first"}
    needs = needs_of(cluster(openstack=CLOUD | supplied))
    assert [needs[what] for what in ("networks", "subnets", "routers", "floating IPs")] == [0, 0, 0, 1]


SHORTAGES = {
    "an exact fit will do": (0, Quota(10, 5), None),
    "one too few is named": (0, Quota(10, 6), "5 more cores are needed, and 4 of 10 are free"),
    "what the cluster has is not needed twice": (3, Quota(10, 8), None),
    "a project over its quota may keep what it has": (5, Quota(4, 9), None),
    "but has nothing free": (4, Quota(4, 9), "1 more cores are needed, and 0 of 4 are free"),
    "a negative limit is none": (0, Quota(-1, 99), None),
    "nor is one that is not known": (0, None, None),
}


@pytest.mark.parametrize(("held", "allowance", "cause"), SHORTAGES.values(), ids=SHORTAGES)
def test_shortages(held, allowance, cause):
    problems = quota.shortages(Counter(cores=5), Counter(cores=held), {"cores": allowance} if allowance else {})
    assert [problem.cause for problem in problems] == ([f"too little quota: {cause}"] if cause else [])


@pytest.mark.parametrize(
    ("what", "used", "warnings"), [("cores", 0, [True]), ("cores", 2, []), ("floating IPs", 0, [False])]
)
def test_only_novas_limit_of_0_may_be_one_that_is_not_set(what, used, warnings):
    problems = quota.shortages(Counter({what: 5}), Counter(), {what: Quota(0, used)})
    assert [problem.warning for problem in problems] == warnings


@pytest.mark.parametrize(("limit", "paths"), [(1, [("controlPlane", "antiAffinity")]), (3, []), (-1, []), (0, [])])
def test_only_a_pool_with_a_server_group_must_fit_in_one(limit, paths):
    problems = quota.oversized_groups(cluster(), {quota.GROUP_MEMBERS: Quota(limit, 0)})
    assert [problem.path for problem in problems] == paths


def changes(found_before=(), found_now=(), **edit):
    saved = fixed.fixed_settings(cluster()) | fixed.as_stored(dict(found_before))
    return [
        str(each)
        for each in fixed.changed(saved, fixed.fixed_settings(cluster(**edit)) | fixed.as_stored(dict(found_now)))
    ]


def test_every_fixed_setting_that_changed_is_named():
    problems = changes(name="other", kubernetes={"version": "1.34.3", "podCidrs": ["10.32.0.0/16"]})
    assert [problem.partition(":")[0] for problem in problems] == ["kubernetes.podCidrs", "name"]
    assert "created with prod, and a change to other would break it" in problems[1]


def test_counts_and_versions_are_not_fixed():
    assert changes(workers={}, kubernetes={"version": "1.35.0"}) == []


def test_setting_what_was_unset_is_a_change():
    [problem] = changes({"kubernetes.endpoint": None}, {"kubernetes.endpoint": "https://api:6443"})
    assert "created with none" in problem


def test_a_setting_that_only_one_side_knows_is_no_change():
    assert changes({"dropped": "a"}, {"added": "b"}) == []

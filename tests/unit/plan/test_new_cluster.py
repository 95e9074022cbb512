import pytest

from talostack.plan.fixed import problems_of_a_new_cluster
from talostack.spec.problems import format_path
from unit.declarations import declare, problems

DUAL = "kubernetes: {podCidrs: [10.200.0.0/16, 'fd00:1::/56'], serviceCidrs: [10.100.0.0/20, 'fd00:2::/112']}"
IPV6_INGRESS = "openstack: {allow: {ingress: [0.0.0.0/0, '::/0']}}"


def pods(**settings):
    return {"openstack": None, "controlPlane": {"flavor": None, "pods": {"namespace": "clusters", **settings}}}


def refused(*changes):
    return [format_path(each.path) for each in problems_of_a_new_cluster(declare(*changes)) if not each.warning]


@pytest.mark.parametrize(
    ("change", "fields"),
    [
        (DUAL, ["kubernetes.podCidrs", "kubernetes.serviceCidrs"]),
        (IPV6_INGRESS, ["openstack.allow.ingress"]),
        (pods(), ["controlPlane.pods.allow"]),
        ("{name: resource, workers: {talos-ca: {flavor: small, count: 3}}}", ["workers.talos-ca"]),
        (pods(allow=["2001:db8::/32"]), ["controlPlane.pods.allow"]),
    ],
)
def test_only_a_new_cluster_is_refused(change, fields):
    assert (refused(change), problems(change)) == (fields, [])


@pytest.mark.parametrize(
    "changes",
    [
        [{}],
        [pods(allow=["0.0.0.0/0"])],
        [pods(serviceType="ClusterIP")],
        [DUAL, "adoption: {}"],
        [IPV6_INGRESS, "openstack: {network: {name: dual-stack}}"],
    ],
)
def test_what_works_is_not(changes):
    assert refused(*changes) == []

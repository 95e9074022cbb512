"""How the cloud add-ons' pods reach the cloud, and what they find there."""

import json
from dataclasses import replace

import pytest

from talostack.addons.inputs import parse_addon
from talostack.addons.openstack import rules as openstack_rules
from talostack.addons.openstack.inputs import CinderCsiSpec, CloudControllerSpec
from unit.addons.test_rules import CLUSTER, EXCLUDED, LOGIN, entries, rendered_traits
from unit.declarations import WITH_WORKER, patched

PROXY, NOVA = "http://me:hunter2@proxy.example:3128", "https://nova.example"
USUAL = openstack_rules.PulumiAccess(is_insecure=False, has_client_certificate=False, nova_url=NOVA)


def controller(**settings):
    return parse_addon(CloudControllerSpec, CLUSTER | settings)


def test_the_pods_get_the_nodes_proxy_and_the_values_do_not_show_its_password():
    login = replace(LOGIN, proxy=rendered_traits({"talos": {"proxy": {"http": PROXY}}}).proxy)
    first, second = (
        openstack_rules.cloud_controller(controller(), login),
        openstack_rules.cinder_csi(parse_addon(CinderCsiSpec, CLUSTER), login),
    )
    for made, variables in ((first, first.values["extraEnv"]), (second, second.values["csi"]["plugin"]["extraEnv"])):
        references = {each["name"]: each["valueFrom"]["secretKeyRef"] for each in variables}
        assert {each["name"] for each in references.values()} == {made.secret["metadata"]["name"]}
        found = {name: entries(made.secret)[each["key"]] for name, each in references.items()}
        assert found["https_proxy"] == PROXY and "10.96.0.0/12" in found["no_proxy"]
        assert "hunter2" not in json.dumps(made.values)
    without = openstack_rules.cloud_controller(controller(), replace(LOGIN, proxy=rendered_traits().proxy)).values
    assert "extraEnv" not in without and without["podAnnotations"] != first.values["podAnnotations"]


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"is_insecure": True}, "tls-insecure"),
        ({"has_client_certificate": True}, "cert-file"),
        ({"nova_url": "http://nova.internal"}, "os-endpoint-type"),
    ],
)
def test_a_way_that_only_pulumi_has_is_named_until_its_key_is_set(change, key):
    access = replace(USUAL, **change)
    [problem] = openstack_rules.access_warnings(access, controller(), NOVA)
    assert problem.warning and problem.path == ("cloudConfig", "Global", key)
    assert list(openstack_rules.access_warnings(access, controller(cloudConfig={"Global": {key: "any"}}), NOVA)) == []


@pytest.mark.parametrize(
    ("wanted", "has_octavia", "enabled"), [(None, True, "true"), (None, False, "false"), (False, True, "false")]
)
def test_load_balancers_follow_the_catalog_by_default(wanted, has_octavia, enabled):
    made = openstack_rules.cloud_controller(controller(loadBalancers=wanted), LOGIN, has_octavia=has_octavia)
    assert openstack_rules.setting_in(made.secret, "enabled") == enabled
    assert ("service" in made.values["enabledControllers"]) is (enabled == "true")


@pytest.mark.parametrize(
    ("wanted", "is_on_already", "warnings"),
    [(None, False, [True]), (False, False, []), (True, False, [False]), (True, True, [True])],
)
def test_without_octavia_only_turning_load_balancers_on_is_refused(wanted, is_on_already, warnings):
    assert [each.warning for each in openstack_rules.octavia_problems(wanted, is_on_already=is_on_already)] == warnings


def test_control_planes_that_a_patch_opens_to_workloads_are_told_to_serve_load_balancers():
    external, by_patch = (
        {"kubernetes": {"externalCloudProvider": True}},
        patched({"cluster": {"allowSchedulingOnControlPlanes": True}}),
    )
    [problem] = openstack_rules.member_problems(rendered_traits(external, by_patch))
    assert problem.warning and EXCLUDED in problem.fix
    for changes in ([by_patch, WITH_WORKER], [{"kubernetes": {"scheduleOnControlPlanes": True}}]):
        assert list(openstack_rules.member_problems(rendered_traits(external, *changes))) == []

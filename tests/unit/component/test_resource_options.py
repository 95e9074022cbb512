"""Which options are refused, and which unknown inputs."""

import pytest
from pulumi import ResourceOptions

from talostack.component.resource_options import refusals
from talostack.plan.fixed import unknown_in_preview

SAVED = {
    "openstack.externalNetwork": "ext",
    "openstack.network": "the subnet abc",
    "openstack.network.router": "none",
    "openstack.api.floatingIp": "a new one",
}


def refused(has_nodes=True, **options):
    return [each.path[1] for each in refusals(ResourceOptions(**options), {"workers", "talos"}, has_nodes=has_nodes)]


@pytest.mark.parametrize("path", ["workers", "workers.general.count", '["workers"]', "talos[0]", "*"])
def test_a_path_into_the_inputs_is_refused(path):
    assert refused(ignore_changes=["tags", path], replace_on_changes=[path]) == ["ignoreChanges", "replaceOnChanges"]


def test_a_path_that_a_transform_gives_to_every_resource_is_not():
    assert refused(ignore_changes=["tags", "metadata.workers"], replace_on_changes=["workersCount"]) == []


def test_only_an_add_on_may_be_deleted_with_another_resource():
    assert refused(deleted_with=True) == ["deletedWith"]
    assert refused(has_nodes=False, deleted_with=True) == []


def test_every_refused_option_is_named_at_once():
    found = refused(replace_with=["other"], replacement_trigger=True, custom_timeouts=True)
    assert found == ["replaceWith", "replacementTrigger", "customTimeouts"]


def test_an_unknown_input_is_refused_with_the_value_that_is_fixed():
    subnet, router = ("openstack", "network", "subnet"), ("openstack", "network", "router")
    found = {each.path: each.cause for each in unknown_in_preview(SAVED, {}, [subnet, router])}
    assert found.keys() == {subnet, router}
    assert "created with the subnet abc," in found[subnet]
    assert "created with none," in found[router]


@pytest.mark.parametrize(
    "path",
    [("openstack", "keyPair"), ("openstack", "ingress", "floatingIp"), ("openstack", "networks"), ("joinToken",)],
)
def test_other_unknown_inputs_pass_even_where_no_setting_is_known(path):
    assert list(unknown_in_preview(SAVED, {}, [path])) == []


def test_an_unknown_input_passes_if_its_setting_is_known_without_it():
    saved = {"kubernetes.endpoint": "https://a:6443"}
    assert list(unknown_in_preview(saved, saved, [("kubernetes", "endpoint")])) == []

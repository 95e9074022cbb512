"""Pulumi's own options and flags, on a cluster in the program's own subnet."""

import copy

import pytest
from pydantic.alias_generators import to_snake

from support.consent import allow
from support.scenarios import continues
from support.stack import CALLERS, Stack, declaration

pytestmark = pytest.mark.thorough
NARROW = "198.51.100.0/25"
CONTROL_PLANE, FIRST = "opts-controlplane-1", "opts-general-1"
PROGRAM = """\
import pulumi, pulumi_talostack as talostack
from pulumi_openstack import networking

network = networking.Network("network")
subnet = networking.Subnet("subnet", network_id=network.id, cidr={cidr!r})
router = networking.Router("router", external_network_id=networking.get_network(name="public").id)
link = networking.RouterInterface("link", router_id=router.id, subnet_id=subnet.id)
given = {inputs!r}
given["openstack"]["network"] = dict(subnet=subnet.id)
{more}
cluster = talostack.TalosCluster("opts", **given, opts=pulumi.ResourceOptions(depends_on=[link], {options}))
pulumi.export("kubeconfig", cluster.kubeconfig)
pulumi.export("talosconfig", cluster.talosconfig)
"""


class Program(Stack):
    """In Python, as the lab's OpenStack plugin has no schema for YAML. Each of its `options` is an expression."""

    def _write(self):
        inputs = {to_snake(key): value for key, value in self.spec.items()}
        options = ", ".join(f"{key}={value}" for key, value in self.options.items())
        own = {"cidr": "10.7.0.0/24", "more": ""} | self.resources
        (self.folder / "Pulumi.yaml").write_text("name: opts\nruntime: python\n")
        (self.folder / "__main__.py").write_text(PROGRAM.format(inputs=inputs, options=options, **own))


@pytest.fixture(scope="module")
def made(lab, tmp_path_factory):
    stack = Program(lab, tmp_path_factory.mktemp("options"), {"opts": declaration(control_planes=1, workers=2)})
    assert stack.changes()[f"{CONTROL_PLANE}-server"] == "create"
    stack.up()
    return stack


@pytest.fixture
def stack(made):
    """What a test does not `keep` is taken back."""
    before = copy.deepcopy((made.clusters, made.resources, made.options))
    made.keep = lambda: before[0].update(copy.deepcopy(made.clusters))
    yield made
    made.clusters, made.resources, made.options = before


def open_to(lab):
    network = lab.openstack().network
    groups = network.security_groups(tags="talostack:cluster=opts")
    rules = (rule for group in groups for rule in group.security_group_rules)
    return {rule["remote_ip_prefix"] for rule in rules if rule["port_range_min"] == 50000} & {CALLERS, NARROW}


def test_an_option_that_cannot_be_honoured_is_refused_with_what_to_use(stack):
    stack.spec["workers"]["general"]["count"] = 1
    stack.options |= {"ignore_changes": ["workers"], "deleted_with": "router"}
    stack.options["custom_timeouts"] = "pulumi.CustomTimeouts(update='1h')"
    output = stack.preview(ok=False)
    for words in ("options.ignoreChanges", "rollout.paused", "options.deletedWith", "options.customTimeouts"):
        assert words in output


def test_a_target_that_leaves_the_plan_out_is_refused(stack):
    stack.spec["labels"] = {"team": "blue"}
    component = stack.urn("opts")
    assert f"--target '{component}' --target-dependents" in stack.preview("--target", component, ok=False)
    assert f"The plan needs {FIRST}, which" in stack.preview("--exclude", stack.urn(FIRST), ok=False)
    assert "That work is not done" in stack.up("--target", component, ok=False)
    stack.up("--target", component, "--target-dependents")
    stack.keep()
    stack.assert_settled()
    stack.assert_settled("--target", component)


def test_an_unknown_fixed_input_is_refused_at_preview_and_the_protection_can_be_lifted(stack):
    stack.spec["deletionProtection"] = False
    stack.resources["cidr"] = "10.8.0.0/24"
    output = stack.preview(ok=False)
    assert "openstack.network.subnet: it comes from a resource that this run makes or changes" in output
    stack.pulumi("up", "--yes", "--exclude", stack.urn("subnet"))
    stack.keep()
    stack.pulumi("destroy", "--preview-only")


def test_an_unknown_that_is_not_fixed_is_only_a_warning(stack):
    stack.resources["more"] = "given['labels'] = networking.Network('team').id.apply(lambda id: dict(team=id))"
    assert "This preview does not know labels" in stack.preview()


def test_a_new_parent_is_told_its_alias_and_with_that_nothing_changes(stack):
    old, servers = stack.urn("opts"), stack.server_ids()
    stack.options["parent"] = "router"
    for output in (stack.preview(ok=False), stack.up(ok=False)):
        assert f"Add the alias '{old}'" in output
        assert "recover" not in output
    stack.options["aliases"] = [old]
    assert stack.changes() == {}
    stack.up()
    moved = stack.urn("opts")
    stack.options = {"aliases": [moved]}
    stack.up()
    assert (moved != old, stack.urn("opts"), stack.server_ids()) == (True, old, servers)


def test_protect_refuses_a_destroy_and_no_routine_change(lab, stack):
    stack.options["protect"] = True
    stack.up()
    stack.spec["openstack"]["allow"]["talos"] = [NARROW]
    stack.spec["workers"]["general"]["count"] = 1
    stack.pulumi("up", "--yes")
    stack.keep()
    assert (open_to(lab), sorted(stack.servers())) == ({NARROW}, [CONTROL_PLANE, FIRST])
    stack.assert_settled()
    assert "opts-kept-by-protect" in stack.destroy(lift=False, ok=False)
    assert sorted(stack.servers()) == [CONTROL_PLANE, FIRST]
    assert "opts-kept-by-protect" in stack.preview("--replace", "**::opts-api-port", ok=False)
    stack.assert_settled()


def test_retain_on_delete_keeps_no_rule_and_no_removed_server(lab, stack):
    stack.options["retain_on_delete"] = True
    before = stack.spec["openstack"]["allow"]["talos"]
    stack.up()
    (other,) = {CALLERS, NARROW} - set(before)
    stack.spec["openstack"]["allow"]["talos"] = [other]
    stack.spec["workers"]["general"]["count"] = 0
    allow(stack, "pool/general")
    stack.up()
    stack.keep()
    assert (open_to(lab), list(stack.servers())) == ({other}, [CONTROL_PLANE])
    stack.spec["openstack"]["allow"]["talos"] = before
    stack.spec["workers"]["general"]["count"] = 1
    stack.up()
    stack.keep()
    stack.assert_settled()
    assert "Run without --replace" in stack.preview("--replace", stack.urn("opts"), ok=False)


@continues(test_retain_on_delete_keeps_no_rule_and_no_removed_server)
def test_a_state_whose_children_may_be_retained_takes_one_update_before_a_removal(stack):
    stack.options["retain_on_delete"] = True
    stack.pulumi("state", "delete", stack.urn("opts-kept-by-retainOnDelete"), "--yes")
    stack.spec["workers"]["general"]["count"] = 0
    assert f"leave the machines of {FIRST} running" in stack.preview(ok=False)
    stack.spec["workers"]["general"]["count"] = 1
    stack.up()
    stack.spec["workers"]["general"]["count"] = 0
    allow(stack, "pool/general")
    assert stack.changes()[f"{FIRST}-server"] == "delete"


@continues(test_a_state_whose_children_may_be_retained_takes_one_update_before_a_removal)
def test_a_retained_cluster_runs_on_without_its_component(lab, stack):
    servers, rules = stack.server_ids(), open_to(lab)
    stack.save_credentials()
    stack.destroy("--target", stack.urn("opts"), "--target-dependents", lift=False)
    assert "talostack:index" not in stack.export()
    assert (stack.server_ids(), open_to(lab)) == (servers, rules)
    assert stack.ready_nodes() == [CONTROL_PLANE, FIRST]

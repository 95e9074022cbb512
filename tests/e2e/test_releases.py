"""Today's provider opens the stacks that earlier releases stored, and finds nothing to do."""

import json
import re
import time
from datetime import timedelta

import pytest

from releases import RELEASES, builds, stacks
from support.consent import allow
from support.hand_built import eventually
from support.rack import in_maintenance_mode

# What an update may add to a stack of an earlier release. None of them touches a node or the cloud.
BOOKKEEPING = {
    *(f"kept-{name}" for name in ("kept-by-deletionProtection", "deletion-protection", "outcome", "edge-outcome")),
    *(
        f"kept-{name}"
        for name in ("serial", "edge-serial", "lease-check", "cloud-project", "destroy-check", "edge-destroy-check")
    ),
}
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
BEFORE_RENEWAL = timedelta(days=180)


def stored(release, name):
    """With the changelog's upgrade steps taken."""
    fixture = json.loads((release / f"{name}.json").read_text())
    if "joinToken" in fixture["program"]["outputs"]:
        fixture["program"]["resources"]["kept"]["properties"]["issueJoinToken"] = True
    return fixture


def assert_only_bookkeeping(changes, *also):
    assert {name: step for name, step in changes.items() if (step, name in BOOKKEEPING) != ("create", True)}.keys() <= {
        *also
    }


def reopened(lab, folder, fixture):
    stack = stacks.reopen(lab, folder, fixture)
    state = stack.pulumi("stack", "export", "--show-secrets")
    assert re.findall(r"(?<![\w}])/(?:tmp|root|home|Users)/[\w./-]+|sourcePosition|stackTrace", state) == []
    return stack


@every_release
def test_a_stored_stack_keeps_every_cloud_resource(lab, tmp_path, release):
    """Its servers cannot be made again under their ids, so this is the preview of a cluster that is cut off."""
    fixture = stored(release, "openstack")
    with stacks.image_in_glance(lab, fixture):
        assert_only_bookkeeping(reopened(lab, tmp_path, fixture).changes())


@every_release
def test_a_stored_stack_meets_its_machines_again(lab, tmp_path, release, thoroughly):
    fixture = stored(release, "metal")
    stack = reopened(lab, tmp_path, fixture)
    by_hand = stacks.revive(stack, fixture)
    renewed = ["kept-kubeconfig"] * (time.time() - fixture["recorded"] > BEFORE_RENEWAL.total_seconds())
    assert_only_bookkeeping(stack.changes(), *renewed)
    stack.node_prefix, before = "kept-", stack.outputs()
    stack.up()
    assert stack.events("apply", "down", "cordon", "reset") == []
    assert {key for key, value in stack.outputs().items() if value != before[key]} <= (
        {"kubeconfig", "talosconfig"} if renewed else set()
    )
    stack.assert_settled()
    if not thoroughly:
        return

    by_hand.kubectl("label", "node", "kept-b", "node-role.kubernetes.io/general-")
    assert stack.changes().keys() == {"kept-b", "kept-serial"}
    untouched = reopened(lab, tmp_path / "untouched", fixture)
    untouched.preview()
    stack.up()
    assert "This state is older than the cluster" in untouched.preview(ok=False)
    stack.destroy()
    eventually(lambda: all(in_maintenance_mode(lab, address) for address in by_hand.addresses.values()))


@pytest.mark.thorough
@every_release
def test_servers_that_a_release_built_are_left_alone_and_can_be_removed(lab, tmp_path, release):
    commit, program = release.name.rpartition("-")[2], stored(release, "openstack")["program"]
    if not builds.is_in_history(commit):
        pytest.skip(f"this clone lacks the commit {commit}")
    stack = stacks.build(lab, tmp_path / "stack", program, builds.install(commit, tmp_path))
    stack.node_prefix, before = "kept-", stack.outputs()

    stacks.write_program(stack.folder, program)
    assert_only_bookkeeping(stack.changes())
    stack.up("--refresh")
    stack.assert_settled()
    assert stack.events() == []
    assert stack.outputs() == before

    cluster = program["resources"]["kept"]["properties"]
    cluster["deletionProtection"] = False
    cluster["workers"]["general"]["count"] = 0
    allow(stack, "pool/general")
    stacks.write_program(stack.folder, program)
    stack.up()
    assert stack.ready_nodes() == ["kept-controlplane-1"]
    stack.destroy(lift=False)
    assert list(lab.openstack().compute.servers()) == []

"""The OpenStack provider behind a gateway that limits requests, and does not say for how long."""

import collections
import json
import time

import pytest
import yaml

from support.command import Folder
from support.manual import ROOT, Reader
from support.stack import Stack, declaration

PROFILE = "ovhcloud"
pytestmark = pytest.mark.thorough
PROVIDER = "pulumi:providers:openstack"


def refusals(lab):
    return collections.Counter(each["node"] for each in lab.journal() if each["event"] == "rate-limited")


def left_of(lab, name):
    cloud, tagged = lab.openstack(), {"tags": f"talostack:cluster={name}"}
    network = cloud.network
    listings = (cloud.compute.servers, network.networks, network.ports, network.ips, network.security_groups)
    return sorted(found.id for listing in listings for found in listing(**tagged))


def drop_retries(state):
    """As an earlier release left it."""
    saved = json.loads(state.read_text())
    for each in saved["checkpoint"]["latest"]["resources"]:
        if each["type"] == PROVIDER:
            del each["inputs"]["maxRetries"]
            each["outputs"].pop("maxRetries", None)
    state.write_text(json.dumps(saved))


def test_a_stack_without_retries_gets_them_and_keeps_all_that_it_has(lab, tmp_path):
    folder = Folder.declaring(lab, tmp_path, declaration(1, 2) | {"name": "old"})
    folder.run("converge")
    state, before = next(tmp_path.glob(".talostack/**/stacks/talostack/old.json")), left_of(lab, "old")
    drop_retries(state)
    assert folder.run("converge").stdout == "cluster: unchanged\n"
    try:
        lab.fault("neutron", "rate-limited-silently")
        assert "The refresh was skipped, because Neutron limits" in folder.run("converge").stderr
        again = folder.run("converge")
        assert (again.stdout, "refresh was skipped" in again.stderr) == ("cluster: unchanged\n", False)
        assert left_of(lab, "old") == before

        lab.fault("nova", "answers-429")
        assert "Nova limits the rate of requests" in folder.run("plan", status=1).stderr
        lab.fault("nova", "clear")

        drop_retries(state)
        folder.run("destroy", "--yes")
    finally:
        lab.fault("nova", "clear")
        lab.fault("neutron", "clear")
    assert left_of(lab, "old") == []


def test_a_program_takes_the_settings_without_a_replacement(lab, tmp_path):
    stack = Stack(lab, tmp_path, {"own": declaration(1, 0)})
    reader = Reader(lab, tmp_path)
    reader.follow("troubleshooting.md#a-cloud-that-limits-requests")
    operators = list(yaml.safe_load_all((ROOT / "deploy/stack.yaml").read_text()))[-1]["spec"]
    ((key, value),) = operators["config"].items()
    assert stack.run("pulumi", "config", "get", key).stdout.strip() == str(value)
    assert reader.env["PULUMI_PARALLEL"] == operators["envRefs"]["PULUMI_PARALLEL"]["literal"]["value"]
    stack.env, earlier = {"PULUMI_PARALLEL": reader.env["PULUMI_PARALLEL"]}, refusals(lab)
    # Lower than the profile's, so that a slow machine meets it too.
    lab.fault("neutron", "rate-limited-silently")
    try:
        stack.up()
    finally:
        lab.fault("neutron", "clear")
    assert (refusals(lab) - earlier)["neutron"]

    def state():
        return json.loads(stack.run("pulumi", "stack", "export").stdout)["deployment"]["resources"]

    before = {each["id"] for each in state() if "openstack" in each["type"]}
    stack.run("pulumi", "config", "set", key, "2000")
    stack.up("--refresh")
    assert [each["inputs"]["maxRetries"] for each in state() if each["type"] == PROVIDER] == ["2000"]
    assert {each["id"] for each in state() if "openstack" in each["type"]} == before
    stack.destroy()


def test_thirty_nodes_are_created_refreshed_and_destroyed(lab, tmp_path):
    pools = {name: {"count": 9, "flavor": "small"} for name in ("a", "b", "c")}
    patient = {"reach": "10m", "node": "15m"}
    spec = declaration(3, 0) | {"name": "fleet", "workers": pools, "timeouts": patient}
    folder = Folder.declaring(lab, tmp_path, spec)

    def run(*arguments):
        began, earlier = time.monotonic(), refusals(lab)
        result = lab.run(["talostack", *arguments], cwd=tmp_path, env=folder.env, timeout=2400)
        print(f"{arguments[0]}: {time.monotonic() - began:.0f} s, with the refusals {dict(refusals(lab) - earlier)}")
        return result

    run("converge")
    assert [node["phase"] for node in folder.data("status")["nodes"]] == ["ready"] * 30
    again = run("converge")
    assert (again.stdout, "refresh was skipped" in again.stderr) == ("cluster: unchanged\n", False)
    run("destroy", "--yes")
    assert left_of(lab, "fleet") == []

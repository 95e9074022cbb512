"""A cluster's life on blank machines: the lab's, or those of `make test-cloud`."""

import json
import re
import secrets

import pytest
import yaml

from support.command import Folder
from support.hand_built import eventually
from support.manual import Reader
from support.rack import in_maintenance_mode, machines_of, metal_declaration, rack
from support.scenarios import continues
from unit.declarations import merged

pytestmark = [pytest.mark.any_machines, pytest.mark.thorough]
CLOUD = False
FIRST = {"talos": {"version": "v1.12.5"}, "kubernetes": {"version": "1.34.2"}}
SECOND = {"talos": {"version": "v1.12.6"}, "kubernetes": {"version": "1.34.3"}}


@pytest.fixture(scope="module")
def spec(lab, request):
    if request.config.option.real_cloud:
        return merged(lab.inputs, FIRST)
    spec = merged(metal_declaration("site"), FIRST)
    rack(lab, machines_of(spec), FIRST["talos"]["version"])
    return spec


@pytest.fixture(scope="module")
def folder(lab, spec, tmp_path_factory):
    wait_until_blank(lab, spec)
    folder = Folder(lab, tmp_path_factory.mktemp("site"))
    folder.run("init", name := f"site-{secrets.token_hex(3)}")
    (folder.path / "cluster.yaml").write_text(yaml.safe_dump(spec | {"name": name}))
    yield folder
    if not_blank(lab, spec):
        # The backup is a likely thing to fail where a test did.
        folder.run("destroy", "--yes", "--no-backup")


def not_blank(lab, spec):
    return [name for name, machine in machines_of(spec).items() if not in_maintenance_mode(lab, machine["address"])]


def wait_until_blank(lab, spec):
    def all_wait():
        assert not (names := not_blank(lab, spec)), f"not in maintenance mode: {', '.join(names)}"
        return True

    eventually(all_wait, 120 * lab.slowness)


def converge(folder, change):
    with folder.editing() as spec:
        spec |= merged(spec, change)
    folder.run("converge", "--yes")


def kubectl(folder, *arguments):
    """Waits out the gap while the API's address moves."""
    argv = ["kubectl", "--kubeconfig", "kubeconfig", *arguments]
    return eventually(lambda: [folder.tool(*argv)])[0]


def talosctl(folder, machine, *arguments):
    return folder.tool("talosctl", "--talosconfig", "talosconfig", "--nodes", machine["address"], *arguments)


def reported(folder, key):
    items = json.loads(kubectl(folder, "get", "nodes", "-o", "json"))["items"]
    return {item["metadata"]["name"]: item["status"]["nodeInfo"][key] for item in items}


def rebooted(folder, before):
    return {name for name, boot in reported(folder, "bootID").items() if boot != before[name]}


def assert_whole(folder, spec):
    status = folder.data("status")
    assert {node["name"]: node["phase"] for node in status["nodes"]} == dict.fromkeys(machines_of(spec), "ready")
    assert {member["name"] for member in status["etcd"] if member["healthy"]} == set(spec["controlPlane"]["machines"])
    kubectl(folder, "wait", "--for=condition=Available", "deployment/web", "--timeout=5m")
    assert "cluster: unchanged" in folder.run("plan").stdout


def test_the_cluster_is_built_and_runs_a_workload(lab, folder, spec):
    folder.run("converge", "--yes")
    folder.run("talosconfig", "talosconfig")
    listed = Reader(lab, folder.path, folder.env).follow("tutorial.md#use-it")
    assert set(re.findall(r"(\S+) +Ready ", listed)) == set(machines_of(spec))
    assert_whole(folder, spec)


@continues(test_the_cluster_is_built_and_runs_a_workload)
def test_a_sysctl_reaches_every_node_and_reboots_none(folder, spec):
    before = reported(folder, "bootID")
    converge(folder, {"talos": {"configPatches": [{"machine": {"sysctls": {"vm.max_map_count": "262145"}}}]}})
    for machine in machines_of(spec).values():
        assert "262145" in talosctl(folder, machine, "get", "machineconfig", "v1alpha1", "-o", "json")
    assert rebooted(folder, before) == set()


@continues(test_the_cluster_is_built_and_runs_a_workload)
def test_a_setting_that_counts_only_at_boot_reboots_every_node(folder, spec):
    before = reported(folder, "bootID")
    converge(folder, {"talos": {"configPatches": [{"machine": {"udev": {"rules": ['ENV{SITE}="1"']}}}]}})
    assert rebooted(folder, before) == set(machines_of(spec))
    assert_whole(folder, spec)


@continues(test_the_cluster_is_built_and_runs_a_workload)
def test_talos_and_kubernetes_are_upgraded(folder, spec):
    converge(folder, SECOND)
    assert set(reported(folder, "osImage").values()) == {f"Talos ({SECOND['talos']['version']})"}
    assert set(reported(folder, "kubeletVersion").values()) == {f"v{SECOND['kubernetes']['version']}"}
    assert_whole(folder, spec)


@continues(test_the_cluster_is_built_and_runs_a_workload)
def test_a_backup_brings_back_what_every_control_plane_has_lost(lab, folder, spec):
    control_planes = spec["controlPlane"]["machines"]
    kubectl(folder, "create", "configmap", "before")
    file = folder.run("backup").stdout.strip()
    kubectl(folder, "create", "configmap", "after")
    boots = reported(folder, "bootID")
    wipe = ["reset", "--graceful=false", "--reboot", "--wait=false", "--system-labels-to-wipe", "EPHEMERAL"]
    with lab.harmed_on_purpose():
        for machine in control_planes.values():
            talosctl(folder, machine, "--endpoints", machine["address"], *wipe)
        for machine in control_planes.values():
            eventually(lambda at=machine: "Preparing" in talosctl(folder, at, "service", "etcd"), 120 * lab.slowness)
    folder.run("restore", file, "--yes")
    folder.run("converge", "--yes")
    kept = kubectl(folder, "get", "configmaps", "-o", "name").split()
    assert ("configmap/before" in kept, "configmap/after" in kept) == (True, False)
    assert_whole(folder, spec)
    assert rebooted(folder, boots) == set(control_planes)


@continues(test_the_cluster_is_built_and_runs_a_workload)
def test_a_destroy_leaves_every_machine_blank(lab, folder, spec):
    folder.run("destroy", "--yes")
    wait_until_blank(lab, spec)

"""Each example builds its cluster, previews empty, and leaves nothing but the image."""

import base64
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from lab import environment
from support.lab import Lab
from support.runner import lend_node_modules, published
from support.stack import LIFT_AND_DESTROY, Stack, copy_example
from talostack.machineconfig.config import MachineConfig

ROOT = Path(__file__).resolve().parents[2]
NODES = [*(f"demo-controlplane-{n}" for n in (1, 2, 3)), "demo-general-1", "demo-general-2"]


def assert_only_the_image_is_left(cloud):
    tagged = {"tags": "talostack:cluster=demo"}
    listings = (cloud.compute.servers, cloud.network.networks, cloud.network.ips, cloud.network.security_groups)
    assert [found.name for listing in listings for found in listing(**tagged)] == []
    assert len([image for image in cloud.image.images() if image.name == "talos-v1.12.6-376567988ad3-amd64"]) == 1


@pytest.mark.lab
def test_make_demo_ends_with_five_ready_nodes_from_the_python_example(tmp_path):
    own = Lab(tmp_path / "lab")
    try:
        variables = os.environ | {"TALOSTACK_LAB_STATE": str(own.state.root)}
        demo = subprocess.run(["make", "--silent", "demo"], cwd=ROOT, env=variables, capture_output=True, text=True)
        assert demo.returncode == 0, demo.stdout + demo.stderr
        assert [line.split()[:2] for line in demo.stdout.splitlines()[-5:]] == [[name, "Ready"] for name in NODES]
        folder = own.state.root / "demo"
        own.run(["pulumi", "preview", "--refresh", "--expect-no-changes"], cwd=folder)
        nova = own.openstack("admin").compute
        given = [yaml.safe_load_all(base64.b64decode(each.user_data)) for each in nova.servers(all_projects=True)]
        keys = [
            path
            for config in given
            for path, value in MachineConfig(list(filter(None, config))).flatten().items()
            if value
        ]
        assert (len(given), [path for path in keys if re.search(r"\.key$|EncryptionSecret$", path)]) == (5, [])
        assert "machine.ca.crt" in keys
        own.run(LIFT_AND_DESTROY, cwd=folder)
        assert_only_the_image_is_left(own.openstack())
        assert own.take_violations() == []
    finally:
        own.stop()


def install_the_typescript_sdk(folder):
    lend_node_modules(folder)
    variables = environment.with_tools(os.environ)
    for command in (
        ["npm", "install", "--offline", published(folder / "dist", "npm")],
        ["node_modules/.bin/tsc", "--noEmit"],
    ):
        subprocess.run(command, cwd=folder, env=variables, check=True)


@pytest.mark.thorough
@pytest.mark.parametrize("language", ["typescript", "yaml"])
def test_the_example_builds_five_ready_nodes(lab, tmp_path, language):
    folder = copy_example(ROOT / "examples" / language, tmp_path / language)
    if language == "typescript":
        install_the_typescript_sdk(folder)
    stack = Stack(lab, folder)
    try:
        stack.up()
        stack.save_credentials()
        assert stack.ready_nodes() == NODES
        stack.assert_settled("--refresh")
        status = json.loads(stack.run("talostack", "status", "-o", "json").stdout)
        assert {node["name"]: node["phase"] for node in status["nodes"]} == dict.fromkeys(NODES, "ready")
        by_hand = json.dumps({"machine": {"sysctls": {"vm.swappiness": "7"}}})
        stack.talosctl(NODES[-1], "patch", "machineconfig", "--patch", by_hand)
        assert "cluster: updated" in stack.run("talostack", "converge", "--no-refresh").stdout
        assert "vm.swappiness" not in stack.talosctl(NODES[-1], "get", "machineconfig", "v1alpha1", "-o", "yaml")
    finally:
        stack.destroy()
    assert_only_the_image_is_left(lab.openstack())

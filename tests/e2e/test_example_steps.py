"""The steps of examples/README.md, in the lab or on a real cloud."""

import json
import shutil

import pytest

from support.manual import ROOT, Reader
from support.real_cloud import Footprint
from support.stack import LIFT_AND_DESTROY

pytestmark = [pytest.mark.anywhere, pytest.mark.thorough]


def test_the_yaml_example_builds_five_nodes_with_the_sites_values(lab, tmp_path):
    # Pulumi installs the provider within the checkout that it is given.
    for name in ("provider", "sdk", "examples/yaml"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("PulumiPlugin.yaml", "__main__.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    reader, footprint, cloud = Reader(lab, tmp_path / "examples/yaml"), Footprint(lab, "dev"), lab.inputs["openstack"]
    values = {
        "init dev": f"init {footprint.name}",
        "198.51.100.7/32": cloud["allow"]["talos"][0],
        "public": cloud["externalNetwork"],
        "m1.medium": lab.inputs["controlPlane"]["flavor"],
        "m1.large": lab.inputs["workers"]["general"]["flavor"],
    }
    with footprint.removed_by(LIFT_AND_DESTROY, reader.folder):
        reader.follow("examples/README.md#examples", values)
        nodes = json.loads(lab.run(["pulumi", "stack", "output", "nodes", "--json"], cwd=reader.folder).stdout)
        assert {name: node["serverId"] for name, node in nodes.items() if node["inSync"]} == footprint.servers()
        assert len(nodes) == 5
        lab.run(["pulumi", "preview", "--refresh", "--expect-no-changes"], cwd=reader.folder)

"""What `pulumi install` reads. It must find the provider without a registry."""

import json

import pytest
import yaml

from support.manual import ROOT

EXAMPLES = sorted(ROOT.glob("examples/*/Pulumi.yaml"))


@pytest.mark.parametrize("project", EXAMPLES, ids=lambda path: path.parent.name)
def test_each_example_takes_the_provider_from_this_clone(project):
    source = yaml.safe_load(project.read_text())["packages"]["talostack"]
    assert (project.parent / source / "PulumiPlugin.yaml").resolve() == ROOT / "PulumiPlugin.yaml"


def test_the_wheel_asks_for_no_download_of_itself():
    """Pulumi's released Python host looks at every package in the plugin's own environment. The lab's does not."""
    assert json.loads((ROOT / "sdk/python/pulumi_talostack/pulumi-plugin.json").read_text())["resource"] is False

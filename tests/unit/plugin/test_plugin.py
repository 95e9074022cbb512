"""What the provider loads, and when."""

import json
import subprocess
import sys

import pulumi
import pytest

from talostack.plugin import schema
from talostack.plugin.provider import Provider


def test_a_cluster_does_not_wait_for_the_addons_to_load():
    script = "import sys, talostack.plugin.provider; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "talostack.component.runs" in loaded
    assert [name for name in loaded if ".addons" in name] == []


def test_the_served_schema_has_every_component():
    assert json.loads(Provider("1.2.3").schema)["resources"].keys() == schema.COMPONENTS.keys()


def test_a_component_of_a_later_release_asks_for_an_update():
    with pytest.raises(pulumi.RunError, match=r"1\.2\.3 has no component talostack:index:Later\. Update"):
        Provider("1.2.3").construct("next", "talostack:index:Later", {})

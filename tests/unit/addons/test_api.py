"""The names that other people's add-ons may rely on."""

import ast
import pkgutil
import re
from pathlib import Path

import pytest

from talostack.spec.cluster import ClusterSpec

ROOT = Path(__file__).parents[3]
MEMBERS = {
    "talostack.addons.api.Addon": {"name", "summary", "template", "after", "validate", "declare", "status", "check"},
    "talostack.addons.api.Context": {"cluster_name", "cluster", "section", "results", "cluster_inputs"},
    "talostack.addons.api.Section": {"settings", "secret", "inputs"},
    "talostack.spec.problems.Problem": {"path", "cause", "fix", "warning"},
}
PUBLIC = {*MEMBERS, "talostack.spec.cluster.ClusterSpec", "talostack.spec.problems.suggest"}


def test_the_manual_lists_the_public_names():
    page = (ROOT / "docs/how-to/addons.md").read_text()
    rows = re.findall(r"(?m)^\| `(talostack\S*)` \|(.*)\|$", page.partition("## Public API")[2].partition("\n## ")[0])
    listed = {name: set(re.findall(r"`(\w+)`", members)) for name, members in rows}
    assert listed.keys() == PUBLIC
    assert {name: listed[name] for name in MEMBERS} == MEMBERS
    assert all(map(pkgutil.resolve_name, PUBLIC))
    assert "`talostack.addons`" in page


@pytest.mark.parametrize("name", MEMBERS)
def test_a_public_class_keeps_its_members(name):
    kind = pkgutil.resolve_name(name)
    assert {each for each in (*vars(kind), *kind.__annotations__) if not each.startswith("_")} >= MEMBERS[name]


def test_the_cluster_spec_keeps_its_fields():
    assert set(ClusterSpec.model_fields) >= {
        "name",
        "talos",
        "kubernetes",
        "openstack",
        "tailscale",
        "control_plane",
        "workers",
        "labels",
        "node_overrides",
        "rollout",
        "certificates",
        "backup",
        "timeouts",
        "adoption",
        "deletion_protection",
        "issue_join_token",
    }


def test_the_example_imports_only_public_names():
    tree = ast.parse((ROOT / "examples/plugin/talostack_inventory.py").read_text())
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and "talostack" in node.module)
    assert {f"{node.module}.{alias.name}" for node in imports for alias in node.names} == PUBLIC

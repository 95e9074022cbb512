"""The Renovate preset finds the versions in the files that users have, and its limits are the product's."""

import json
import re

import pytest
import yaml
from typer.testing import CliRunner

from support.manual import ROOT
from support.stack import EXAMPLES, declaration
from talostack.cli.main import app
from talostack.spec import versions

PRESET = json.loads((ROOT / "deploy/renovate.json").read_text())
BOTH = {"talos": ["1.12.6"], "kubernetes": ["1.34.3"]}
DECLARING = [
    path
    for path in sorted(EXAMPLES.rglob("*"))
    if path.suffix in (".yaml", ".py", ".ts", ".go") and "1.12.6" in path.read_text()
]
WRITTEN = {
    "as yaml.dump sorts it": yaml.safe_dump(declaration()),
    "with the ends of lines of Windows": yaml.safe_dump(declaration()).replace("\n", "\r\n"),
    "as JSON": json.dumps(declaration(), indent=1),
    "on one line": repr(declaration()),
    "with a v where it is not usual": "talos: {version: '1.12.6'}\nkubernetes: {version: \"v1.34.3\"}\n",
    "after other keys and comments": (
        "# talos: {version: v1.9.1}\ntalos:  # pinned\n\n  # version: v1.11.0\n  extensions: [a/b, c/d]\n"
        "  version: v1.12.6  # 1.11.0 before\nkubernetes: {cni: none, version: 1.34.3}\ncilium:\n  version: 1.18.2\n"
    ),
    "in resources that are named so": (
        "resources:\n  kubernetes:\n    properties:\n      talos: {version: v1.12.6}\n"
        "      kubernetes: {version: 1.34.3}\n"
    ),
    "in Python's classes": (
        'TalosCluster(\n    talos=talostack.TalosArgs(\n        version="v1.12.6",\n    ),\n'
        '    kubernetes=talostack.KubernetesArgs(cni="none", version="1.34.3"),\n)\n'
    ),
    "in TypeScript with comments": (
        '// talos: { version: "v1.9.1" },\ntalos: {\n  // pinned\n  version: "v1.12.6",\n},\n'
        "kubernetes: { version: '1.34.3' },\n"
    ),
}


def matches(patterns, text, groups):
    """Renovate's strategy `recursive`: each pattern searches what the one before has matched."""
    if not patterns:
        yield groups
        return
    for found in re.finditer(patterns[0].replace("(?<", "(?P<"), text):
        yield from matches(patterns[1:], found[0], groups | found.groupdict(""))


def dependencies(text):
    for manager in PRESET["customManagers"]:
        for groups in matches(manager["matchStrings"], text, {}):
            kind = manager["depTypeTemplate"].replace("{{", "{").replace("}}", "}").format(**groups)
            yield manager["depNameTemplate"], groups["currentValue"], kind


def found(text):
    every = list(dependencies(text))
    return {name: [value for each, value, _ in every if each == name] for name, _, _ in every}


def limits(text):
    """The first minor version that is not proposed, for each dependency. The last rule that matches decides."""

    def applies(rule, kind):
        (wanted,) = rule["matchDepTypes"]
        return re.search(wanted[1:-1], kind) if wanted.startswith("/") else wanted == kind

    rules = [rule for rule in PRESET["packageRules"] if "allowedVersions" in rule]
    return {
        name: versions.series([rule for rule in rules if applies(rule, kind)][-1]["allowedVersions"].lstrip("<"))
        for name, _, kind in dependencies(text)
    }


@pytest.mark.parametrize("path", DECLARING, ids=lambda path: str(path.relative_to(EXAMPLES)))
def test_each_example_has_its_versions_found(path):
    for manager in PRESET["customManagers"]:
        assert any(re.search(pattern[1:-1], str(path)) for pattern in manager["managerFilePatterns"])
    assert found(path.read_text()) == BOTH
    assert limits(path.read_text()) == {"talos": (1, 15), "kubernetes": (1, 36)}


def test_so_has_the_file_that_init_writes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(app, ["init", "prod", "--offline"]).exit_code == 0
    spec = yaml.safe_load(text := (tmp_path / "cluster.yaml").read_text())
    assert found(text) == {key: [spec[key]["version"].removeprefix("v")] for key in ("talos", "kubernetes")}


@pytest.mark.parametrize("text", WRITTEN.values(), ids=WRITTEN)
def test_the_way_that_it_is_written_does_not_matter(text):
    assert found(text) == BOTH


@pytest.mark.parametrize("pin", ["talosVersion: v1.11.2", 'talos_version="v1.11.2"', '"talosVersion": "v1.11.2"'])
def test_a_pools_version_is_found_and_limits_kubernetes(pin):
    text = f"{yaml.safe_dump(declaration())}new:\n  talosVersion: v1.13.1\nold:\n  {pin}\n"
    assert found(text) == BOTH | {"talos-pool": ["1.13.1", "1.11.2"]}
    assert limits(text)["kubernetes"] == (1, 35)


def test_what_belongs_to_others_is_left_alone():
    computed = 'talos={"version": wanted},\nkubernetes={"version": config.get("v")},\nchart={"version": "1.18.2"}\n'
    others = ["kubernetes: {version: 1.34.3}\n", 'talos_version = "v1.12.6"\n', computed]
    generated = [path.read_text() for path in (ROOT / "sdk").rglob("*") if path.suffix in (".py", ".ts", ".go")]
    assert [found(text) for text in (*others, *generated) if found(text)] == []


def test_the_limits_are_those_of_the_product():
    every = [f"1.{minor}.0" for minor in range(60)]
    pairs = [(talos, kubernetes) for talos in every for kubernetes in every if versions.supports(talos, kubernetes)]
    assert pairs
    for talos, kubernetes in pairs:
        newest = {
            "talos": max(versions.series(each) for each, other in pairs if other == kubernetes),
            "kubernetes": versions.kubernetes_range(talos)[1],
        }
        text = yaml.safe_dump(declaration(talos=f"v{talos}", kubernetes=kubernetes))
        assert limits(text) == {name: (major, minor + 1) for name, (major, minor) in newest.items()}


def test_the_patterns_have_nothing_that_re2_lacks():
    """Renovate uses RE2 where it is installed, and that has no lookaround and no backreference."""
    patterns = [pattern for manager in PRESET["customManagers"] for pattern in manager["matchStrings"]]
    assert [pattern for pattern in patterns if re.search(r"\(\?<?[=!]|\\[1-9k]", pattern)] == []

"""The manual's declarations and programs pass the real checks, and its quoted messages are the product's."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from lab import environment
from support.manual import PAGES, ROOT, code_of
from talostack.addons.builtin import ADDONS
from talostack.addons.inputs import parse_addon
from talostack.operations import validate
from talostack.operations.validate import read_files
from talostack.plugin import schema
from talostack.spec import checks, tokens
from talostack.spec.join_token import JoinToken
from talostack.spec.parse import parse
from talostack.spec.worker_pool import parse_pool
from unit.declarations import SMALLEST, merged

CODE = [code for page in PAGES for code in code_of(page)]
AROUND = SMALLEST | {"kubernetes": {"version": "1.34.3"}, "workers": {"general": {"count": 2, "flavor": "large"}}}
# Runs the programs through the real SDK, and prints what a provider would be sent.
RECORDER = """
import json, sys, pulumi, pulumi_talostack

class Recorder(pulumi.runtime.Mocks):
    def new_resource(self, resource):
        # In one write, as resources register side by side.
        sys.stdout.write(json.dumps([resource.typ, resource.name, resource.inputs]) + "\\n")
        return resource.name, {"outputs": {"joinToken": sys.argv[1]}}

    def call(self, _):
        return {}

pulumi.runtime.set_mocks(Recorder())
pulumi.runtime.test(lambda: exec(sys.stdin.read(), {}))()
"""


def yaml_blocks(*, of_pulumi):
    """A block is a part of a cluster.yaml, unless its first line is `# secrets.yaml` or `# Pulumi.yaml`."""
    chosen = [code for code in CODE if code.language == "yaml" and code.text.startswith("# Pulumi.yaml") == of_pulumi]
    return pytest.mark.parametrize("code", chosen, ids=lambda code: f"{code.section}:{code.number}")


@yaml_blocks(of_pulumi=False)
@pytest.mark.usefixtures("newer_talosctls")
def test_a_declaration_is_valid(code, tmp_path, secrets_bundle):
    given, around = yaml.safe_load(code.text), dict(AROUND)
    if given.get("controlPlane", {}).keys() & {"machines", "pods"}:
        around = {key: around[key] for key in ("name", "talos", "kubernetes")}
    secret = given if code.text.startswith("# secrets.yaml") else {}
    adopted = {"talos": {"secretsBundle": secrets_bundle}} if "adoption" in given else {}
    (tmp_path / "secrets.yaml").write_text(yaml.safe_dump(secret | adopted))
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(around if secret else merged(around, given)))
    files = read_files(tmp_path / "cluster.yaml")
    if "configPatches" in code.text:
        validate.validate(files)
    # Only patches are worth talosctl's time.
    files.refuse(list(checks.check(files.declaration)))
    for name in files.addons_in_use:
        validate.check_addon(files, validate.installed_addons(), name)
    assert files.settings


@yaml_blocks(of_pulumi=True)
def test_pulumi_reads_a_part_of_a_project_file(code, tmp_path):
    (tmp_path / "Pulumi.yaml").write_text(json.dumps({"name": "docs", "runtime": "yaml"} | yaml.safe_load(code.text)))
    subprocess.run(["pulumi", "stack", "ls"], cwd=tmp_path, env=environment.for_pulumi(tmp_path), check=True)


def test_the_programs_give_valid_inputs():
    """The README's comes first, and the others go on from it."""
    programs = [code.text for code in CODE if code.language == "python"]
    ways = "https://10.0.0.9:6443", ["https://203.0.113.9:6443"], ["203.0.113.1"], ["10.0.0.1"]
    token = JoinToken("prod", "id", *ways, {}, "", "", {"openstack": {"network": {"subnet": "id"}}}).encode()
    run = subprocess.run(
        [sys.executable, "-c", RECORDER, token], input="\n".join(programs), capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    sent = [each for each in map(json.loads, run.stdout.splitlines()) if each[0] in schema.COMPONENTS]
    assert len(sent) == len(re.findall(r"talostack\.[A-Z]\w+\(", "".join(programs)))
    for kind, name, inputs in sent:
        inputs = {key: value.get("value", value) if isinstance(value, dict) else value for key, value in inputs.items()}
        if addon := ADDONS.get(kind):
            parse_addon(addon.inputs, inputs, unknown=[("cluster",)])
        else:
            declaration = (parse if kind == tokens.CLUSTER_TYPE else parse_pool)(inputs, name)
            assert list(map(str, checks.check(declaration))) == []


def product_texts():
    for file in Path(ROOT, "provider").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.JoinedStr):
                yield "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def test_every_quoted_message_is_in_the_product():
    quoted = re.findall(
        r"^(?:\||These messages follow) `([^`]+)`", PAGES["troubleshooting.md"].read_text(), re.MULTILINE
    )
    texts = "\0".join(product_texts())
    assert len(quoted) > 30
    assert [message for message in quoted if message not in texts] == []

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from talostack.cli.main import app
from talostack.machineconfig.config import MachineConfig
from talostack.spec import bundle, documents
from unit.declarations import CONTROL_PLANE, SMALLEST, WITH_WORKER, WORKER, at, merged

EXAMPLE = Path(__file__).parents[3] / "examples/cluster.yaml"


@pytest.fixture
def write(tmp_path):
    def cluster_file(change):
        (tmp_path / "cluster.yaml").write_text(documents.dump([merged(SMALLEST, change)]))
        return tmp_path / "cluster.yaml"

    return cluster_file


def call(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def start(*arguments, **environment):
    command = [Path(sys.executable).parent / "talostack", *arguments]
    return subprocess.run(command, capture_output=True, env=os.environ | environment)


def test_the_example_is_valid():
    result = call("validate", EXAMPLE)
    assert (result.exit_code, result.output) == (0, f"{EXAMPLE} is valid: 7 nodes.\n")


@pytest.mark.parametrize("command", ["validate", "render"])
def test_bad_input_exits_with_2_and_every_problem(write, command):
    result = call(command, write({"controlPlane": {"count": 2}, "lables": {}}))
    assert (result.exit_code, result.stdout) == (2, "")
    assert all(message in result.stderr for message in ("2 problems", "controlPlane.count: ", "lables: "))


def test_a_warning_does_not_fail(write):
    result = call("validate", write({"kubernetes": {"kubeProxy": False}}))
    assert result.exit_code == 0
    assert result.stderr.startswith("warning: kubernetes.kubeProxy: ")


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), ("a: [", "not valid YAML")])
def test_a_file_that_cannot_be_read_is_bad_input(tmp_path, content, cause):
    if content:
        (tmp_path / "cluster.yaml").write_text(content)
    result = call("validate", tmp_path / "cluster.yaml")
    assert result.exit_code == 2
    assert cause in result.stderr


def test_render_gives_one_node_without_any_secret(write, secrets_bundle):
    registries = {"a.io": {"username": "me", "password": "hunter2"}}
    talos = {"secretsBundle": secrets_bundle, "proxy": {"http": "me:hunter2@p.example"}, "registries": registries}
    text = call("render", write({"talos": talos} | WITH_WORKER), "--node", CONTROL_PLANE).stdout
    assert at(MachineConfig.parse(text), "machine.type") == "controlplane"
    assert WORKER not in text
    assert [secret for secret in ["hunter2", *documents.scalars(bundle.parse(secrets_bundle))] if secret in text] == []


def test_render_hides_files_and_the_queries_of_urls(write):
    file = {"path": "/var/netrc", "op": "create", "content": "machine git.example login ci password hunter2"}
    patch = {"machine": {"files": [file]}, "cluster": {"extraManifests": ["https://files.example/a.yaml?sig=hunter2"]}}
    text = call("render", write({"talos": {"configPatches": [patch]}})).stdout
    assert ("/var/netrc" in text, "https://files.example/a.yaml?" in text, "hunter2" in text) == (True, True, False)


def test_validate_warns_of_what_only_a_new_cluster_is_refused(write):
    result = call("validate", write({"kubernetes": {"podCidrs": ["10.200.0.0/16", "fd00:1::/56"]}}))
    assert result.exit_code == 0
    assert result.stderr.startswith("warning: a new cluster would be refused: kubernetes.podCidrs: ")


def test_render_suggests_the_node_that_was_meant(write):
    result = call("render", write({}), "--node", "prod-controlplane1")
    assert result.exit_code == 2
    assert f"Did you mean '{CONTROL_PLANE}'?" in result.stderr


def test_render_gives_the_same_bytes_in_any_process_and_locale(write):
    file = write(WITH_WORKER | {"talos": {"configPatches": [{"machine": {"nodeAnnotations": {"a": "é"}}}]}})
    result = start("render", file, PYTHONIOENCODING="ascii")
    assert (result.returncode, result.stdout) == (0, call("render", file).stdout_bytes)
    assert "a: é".encode() in result.stdout.replace(b'"', b"")


def test_any_other_failure_exits_with_1_and_no_traceback(write, tmp_path):
    result = start("validate", write({"talos": {"version": "v1.14.0"}}), XDG_CACHE_HOME=str(tmp_path))
    assert result.returncode == 1
    assert result.stderr.startswith(b"No talosctl on PATH suits Talos v1.14.0")


def test_the_shell_completes_a_command():
    message = {"_TALOSTACK_COMPLETE": "complete_bash", "COMP_WORDS": "talostack conv", "COMP_CWORD": "1"}
    command = Path(sys.executable).parent / "talostack"
    assert subprocess.check_output([command], env=os.environ | message, text=True).split() == ["converge"]


def test_completion_is_installed_for_the_shell_that_asks(tmp_path):
    argv = ["talostack", "--install-completion"]
    home = {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    subprocess.run(["bash", "-c", '"$@"; exit $?', "bash", *argv], env=home, check=True)
    assert "talostack" in (tmp_path / ".bashrc").read_text()


def test_the_add_ons_are_listed_in_their_order_with_those_in_use(write, monkeypatch):
    monkeypatch.chdir(write({"flux": {"path": "apps"}}).parent)
    states = {row["name"]: row["state"] for row in json.loads(call("plugin", "list", "-o", "json").stdout)}
    assert (next(iter(states)), states["cilium"], states["flux"]) == ("cilium", "inert", "in use")

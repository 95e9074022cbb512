"""init, and the two files as the offline commands read them."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from typer.testing import CliRunner

from talostack.addons import api
from talostack.cli import access
from talostack.cli.main import app
from talostack.errors import NotConfirmed
from talostack.operations.validate import read_files
from talostack.project import programs, settings
from talostack.spec import documents

EXAMPLE = Path(__file__).parents[3] / "examples/cluster.yaml"
CLUSTER, SECRETS = Path("cluster.yaml"), Path("secrets.yaml")


class Sample(api.Addon):
    name, summary, template = "sample", "A sample", "# sample:\n#   colour: red\n"


def call(*arguments, status=0):
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [*settings.openstack_variables(os.environ), "PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE"]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def initialised():
    call("init", "prod")
    CLUSTER.write_text(CLUSTER.read_text().replace("CHANGE-ME", "198.51.100.0/24"))


def test_init_gives_private_secrets_and_a_file_that_needs_one_edit():
    call("init", "prod", "--dry-run")
    assert list(Path().iterdir()) == []
    call("init", "prod")
    assert stat.S_IMODE(SECRETS.stat().st_mode) == 0o600
    assert {"secrets.yaml", ".talostack/"} < set(Path(".gitignore").read_text().split())
    assert "1 problem in the declaration:\n  - openstack.allow.talos[0]" in call("validate", status=2).stderr
    assert read_files(CLUSTER).addons_in_use == []


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_init_again_only_appends_what_is_missing(initialised, monkeypatch, encoding, end):
    CLUSTER.write_bytes(before := CLUSTER.read_text().rstrip().replace("\n", end).encode(encoding))
    secrets, present = SECRETS.read_bytes(), api.installed().addons
    monkeypatch.setattr(api, "installed", lambda: api.Installed(present | {"sample": Sample()}, {}))
    call("init")
    assert CLUSTER.read_bytes().startswith(before)
    assert documents.decode(CLUSTER.read_bytes()).endswith(f"{end}{end}# sample:{end}#   colour: red{end}")
    assert (call("init").stdout, SECRETS.read_bytes()) == ("Nothing is missing.\n", secrets)


def test_init_in_a_clone_makes_no_second_passphrase(initialised):
    SECRETS.unlink()
    call("init")
    assert read_files(CLUSTER).settings.state.passphrase is None


@pytest.mark.parametrize("name", ["a: b", "-x-", ""])
def test_init_refuses_a_bad_name_and_writes_nothing(name):
    assert call("init", "--", name, status=2).stderr.startswith("NAME: ")
    assert list(Path().iterdir()) == []


def test_the_editor_schema_takes_good_files_and_flags_a_typo(initialised):
    validator = jsonschema.Draft202012Validator(json.loads(Path("cluster.schema.json").read_text()))
    for file in (CLUSTER, EXAMPLE):
        validator.validate(yaml.safe_load(file.read_text()))
    assert not validator.is_valid(yaml.safe_load(CLUSTER.read_text().replace("flavor:", "flavour:")))


def test_secrets_are_merged_in_marked_and_never_shown(initialised):
    CLUSTER.write_text(EXAMPLE.read_text())
    patch = "{machine: {nodeAnnotations: {note: only-for-us}}}"
    SECRETS.write_text(f"talos: {{configPatches: {patch}}}\nlabels: {{owner: hush}}\nworkers: {{}}\n")
    files = read_files(CLUSTER)
    inputs = programs.as_inputs(files.inputs, files.secret, lambda value: ("secret", value))
    assert inputs["labels"] == {"team": "platform", "owner": ("secret", "hush")}
    plain, (mark, hidden) = inputs["talos"]["configPatches"]
    assert ('"262144"' in plain, mark, "only-for-us" in hidden) == (True, "secret", True)
    shown = call("render", "--node", "prod-gpu-1").stdout
    assert ("note: REDACTED" in shown, "only-for-us" in shown, "hush" in shown) == (True, False, False)


@pytest.mark.parametrize(
    ("cluster", "secrets", "message"),
    [
        ("state: {passphrase: hunter22}", "", "state.passphrase: it is a secret. Move it to secrets.yaml."),
        ("", "name: hunter22", "name: it is in secrets.yaml too"),
        ("", "cloud: {pasword: hunter22}", "cloud.pasword: unknown key. Did you mean 'password'?"),
        ("", "kubernetes: {imageMaxAge: hunter22}", "kubernetes.imageMaxAge: its secret value is not valid"),
        ("", "a: [hunter22", "secrets.yaml: line"),
        ("state: {backend: 'postgres://u:hunter22@h/db'}", "", "state.backend: it is a secret"),
        ("", "cloud: {password: hunter22}", "cloud: it does not say which cloud"),
        ("stat: {}", "", "Did you mean 'state'?"),
    ],
)
def test_a_mistake_is_named_without_the_secret(initialised, cluster, secrets, message):
    CLUSTER.write_text(f"{CLUSTER.read_text()}\n{cluster}\n")
    SECRETS.write_text(secrets)
    error = call("validate", status=2).stderr
    assert (message in error, "hunter22" in error) == (True, False), error


def test_exports_survive_eval_and_drop_another_clouds_variables(monkeypatch):
    password = "it's $(echo a) `echo b` \\ \"\n"
    monkeypatch.setenv("OS_CLOUD", "another")
    script = access.exports(
        settings.cloud_variables(settings.Cloud(authUrl="http://127.0.0.1", password=password), os.environ, Path())
    )
    argv = ["sh", "-c", 'eval "$(cat)"; printf %s "$OS_CLOUD|$OS_PASSWORD"']
    assert subprocess.run(argv, input=script, capture_output=True, text=True).stdout == f"|{password}"


def test_a_client_file_replaces_another_only_with_a_yes_and_is_private():
    (file := Path("config")).write_text("other clusters")
    with pytest.raises(NotConfirmed):
        access.write_private("ours", file, dry_run=False, yes=False)
    assert file.read_text() == "other clusters"
    access.write_private("ours", file, dry_run=False, yes=True)
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("ours", 0o600)


def test_the_folder_can_be_given_before_or_after_the_command(initialised, tmp_path):
    for arguments in (["-C", str(tmp_path), "init"], ["init", "-C", str(tmp_path)]):
        os.chdir(Path("elsewhere").mkdir(exist_ok=True) or "elsewhere")
        assert call(*arguments).stdout == "Nothing is missing.\n"


@pytest.mark.parametrize("command", ["--help", "validate"])
def test_help_and_validate_load_no_pulumi_or_kubernetes_library(initialised, command):
    CLUSTER.write_text(CLUSTER.read_text().replace("# cni: none", "cni: none") + "\ncilium: {wait: false}\n")
    argv = [sys.executable, "-X", "importtime", Path(sys.executable).with_name("talostack"), command]
    result = subprocess.run(argv, capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert (result.returncode, "typer" in loaded) == (0, True), result.stderr[-500:]
    assert [name for name in loaded if name.startswith(("pulumi", "kubernetes", "grpc"))] == []

"""Finding and opening the state, with the real Pulumi CLI and no cluster."""

import json
import os
from pathlib import Path

import pulumi
import pytest
from typer.testing import CliRunner

from lab import environment
from talostack.cli.main import app
from talostack.clients.talos.api import Talos, show_dashboard
from talostack.clients.talos.talosctl import Talosctl
from talostack.errors import BadInput, Locked
from talostack.operations import projects
from talostack.project import settings
from talostack.project.files import LOCAL_STATE
from talostack.project.folder import ProjectOptions


def call(*arguments, status=0):
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def edit(file, old, new):
    Path(file).write_text(Path(file).read_text().replace(old, new))


def opened():
    return projects.opened(ProjectOptions(Path(), os.environ))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "my clüster").mkdir()
    monkeypatch.chdir(folder)
    for name, value in environment.for_pulumi(tmp_path).items():
        monkeypatch.setenv(name, value)
    for name in [*settings.openstack_variables(os.environ), "PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE"]:
        monkeypatch.delenv(name)
    call("init", "prod")
    edit("cluster.yaml", "CHANGE-ME", "198.51.100.0/24")


def test_a_stale_lock_names_its_cure_and_the_cure_works():
    lock = LOCAL_STATE / ".pulumi/locks/organization/talostack/prod/dead.json"
    since = "2026-03-01T10:00:00.5+01:00"
    with opened() as project:
        project.engine.create("prod")
        lock.parent.mkdir(parents=True, exist_ok=True)
        lock.write_text(json.dumps({"pid": 7, "username": "me", "hostname": "laptop", "timestamp": since}))
        with pytest.raises(Locked, match=r"me@laptop \(pid 7\), since 2026-03-01 10:00:00\+01:00.*`talostack unlock`"):
            project.engine.up("prod", lambda: None, print, [])
    call("unlock", status=3)
    assert lock.exists()
    call("unlock", "--yes")
    assert not lock.exists()


def test_local_state_is_not_lost_to_a_variable_a_new_name_or_a_new_passphrase(monkeypatch, tmp_path):
    with opened() as project:
        project.engine.create("prod")
        project.engine.up("prod", lambda: pulumi.export("key", pulumi.Output.secret("value")), print, [])
    monkeypatch.setenv("PULUMI_BACKEND_URL", tmp_path.as_uri())
    edit("secrets.yaml", "passphrase: ", "passphrase: x")
    with opened() as project, pytest.raises(BadInput, match="not the one that the state was created with"):
        project.find()
    edit("cluster.yaml", "name: prod", "name: live")
    with opened() as project, pytest.raises(BadInput, match="holds the cluster prod"):
        project.refuse_renaming()


def test_pulumi_keeps_its_secret_cache_without_which_it_takes_more_memory():
    with opened() as project:
        assert "PULUMI_DISABLE_SECRET_CACHE" not in project.engine.environment


def test_doctor_names_the_first_broken_link_and_env_gives_the_credential():
    assert json.loads(call("doctor", "-o", "json", status=1).stdout)["firstBroken"] == "credentials"
    edit("secrets.yaml", "# cloud:\n#  ", "cloud:\n ")
    assert call("env").stdout == "export OS_AUTH_URL=https://keystone.example.com/v3\n"


def test_the_dashboard_gets_its_config_without_argv_or_disk(tmp_path):
    assert "needs a terminal" in call("dashboard", status=2).stderr
    (binary := tmp_path / "talosctl").write_text('#!/bin/sh\necho "$@" > argv; cat "$3" > given\n')
    binary.chmod(0o755)
    assert show_dashboard(Talos(Talosctl(str(binary), "v1.12.6"), "the config"), ["a", "b"]) == 0
    assert (Path("given").read_text(), Path("argv").read_text().split()[3:]) == ("the config", ["--nodes", "a,b"])

"""Git itself judges whether `init` has left secrets.yaml ignored."""

import os
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from talostack.cli.main import app

IGNORE, SECRETS = Path(".gitignore"), Path("secrets.yaml")
PRIVATE = ["secrets.yaml", ".talostack/state/a", "kubeconfig", "prod.talosconfig"]


def git(*arguments):
    return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.split()


def init():
    return CliRunner().invoke(app, ["init", "prod"], catch_exceptions=False)


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    git("init", tmp_path)
    (tmp_path / "prod").mkdir()
    monkeypatch.chdir(tmp_path / "prod")


@pytest.mark.parametrize(
    "before",
    [
        b"# secrets.yaml\n",
        b"secrets.yaml # keys\n",
        b"  secrets.yaml\n",
        b"secrets.yaml\t\n",
        b"secrets.yaml .talostack/\n",
        b"secrets.yaml\r.talostack/\r",
        b"secrets.yaml\xc2\xa0\n",
        b"secrets.yaml\n!secrets.yaml\n",
        b"secrets.yaml\n.talostack/\n*kubeconfig\n!*.yaml\n!*/\n!kube*",
        b"\xef\xbb\xbfsecrets.yaml\r\n",
        b"# caf\xe9\r\nbuild",
    ],
)
def test_the_secrets_are_ignored_whatever_the_file_had(before):
    IGNORE.write_bytes(before)
    assert init().exit_code == 0
    assert git("check-ignore", *PRIVATE) == PRIVATE
    assert IGNORE.read_bytes().startswith(before)
    assert init().stdout == "Nothing is missing.\n"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32"])
def test_a_file_that_git_cannot_read_is_refused_until_it_is_saved_as_utf8(encoding):
    IGNORE.write_text("build\n", encoding)
    result = init()
    assert (result.exit_code, "Save it as UTF-8" in result.stderr, SECRETS.exists()) == (2, True, False)
    IGNORE.write_text("build\n")
    assert init().exit_code == 0


@pytest.mark.parametrize("link", [IGNORE, SECRETS])
def test_a_link_that_would_get_around_the_rule_is_refused(link):
    link.symlink_to("../elsewhere")
    result = init()
    assert (result.exit_code, "link" in result.stderr, Path("../elsewhere").exists()) == (2, True, False)


@pytest.mark.parametrize("stays", [True, False])
def test_a_tracked_file_is_refused_with_a_command_that_works(stays):
    SECRETS.write_text("# none yet\n")
    git("add", SECRETS)
    SECRETS.write_text("# edited\n") if stays else SECRETS.unlink()
    result = init()
    assert (result.exit_code, SECRETS.exists()) == (2, stays)
    git(*result.stderr.split("`")[1].split()[1:])
    assert (init().exit_code, git("check-ignore", SECRETS)) == (0, ["secrets.yaml"])


def test_init_needs_no_git(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert (init().exit_code, SECRETS.exists()) == (0, True)


def test_init_shows_the_input_that_exposes_the_keys_and_leaves_it_off():
    init()
    assert "\n  # exposeKeysInUserData: true\n" in Path("cluster.yaml").read_text()

"""What differs on macOS. `make lint` also checks the provider's types against that platform's standard library."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import talostack
from talostack.clients import install
from talostack.clients.secret_files import rereadable
from talostack.clients.talos.talosctl import File, Talosctl
from talostack.nodes import fork_client, pacing, run_socket
from talostack.spec.bundle import KeyPair


@pytest.fixture(params=["linux", "macos"])
def temporary(request, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    if request.param == "macos":
        monkeypatch.delattr(os, "memfd_create", raising=False)
    return tmp_path


def test_a_secret_can_be_read_again_and_again_and_is_in_no_file(temporary):
    text = "x" * 300_000
    with rereadable(text) as (path, descriptors):
        read = subprocess.check_output(["cat", path, path, path], pass_fds=descriptors, text=True, timeout=60)
        assert [file for file in temporary.rglob("*") if file.is_file()] == []
    assert read == text * 3
    assert list(temporary.iterdir()) == []


def test_a_reader_that_gives_up_or_never_comes_holds_nothing_up(temporary):
    with rereadable("x" * 300_000) as (path, _), rereadable("unread"), Path(path).open() as reader:
        assert reader.read(1) == "x"
    assert list(temporary.iterdir()) == []


def test_talosctl_may_open_its_talosconfig_again(temporary):
    script = 'cat "$1" "$1" "$1"'
    assert Talosctl("sh", "v1.13.9").run(["-c", script, "sh", File("context: prod\n")], 60) == "context: prod\n" * 3


def test_a_check_may_use_its_credentials_more_than_once(temporary):
    session = SimpleNamespace(
        access=SimpleNamespace(cluster="prod"),
        kubernetes_login=("CA", KeyPair("CRT", "KEY")),
        kubernetes=SimpleNamespace(url="https://192.0.2.1:6443"),
        talos=SimpleNamespace(talosconfig="context: prod"),
        deadlines=SimpleNamespace(check=60),
    )
    both = 'grep -q admin@prod "$KUBECONFIG" && grep -q prod "$TALOSCONFIG"'
    pacing.run_check(session, f"{both} && {both}", ["prod-general-1"])
    with pytest.raises(pacing.NotYet):
        pacing.run_check(session, 'grep -q other "$KUBECONFIG"', ["prod-general-1"])


@pytest.mark.parametrize("length", [77, 78, 200])
def test_credentials_are_handed_over_however_long_the_temporary_folders_name_is(monkeypatch, length):
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        (folder := Path(f"{short}/".ljust(length, "x"))).mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(folder))
        made = Path(run_socket.provider_folder.__wrapped__())
        assert max(len(str(path)) for path in made.iterdir()) <= 103
        assert made.is_relative_to(folder) == (length == 77)
        assert made.stat().st_mode & 0o077 == 0
        with run_socket.serving({"topic": "today's"}) as served:
            monkeypatch.setenv(run_socket.FOLDER, served)
            assert run_socket.ask("topic") == "today's"


@pytest.mark.parametrize(("system", "forks"), [("Linux", True), ("Darwin", False)])
def test_steps_are_forked_only_on_linux(monkeypatch, system, forks):
    monkeypatch.setattr("platform.system", lambda: system)
    assert Path(run_socket.provider_folder.__wrapped__(), fork_client.SOCKET).exists() == forks


@pytest.mark.parametrize(("machine", "ending"), [("arm64", "arm64"), ("x86_64", "x64")])
def test_pulumi_is_fetched_for_either_mac(monkeypatch, machine, ending):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert install.pulumi_asset("3.272.0") == f"pulumi-v3.272.0-darwin-{ending}.tar.gz"


def test_the_provider_names_nothing_that_only_linux_has():
    """The boot id and the command line are read on the nodes, and the last spare folder may be missing."""
    linux = re.compile(r"/proc/(?!sys/kernel/random/boot_id|cmdline)|/dev/shm|prctl|/bin/bash|libc\.so")
    sources = Path(talostack.__file__).parent.rglob("*.py")
    assert [(source.name, found) for source in sources for found in linux.findall(source.read_text())] == [
        ("run_socket.py", "/dev/shm")
    ]

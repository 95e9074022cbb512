import hashlib
import os
import sys
from pathlib import Path

import pytest

from talostack.clients import install
from talostack.clients.talos.talosctl import File, Talosctl, TalosError, failure_message
from talostack.errors import TalostackError
from unit.declarations import CONTROL_PLANE, at, configs, patched

ASSET = "/v1.13.2/talosctl-linux-arm64"
BINARY = b"#!/bin/sh\n"


@pytest.fixture
def machine(tmp_path, monkeypatch, web):
    """One with an empty PATH and cache, beside a mirror that has v1.13.2."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setattr("platform.system", lambda: "Linux")
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    sums = f"{'0' * 64}  talosctl-linux-arm64.exe\n{hashlib.sha256(BINARY).hexdigest()}  talosctl-linux-arm64\n"
    web.pages |= {"/v1.13.2/sha256sum.txt": sums.encode(), ASSET: BINARY}
    return tmp_path


def find(talos, **options):
    return install.find_talosctl.__wrapped__(talos, **options)


def put_talosctl(folder, version):
    (folder / "talosctl").write_text(f"#!/bin/sh\necho 'Tag: {version}'\n")
    (folder / "talosctl").chmod(0o755)
    return str(folder / "talosctl")


@pytest.mark.parametrize(("client", "talos"), [("v1.12.6", "v1.12.9"), ("v1.12.6", "v1.9.0"), ("v1.13.0", "v1.13.2")])
def test_the_one_on_path_is_used_if_it_suits(machine, web, client, talos):
    binary = put_talosctl(machine, client)
    assert find(talos) == (binary, client)
    assert web.requests == []


@pytest.mark.parametrize(
    ("client", "at_least"), [("v1.12.6", False), ("v1.14.0", False), ("nonsense", False), ("v1.13.0", True)]
)
def test_another_is_fetched_once_if_it_does_not(machine, web, client, at_least):
    put_talosctl(machine, client)
    binary = machine / "cache/talostack/talosctl/v1.13.2/talosctl"
    assert find("v1.13.2", at_least=at_least) == find("v1.13.2", at_least=at_least) == (str(binary), "v1.13.2")
    assert binary.read_bytes() == BINARY
    assert os.access(binary, os.X_OK)
    assert len(web.requests) == 2


@pytest.mark.parametrize(
    ("processor", "asset"), [("arm64", "talosctl-darwin-arm64"), ("x86_64", "talosctl-darwin-amd64")]
)
def test_a_mac_gets_its_own(machine, web, monkeypatch, processor, asset):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.machine", lambda: processor)
    web.pages["/v1.13.2/sha256sum.txt"] += f"{hashlib.sha256(b'for a Mac').hexdigest()}  {asset}\n".encode()
    web.pages[f"/v1.13.2/{asset}"] = b"for a Mac"
    assert Path(find("v1.13.2")[0]).read_bytes() == b"for a Mac"


BROKEN = {
    "another checksum": ({ASSET: b"other"}, "checksum"),
    "cut short": ({ASSET: (200, {"Content-Length": 1000}, BINARY)}, "IncompleteRead"),
    "missing": ({ASSET: (404, {}, b"")}, "404"),
    "not listed": ({"/v1.13.2/sha256sum.txt": b"<html>"}, "does not list"),
}


@pytest.mark.parametrize(("pages", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_bad_download_leaves_nothing_and_says_what_to_do(machine, web, pages, cause):
    web.pages |= pages
    with pytest.raises(TalostackError, match=f"{cause}.*Put talosctl 1.13 on PATH"):
        find("v1.13.2")
    assert list(machine.glob("cache/talostack/talosctl/*")) == []


def test_one_that_cannot_be_run_is_a_plain_error(tmp_path):
    with pytest.raises(TalostackError, match="cannot be run"):
        Talosctl(str(tmp_path / "gone"), "v1.12.6").run(["version"], 60)


def test_pipes_carry_more_than_their_buffer_where_there_is_no_memfd(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    manifests = [{"name": "large", "contents": "x" * 300_000}]
    config = configs(patched({"cluster": {"inlineManifests": manifests}}))[CONTROL_PLANE]
    assert at(config, "cluster.inlineManifests") == manifests


def test_a_pipe_that_is_never_read_does_not_hang(talosctl, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with pytest.raises(TalosError, match="unknown flag"):
        talosctl.run(["validate", "--oops", File("x" * 300_000)], 60)


def test_the_diff_behind_a_refusal_is_left_out():
    stderr = "can't be applied in immediate mode\ndiff:\n+ token: hunter2\n"
    assert failure_message(stderr, []) == "can't be applied in immediate mode"

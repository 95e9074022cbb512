import hashlib
import importlib.metadata
import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from talostack.clients import install
from talostack.errors import TalostackError
from talostack.operations import projects
from talostack.project.engine import Engine
from talostack.project.folder import ProjectOptions
from talostack.project.stack_store import Store

VERSION = importlib.metadata.version("pulumi")
ASSET = install.pulumi_asset(VERSION)


@pytest.fixture(autouse=True)
def release(web, monkeypatch, tmp_path):
    packed, script = io.BytesIO(), b"#!/bin/sh\necho fetched\n"
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo("pulumi/pulumi")
        member.size = len(script)
        archive.addfile(member, io.BytesIO(script))
    sums = f"{hashlib.sha256(packed.getvalue()).hexdigest()}  {ASSET}\n".encode()
    web.pages = {f"/v{VERSION}/{ASSET}": packed.getvalue(), f"/v{VERSION}/pulumi-{VERSION}-checksums.txt": sums}
    monkeypatch.setenv(install.PULUMI_MIRROR, web.url)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))


def test_it_is_fetched_once(web):
    binary, _ = install.find_pulumi(print)
    assert subprocess.check_output([binary]) == b"fetched\n"
    assert (install.find_pulumi(print), len(web.requests)) == ((binary, VERSION), 2)


def test_a_wrong_checksum_leaves_nothing(web, tmp_path):
    web.pages[f"/v{VERSION}/{ASSET}"] += b"\0"
    with pytest.raises(TalostackError, match="checksum"):
        install.find_pulumi(print)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(("version", "taken"), [("v3.250.0", True), ("v3.100.0", False)])
def test_the_one_on_the_path_is_taken_unless_it_is_too_old(tmp_path, version, taken):
    (own := tmp_path / "pulumi").write_text(f"#!/bin/sh\necho {version}\n")
    own.chmod(0o755)
    assert (install.find_pulumi(print)[0] == str(own)) == taken


OTHER_S3 = "s3://states?endpoint=s3.example.com&region=one"


def on_the_path(folder, version):
    (own := folder / "pulumi").write_text(f"#!/bin/sh\necho v{version}\n")
    own.chmod(0o755)
    return str(own)


@pytest.mark.parametrize(
    ("version", "backend", "taken"),
    [
        ("3.244.0", OTHER_S3, True),
        ("3.245.0", OTHER_S3, False),
        ("3.257.0", OTHER_S3, False),
        ("3.258.0", OTHER_S3, True),
        ("3.250.0", "s3://states?region=one", True),
        ("3.250.0", "azblob://states?endpoint=example.com", True),
    ],
)
def test_the_command_passes_over_one_that_cannot_write_to_its_store(tmp_path, monkeypatch, version, backend, taken):
    own = on_the_path(tmp_path, version)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PULUMI_BACKEND_URL", raising=False)
    (tmp_path / "Pulumi.yaml").write_text(json.dumps({"name": "own", "backend": {"url": backend}}))
    with projects.opened(ProjectOptions(Path(), os.environ, "dev")) as place:
        assert (place.engine.pulumi[0] == own) == taken


def test_an_endpoint_in_the_environment_counts_too(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "https://s3.example.com")
    assert on_the_path(tmp_path, "3.250.0") != install.find_pulumi(print, "s3://states")[0]


def test_a_move_to_such_a_store_takes_a_pulumi_that_can_write_there(tmp_path):
    engine = Engine((on_the_path(tmp_path, "3.250.0"), "3.250.0"), tmp_path, os.environ, ())
    assert Store.of(engine, OTHER_S3).pulumi[1] == VERSION
    assert install.pulumi_suits(VERSION, OTHER_S3)

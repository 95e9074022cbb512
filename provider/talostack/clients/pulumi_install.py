"""Finds a Pulumi CLI: the one on PATH, or else the release that matches the SDK, which is downloaded once."""

import contextlib
import importlib.metadata
import os
import platform
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import parse_qs

from semver import Version

from talostack.clients import downloads
from talostack.errors import TalostackError
from talostack.spec import versions

VARIABLE = "TALOSTACK_PULUMI_RELEASES"
RELEASES = "https://github.com/pulumi/pulumi/releases/download"
OLDEST = Version(3, 221, 0)
# Between these versions, uploads have checksums that some stores other than Amazon's reject. 3.256 fixed only some.
_S3_BROKEN, _S3_FIXED = Version(3, 245, 0), Version(3, 258, 0)
_S3_ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
_ARCHITECTURES = {"x86_64": "x64", "aarch64": "arm64"}


def find(say: Callable[[str], None], backend: str = "", environment: Mapping[str, str] = os.environ) -> tuple[str, str]:
    """Returns the CLI's path and version. `backend` is the URL of the state that it has to write."""
    binary = shutil.which("pulumi", path=environment.get("PATH", os.defpath))
    if binary and (version := _version_of(binary)) and suits(str(version), backend, environment):
        return str(Path(binary).absolute()), str(version)
    wanted = importlib.metadata.version("pulumi")
    folder = downloads.cache_folder("pulumi") / wanted
    if not (folder / "pulumi").exists():
        say(f"Fetching Pulumi {wanted} into {folder}")
        try:
            _fetch(wanted, folder, environment.get(VARIABLE) or RELEASES)
        except (TalostackError, OSError, tarfile.TarError) as error:
            oldest = _S3_FIXED if _is_other_s3(backend, environment) else OLDEST
            raise TalostackError(
                f"No Pulumi {oldest} or later is on PATH, and fetching it failed ({error}). "
                f"Install it, or point {VARIABLE} at a mirror."
            ) from None
    return str(folder.absolute() / "pulumi"), wanted


def suits(version: str, backend: str, environment: Mapping[str, str] = os.environ) -> bool:
    number = versions.parse(version)
    return number >= OLDEST and not (_S3_BROKEN <= number < _S3_FIXED and _is_other_s3(backend, environment))


def _is_other_s3(backend: str, environment: Mapping[str, str]) -> bool:
    has_endpoint = "endpoint" in parse_qs(backend.partition("?")[2]) or any(map(environment.get, _S3_ENDPOINTS))
    return backend.startswith("s3://") and has_endpoint


def _version_of(binary: str) -> Version | None:
    quiet = os.environ | {"PULUMI_SKIP_UPDATE_CHECK": "true"}
    try:
        result = subprocess.run([binary, "version"], capture_output=True, env=quiet, timeout=60)
        return versions.parse(result.stdout.decode().strip().partition("+")[0])
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None


def asset_name(version: str) -> str:
    machine = platform.machine().lower()
    return f"pulumi-v{version}-{platform.system().lower()}-{_ARCHITECTURES.get(machine, machine)}.tar.gz"


def _fetch(version: str, folder: Path, releases: str) -> None:
    asset, release = asset_name(version), f"{releases.rstrip('/')}/v{version}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        archive, draft = Path(scratch, asset), Path(scratch, "unpacked")
        downloads.save_verified(release, f"pulumi-{version}-checksums.txt", archive)
        _unpack(archive, draft)
        with contextlib.suppress(OSError):  # Another process may have been quicker.
            draft.rename(folder)
    if not (folder / "pulumi").exists():
        raise TalostackError(f"{asset} gave no program named pulumi")


def _unpack(archive: Path, folder: Path) -> None:
    """Unpacks the archive. The release is one flat folder, so only the last part of each name is used."""
    folder.mkdir()
    with tarfile.open(archive) as packed:
        for member in packed:
            if member.isfile() and (source := packed.extractfile(member)):
                target = folder / Path(member.name).name
                with target.open("wb") as file:
                    shutil.copyfileobj(source, file)
                target.chmod(0o755)

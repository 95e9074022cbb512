"""Finds the Pulumi CLI and talosctl: a suitable one on PATH, or else a release, which is downloaded once and cached."""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from urllib.parse import parse_qs

from semver import Version

from talostack.errors import TalostackError
from talostack.spec import versions

PULUMI_MIRROR, TALOSCTL_MIRROR = "TALOSTACK_PULUMI_RELEASES", "TALOSTACK_TALOSCTL_RELEASES"
_PULUMI_RELEASES = "https://github.com/pulumi/pulumi/releases/download"
_TALOS_RELEASES = "https://github.com/siderolabs/talos/releases/download"
OLDEST_PULUMI = Version(3, 221, 0)
# Between these versions, uploads have checksums that some stores other than Amazon's reject. 3.256 fixed only some.
_S3_BROKEN, _S3_FIXED = Version(3, 245, 0), Version(3, 258, 0)
_S3_ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")


def find_pulumi(
    log: Callable[[str], None], backend: str = "", environment: Mapping[str, str] = os.environ
) -> tuple[str, str]:
    """Returns the CLI's path and version. `backend` is the URL of the state that it has to write."""
    if binary := shutil.which("pulumi", path=environment.get("PATH", os.defpath)):
        version = _output(binary, "version").strip().partition("+")[0]
        with contextlib.suppress(ValueError):
            if pulumi_suits(version, backend, environment):
                return str(Path(binary).absolute()), str(versions.parse(version))
    desired = importlib.metadata.version("pulumi")
    folder = _cache("pulumi") / desired
    if not (folder / "pulumi").exists():
        log(f"Fetching Pulumi {desired} into {folder}")
        try:
            _fetch_pulumi(environment.get(PULUMI_MIRROR) or _PULUMI_RELEASES, desired, folder)
        except (TalostackError, OSError, tarfile.TarError) as error:
            oldest = _S3_FIXED if _is_other_s3(backend, environment) else OLDEST_PULUMI
            raise TalostackError(
                f"No Pulumi {oldest} or later is on PATH, and fetching it failed ({error}). "
                f"Install it, or point {PULUMI_MIRROR} at a mirror."
            ) from None
    return str(folder.absolute() / "pulumi"), desired


def pulumi_suits(version: str, backend: str, environment: Mapping[str, str] = os.environ) -> bool:
    number = versions.parse(version)
    return number >= OLDEST_PULUMI and not (_S3_BROKEN <= number < _S3_FIXED and _is_other_s3(backend, environment))


def _is_other_s3(backend: str, environment: Mapping[str, str]) -> bool:
    has_endpoint = "endpoint" in parse_qs(backend.partition("?")[2]) or any(map(environment.get, _S3_ENDPOINTS))
    return backend.startswith("s3://") and has_endpoint


def pulumi_asset(version: str) -> str:
    return f"pulumi-v{version}-{_platform('x64')}.tar.gz"


def _fetch_pulumi(releases: str, version: str, folder: Path) -> None:
    asset, sums = pulumi_asset(version), f"pulumi-{version}-checksums.txt"
    with _downloaded(releases, f"v{version}", asset, sums, folder.parent) as file, tarfile.open(file) as archive:
        (draft := file.with_name("unpacked")).mkdir()
        for member in archive:
            if member.isfile() and (source := archive.extractfile(member)):
                # The release is one flat folder, so only the last part of each name is used.
                with (program := draft / Path(member.name).name).open("wb") as target:
                    shutil.copyfileobj(source, target)
                program.chmod(0o755)
        with contextlib.suppress(OSError):  # Another process may have been quicker.
            draft.rename(folder)
    if not (folder / "pulumi").exists():
        raise TalostackError(f"{asset} gave no program named pulumi")


@functools.cache
def find_talosctl(talos: str, *, at_least: bool = False) -> tuple[str, str]:
    """Returns talosctl's path and version. `at_least` rejects one older than `talos`, as upgrade-k8s requires."""
    for candidate, version in installed_talosctls():
        too_old = at_least and versions.parse(version) < versions.parse(talos)
        if versions.talosctl_suits(version, talos) and not too_old:
            return candidate, version
    cache, releases = _cache("talosctl"), os.environ.get(TALOSCTL_MIRROR) or _TALOS_RELEASES
    if not (binary := cache / talos / "talosctl").exists():
        try:
            with _downloaded(releases, talos, f"talosctl-{_platform('amd64')}", "sha256sum.txt", cache) as draft:
                draft.chmod(0o755)
                binary.parent.mkdir(exist_ok=True)
                draft.replace(binary)
        except (TalostackError, OSError) as error:
            raise TalostackError(
                f"No talosctl on PATH suits Talos {talos}, and fetching it failed ({error}). "
                f"Put talosctl {versions.format_series(versions.series(talos))} on PATH, "
                f"or point {TALOSCTL_MIRROR} at a mirror."
            ) from None
    return str(binary), talos


def installed_talosctls() -> Iterator[tuple[str, str]]:
    """Yields the path and version of the talosctl on PATH, and of the one beside this Python."""
    beside_python = shutil.which("talosctl", path=Path(sys.executable).parent)
    for candidate in filter(None, dict.fromkeys([shutil.which("talosctl"), beside_python])):
        if version := _talosctl_version(candidate):
            yield candidate, version


@functools.cache
def _talosctl_version(binary: str) -> str | None:
    match = re.search(r"Tag:\s+(v\d+\.\d+\.\d+(-(alpha|beta|rc)\.\d+)?)", _output(binary, "version", "--client"))
    return match[1] if match else None


def _output(*argv: str) -> str:
    """Returns what a program prints, or nothing if it cannot be run."""
    quiet = os.environ | {"PULUMI_SKIP_UPDATE_CHECK": "true"}
    try:
        return subprocess.run(argv, capture_output=True, env=quiet, timeout=60).stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _cache(program: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "talostack" / program


def _platform(x86_name: str) -> str:
    machine = platform.machine().lower()
    return platform.system().lower() + "-" + {"x86_64": x86_name, "aarch64": "arm64"}.get(machine, machine)


@contextlib.contextmanager
def _downloaded(releases: str, tag: str, asset: str, sums: str, cache: Path) -> Iterator[Path]:
    """Yields a release's asset in a temporary folder of `cache`, once it matches the checksum file `sums`."""
    from talostack.clients import http  # Late, so that the provider can start talosctl while it imports the rest.

    release, digest = f"{releases.rstrip('/')}/{tag}", hashlib.sha256()
    cache.mkdir(parents=True, exist_ok=True)
    text = b"".join(http.download(f"{release}/{sums}")).decode(errors="replace")
    if not (listed := re.search(rf"^([0-9a-f]{{64}})\s+\*?(\S*/)?{re.escape(asset)}\s*$", text, re.MULTILINE)):
        raise TalostackError(f"the release's {sums} does not list {asset}")
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        with Path(folder, asset).open("wb") as file:
            for chunk in http.download(f"{release}/{asset}"):
                digest.update(chunk)
                file.write(chunk)
        if digest.hexdigest() != listed[1]:
            raise TalostackError(f"the checksum of {asset} is not the one in {sums}")
        yield Path(folder, asset)

"""Finds a talosctl that suits a Talos version: the one on PATH, or else the release, which is downloaded once."""

import functools
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from talostack.clients import downloads
from talostack.errors import TalostackError
from talostack.spec import versions

RELEASES = "https://github.com/siderolabs/talos/releases/download"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@functools.cache
def find(talos: str, *, at_least: bool = False) -> tuple[str, str]:
    """Returns talosctl's path and version. `at_least` rejects one older than `talos`, as upgrade-k8s requires."""
    for candidate, version in installed():
        too_old = at_least and versions.parse(version) < versions.parse(talos)
        if versions.talosctl_suits(version, talos) and not too_old:
            return candidate, version
    binary = downloads.cache_folder("talosctl") / talos / "talosctl"
    if not binary.exists():
        try:
            _fetch(talos, binary)
        except (TalostackError, OSError) as error:
            minor = versions.spell_series(versions.series(talos))
            raise TalostackError(
                f"No talosctl on PATH suits Talos {talos}, and fetching it failed ({error}). "
                f"Put talosctl {minor} on PATH, or point TALOSTACK_TALOSCTL_RELEASES at a mirror."
            ) from None
    return str(binary), talos


def installed() -> Iterator[tuple[str, str]]:
    beside_python = shutil.which("talosctl", path=Path(sys.executable).parent)
    for candidate in filter(None, dict.fromkeys([shutil.which("talosctl"), beside_python])):
        if version := _version_of(candidate):
            yield candidate, version


@functools.cache
def _version_of(binary: str) -> str | None:
    try:
        result = subprocess.run([binary, "version", "--client"], capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(r"Tag:\s+(v\d+\.\d+\.\d+(-(alpha|beta|rc)\.\d+)?)", result.stdout.decode(errors="replace"))
    return match[1] if match else None


def _fetch(talos: str, binary: Path) -> None:
    machine = platform.machine().lower()
    asset = f"talosctl-{platform.system().lower()}-{_ARCHITECTURES.get(machine, machine)}"
    release = f"{(os.environ.get('TALOSTACK_TALOSCTL_RELEASES') or RELEASES).rstrip('/')}/{talos}"
    cache = binary.parent.parent
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        draft = Path(folder, asset)
        downloads.save_verified(release, "sha256sum.txt", draft)
        draft.chmod(0o755)
        binary.parent.mkdir(exist_ok=True)
        draft.replace(binary)

"""Downloads and builds, shared by every clone and named after a digest of their inputs."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from lab.errors import LabError

Input = str | Path


def digest(inputs: Iterable[Input]) -> str:
    """A file counts by its content, so that clones agree."""
    total = hashlib.sha256(platform.machine().encode())
    for item in inputs:
        total.update(hashlib.sha256(item.read_bytes() if isinstance(item, Path) else item.encode()).digest())
    return total.hexdigest()[:16]


def entry(name: str, inputs: Iterable[Input], build: Callable[[Path], None]) -> Path:
    """Calls `build` with a path to create, unless an earlier call finished.

    Environments can't be moved, so it builds in place, under a lock, and a marker makes the result count.
    """
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "talostack-lab").resolve()
    root.mkdir(parents=True, exist_ok=True)
    folder = root / f"{name}-{digest(inputs)}"
    marker = folder / ".complete"
    if marker.exists():
        return folder
    with folder.with_suffix(".lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if not marker.exists():
            print(f"Installing {name} in {folder}", flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            marker.touch()
    return folder


def run(*argv: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Gives the command's output, and lets its errors and progress through."""
    command = [str(word) for word in argv]
    try:
        result = subprocess.run(command, cwd=cwd, env={**os.environ, **(env or {})}, stdout=subprocess.PIPE, text=True)
    except FileNotFoundError:
        raise LabError(f"The lab needs {command[0]}, which is not installed.") from None
    if result.returncode:
        raise LabError(f"{result.stdout}`{' '.join(command)}` failed with status {result.returncode}.")
    return result.stdout.strip()

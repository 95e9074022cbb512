"""Puts the stand-ins where Talostack keeps the talosctl releases that it has fetched.

That is never the user's own cache, where a run against a real cluster would find them.
"""

import contextlib
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from lab.paths import PYTHON, REPOSITORY

VERSIONS = [f"v1.{minor}.{patch}" for minor in (13, 14) for patch in range(10)]
_START = (
    "import sys; sys.path[0:0] = sys.argv[1:2]; from lab.talosctl.main import main; main(sys.argv[2], sys.argv[3:])"
)


def binary(cache: Path, version: str) -> Path:
    return cache / "talostack/talosctl" / version / "talosctl"


def prepare(cache: Path, outside: Mapping[str, str]) -> Path:
    """Makes a folder for XDG_CACHE_HOME, in which other programs find links to their usual caches."""
    if cache.exists():
        return cache
    draft = Path(tempfile.mkdtemp(dir=cache.parent))
    for version in VERSIONS:
        (script := binary(draft, version)).parent.mkdir(parents=True)
        command = shlex.join([str(PYTHON), "-I", "-c", _START, str(REPOSITORY), version])
        script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        script.chmod(0o755)
    for entry in Path(outside.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute().glob("*"):
        if entry.name != "talostack":
            (draft / entry.name).symlink_to(entry)
    with contextlib.suppress(OSError):  # Another process may have been quicker.
        draft.rename(cache)
    shutil.rmtree(draft, ignore_errors=True)
    return cache

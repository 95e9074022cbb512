"""Keeping a folder's secrets out of git."""

import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from talostack.project.failures import BadInput

IGNORE_FILE = Path(".gitignore")


def missing(patterns: Sequence[str]) -> list[str]:
    """Those that are not surely in force. The folder's own file wins over any other, and in it the last match."""
    if IGNORE_FILE.is_symlink():
        raise BadInput(f"{IGNORE_FILE}: it is a link, which git does not follow. Put a copy of the file in its place.")
    data = IGNORE_FILE.read_bytes() if IGNORE_FILE.exists() else b""
    if b"\0" in data or data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise BadInput(
            f"{IGNORE_FILE}: git cannot read UTF-16 or UTF-32, and would take the secrets. Save it as UTF-8."
        )
    in_force = set[str]()
    for line in data.decode("utf-8-sig", errors="replace").split("\n"):
        if line.startswith("!"):
            in_force.clear()
        in_force.add(line.removesuffix("\r").rstrip(" "))
    return [pattern for pattern in patterns if pattern not in in_force]


def require_ignorable(file: Path) -> None:
    if file.is_symlink() and not file.exists():
        raise BadInput(f"{file}: it is a link to nothing, and git may not ignore what it names. Remove the link.")
    if _is_tracked(file):
        raise BadInput(
            f"{file}: git tracks it, so no rule can ignore it. Run `git rm --cached --force {shlex.quote(str(file))}`, "
            "which keeps the file, and change any secret that was committed."
        )


def _is_tracked(file: Path) -> bool:
    git = shutil.which("git")
    arguments = ["--literal-pathspecs", "ls-files", "--", str(file)]
    return bool(git and subprocess.run([git, *arguments], capture_output=True, check=False).stdout)

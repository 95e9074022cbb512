"""Planned writes to a folder's files, and the .gitignore rules that keep its secrets out of git."""

import codecs
import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from talostack.errors import BadInput
from talostack.project import files
from talostack.spec import documents


@dataclass(frozen=True, repr=False)
class Edit:
    path: Path
    what: str
    """The description for the user, such as "create"."""
    data: bytes
    appends: bool = False
    mode: int = 0o666

    def apply(self) -> None:
        flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if self.appends else os.O_TRUNC)
        with os.fdopen(os.open(self.path, flags, self.mode), "wb") as file:
            file.write(self.data)

    def perform(self, *, dry_run: bool) -> str:
        """Applies the edit unless this is a dry run, and returns the line that tells the user."""
        if not dry_run:
            self.apply()
        return f"{self.path}: would {self.what}" if dry_run else f"{self.path}: {self.what}"


def appending(path: Path, what: str, text: str) -> Edit:
    """Returns the edit that appends the text, in the file's own encoding and line ends."""
    old = path.read_bytes() if path.exists() else b""
    with files.naming_in_errors(path):
        before = documents.decode(old)
    whole = documents.encode_like(before + _as_next_lines(text, before), old)
    return Edit(path, what, whole[len(old) :], appends=True)


def _as_next_lines(text: str, before: str) -> str:
    if before and not before.endswith("\n"):
        text = f"\n{text}"
    return text.replace("\n", "\r\n") if "\r\n" in before else text


def ignoring(folder: Path, patterns: Sequence[str]) -> list[Edit]:
    """Returns the edit, if one is needed, that puts the patterns in force in the folder's .gitignore."""
    file = folder / ".gitignore"
    if file.is_symlink():
        raise BadInput(f"{file}: it is a link, which git does not follow. Put a copy of the file in its place.")
    data = file.read_bytes() if file.exists() else b""
    if b"\0" in data or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadInput(f"{file}: git cannot read UTF-16 or UTF-32, and would take the secrets. Save it as UTF-8.")
    # This file wins over any other, and in it the last match wins. So only a later negation can undo a pattern.
    in_force = set[str]()
    before = os.fsdecode(data.removeprefix(codecs.BOM_UTF8))  # Git compares bytes, so any other encoding works.
    for line in before.split("\n"):
        if line.startswith("!"):
            in_force.clear()
        in_force.add(line.removesuffix("\r").rstrip(" "))
    if not (missing := [pattern for pattern in patterns if pattern not in in_force]):
        return []
    text = _as_next_lines("".join(f"{pattern}\n" for pattern in missing), before)
    return [Edit(file, f"ignore {', '.join(missing)}", os.fsencode(text), appends=True)]


def require_ignorable(file: Path) -> None:
    """Raises if git would commit the file even with a rule for it."""
    if file.is_symlink() and not file.exists():
        raise BadInput(f"{file}: it is a link to nothing, and git may not ignore what it names. Remove the link.")
    if _is_tracked(file):
        raise BadInput(
            f"{file}: git tracks it, so no rule can ignore it. Run `git rm --cached --force {shlex.quote(str(file))}`, "
            "which keeps the file, and change any secret that was committed."
        )


def _is_tracked(file: Path) -> bool:
    git, folder = shutil.which("git"), next(each for each in file.parents if each.is_dir())
    arguments = ["-C", str(folder), "--literal-pathspecs", "ls-files", "--", str(file.relative_to(folder))]
    return bool(git and subprocess.run([git, *arguments], capture_output=True, check=False).stdout)

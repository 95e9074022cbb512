"""Checks the files that the command planned from. Once one of them differs, nothing more is removed."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from talostack.errors import TalostackError
from talostack.spec import documents, limits
from talostack.spec.problems import Invalid

# The command sets this to Digests, as JSON.
VARIABLE = "TALOSTACK_PLANNED_FILES"
Digests = Mapping[str, str | None]
"""By absolute path. None stands for a file that is absent, or cannot be read. A folder stands for its program."""
# A program's code and data. Logs, credentials and other files without such an ending may change freely.
_OF_A_PROGRAM = re.compile(r"[^.].*\.(py|[cm]?[jt]sx?|go|cs|fs|vb|java|ya?ml|json|toml)")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def read(path: str) -> str | None:
    """Returns the digest of what the file, or the program in the folder, holds now."""
    try:
        if Path(path).is_dir():
            return digest(json.dumps({str(file): _content(file) for file in _sources(path)}, sort_keys=True))
        with Path(path).open("rb") as file:
            return digest(documents.decode(file.read(limits.MAX_TEXT + 1)))
    except (OSError, Invalid):
        return None


def _sources(folder: str) -> Iterator[Path]:
    """Yields a program's files, without hidden folders and installed packages."""
    for parent, folders, names in os.walk(folder):
        visible = (each for each in folders if not each.startswith(".") and each != "node_modules")
        folders[:] = [each for each in visible if not os.path.exists(Path(parent, each, "pyvenv.cfg"))]  # noqa: PTH110
        yield from (Path(parent, name) for name in names if _OF_A_PROGRAM.fullmatch(name))


def _content(file: Path) -> str | None:
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None
    except OSError:
        return None


def _name(path: str) -> str:
    if not Path(path).is_dir():
        return Path(path).name
    with contextlib.suppress(OSError, ValueError):
        return f"The program, whose newest file is {max(_sources(path), key=os.path.getmtime).relative_to(path)},"
    return "The program"


def changed(planned: Digests) -> list[str]:
    """Returns the files that differ. It skips named pipes: a secrets manager need not serve its text twice."""
    return [_name(path) for path, then in planned.items() if not Path(path).is_fifo() and read(path) != then]


def as_variables(planned: Digests) -> dict[str, str]:
    return {VARIABLE: json.dumps(planned)}


def require_unchanged(planned: Digests | None = None) -> None:
    """Raises if a file has changed. The default is the files of the command that started this run, if any."""
    _refuse(changed(_or_given(planned)), "nothing more is removed")


def require_same_program(planned: Digests | None = None) -> None:
    """Raises if a user's program has changed. An update reads it again, unlike a cluster.yaml."""
    folders = {path: then for path, then in _or_given(planned).items() if Path(path).is_dir()}
    _refuse(changed(folders), "the update does not go on")


def _or_given(planned: Digests | None) -> Digests:
    return json.loads(os.environ.get(VARIABLE, "{}")) if planned is None else planned


def _refuse(names: list[str], outcome: str) -> None:
    if names:
        raise TalostackError(
            f"{' and '.join(names)} changed after the plan was made, so {outcome}. "
            "Run `talostack converge` again for a new plan. `talostack watch` does that by itself."
        )

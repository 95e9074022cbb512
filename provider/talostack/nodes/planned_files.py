"""Checks the files that the command planned from. Once one of them differs, nothing more is removed."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from talostack.errors import TalostackError
from talostack.spec import documents, limits
from talostack.spec.problems import Invalid

# The command sets this to Digests, as JSON.
VARIABLE = "TALOSTACK_PLANNED_FILES"
Digests = Mapping[str, str | None]
"""By absolute path. None stands for a file that is absent, or cannot be read."""


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def read(path: str) -> str | None:
    """Returns the digest of what the file holds now."""
    try:
        with Path(path).open("rb") as file:
            return digest(documents.decode(file.read(limits.MAX_TEXT + 1)))
    except (OSError, Invalid):
        return None


def changed(planned: Digests) -> list[str]:
    """Returns the files that differ. It skips named pipes: a secrets manager need not serve its text twice."""
    return [Path(path).name for path, then in planned.items() if not Path(path).is_fifo() and read(path) != then]


def as_variables(planned: Digests) -> dict[str, str]:
    return {VARIABLE: json.dumps(planned)}


def require_unchanged(planned: Digests | None = None) -> None:
    """Raises if a file has changed. The default is the files of the command that started this run, if any."""
    if names := changed(json.loads(os.environ.get(VARIABLE, "{}")) if planned is None else planned):
        raise TalostackError(
            f"{' and '.join(names)} changed after the plan was made, so nothing more is removed. "
            "Run `talostack converge` again for a new plan. `talostack watch` does that by itself."
        )

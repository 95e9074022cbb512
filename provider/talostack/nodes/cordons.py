"""The nodes that this run has cordoned, and not given back. Files tell it, as the API may be down when it ends."""

import contextlib
import os
from pathlib import Path

from talostack.nodes import handover

_PREFIX = "cordoned-"
# In the provider. A step is told by its launcher.
_own_folder: list[str] = []


def watch() -> None:
    _own_folder[:] = [handover.open_folder()]


def _folder() -> Path:
    folder = Path(_own_folder[0] if _own_folder else os.environ[handover.FOLDER])
    # A launcher outlives its run, and by then another user may have made a folder of that name.
    if folder.lstat().st_uid != os.geteuid():
        raise PermissionError(folder)
    return folder


def note(node: str) -> None:
    with contextlib.suppress(KeyError, OSError):
        (_folder() / f"{_PREFIX}{node}").touch()


def forget(node: str) -> None:
    with contextlib.suppress(KeyError, OSError):
        (_folder() / f"{_PREFIX}{node}").unlink()


def report() -> str | None:
    names: list[str] = []
    with contextlib.suppress(KeyError, OSError):
        names = sorted(each.name.removeprefix(_PREFIX) for each in _folder().glob(f"{_PREFIX}*"))
    words = f"This run left nodes cordoned: {', '.join(names)}. The next update gives each back once it serves."
    return words if names else None

"""Tells whether a run on this machine has ended. The kernel holds a lock on the run's file until it does."""

import contextlib
import fcntl
import getpass
import json
import os
import socket
import time
from pathlib import Path
from typing import IO, Any

FOLDER = "talostack-runs"
KEPT_FOR = 90 * 24 * 3600
_BOOT = Path("/proc/sys/kernel/random/boot_id")


def identity(pid: int) -> str:
    """Returns a name for this process to show to users. It is no proof of identity."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()} (pid {pid})"


def facts_of(locked: IO[Any]) -> dict[str, Any]:
    inode = os.fstat(locked.fileno()).st_ino
    return {"host": socket.gethostname(), "boot": _boot(), "hardware": _hardware(), "file": inode}


def is_ours(locked: Path, facts: dict[str, Any]) -> bool:
    """Returns whether this machine created the file. A lock says nothing about a copy, or about another machine."""
    if locked.stat().st_ino != facts["file"]:
        return False
    is_same_machine = facts["host"] == socket.gethostname() and set(facts["hardware"]) & set(_hardware())
    return bool(is_same_machine or (facts["boot"] and facts["boot"] == _boot()))


def _boot() -> str | None:
    return _BOOT.read_text().strip() if _BOOT.exists() else None


def _hardware() -> list[str]:
    import psutil  # Late, so that a preview starts without it.

    addresses = (each for link in psutil.net_if_addrs().values() for each in link if each.family == psutil.AF_LINK)
    return [each.address for each in addresses if each.address.strip("0:")]


class LeaseRecords:
    """One file for each run that may hold a cluster's lease."""

    def __init__(self, pulumi_home: Path) -> None:
        self._folder = pulumi_home / FOLDER
        self._open: dict[str, IO[str]] = {}

    def _path(self, token: str) -> Path:
        # The token may come from the cluster.
        return self._folder / f"lease-{token if token.isalnum() else ''}"

    def add(self, token: str) -> None:
        """Records a run. If that fails the run continues, and its lease then looks like another machine's."""
        with contextlib.suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._open[token] = file = self._path(token).open("x")
            fcntl.flock(file, fcntl.LOCK_EX)
            json.dump(facts_of(file), file)
            file.flush()
            os.fsync(file)
            for old in self._folder.glob("lease-*"):
                if old.stat().st_mtime < time.time() - KEPT_FOR:
                    old.unlink()

    def has_ended(self, token: str) -> bool:
        with contextlib.suppress(OSError, ValueError), self._path(token).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return is_ours(self._path(token), json.load(file))
        return False

    def end(self, token: str) -> None:
        with contextlib.suppress(OSError, KeyError):
            self._open.pop(token).close()

    def remove(self, token: str) -> None:
        """Deletes the run's file. Call it only once no Lease has the token."""
        with contextlib.suppress(OSError):
            self._path(token).unlink()

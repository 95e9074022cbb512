"""Finds who holds a stack's lock, and proves that a holder is gone.

A lock names a host and a pid, but another machine, container or later process may have the same ones. So the command
keeps a record of each Pulumi process that it starts to change a stack. The kernel keeps one file of the record locked
while that process lives, and another while any of its descendants does. A lock without a record never counts as dead.
"""

import contextlib
import fcntl
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import psutil

from talostack.clients import this_machine
from talostack.errors import Locked

_FACTS, _ENGINE, _DESCENDANTS = "facts.json", "engine", "family"
# A POSIX lock survives the exec, and no child inherits it.
_LOCK_AND_EXEC = (
    "import fcntl, os, sys; file = os.open(sys.argv[1], os.O_RDWR); os.set_inheritable(file, True); "
    "fcntl.lockf(file, fcntl.LOCK_EX); os.execv(sys.argv[2], sys.argv[2:])"
)
# Seconds. A killed process keeps its locks until its last thread has ended.
_EXITING, _DYING = 2, 10


@dataclass(frozen=True)
class Holder:
    user: str
    host: str
    pid: int
    since: datetime

    @classmethod
    def of(cls, lock: dict[str, Any]) -> "Holder":
        since = datetime.fromisoformat(lock["timestamp"]).replace(microsecond=0)
        return cls(lock["username"], lock["hostname"], lock["pid"], since)

    def __str__(self) -> str:
        return f"{self.user}@{self.host} (pid {self.pid}), since {self.since.isoformat(' ', 'seconds')}"


def holders_in(message: str) -> list[Holder]:
    """Returns the holders that Pulumi's error lists."""
    found = re.findall(r"created by (.*)@(.*) \(pid (\d+)\) at (\S+)", message)
    return [Holder(user, host, int(pid), datetime.fromisoformat(since)) for user, host, pid, since in found]


class Held(Locked):
    def __init__(self, holders: Sequence[Holder], advice: str | None = None) -> None:
        who = f": {'; '.join(map(str, holders))}" if holders else ""
        advice = advice or "Wait for it to end. If you are sure that it has ended, run `talostack unlock`."
        super().__init__(f"Another run holds the stack's lock{who}. {advice}")
        self.holders = holders


@dataclass
class Record:
    folder: Path
    descendants: IO[bytes]
    """The locked file that each process of the run inherits."""
    began: float
    has_locked: bool = False

    def command(self, argv: Sequence[str]) -> list[str]:
        """Returns the command line that locks the record's file and then executes `argv`."""
        return [sys.executable, "-I", "-S", "-c", _LOCK_AND_EXEC, str(self.folder / _ENGINE), *argv]

    def record_lock(self, pid: int, until: float) -> None:
        """Records that the process held the stack's lock at the time `until`, so no other process can have."""
        self.has_locked = True
        facts = {"pid": pid, "from": self.began, "until": until} | this_machine.facts_of(self.descendants)
        with contextlib.suppress(OSError), (self.folder / _FACTS).open("w") as file:
            json.dump(facts, file)
            file.flush()
            os.fsync(file)

    def close(self, process: int, status: int) -> None:
        """Kills the plugins of a killed process. Keeps the record only if the process may have left its lock."""
        if status < 0:
            _kill_orphans(self.folder, process)
        if not (status and self.has_locked):
            shutil.rmtree(self.folder, ignore_errors=True)


@dataclass(frozen=True)
class Records:
    folder: Path

    @contextlib.contextmanager
    def new(self) -> Iterator[Record | None]:
        """Yields a new record, or None if it cannot be written. The run's lock then never counts as dead."""
        with contextlib.ExitStack() as stack:
            record = None
            with contextlib.suppress(OSError):
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                for old in self.folder.iterdir():
                    if old.stat().st_mtime < time.time() - this_machine.KEPT_FOR:
                        shutil.rmtree(old, ignore_errors=True)
                folder = Path(tempfile.mkdtemp(dir=self.folder))
                (folder / _ENGINE).touch()
                descendants = stack.enter_context((folder / _DESCENDANTS).open("wb"))
                fcntl.flock(descendants, fcntl.LOCK_EX)
                record = Record(folder, descendants, time.time())
            yield record

    def claim(self, holders: Sequence[Holder]) -> None:
        """Raises unless all the holders are gone. It returns to only one caller, which may then remove the lock."""
        folders = [folder for holder in holders if (folder := self._of(holder))]
        if not holders or len(folders) < len(holders):
            raise Held(holders)
        try:
            for holder, folder in zip(holders, folders, strict=True):
                _require_gone(holder, folder)
            for folder in folders:
                # Only one caller can unlink it. A second would go on to remove the lock that the first takes next.
                (folder / _FACTS).unlink()
                shutil.rmtree(folder, ignore_errors=True)
        except OSError:
            raise Held(holders, "Another command is clearing it. Run this one again.") from None

    def _of(self, holder: Holder) -> Path | None:
        """Returns the folder of the holder's record, if this machine has one."""
        for file in [folder / _FACTS for folder in self.folder.glob("*")]:
            with contextlib.suppress(OSError, ValueError):
                facts = json.loads(file.read_text())
                # Pulumi gives the time in whole seconds.
                is_then = int(facts["from"]) <= holder.since.timestamp() <= facts["until"]
                is_named = (facts["host"], facts["pid"]) == (holder.host, holder.pid)
                if is_then and is_named and this_machine.is_ours(file.with_name(_DESCENDANTS), facts):
                    return file.parent
        return None


def _require_gone(holder: Holder, folder: Path) -> None:
    with (folder / _ENGINE).open("rb") as engine, (folder / _DESCENDANTS).open("rb") as descendants:
        if not _is_released(lambda: fcntl.lockf(engine, fcntl.LOCK_SH | fcntl.LOCK_NB), _EXITING):
            raise Held([holder], "It is alive, on this machine. Wait for it to end, or interrupt it.")
        _kill_orphans(folder, holder.pid)
        if not _is_released(lambda: fcntl.flock(descendants, fcntl.LOCK_SH | fcntl.LOCK_NB), _DYING):
            pids = ", ".join(str(each.pid) for each in psutil.process_iter() if _belongs(each, folder))
            left = f"processes that it started are still there{f' (pid {pids})' if pids else ''}"
            raise Held([holder], f"It has ended, but {left}. End them, or run `talostack unlock`.")


def _is_released(take: Callable[[], object], seconds: float) -> bool:
    """Whether the file's lock can be taken within that time."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError, PermissionError):
            take()
            return True
        time.sleep(0.1)
    return False


def _kill_orphans(folder: Path, session: int) -> None:
    """Kills a dead Pulumi's plugins, which would go on changing the cloud. A daemon has left the session, and stays."""
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == session and _belongs(process, folder):
                process.kill()


def _belongs(process: psutil.Process, folder: Path) -> bool:
    with contextlib.suppress(psutil.Error):
        files = (each.path for each in process.open_files())
        return process.pid != os.getpid() and str((folder / _DESCENDANTS).resolve()) in files
    return False

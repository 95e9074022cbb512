"""The processes that process 1 of a lab starts and watches."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from lab.errors import LabError

POLL_SECONDS = 0.1
SHOWN_LOG_LINES = 20


class Children:
    def __init__(self) -> None:
        self._running: dict[int, tuple[subprocess.Popen[bytes], Path]] = {}
        self._may_finish: set[int] = set()

    def start(
        self, argv: Sequence[str], log: Path, environment: Mapping[str, str], *, may_finish: bool = False
    ) -> None:
        """Starts a process in the folder of its log."""
        with log.open("ab") as output:
            child = subprocess.Popen(
                argv, cwd=log.parent, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        self._running[child.pid] = child, log
        if may_finish:
            self._may_finish.add(child.pid)

    def wait_until(self, condition: Callable[[], bool]) -> None:
        """Fails as soon as a child stops that should not."""
        while not condition():
            if self._running:
                self._reap(os.WNOHANG)
            time.sleep(POLL_SECONDS)

    def wait_for_finishers(self) -> None:
        while self._may_finish:
            self._reap()

    def watch(self) -> None:
        while True:
            self._reap()

    def _reap(self, options: int = 0) -> None:
        # Any process, because the orphans of the whole lab end up as ours.
        pid, status = os.waitpid(-1, options)
        if pid not in self._running:
            return
        child, log = self._running.pop(pid)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode == 0 and pid in self._may_finish:
            self._may_finish.remove(pid)
            return
        ending = "\n".join(log.read_text(errors="replace").splitlines()[-SHOWN_LOG_LINES:])
        raise LabError(f"{log.stem} stopped with status {child.returncode}. The end of {log}:\n{ending}")

"""Lets `talostack watch` cut a soak short for other work.

watch locks a file for as long as a soak may go on, so its death ends the soak too. A soak that stops writes to it.
"""

import contextlib
import fcntl
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

VARIABLE = "TALOSTACK_SOAK_LOCK"
# Seconds after which a soak gives way unasked. A round also renews credentials, and a run's own certificates last only
# a few days.
_IN_A_ROUND, _IN_AN_UPDATE = 15 * 60, 24 * 3600
# So that a task that stays due does not turn a soak into hundreds of updates.
_AT_LEAST = 60


@dataclass
class Round:
    variables: dict[str, str]
    """For the round's engine."""
    gave_way: bool = False
    """Whether a soak is to go on in the next round. It is known once this one has ended."""


@contextlib.contextmanager
def when(is_needed: Callable[[], bool], period: float) -> Iterator[Round]:
    """Asks the soaks of a round to stop once other work is due."""
    ended, closing = threading.Event(), threading.Lock()

    def unlock_if_needed() -> None:
        while not (ended.wait(period) or is_needed()):
            pass
        with closing:
            if not file.closed:
                fcntl.flock(file, fcntl.LOCK_UN)

    with tempfile.NamedTemporaryFile(prefix="talostack-soak-") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        this = Round({VARIABLE: file.name})
        threading.Thread(target=unlock_if_needed, daemon=True).start()
        try:
            yield this
        finally:
            ended.set()
            this.gave_way = bool(file.read())
            with closing:
                file.close()


def gives_way(seconds: float) -> bool:
    """Returns whether a soak that has run for so long is to stop now."""
    if not (path := os.environ.get(VARIABLE)):
        return seconds >= _IN_AN_UPDATE
    if seconds < _AT_LEAST:
        return False
    with contextlib.suppress(FileNotFoundError), Path(path).open("r+b") as file:
        try:
            if seconds < _IN_A_ROUND:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        file.write(b"stopped")
    return True

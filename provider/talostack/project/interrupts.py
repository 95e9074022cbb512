"""Ctrl-C, SIGTERM and a closed terminal: they stop the command at once, unless something must end properly first."""

import contextlib
import signal
from collections.abc import Iterator

_received: list[int] = []
_sections: list[None] = []


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.status = 128 + number


def listen() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _note)


def count() -> int:
    return len(_received)


def _note(number: int, _: object) -> None:
    _received.append(number)
    if not _sections:
        raise Interrupted(number)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """A signal that comes within it is raised at its end."""
    before = count()
    _sections.append(None)
    try:
        yield
    finally:
        _sections.pop()
        if count() > before:
            raise Interrupted(_received[-1])

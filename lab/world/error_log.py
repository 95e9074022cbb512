"""Collects the daemon's own errors, so that they do not stop it but do fail the test."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


class ErrorLog:
    def __init__(self) -> None:
        self._unreported: set[str] = set()

    @contextmanager
    def contained(self, activity: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.exception("failed while %s", activity)
            self._unreported.add(f"{error!r} while {activity}")

    def take(self) -> list[str]:
        taken, self._unreported = self._unreported, set()
        return sorted(taken)

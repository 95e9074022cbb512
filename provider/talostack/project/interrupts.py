"""Stopping a run on a signal, without cutting short the sections that have to clean up."""

import contextlib
from collections.abc import Iterator


class Interrupted(BaseException):
    def __init__(self, signal_number: int) -> None:
        self.exit_code = 128 + signal_number


class Interrupts:
    """The signals that one project's runs have received. The entry point installs `receive` as the handler."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._depth = 0

    def receive(self, signal_number: int, _frame: object = None) -> None:
        """Raises Interrupted at once, unless a `deferred` section is open."""
        self.received.append(signal_number)
        if not self._depth:
            raise Interrupted(signal_number)

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Delays the Interrupted of a signal until the end of the block."""
        before = len(self.received)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if len(self.received) > before:
                raise Interrupted(self.received[-1])

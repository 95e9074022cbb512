"""Faults that wait for nodes which do not exist yet."""

from fnmatch import fnmatchcase

CLEAR = "clear"
SCRATCH_DISK_USED = "scratch-disk-used"
"""The flavor's second disk of a server that comes later holds someone's data."""
HANG = "hang"
"""The node falls silent, until its power is cycled."""
HANG_FOR_GOOD = "hang-for-good"
"""The same, and again at every boot."""


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


class PendingFaults:
    def __init__(self) -> None:
        self._orders: list[tuple[str, str]] = []

    def add(self, pattern: str, kind: str) -> None:
        self._orders.append((pattern, kind))

    def of(self, name: str) -> list[str]:
        kinds: list[str] = []
        for pattern, kind in self._orders:
            if fnmatchcase(name, pattern):
                kinds = [] if kind == CLEAR else [*kinds, kind]
        return kinds

"""What Nova's process and the world tell each other about one server. Each mark is a file."""

from pathlib import Path

BY_HAND = "by-hand"
"""The last order for it came from a test's own connection, and not from a caller."""
HOST_DOWN = "host-down"
HUNG = "hung"

HARD_REBOOTS = "lab_hard_reboots"
"""A count in the server's system metadata, since Nova's log of actions does not tell the kind of a reboot."""


class ServerMarks:
    def __init__(self, cloud_folder: Path) -> None:
        self._folder = cloud_folder

    def has(self, server: str, mark: str) -> bool:
        return self._file(server, mark).exists()

    def set(self, server: str, mark: str, *, present: bool) -> None:
        if present:
            self._file(server, mark).touch()
        else:
            self._file(server, mark).unlink(missing_ok=True)

    def _file(self, server: str, mark: str) -> Path:
        return self._folder / f"server-{server}.{mark}"

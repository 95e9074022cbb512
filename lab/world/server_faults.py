"""Faults that show in what Nova says of a server, or in what it does with an order."""

import sqlite3
from collections.abc import Set
from contextlib import closing
from pathlib import Path

from lab.server_marks import HOST_DOWN, ServerMarks

ERROR = "server-error"
MIGRATING = "server-migrating"
FAULTS = frozenset({ERROR, MIGRATING, HOST_DOWN})
FATAL = frozenset({ERROR, HOST_DOWN})
"""These also hang the node."""

# The column, its value under the fault, and its usual value.
_STATES = {ERROR: ("vm_state", "error", "active"), MIGRATING: ("task_state", "migrating", None)}


class ServerFaults:
    def __init__(self, cloud_folder: Path) -> None:
        self._database = cloud_folder / "nova.db"
        self._marks = ServerMarks(cloud_folder)

    def set(self, server: str, kind: str) -> None:
        if kind == HOST_DOWN:
            self._marks.set(server, HOST_DOWN, present=True)
        else:
            column, faulty, usual = _STATES[kind]
            self._replace(server, column, usual, faulty)

    def clear(self, server: str, kinds: Set[str]) -> None:
        if HOST_DOWN in kinds:
            self._marks.set(server, HOST_DOWN, present=False)
        for kind in kinds & _STATES.keys():
            column, faulty, usual = _STATES[kind]
            self._replace(server, column, faulty, usual)

    def _replace(self, server: str, column: str, old: str | None, new: str | None) -> None:
        """Changes only the record, as an admin's `nova reset-state` does."""
        with closing(sqlite3.connect(self._database, timeout=60)) as nova, nova:
            nova.execute(f"UPDATE instances SET {column} = ? WHERE uuid = ? AND {column} IS ?", [new, server, old])

"""Read-only access to a cloud service's database. Polling the APIs instead would keep a core busy."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Database:
    def __init__(self, path: Path) -> None:
        self._connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, isolation_level=None)
        self._connection.row_factory = sqlite3.Row
        self._version: int | None = None

    def changed(self) -> bool:
        """Whether anything was written since the last finished reading."""
        return self._current_version() != self._version

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Opens a transaction, so that all queries inside see the same state."""
        version = self._current_version()
        self._connection.execute("BEGIN")
        try:
            yield self._connection
        finally:
            self._connection.rollback()
        self._version = version

    def _current_version(self) -> int:
        return int(self._connection.execute("PRAGMA data_version").fetchone()[0])

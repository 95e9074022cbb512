"""The log of the nodes' events, as JSON lines."""

import json
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Entry = dict[str, Any]
"""`time` in epoch seconds, `node`, `event`, and the event's own details."""


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._subscribers: list[Callable[[Entry], None]] = []
        self._lock = threading.Lock()
        path.touch()

    def record(self, node: str, event: str, **details: object) -> None:
        """Appends a line, then calls the subscribers at once, so that they see the node's state at the event."""
        with self._lock, self._path.open("a") as file:
            entry: Entry = {"time": time.time(), "node": node, "event": event, **details}
            file.write(json.dumps(entry) + "\n")
        for subscriber in self._subscribers:
            subscriber(entry)

    def subscribe(self, callback: Callable[[Entry], None]) -> None:
        self._subscribers.append(callback)


def read(path: Path) -> list[Entry]:
    """Returns the complete lines only, because a writer may be halfway through the last one."""
    *lines, _unfinished = path.read_text().split("\n")
    return [json.loads(line) for line in lines]

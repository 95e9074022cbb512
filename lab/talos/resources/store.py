"""A node's resources, with versions, and the changes that watchers follow."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lab.talos.feed import Feed


@dataclass(frozen=True, slots=True)
class Resource:
    spec: Any
    version: int
    created: float
    updated: float = field(default_factory=time.time)


@dataclass(frozen=True, slots=True)
class Change:
    kind: str
    id: str
    event: str
    resource: Resource


class Store:
    def __init__(self) -> None:
        self.changes: Feed[Change] = Feed()
        self._kinds: dict[str, dict[str, Resource]] = {}

    def all(self, kind: str) -> Mapping[str, Resource]:
        return self._kinds.get(kind, {})

    def replace(self, kind: str, specs: Mapping[str, Any]) -> None:
        """Makes `specs` the only resources of their kind."""
        stored = self._kinds.setdefault(kind, {})
        for gone in stored.keys() - specs.keys():
            self.changes.add(Change(kind, gone, "DESTROYED", stored.pop(gone)))
        for name, spec in specs.items():
            old = stored.get(name)
            if old is None or (old.spec is not spec and old.spec != spec):
                stored[name] = Resource(spec, old.version + 1, old.created) if old else Resource(spec, 1, time.time())
                self.changes.add(Change(kind, name, "UPDATED" if old else "CREATED", stored[name]))

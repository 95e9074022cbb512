"""Finds the node whose disks hold a PersistentVolume's data."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from talostack.plan.observed import KubeNode

# A Cinder volume is bound to a zone. That does not make it local, even if the zone has only one node.
_PLACE = re.compile(r"(zone|region)$", re.IGNORECASE)
_NAME = "metadata.name"


@dataclass(frozen=True)
class Requirement:
    key: str
    """A label, or the field metadata.name."""
    operator: str
    values: tuple[str, ...] = ()

    def is_met_by(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In" | "NotIn":
                return (value in self.values) == (self.operator == "In")
            case "Exists" | "DoesNotExist":
                return (value is not None) == (self.operator == "Exists")
        try:
            has, bound = int(value or ""), int(self.values[0])
        except (ValueError, IndexError):
            return False
        return has > bound if self.operator == "Gt" else has < bound


@dataclass(frozen=True)
class Volume:
    """A PersistentVolume that holds a claim's data."""

    name: str
    uid: str
    claim: str
    """NAMESPACE/NAME"""
    storage_class: str = ""
    is_path: bool = False
    """Whether it is `local` or `hostPath`."""
    affinity: tuple[tuple[Requirement, ...], ...] = ()
    """A node matches if it meets every requirement of one term."""

    @property
    def may_be_local(self) -> bool:
        return self.is_path or any(not _PLACE.search(each.key) for term in self.affinity for each in term)


def by_node(
    volumes: Iterable[Volume], nodes: Iterable[KubeNode], users: Mapping[str, Collection[str]]
) -> Iterator[tuple[str, Volume]]:
    """Yields each local volume with its node.

    `users` maps each claim to the nodes whose pods mount it. That locates a path which many nodes could have.
    """
    labels = {node.name: node.labels | {_NAME: node.name} for node in nodes}
    having: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, own in labels.items():
        for label in own.items():
            having[label].append(name)

    def meeting(term: tuple[Requirement, ...]) -> Iterator[str]:
        # Use the index, because hundreds of nodes may have thousands of volumes.
        named = ([having[each.key, value] for value in each.values] for each in term if each.operator == "In")
        few = min(named, key=lambda groups: sum(map(len, groups)), default=None)
        candidates = labels if few is None else (name for group in few for name in group)
        return (name for name in candidates if all(each.is_met_by(labels[name]) for each in term))

    for volume in (each for each in volumes if each.may_be_local):
        homes = {name for term in volume.affinity if term for name in meeting(term)}
        if len(homes) != 1:
            homes = set(users.get(volume.claim, ())) if volume.is_path else set()
        yield from ((name, volume) for name in sorted(homes))

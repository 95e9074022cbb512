"""A stack's state, with its secrets in clear. It stays in memory."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from talostack.project.events import name_of
from talostack.sources.openstack.rules.volumes import DISPOSABLE
from talostack.spec.tokens import CLUSTER_TYPE, POOL_TYPE

_VOLUME = "openstack:blockstorage/volume:Volume"
# How Pulumi marks a secret.
_SIGNATURE = ("4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270")


@dataclass(frozen=True, repr=False)
class Resource:
    urn: str
    type: str
    id: str | None
    parent: str | None
    provider: str | None
    retained: bool
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    protected: bool = False
    awaits_replacement: bool = False
    """It is deleted already."""

    @property
    def name(self) -> str:
        return name_of(self.urn)

    @property
    def is_real(self) -> bool:
        """Whether it is a thing in the world, and not bookkeeping or a step."""
        return self.id is not None and not self.type.startswith(("pulumi:", "command:"))


@dataclass(frozen=True, repr=False)
class Snapshot:
    resources: tuple[Resource, ...] = ()
    pending: tuple[Resource, ...] = ()
    """What was being made when a run was killed."""
    changing: tuple[Resource, ...] = ()
    """What was being updated, deleted or read then."""

    @classmethod
    def of(cls, deployment: Mapping[str, Any]) -> "Snapshot":
        operations = deployment.get("pending_operations") or ()
        begun = tuple(_resource(each["resource"]) for each in operations if each["type"] == "creating")
        changing = tuple(_resource(each["resource"]) for each in operations if each["type"] != "creating")
        return cls(tuple(_resources(deployment.get("resources") or ())), begun, changing)

    @property
    def is_interrupted(self) -> bool:
        """Or a run is under way."""
        return bool(self.pending or self.changing)

    @property
    def outputs(self) -> dict[str, Any]:
        return next((each.outputs for each in self.resources if each.type == "pulumi:pulumi:Stack"), {})

    @property
    def identities(self) -> set[tuple[str, str]]:
        return {(each.urn, each.id) for each in self.resources if each.id and not each.type.startswith("pulumi:")}

    def urns_of(self, ids: Collection[str]) -> list[str]:
        return [each.urn for each in self.resources if each.id in ids]

    def below(self, ancestor: Resource) -> list[Resource]:
        """A parent always stands before its children."""
        family, found = {ancestor.urn}, []
        for each in self.resources:
            if each.parent in family:
                family.add(each.urn)
                found.append(each)
        return found


def _resources(every: Iterable[dict[str, Any]]) -> Iterator[Resource]:
    """What is deleted with a retained resource stays too, as the children of a retained component do."""
    retained = set()
    for data in every:
        each = _resource(data)
        if each.retained or data.get("deletedWith") in retained:
            retained.add(each.urn)
        yield replace(each, retained=each.urn in retained)


def _resource(data: dict[str, Any]) -> Resource:
    links = (data.get(key) for key in ("id", "parent", "provider"))
    inputs, outputs = (_clear(data.get(key) or {}) for key in ("inputs", "outputs"))
    identifier, parent, provider = links
    retained, protected = bool(data.get("retainOnDelete")) or is_lasting_volume(data), bool(data.get("protect"))
    marks = protected, bool(data.get("pendingReplacement"))
    return Resource(data["urn"], data["type"], identifier, parent, provider, retained, inputs, outputs, *marks)


def is_lasting_volume(data: Mapping[str, Any]) -> bool:
    """A data volume outlives a destroy unless it was declared not to, whatever options the state has for it."""
    is_ours = any(f"{token}${_VOLUME}::" in data["urn"] for token in (CLUSTER_TYPE, POOL_TYPE))
    return is_ours and (data.get("outputs") or {}).get("description") != DISPOSABLE


def _clear(value: Any) -> Any:
    if isinstance(value, dict):
        if value.get(_SIGNATURE[0]) == _SIGNATURE[1]:
            return _clear(json.loads(value["plaintext"]) if "plaintext" in value else value.get("value"))
        return {key: _clear(item) for key, item in value.items()}
    return list(map(_clear, value)) if isinstance(value, list) else value

"""Reads and edits a stack's exported state. Nothing here loads Pulumi or calls a provider."""

import copy
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from talostack.spec.sources.openstack import DISPOSABLE_VOLUME
from talostack.spec.tokens import CLUSTER_TYPE, POOL_TYPE

Exported = dict[str, Any]
"""What `pulumi stack export` prints."""

# The OpenStack provider pauses only if a 429 has Retry-After. Otherwise it asks again at once, so it needs this many
# retries to outlast a limit per second.
OPENSTACK_RETRIES = 1000
_VOLUME = "openstack:blockstorage/volume:Volume"
# The key and the value with which Pulumi marks a secret.
_SIGNATURE = ("4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270")


@dataclass(frozen=True, repr=False)
class Resource:
    urn: str
    type: str
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    id: str | None = None
    parent: str | None = None
    provider: str | None = None
    retained: bool = False
    protected: bool = False
    awaits_replacement: bool = False
    """Whether Pulumi has deleted it, and has not yet saved its replacement."""
    dependencies: frozenset[str] = frozenset()
    """The URNs that it depends on in any way, with its parent's."""

    @classmethod
    def of(cls, data: Mapping[str, Any], retained: Collection[str] = ()) -> "Resource":
        """Parses one entry. It counts as retained if it is `deletedWith` one of the `retained` URNs."""
        return cls(
            data["urn"],
            data["type"],
            inputs=_revealed(data.get("inputs") or {}),
            outputs=_revealed(data.get("outputs") or {}),
            id=data.get("id"),
            parent=data.get("parent"),
            provider=data.get("provider"),
            retained=bool(data.get("retainOnDelete")) or data.get("deletedWith") in retained or _is_kept_volume(data),
            protected=bool(data.get("protect")),
            awaits_replacement=bool(data.get("pendingReplacement")),
            dependencies=_dependencies(data),
        )

    @property
    def name(self) -> str:
        return name_of(self.urn)

    @property
    def is_real(self) -> bool:
        """Whether it exists outside the state, unlike a step or Pulumi's bookkeeping."""
        return self.id is not None and not self.type.startswith(("pulumi:", "command:"))


@dataclass(frozen=True, repr=False)
class Snapshot:
    """A stack's state with its secrets decrypted. It is never written to disk."""

    resources: tuple[Resource, ...] = ()
    pending: tuple[Resource, ...] = ()
    """The resources that a run was creating when it was killed."""
    changing: tuple[Resource, ...] = ()
    """The resources that it was updating, deleting or reading."""

    @classmethod
    def of(cls, deployment: Mapping[str, Any]) -> "Snapshot":
        resources, retained = [], set[str]()
        for data in deployment.get("resources") or ():
            resources.append(resource := Resource.of(data, retained))
            if resource.retained:
                retained.add(resource.urn)
        operations = deployment.get("pending_operations") or ()
        pending = tuple(Resource.of(each["resource"]) for each in operations if each["type"] == "creating")
        changing = tuple(Resource.of(each["resource"]) for each in operations if each["type"] != "creating")
        return cls(tuple(resources), pending, changing)

    @property
    def is_interrupted(self) -> bool:
        """Whether a run was killed, or is still under way."""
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
        """Returns its descendants. One pass is enough, because Pulumi lists a parent before its children."""
        parents, found = {ancestor.urn}, []
        for each in self.resources:
            if each.parent in parents:
                parents.add(each.urn)
                found.append(each)
        return found


def name_of(urn: str) -> str:
    return urn.split("::", 3)[-1]


def resources_in(exported: Exported) -> list[dict[str, Any]]:
    return (exported.get("deployment") or {}).get("resources") or []


def without(exported: Exported, urns: Collection[str], set_aside: Mapping[str, str] | None = None) -> Exported:
    """Returns the state without those resources. Their dependents stay, and lose the dependency.

    `set_aside` maps URNs to new ones. Those resources stay, retained, until the next update drops them.
    """
    moved = set_aside or {}
    gone = {*urns, *moved}

    def unlinked(resource: dict[str, Any]) -> dict[str, Any]:
        edited = {key: value for key, value in resource.items() if not (key == "deletedWith" and value in gone)}
        for key in edited.keys() & {"dependencies", "replaceWith"}:
            edited[key] = [urn for urn in edited[key] or () if urn not in gone]
        if links := edited.get("propertyDependencies"):
            edited["propertyDependencies"] = {
                name: [urn for urn in each or () if urn not in gone] for name, each in links.items()
            }
        if resource["urn"] in moved:
            edited.pop("aliases", None)
            edited |= {"urn": moved[resource["urn"]], "retainOnDelete": True, "protect": False}
        return edited

    kept = [unlinked(each) for each in resources_in(exported) if each["urn"] in moved or each["urn"] not in gone]
    return exported | {"deployment": exported["deployment"] | {"resources": kept, "pending_operations": []}}


def for_destroy(exported: Exported) -> Exported:
    """Returns the state with the options that a destroy needs. A destroy runs no program that could set them."""
    edited = copy.deepcopy(exported)
    for each in resources_in(edited):
        if each["type"] == "pulumi:providers:openstack":
            each.setdefault("inputs", {}).setdefault("maxRetries", str(OPENSTACK_RETRIES))
        if _is_kept_volume(each):
            each["retainOnDelete"] = True
    return edited


def _dependencies(data: Mapping[str, Any]) -> frozenset[str]:
    lists = (data.get("dependencies"), data.get("replaceWith"), *(data.get("propertyDependencies") or {}).values())
    listed = (urn for each in lists for urn in each or ())
    return frozenset(filter(None, (data.get("parent"), data.get("deletedWith"), *listed)))


def _is_kept_volume(data: Mapping[str, Any]) -> bool:
    """Whether it is a data volume that outlives a destroy. Its description decides, not its options in the state."""
    is_ours = any(f"{token}${_VOLUME}::" in data["urn"] for token in (CLUSTER_TYPE, POOL_TYPE))
    return is_ours and (data.get("outputs") or {}).get("description") != DISPOSABLE_VOLUME


def _revealed(value: Any) -> Any:
    """Returns the value with each of Pulumi's secret wrappers replaced by its content."""
    if isinstance(value, dict):
        if value.get(_SIGNATURE[0]) == _SIGNATURE[1]:
            return _revealed(json.loads(value["plaintext"]) if "plaintext" in value else value.get("value"))
        return {key: _revealed(item) for key, item in value.items()}
    return list(map(_revealed, value)) if isinstance(value, list) else value

"""Edits of an exported state, whose secrets stay encrypted. No provider is called for what they drop."""

from collections.abc import Collection, Mapping
from typing import Any

Exported = dict[str, Any]


def without(exported: Exported, urns: Collection[str], set_aside: Mapping[str, str] | None = None) -> Exported:
    """What depended on them stays. `set_aside` gives some a new URN instead, under which an update drops them."""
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

    deployment = exported["deployment"]
    kept = [unlinked(each) for each in deployment["resources"] if each["urn"] in moved or each["urn"] not in gone]
    return exported | {"deployment": deployment | {"resources": kept, "pending_operations": []}}

"""The data volumes that the state has. One that is to outlive its entry stays declared for as long as it exists.

Leaving it out would not do: the engine goes by the options of the last update, which may say to delete it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Collection

import pulumi
from pulumi import ResourceOptions
from pulumi_openstack import blockstorage

from talostack.resources.saved_state import SavedState
from talostack.resources.values import made
from talostack.sources.openstack.rules import tags, volumes
from talostack.sources.openstack.rules.volumes import SavedVolume

_AS_IT_IS = ["name", "size", "availabilityZone", "volumeType", "metadata", "enableOnlineResize"]


def saved_volumes(state: SavedState, cluster: str) -> dict[str, SavedVolume]:
    """By the names of their children."""
    attachments = {
        each.outputs.get("volumeId"): (child, each.outputs.get("instanceId"))
        for child, each in state.of_type(":VolumeAttach").items()
    }
    return {
        child: SavedVolume(
            child,
            each.outputs["id"],
            each.outputs["name"],
            int(each.outputs["size"]),
            each.outputs.get("description") or "",
            *attachments.get(each.outputs["id"], (None, None)),
        )
        for child, each in state.of_type(":Volume").items()
        if tags.cluster_metadata(cluster).items() <= (each.outputs.get("metadata") or {}).items()
    }


async def keep(saved: SavedVolume, options: ResourceOptions, *, in_use: bool) -> blockstorage.Volume:
    """Declares it without an entry."""
    more = ResourceOptions(retain_on_delete=not saved.is_disposable or None, ignore_changes=_AS_IT_IS)
    volume = blockstorage.Volume(
        saved.child,
        name=saved.name,
        size=saved.size_gb,
        description=(saved.description or None) if in_use else volumes.RETAINED,
        opts=options.merge(more),
    )
    await made(volume.id, volume.size)
    return volume


async def keep_all(saved: Collection[SavedVolume], options: ResourceOptions) -> None:
    await asyncio.gather(*(keep(each, options, in_use=False) for each in saved if not each.is_disposable))


async def keep_after_last_pool(parent: pulumi.Resource, state: SavedState, cluster: str) -> None:
    """For one more update, after which the state lets them go unharmed, and the cluster needs no cloud."""
    saved = saved_volumes(state, cluster).values()
    await keep_all([each for each in saved if not each.is_retained], ResourceOptions(parent=parent))

"""Checks volume types, and declares the data volumes, which outlive a server.

A retained volume stays declared for as long as it exists. If it were left out, the engine would follow the options of
the last update, which may say to delete it.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Collection
from dataclasses import dataclass, field

import pulumi
from pulumi import ResourceOptions
from pulumi_openstack import blockstorage, compute

from talostack.clients.http import HttpError
from talostack.errors import TalostackError
from talostack.nodes import waiting
from talostack.resources.saved_state import SavedState
from talostack.resources.values import created, known
from talostack.sources.openstack import stored
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import volumes
from talostack.sources.openstack.rules.servers import NovaServer
from talostack.sources.openstack.rules.volumes import SavedVolume
from talostack.spec.cluster import pool_path
from talostack.spec.nodes import Node
from talostack.spec.problems import Path, Problem, suggest
from talostack.spec.sources.openstack import DISPOSABLE_VOLUME

_IGNORED_WHEN_KEPT = ["name", "size", "availabilityZone", "volumeType", "metadata", "enableOnlineResize"]
_ATTACH_TIMEOUT = 600


@dataclass
class Volumes:
    survey: Survey
    state: SavedState
    options: ResourceOptions
    _zones: list[str] = field(default_factory=list)
    """Cinder's zones, which on many clouds differ from Nova's."""
    _declared: set[str] = field(default_factory=set)
    """The children that this run has declared so far."""

    @functools.cached_property
    def saved(self) -> dict[str, SavedVolume]:
        """The volumes in the state, by child."""
        return saved_volumes(self.state, self.survey.spec.name)

    async def probe(self) -> None:
        survey = self.survey
        if survey.api and not self.state.is_known:
            survey.problems += await asyncio.to_thread(self._at_risk, survey.api)
        if any(node.pool.data_volumes and node.pool.zones for node in survey.nodes):
            await survey.check(("openstack",), self._find_zones)
        if self._named_types or any(node.pool.data_volumes for node in survey.nodes):
            survey.problems += await survey.directly("the volumes", self._problems) or []

    def _at_risk(self, api: Cloud) -> list[Problem]:
        """Refuses to drop attached volumes while the state is unreadable, as nothing could stop their deletion then."""
        survey = self.survey
        desired = {stored.volume_name(node.name, key) for node in survey.nodes for key in node.pool.data_volumes}
        try:
            existing = api.volumes(stored.volume_metadata(survey.stack_tags)) if api.offers("volume") else []
        except HttpError as error:
            cause = f"the stack's state cannot be read, and its volumes cannot be listed ({error})"
            return [Problem(("openstack",), cause, "Try again")]
        names = ", ".join(sorted({each.name for each in existing if each.attached} - desired))
        cause = f"the stack's state cannot be read, so these volumes cannot be removed safely: {names}"
        return [Problem(("openstack",), cause, "Try again, or declare them again")] if names else []

    async def _find_zones(self) -> None:
        self._zones = (await self.survey.lookups.ask("blockstorage.getAvailabilityZonesV3") or {}).get("names") or []

    @functools.cached_property
    def _named_types(self) -> dict[Path, str]:
        named: dict[Path, str | None] = {}
        for node in self.survey.nodes:
            path, pool = pool_path(node.pool_name), node.pool
            named[*path, "bootVolume", "type"] = pool.boot_volume.type if pool.boot_volume else None
            named[*path, "ephemeralDisk", "type"] = pool.ephemeral_disk.type if pool.ephemeral_disk else None
            named |= {(*path, "dataVolumes", key, "type"): volume.type for key, volume in pool.data_volumes.items()}
        return {path: name for path, name in named.items() if name}

    def _problems(self, api: Cloud) -> list[Problem]:
        survey = self.survey
        types = api.volume_types() if self._named_types else {}
        problems = [
            Problem(path, f"there is no volume type '{name}'", suggest(name, set(types.values())))
            for path, name in self._named_types.items()
            if name not in types
        ]
        nodes = [node for node in survey.nodes if node.pool.data_volumes]
        existing = api.volumes(stored.volume_metadata(survey.stack_tags)) if nodes else []
        needs_servers = existing and (self._zones or any(each.is_retained for each in self.saved.values()))
        servers = {each.name: each for each in api.servers(survey.stack_tags)} if needs_servers else {}
        for node in nodes:
            server = servers.get(node.name)
            moves = node.zone in self._zones and not (server and server.zone in node.pool.zones)
            problems += volumes.refused_changes(node, existing, types, node.zone if moves else None, self.saved)
            problems += volumes.taken_elsewhere(node, existing, self.saved, server.volumes if server else ())
        return problems

    async def declare(self, node: Node, zone: str, *, adds: bool) -> dict[str, blockstorage.Volume]:
        """Declares the node's volumes. Without `adds`, it declares only those that the node already has."""
        api = self.survey.api

        def has(key: str) -> bool:
            saved = self.saved.get(stored.volume_child(node.name, key))
            return bool(saved and (saved.attachment or not saved.is_retained))

        declared = {
            key: blockstorage.Volume(
                stored.volume_child(node.name, key),
                name=stored.volume_name(node.name, key),
                description=None if desired.retain else DISPOSABLE_VOLUME,
                size=desired.size_gb,
                volume_type=desired.type,
                availability_zone=zone if zone in self._zones else None,
                enable_online_resize=True,
                metadata=stored.volume_metadata(self.survey.stack_tags) | ({stored.BLANK: "true"} if api else {}),
                opts=self.options.merge(
                    ResourceOptions(
                        retain_on_delete=desired.retain or None,
                        # Another zone would replace it. Cinder adds metadata of its own.
                        ignore_changes=["availabilityZone", "volumeType", "metadata"],
                    )
                ),
            )
            for key, desired in sorted(node.pool.data_volumes.items())
            if adds or has(key)
        }
        self._declared |= {stored.volume_child(node.name, key) for key in declared}
        await created(*(volume.id for volume in declared.values()), *(volume.size for volume in declared.values()))
        for volume in () if pulumi.runtime.is_dry_run() else declared.values():
            if api and stored.BLANK in (await volume.metadata.future() or {}):
                await asyncio.to_thread(api.drop_volume_metadata, await volume.id.future() or "", stored.BLANK)
        return declared

    async def attach(
        self, node: Node, server: compute.Instance, declared: dict[str, blockstorage.Volume], listed: NovaServer | None
    ) -> None:
        """Declares the attachments. `listed` is the server as Nova listed it, if it existed before this run."""
        for key, volume in declared.items():  # In turn, so that every server sees them in the same order.
            saved = self.saved.get(stored.volume_child(node.name, key))
            name = stored.attachment_child(node.name, key)
            if not (listed and saved and saved.id == await known(volume.id)):
                await self._attachment(name, server, volume)
                continue
            # The state lacks the attachment if a killed run attached it, or if the user declared it again.
            is_unsaved = saved.id in listed.volumes and not saved.attachment
            await self._attachment(name, server, volume, f"{listed.id}/{saved.id}" if is_unsaved else None)
            if saved.attachment and saved.id not in listed.volumes and not pulumi.runtime.is_dry_run():
                await asyncio.to_thread(self._attach_again, listed, saved)

    async def _attachment(
        self, name: str, server: compute.Instance, volume: blockstorage.Volume, found: str | None = None
    ) -> None:
        # Deleting the server detaches them. On their own, they could go before the node is drained.
        options = self.options.merge(ResourceOptions(deleted_with=server, delete_before_replace=True, import_=found))
        await created(compute.VolumeAttach(name, instance_id=server.id, volume_id=volume.id, opts=options).id)

    def _attach_again(self, server: NovaServer, saved: SavedVolume) -> None:
        """Attaches a volume that a failed run detached, and whose attachment the state still has."""
        api = self.survey.api
        assert api

        def attached() -> None:
            if (status := api.volume_status(saved.id)) != "in-use":
                raise waiting.NotYet(f"it is {status}", f"`openstack server event list {server.name}` tells more.")

        if (now := api.find_server(server.id)) and saved.id not in now.volumes:
            if (status := api.volume_status(saved.id)) != "available":
                raise TalostackError(
                    f"The volume {saved.name} is not on {server.name}, and is {status or 'deleted'}. "
                    "Free it if another server has it, and run `pulumi up --refresh`."
                )
            api.attach_volume(server.id, saved.id)
            waiting.until(lambda _: None, f"the attachment of {saved.name}", _ATTACH_TIMEOUT, attached)

    async def leave_attached(self, saved: SavedVolume, server: compute.Instance) -> None:
        """Keeps an undeclared volume attached, because its node has not been drained."""
        assert saved.attachment
        self._declared.add(saved.child)
        await self._attachment(saved.attachment, server, await keep(saved, self.options, in_use=True))

    async def retain_the_rest(self) -> None:
        if rest := [each for child, each in self.saved.items() if child not in self._declared]:
            gone = await asyncio.to_thread(self._gone, {each.id for each in rest})
            await keep_all([each for each in rest if each.id not in gone], self.options)

    def _gone(self, ids: set[str]) -> set[str]:
        """Returns the ids that Cinder confirms to be gone."""
        if api := self.survey.api:
            with contextlib.suppress(HttpError):
                listed = {each.id for each in api.volumes(stored.volume_metadata(self.survey.stack_tags))}
                return {each for each in ids - listed if api.volume_status(each) is None}
        return set()


def saved_volumes(state: SavedState, cluster: str) -> dict[str, SavedVolume]:
    """Returns the cluster's data volumes in the state, by child."""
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
        if stored.cluster_metadata(cluster).items() <= (each.outputs.get("metadata") or {}).items()
    }


async def keep(saved: SavedVolume, options: ResourceOptions, *, in_use: bool) -> blockstorage.Volume:
    """Declares a volume that the user no longer declares."""
    more = ResourceOptions(retain_on_delete=not saved.is_disposable or None, ignore_changes=_IGNORED_WHEN_KEPT)
    volume = blockstorage.Volume(
        saved.child,
        name=saved.name,
        size=saved.size_gb,
        description=(saved.description or None) if in_use else stored.RETAINED,
        opts=options.merge(more),
    )
    await created(volume.id, volume.size)
    return volume


async def keep_all(saved: Collection[SavedVolume], options: ResourceOptions) -> None:
    await asyncio.gather(*(keep(each, options, in_use=False) for each in saved if not each.is_disposable))

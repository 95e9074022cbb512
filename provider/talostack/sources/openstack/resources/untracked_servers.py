"""Servers that a killed run left outside the state while Nova built them. Each holds its node's port.

One that has its config joins by itself, so it is imported. Only one that cannot have served is deleted.
"""

import asyncio
import contextlib
import functools
from dataclasses import dataclass

import pulumi

from talostack.errors import TalostackError
from talostack.nodes import waiting
from talostack.sources.openstack import stored
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.resources.access import Access
from talostack.sources.openstack.resources.observations import ServerObservations
from talostack.sources.openstack.rules.ownership import Kind
from talostack.sources.openstack.rules.servers import SOFT_DELETED, NovaServer
from talostack.sources.openstack.steps import removal
from talostack.spec.children import Child
from talostack.spec.nodes import Node

_TIMEOUT = 600
_BUILDING = "BUILD"


@dataclass(repr=False)
class UntrackedServers:
    access: Access
    observations: ServerObservations
    cluster_id: str | None

    async def to_import(self, node: Node) -> str | None:
        """Returns the id of the node's untracked server, if that is to be imported."""
        api, saved = self.access.survey.api, self.access.saved
        if api is None or saved.may_have(Child.SERVER.of(node.name)) or self._never_had_a_config(node):
            return None
        found = self.observations.named(node.name)
        if not pulumi.runtime.is_dry_run():
            found = list(filter(None, [await asyncio.to_thread(_once_built, api, each) for each in found]))
        if not (started := {each.id for each in found if each.has_started}):
            return None
        # Nova may have taken the port only since this run began.
        ports = await asyncio.to_thread(api.ports, self.access.survey.stack_tags)
        return next((port["device_id"] for port in ports if port["device_id"] in started), None)

    def _never_had_a_config(self, node: Node) -> bool:
        return bool(node.is_control_plane and self.cluster_id and self.access.is_closed(node.name, self.cluster_id))

    async def remove_leftovers(self, node: Node) -> None:
        """Deletes the node's untracked and soft-deleted servers, just before Nova is asked for a new one."""
        api = self.access.survey.api
        if api is None or self.cluster_id is None:
            return
        own = [stored.id_tag(self.cluster_id)]
        found = await asyncio.to_thread(api.servers, own, name=f"^{node.name}$")
        for server, status in ((each.id, each.status) for each in found if each.name == node.name):
            if status != "DELETED":
                await asyncio.to_thread(self._discard, api, node, server)
            attempt = functools.partial(_gone, api, server)
            await asyncio.to_thread(waiting.until, lambda _: None, f"the deletion of {server}", _TIMEOUT, attempt)
        kept = [each for each in await asyncio.to_thread(api.soft_deleted_servers, own) if each.name == node.name]
        await asyncio.to_thread(removal.purge, api, kept, lambda _: None)

    async def free_ports(self) -> None:
        """Purges the servers that an earlier run only soft-deleted, so that the engine can delete their ports."""
        api = self.access.survey.api
        if api is None or self.cluster_id is None or pulumi.runtime.is_dry_run() or not self.access.saved.is_known:
            return
        holders = {port["device_id"] for port in self.access.own_ports(self.cluster_id)} - {""} - self.access.saved.ids
        if holders:
            kept = await asyncio.to_thread(api.soft_deleted_servers, [stored.id_tag(self.cluster_id)])
            holding = [each for each in kept if each.id in holders]
            await asyncio.to_thread(removal.purge, api, holding, lambda _: None)

    def _discard(self, api: Cloud, node: Node, server: str) -> None:
        if (now := api.find_server(server)) is None or now.status == "DELETED":
            return
        is_blank = self._never_had_a_config(node) and not self.access.has_joined(node.name, server)
        if now.has_started and not is_blank:
            raise TalostackError(
                f"The cloud has a server {node.name} ({server}) that the state lacks. It may have served, so it is "
                "kept, and no other is made. If a run was killed, run `talostack sweep`, and then `pulumi up`. "
                "Otherwise bring the state up to date with `talostack recover`."
            )
        api.delete(Kind.SERVER, server)


def _once_built(api: Cloud, server: NovaServer) -> NovaServer | None:
    """Waits for Nova's build, and returns the server. Returns None if it is gone or stuck."""

    def attempt() -> NovaServer | None:
        if (now := api.find_server(server.id)) and now.status == _BUILDING:
            raise waiting.NotYet("Nova is at it")
        return now

    with contextlib.suppress(TalostackError):
        return waiting.until(lambda _: None, f"Nova to build {server.name}", _TIMEOUT, attempt)
    return None


def _gone(api: Cloud, server: str) -> None:
    if (now := api.find_server(server)) and now.status != SOFT_DELETED:
        raise waiting.NotYet("Nova still lists it")

"""The cluster's servers as Nova lists them: what the plan learns from them, and those that the state lacks."""

import asyncio
import contextlib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import pulumi

from talostack.clients.http import HttpError
from talostack.errors import TalostackError
from talostack.plan.observed import KubeNode, ObservedCluster, ServerFacts
from talostack.plan.stored import Record
from talostack.sources.interface import Review
from talostack.sources.openstack import stored
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.resources.access import Access
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import servers, volumes
from talostack.sources.openstack.rules.ownership import Kind
from talostack.sources.openstack.rules.servers import RUNNING, SOFT_DELETED, UNCONFIRMED, NovaServer
from talostack.sources.openstack.rules.volumes import SavedVolume
from talostack.sources.openstack.steps import removal
from talostack.spec.children import Child
from talostack.spec.cluster import CONTROL_PLANE
from talostack.spec.nodes import Node
from talostack.spec.problems import Problem


@dataclass(repr=False)
class ServerObservations:
    survey: Survey
    saved_volumes: Collection[SavedVolume]
    cluster_id: str | None
    _servers: dict[str, NovaServer] = field(default_factory=dict)
    """By id."""
    _failure: str | None = None
    _nodes: dict[str, KubeNode] = field(default_factory=dict)
    _early: asyncio.Task[None] | None = None

    def list_early(self) -> None:
        """Starts the listing now, so that a preview need not wait for it. An update always uses a fresh listing."""
        self._early = asyncio.create_task(self._list())

    async def probe(self, live: ObservedCluster) -> ObservedCluster:
        await (self._early or self._list())
        self._nodes = live.nodes
        return replace(live, servers=live.servers | {node.name: self._facts(node) for node in self.survey.nodes})

    async def review(self, review: Review, declared: Collection[str]) -> list[Problem]:
        if review.live is None and not review.is_new_cluster:
            await (self._early or self._list())
            return self._unsafe_removals(declared)
        disks = {each.name: each.flavor.disk_gb for each in self._servers.values()}
        return servers.shrinking(servers.resized(self.survey.nodes, review.plan.nodes), self.survey.flavors, disks)

    async def _list(self) -> None:
        if (api := self.survey.api) and self.cluster_id:
            try:
                found = await asyncio.to_thread(api.servers, [stored.id_tag(self.cluster_id)])
                self._servers, self._failure = {each.id: each for each in found}, None
            except HttpError as error:
                self._servers, self._failure = {}, str(error)

    def _unsafe_removals(self, declared: Collection[str]) -> list[Problem]:
        """Refuses to remove a control plane from an unreachable cluster.

        One whose step never ended may vote in etcd, yet has no `delete` to remove it from there.
        """
        if self._failure:
            cause = f"the cluster does not answer, and its servers cannot be listed ({self._failure})"
            return [Problem(("openstack",), cause, "Try again")]
        pattern = rf"{self.survey.spec.name}-{CONTROL_PLANE}-(spare)?\d+"
        present = {each.name for each in self._servers.values()}
        undeclared = ", ".join(sorted(name for name in present - set(declared) if re.fullmatch(pattern, name)))
        cause = f"{undeclared} cannot be removed while the cluster does not answer"
        fix = "Declare it again until the cluster is back, or destroy"
        return [Problem(("controlPlane",), cause, fix)] if undeclared else []

    def _facts(self, node: Node) -> ServerFacts:
        server = self.server(recorded := self.recorded_server(node))
        counts = server and server.is_steady and not self._cannot_go_back(node)
        return ServerFacts(
            flavor=server.flavor.name if server and counts else "",
            spare_volumes=tuple(self.spare_volumes(node, recorded)),
            missing_volumes=volumes.missing(node, self.saved_volumes, server.id, server.volumes) if server else (),
        )

    def _record(self, node: Node) -> Record | None:
        return seen.record if (seen := self._nodes.get(node.name)) else None

    def _cannot_go_back(self, node: Node) -> str | None:
        if not ((record := self._record(node)) and (server := self.server(record.server)) and server.is_steady):
            return None
        return servers.cannot_go_back(node, server, record.machine_spec.flavor, self.survey.flavors.get(node.pool_name))

    @property
    def is_listed(self) -> bool:
        return bool(self.survey.api and self.cluster_id and not self._failure)

    @property
    def listed(self) -> list[NovaServer]:
        return list(self._servers.values())

    def server(self, server: str | None) -> NovaServer | None:
        return self._servers.get(server or "")

    def named(self, name: str) -> list[NovaServer]:
        return [each for each in self._servers.values() if each.name == name and each.status != "DELETED"]

    def recorded_server(self, node: Node) -> str | None:
        return record.server if (record := self._record(node)) else None

    def failed_build(self, name: str) -> str | None:
        """Returns the id of a server that Nova failed to build. It holds nothing, so not even a hold keeps it."""
        return next((each.id for each in self._servers.values() if each.name == name and each.failed_to_build), None)

    def spare_volumes(self, node: Node, server: str | None) -> dict[str, SavedVolume]:
        listed = self.server(server)
        return volumes.spare(node, self.saved_volumes, server, listed.volumes if listed else None) if server else {}

    def flavor_to_record(self, node: Node, server: str) -> str | None:
        """Returns the flavor for the Node's record. It omits a manual resize, so that the next plan sees that too."""
        record, declared = self._record(node), self.survey.flavors.get(node.pool_name)
        real = listed.flavor.name if (listed := self.server(server)) else None
        if record and record.server == server and not (declared and declared.name == real):
            return record.machine_spec.flavor
        return real

    def was_interrupted(self, node: Node, server: str | None) -> bool:
        """Returns whether a run cordoned the node and left its server stopped or busy."""
        seen, listed = self._nodes.get(node.name), self.server(server)
        return bool(seen and seen.maintenance and listed and (listed.is_busy or listed.status != RUNNING))

    def findings(self) -> Iterator[str]:
        """Reports what no update repairs."""
        if self._failure:
            yield f"Nova does not list the servers ({self._failure}), so none that has failed or was resized is seen."
        nodes = {node.name: node for node in self.survey.nodes}
        for server in sorted(self._servers.values(), key=lambda each: each.name):
            if (node := nodes.get(server.name)) and server.needs_manual_repair:
                resumes = server.status == UNCONFIRMED and self.was_interrupted(node, server.id)
                if not resumes:
                    yield server.trouble
        yield from filter(None, map(self._cannot_go_back, nodes.values()))


@dataclass(repr=False)
class UntrackedServers:
    """Servers that a killed run left outside the state while Nova built them. Each holds its node's port.

    One that has its config joins by itself, so it is imported. Only one that cannot have served is deleted.
    """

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

    def remove_leftovers(self, node: Node) -> None:
        """Deletes the node's untracked and soft-deleted servers, just before Nova is asked for a new one."""
        if not ((api := self.access.survey.api) and self.cluster_id):
            return
        own = [stored.id_tag(self.cluster_id)]
        for server in (each for each in api.servers(own, name=f"^{node.name}$") if each.name == node.name):
            if server.status != "DELETED":
                self._discard(api, node, server.id)
            what = f"the deletion of {server.id}"
            removal.wait_while(api, server.id, lambda now: now.status != SOFT_DELETED, what, lambda _: None)
        removal.purge(api, [each for each in api.soft_deleted_servers(own) if each.name == node.name], lambda _: None)

    def free_ports(self) -> None:
        """Purges the servers that an earlier run only soft-deleted, so that the engine can delete their ports."""
        api = self.access.survey.api
        if api and self.cluster_id and self.access.saved.is_known and (holders := self.access.holders(self.cluster_id)):
            kept = api.soft_deleted_servers([stored.id_tag(self.cluster_id)])
            removal.purge(api, [each for each in kept if each.id in holders], lambda _: None)

    def _discard(self, api: Cloud, node: Node, server: str) -> None:
        if (now := api.find_server(server)) is None or now.status == "DELETED":
            return
        is_blank = self._never_had_a_config(node) and not self.access.has_joined(node.name, server)
        if now.has_started and not is_blank:
            raise TalostackError(
                f"The cloud has a server {node.name} ({server}) that the state lacks. It may have served, so it is "
                "kept, and no other is created. If a run was killed, run `talostack sweep`, and then `pulumi up`. "
                "Otherwise bring the state up to date with `talostack recover`."
            )
        api.delete(Kind.SERVER, server)


def _once_built(api: Cloud, server: NovaServer) -> NovaServer | None:
    """Waits for Nova's build, and returns the server. Returns None if it is gone or stuck."""
    with contextlib.suppress(TalostackError):
        return removal.wait_while(api, server.id, lambda now: now.status == "BUILD", "Nova's build", lambda _: None)
    return None

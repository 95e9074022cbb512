"""Lists the cluster's servers once, and derives what the plan and the checks need."""

import asyncio
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from talostack.clients.http import HttpError
from talostack.plan.observed import KubeNode, ObservedCluster, Record, ServerFacts
from talostack.sources.interface import Review
from talostack.sources.openstack import stored
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import servers, volumes
from talostack.sources.openstack.rules.servers import RUNNING, UNCONFIRMED, NovaServer
from talostack.sources.openstack.rules.volumes import SavedVolume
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
        pattern = rf"{self.survey.spec.name}-{CONTROL_PLANE}-\d+"
        present = {each.name for each in self._servers.values()}
        strays = ", ".join(sorted(name for name in present - set(declared) if re.fullmatch(pattern, name)))
        cause = f"{strays} cannot be removed while the cluster does not answer"
        fix = "Declare it again until the cluster is back, or destroy"
        return [Problem(("controlPlane",), cause, fix)] if strays else []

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
        return servers.cannot_go_back(node, server, record.shape.flavor, self.survey.flavors.get(node.pool_name))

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
            return record.shape.flavor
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

"""One listing of the cluster's servers, and all that the plan and the checks learn from it."""

import asyncio
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from talostack.clients.http import HttpError
from talostack.plan.observed import KubeNode, ObservedCluster, Record, ServerFacts
from talostack.sources.interface import Review
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import resizes, tags, volumes
from talostack.sources.openstack.rules.servers import RUNNING, UNCONFIRMED, NovaServer
from talostack.sources.openstack.rules.volumes import SavedVolume
from talostack.spec.cluster import CONTROL_PLANE
from talostack.spec.nodes import Node
from talostack.spec.problems import Problem


@dataclass(repr=False)
class Sightings:
    survey: Survey
    saved_volumes: Collection[SavedVolume]
    cluster_id: str | None
    _servers: dict[str, NovaServer] = field(default_factory=dict)
    """By id."""
    _failure: str | None = None
    _nodes: dict[str, KubeNode] = field(default_factory=dict)
    _early: asyncio.Task[None] | None = None

    def list_early(self) -> None:
        """For a preview, which then need not wait for Nova after the cluster. An update acts on the latest listing."""
        self._early = asyncio.create_task(self._list())

    async def look(self, live: ObservedCluster) -> ObservedCluster:
        await (self._early or self._list())
        self._nodes = live.nodes
        return replace(live, servers=live.servers | {node.name: self._facts(node) for node in self.survey.nodes})

    async def review(self, review: Review, declared: Collection[str]) -> list[Problem]:
        if review.live is None and not review.newborn:
            await (self._early or self._list())
            return self._blind_removals(declared)
        disks = {each.name: each.flavor.disk_gb for each in self._servers.values()}
        return resizes.shrinking(resizes.resized(self.survey.nodes, review.plan.nodes), self.survey.flavors, disks)

    async def _list(self) -> None:
        if (api := self.survey.api) and self.cluster_id:
            try:
                found = await asyncio.to_thread(api.servers, [tags.id_tag(self.cluster_id)])
                self._servers, self._failure = {each.id: each for each in found}, None
            except HttpError as error:
                self._servers, self._failure = {}, str(error)

    def _blind_removals(self, declared: Collection[str]) -> list[Problem]:
        """A control plane whose step never ended may vote in etcd, yet has no `delete` to take it out."""
        if self._failure:
            cause = f"the cluster does not answer, and its servers cannot be listed ({self._failure})"
            return [Problem(("openstack",), cause, "Try again")]
        pattern = rf"{self.survey.declaration.spec.name}-{CONTROL_PLANE}-\d+"
        present = {each.name for each in self._servers.values()}
        strays = ", ".join(sorted(name for name in present - set(declared) if re.fullmatch(pattern, name)))
        cause = f"{strays} cannot be removed while the cluster does not answer"
        fix = "Declare it again until the cluster is back, or destroy"
        return [Problem(("controlPlane",), cause, fix)] if strays else []

    def _facts(self, node: Node) -> ServerFacts:
        server = self.server(noted := self.noted_server(node))
        counts = server and server.is_steady and not self._cannot_go_back(node)
        return ServerFacts(
            flavor=server.flavor.name if server and counts else "",
            spare_volumes=tuple(self.spare_volumes(node, noted)),
            missing_volumes=volumes.missing(node, self.saved_volumes, server.id, server.volumes) if server else (),
        )

    def _record(self, node: Node) -> Record | None:
        return seen.record if (seen := self._nodes.get(node.name)) else None

    def _cannot_go_back(self, node: Node) -> str | None:
        if not ((record := self._record(node)) and (server := self.server(record.server)) and server.is_steady):
            return None
        return resizes.cannot_go_back(node, server, record.shape.flavor, self.survey.flavors.get(node.pool_name))

    @property
    def listed(self) -> list[NovaServer]:
        return list(self._servers.values())

    def server(self, server: str | None) -> NovaServer | None:
        return self._servers.get(server or "")

    def named(self, name: str) -> list[NovaServer]:
        return [each for each in self._servers.values() if each.name == name and each.status != "DELETED"]

    def noted_server(self, node: Node) -> str | None:
        return record.server if (record := self._record(node)) else None

    def failed_build(self, name: str) -> str | None:
        """Its id. Such a server holds nothing, so it is replaced even under a hold, or in a silent cluster."""
        return next((each.id for each in self._servers.values() if each.name == name and each.failed_to_build), None)

    def spare_volumes(self, node: Node, server: str | None) -> dict[str, SavedVolume]:
        listed = self.server(server)
        return volumes.spare(node, self.saved_volumes, server, listed.volumes if listed else None) if server else {}

    def flavor_to_note(self, node: Node, server: str) -> str | None:
        """Never one that it was given by hand against the declaration, so that the next plan knows that too."""
        record, declared = self._record(node), self.survey.flavors.get(node.pool_name)
        real = listed.flavor.name if (listed := self.server(server)) else None
        if record and record.server == server and not (declared and declared.name == real):
            return record.shape.flavor
        return real

    def was_left_midway(self, node: Node, server: str | None) -> bool:
        """By a run that had it out of service."""
        seen, listed = self._nodes.get(node.name), self.server(server)
        return bool(seen and seen.maintenance and listed and (listed.is_busy or listed.status != RUNNING))

    def findings(self) -> list[str]:
        return list(self._findings())

    def _findings(self) -> Iterator[str]:
        if self._failure:
            yield f"Nova does not list the servers ({self._failure}), so none that has failed or was resized is seen."
        nodes = {node.name: node for node in self.survey.nodes}
        for server in sorted(self._servers.values(), key=lambda each: each.name):
            if (node := nodes.get(server.name)) and server.needs_a_person:
                resumes = server.status == UNCONFIRMED and self.was_left_midway(node, server.id)
                yield from [server.trouble] * (not resumes)
        yield from filter(None, map(self._cannot_go_back, nodes.values()))

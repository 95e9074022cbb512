"""Finds the servers that are gone or down, and readies Nova for their replacement."""

import asyncio
import json
from dataclasses import dataclass, replace
from typing import Any

from talostack.clients.http import HttpError
from talostack.machineconfig.boot import Boot
from talostack.plan import rebuilds
from talostack.plan.observed import DeadServer, Fate, ObservedCluster
from talostack.resources import engine
from talostack.resources.saved_state import SavedState
from talostack.sources.openstack import stored
from talostack.sources.openstack.resources.images import Images
from talostack.sources.openstack.resources.servers import Servers
from talostack.sources.openstack.rules import dead_servers
from talostack.spec.children import Child, Verb
from talostack.spec.nodes import Node


@dataclass(repr=False)
class DeadServers:
    servers: Servers
    images: Images
    saved: SavedState

    async def probe(self, live: ObservedCluster) -> ObservedCluster:
        """Adds them to the observed cluster. If Nova or the state is unreadable, no server counts as dead."""
        survey, observations = self.servers.network.survey, self.servers.observations
        # A refresh or a destroy that runs the program refuses a plan with work.
        changes_nothing = self.servers.is_recovering or engine.only_reads_the_program()
        if changes_nothing or not (observations.is_listed and self.saved.is_known):
            return replace(live, dead_servers={})
        suspects = (node for node in survey.nodes if self._is_suspect(node, live))
        found = await asyncio.gather(*(self._examine(node, live) for node in suspects))
        return replace(live, dead_servers=dict(filter(None, found)))

    def _is_suspect(self, node: Node, live: ObservedCluster) -> bool:
        observations = self.servers.observations
        return not (node.name in live.machines and observations.server(observations.recorded_server(node)))

    async def _examine(self, node: Node, live: ObservedCluster) -> tuple[str, DeadServer] | None:
        api, listed = self.servers.network.survey.api, self.servers.observations.named(node.name)
        assert api
        try:
            dead = await asyncio.to_thread(dead_servers.fate, self._traces(node, live), listed, api.find_server)
        except HttpError:
            return None
        return (node.name, replace(dead, boot=await self._earlier_boot(node, dead, live))) if dead else None

    def _traces(self, node: Node, live: ObservedCluster) -> dead_servers.Traces:
        step, server = self._outputs(node.name), self._outputs(Child.SERVER.of(node.name))
        task = json.loads(step.get("stdin") or "{}") if step.get("delete") == Verb.LEAVE else {}
        declared, metadata = self.servers.machine_spec(node).settings, server.get("metadata") or {}
        differs = any(metadata.get(name, "") != declared[key] for key, name in stored.SPEC_METADATA.items())
        moves = bool(node.pool.zones) and server.get("availabilityZone") not in node.pool.zones
        return dead_servers.Traces(
            saved=server.get("id"),
            joined=task.get("server"),
            recorded=self.servers.observations.recorded_server(node),
            is_outdated=bool(server) and (differs or moves),
            was_attempted=bool((record := live.repairs.get(node.name)) and record.rebuilds),
        )

    def _outputs(self, child: str) -> dict[str, Any]:
        return saved.outputs if (saved := self.saved.children.get(child)) else {}

    async def _earlier_boot(self, node: Node, dead: DeadServer, live: ObservedCluster) -> Boot | None:
        """Returns the Talos that the node had, if another is declared and a server can still boot it."""
        declared = self.images.boots[node.pool_name]
        if dead.fate is Fate.REPLACED:
            server = self.servers.observations.server(dead.id)
            version, _, schematic = (server.kept_talos if server else "").partition("/")
            return declared.at(version, schematic) if version else None
        pool = (each.name for each in self.servers.network.survey.nodes if each.pool_name == node.pool_name)
        boot = rebuilds.last_software(node.name, pool, live, declared)
        if boot == declared or not (image := await self.images.existing(boot)):
            return None
        self.servers.earlier_images[boot] = image
        return boot

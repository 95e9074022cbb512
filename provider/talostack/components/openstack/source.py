"""OpenStack as a machine source."""

import asyncio
from functools import cached_property

import pulumi

from talostack.clients.http import HttpError
from talostack.components.guards import Guards
from talostack.components.machines import Placement, Review, Server, Source
from talostack.components.openstack.balancers import check_balancers
from talostack.components.openstack.capacity import check_quota
from talostack.components.openstack.extra_networks import ExtraNetworks
from talostack.components.openstack.images import Images
from talostack.components.openstack.imports import Imports
from talostack.components.openstack.lookups import Lookups, settings_of
from talostack.components.openstack.network import Network
from talostack.components.openstack.servers import NO_CONFIG, Servers
from talostack.components.openstack.survey import Survey
from talostack.components.openstack.volumes import Volumes
from talostack.components.values import known, maybe
from talostack.config import tags
from talostack.policy.live import Shape
from talostack.policy.node_plan import NodePlan
from talostack.spec.nodes import Node
from talostack.spec.pools import OPENSTACK
from talostack.spec.problems import Problem
from talostack.steps.destroy_check import DestroyTask

_MOST_NAMED = 5


class OpenStack(Source):
    kind = OPENSTACK
    _servers: Servers
    _imports: Imports | None = None

    @property
    def _provider(self) -> pulumi.ProviderResource | None:
        return self.parent.get_provider("openstack:index:Provider")

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self.declaration, self.nodes, Lookups(self.parent))

    @cached_property
    def _images(self) -> Images:
        return Images(self._survey, self.boots)

    @cached_property
    def _volumes(self) -> Volumes:
        return Volumes(self._survey)

    @cached_property
    def _extra_networks(self) -> ExtraNetworks:
        return ExtraNetworks(self._survey)

    async def check(self) -> list[Problem]:
        # A pool that names no source at all is no reason to log in.
        if not (self.spec.openstack and any(pool.flavor for pool in self.spec.pools.values())):
            return []
        await self._survey.take(self._provider)
        if not self._survey.scope:
            return self._survey.problems
        looks = (self._images.look(), self._volumes.look(), self._extra_networks.look(), check_balancers(self._survey))
        shortages, _ = await asyncio.gather(check_quota(self._survey), asyncio.gather(*looks))
        return [*self._survey.problems, *shortages]

    def fixed_settings(self) -> dict[str, str | None]:
        return self._survey.fixed_settings()

    async def twins(self) -> list[Problem]:
        survey = self._survey
        if not (survey.api and self.declaration.trusts(("name",))):
            return []
        try:
            ports = await asyncio.to_thread(survey.api.tagged_ports, survey.place_tags)
        except HttpError as error:
            return [Problem(("openstack",), f"the project's ports cannot be listed ({error})", "Try again")]
        cause = f"the project has a cluster {self.spec.name} of this stack that this state does not know"
        rebuild = "" if self.spec.invitation else ", or rebuild it from a backup with `talostack recover`"
        names = ", ".join(sorted(port["name"] for port in ports)[:_MOST_NAMED])
        fix = f"Restore the state{rebuild}. For a second cluster, take another name. Its ports include {names}"
        return [Problem(("name",), cause, fix)] if ports else []

    async def destroy_task(self, cluster_id: str) -> DestroyTask | None:
        scope, cloud = self._survey.scope, (await settings_of(self._provider)).own["cloud"]
        return (
            DestroyTask(self.spec.name, cluster_id, scope["projectId"], scope.get("region") or "", cloud)
            if scope
            else None
        )

    async def place(self, options: pulumi.ResourceOptions, cluster_id: str | None) -> Placement:
        if cluster_id and self.is_recovering:
            self._imports = await Imports.find(self._survey, cluster_id)
            self._images.more_options = self._imports.options
            options = options.merge(self._imports.options)
        own_tags = [*self._survey.place_tags, tags.id_tag(cluster_id)] if cluster_id else None
        network = Network(
            self._survey, self._extra_networks, options, maybe(own_tags), own_tags[-1] if own_tags else None
        )
        self._servers = servers = Servers(network, self._volumes, {}, cluster_id)
        placement, servers.images, _ = await asyncio.gather(
            network.declare(), self._images.declare(self.parent, cluster_id), servers.declare_groups()
        )
        return placement

    def shape(self, node: Node) -> Shape:
        return self._servers.shape(node)

    async def review(self, review: Review) -> list[Problem]:
        if review.live is None and not review.newborn:
            await self._servers.refuse_blind_removals()
        if not review.newborn and any(node.joins or node.silent for node in review.plan.nodes.values()):
            await self._servers.find_failed_builds()
        if (review.plan.has_work or review.live is None) and not pulumi.runtime.is_dry_run():
            await asyncio.to_thread(self._images.register_installers)
        return await self._servers.check_resizes(review.plan.nodes)

    def has_machine(self, node: Node) -> bool:
        return not self._imports or node.name in self._imports.servers

    def undeclared_machines(self) -> set[str]:
        return self._imports.servers - {node.name for node in self.nodes} if self._imports else set()

    async def server(self, node: Node, plan: NodePlan, user_data: str | None, guards: Guards) -> Server:
        if self.spec.control_plane.user_data or not node.is_control_plane:
            return await self._servers.server(node, plan, user_data, guards)
        server = await self._servers.server(node, plan, NO_CONFIG, guards)
        # Nova gives a server its id as its SMBIOS UUID.
        await guards.claim(node.name, [server.id], await known(server.id), None)
        return server

    async def finish(self) -> None:
        network = self._servers.network
        for balancer in network.balancers.values():
            balancer.declare_batches(network.addresses)
            await balancer.made()
        for thing in self._imports.left_out if self._imports else ():
            pulumi.log.warn(f"The declaration does not give the {thing}, so it stays outside the state.", self.parent)

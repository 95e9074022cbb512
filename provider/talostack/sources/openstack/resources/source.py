"""OpenStack as a machine source."""

import asyncio
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType

import pulumi

from talostack.machineconfig.config import NO_CONFIG
from talostack.plan.first_contact import Expected
from talostack.plan.losses import Loss
from talostack.plan.node_plan import NodePlan
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import kubernetes_at_turn
from talostack.plan.stored import MachineSpec, Record
from talostack.resources import stack_state
from talostack.resources.commands import Launcher
from talostack.resources.values import created, known, maybe
from talostack.sources.interface import Guards, Placement, Review, Server, Source
from talostack.sources.openstack import stored
from talostack.sources.openstack.resources import staleness
from talostack.sources.openstack.resources.access import Access
from talostack.sources.openstack.resources.balancers import check_balancers
from talostack.sources.openstack.resources.capacity import check_quota
from talostack.sources.openstack.resources.dead_servers import DeadServers
from talostack.sources.openstack.resources.extra_networks import ExtraNetworks
from talostack.sources.openstack.resources.first_contact import FirstContact
from talostack.sources.openstack.resources.images import Images
from talostack.sources.openstack.resources.imports import Imports
from talostack.sources.openstack.resources.ipv6_survey import Ipv6Survey
from talostack.sources.openstack.resources.lookups import Lookups
from talostack.sources.openstack.resources.network import Network
from talostack.sources.openstack.resources.project import ProjectGuard
from talostack.sources.openstack.resources.servers import Servers
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.resources.volumes import Volumes, keep_all
from talostack.sources.openstack.rules import project, untracked, volumes
from talostack.sources.openstack.rules.staleness import lacking_servers
from talostack.sources.openstack.steps import removal
from talostack.sources.openstack.stored import DestroyTask
from talostack.spec.children import Child, Verb
from talostack.spec.documents import dig
from talostack.spec.nodes import Node
from talostack.spec.problems import Problem
from talostack.spec.sources.openstack import OPENSTACK

_MOST_NAMED = 5


@dataclass(repr=False)
class OpenStack(Source):
    kind = OPENSTACK
    empty_outputs = MappingProxyType(
        dict.fromkeys(("networkId", "subnetId", "externalNetworkId", "ingressFixedIp", "ingressFloatingIp"), "")
        | {"securityGroupIds": {}, "mtu": 0}
    )

    def __post_init__(self) -> None:
        self._survey = survey = Survey(self.declaration, self.nodes, Lookups(self.parent))
        self._project = ProjectGuard(self.parent, survey, self.saved)
        self._images = Images(survey, self.boots)
        self._volumes = Volumes(survey, self.saved, pulumi.ResourceOptions(parent=self.parent))
        self._extra_networks = ExtraNetworks(survey)
        self._access = Access(survey, self.saved)
        self._ipv6 = Ipv6Survey(self._access, self._extra_networks, self.is_recovering)
        self._first_contact = FirstContact(self._access)
        self._imports: Imports | None = None
        self._is_balanced = False
        self._restores = False

    @property
    def _control_planes(self) -> list[str]:
        return [node.name for node in self.nodes if node.is_control_plane]

    def saved_machines(self, cluster_id: str) -> dict[str, str]:
        servers, key = staleness.saved_servers(self.saved, cluster_id), stored.SPEC_METADATA["generation"]
        return {node: dig(each, "metadata", key) or "" for node, each in servers.items()}

    async def check_unused(self) -> None:
        await self._project.require_after_last_pool()

    async def check(self) -> list[Problem]:
        # A pool that names no source at all is no reason to log in.
        if not (self.spec.openstack and any(pool.flavor for pool in self.spec.pools.values())):
            return []
        await self._survey.take(self._project.require)
        if not self._survey.scope:
            return self._survey.problems
        probes = (self._images.probe(), self._volumes.probe(), self._extra_networks.probe(), self._access.probe())
        shortages, *_ = await asyncio.gather(check_quota(self._survey), check_balancers(self._survey), *probes)
        await self._survey.check_network(self._access.ports.values())
        if not self.has_unsaved_machines():
            await self._survey.check_range()
        self._survey.problems += await self._ipv6.check()
        new = [name for name in self._control_planes if not (self._access.has_server(name) or self.is_recovering)]
        if new and not self.spec.control_plane.expose_keys_in_user_data:
            shortages = await check_quota(self._survey, self._first_contact.needs)
        return [*self._survey.problems, *shortages, *self._first_contact.refusals(new)]

    def has_unsaved_machines(self) -> bool:
        return any(port["device_owner"].startswith("compute:") for port in self._access.ports.values())

    def fixed_settings(self) -> dict[str, str | None]:
        return self._survey.fixed_settings() | self._ipv6.fixed_settings()

    async def duplicate_clusters(self) -> list[Problem]:
        if not ((ports := self._access.listed_ports) and self.declaration.trusts(("name",))):
            return []
        cause = f"the project has a cluster {self.spec.name} of this stack that this state does not know"
        rebuild = "" if self.spec.join_token else ", or rebuild it from a backup with `talostack recover`"
        names = ", ".join(sorted(port["name"] for port in ports)[:_MOST_NAMED])
        fix = f"Get its state as docs/how-to/teams.md describes{rebuild}. For a second cluster, take another name"
        return [Problem(("name",), cause, f"{fix}. Its ports include {names}")]

    async def require_current_state(self, cluster_id: str, *, restores: bool) -> None:
        self._restores = restores
        await staleness.require_current(self._access, cluster_id, restores=restores)

    async def place(self, options: pulumi.ResourceOptions, cluster_id: str | None) -> Placement:
        if cluster_id:
            self._project.require_owner_of(list(self._access.ports.values()), cluster_id)
        if self._project.is_due:
            await self._project.record()
        if cluster_id and self.is_recovering:
            self._imports = await Imports.find(self._survey, cluster_id)
            self._images.more_options = self._imports.options
            options = options.merge(self._imports.options)
        self._volumes.options = options
        own_tags = [*self._survey.stack_tags, stored.id_tag(cluster_id)] if cluster_id else None
        network = Network(
            self._survey, self._access, self._extra_networks, self._ipv6, options, maybe(own_tags), cluster_id
        )
        self._servers = servers = Servers(network, self._volumes, {}, cluster_id, self.is_recovering, self._restores)
        if pulumi.runtime.is_dry_run():
            servers.observations.list_early()
        placement, servers.images, _ = await asyncio.gather(
            network.declare(), self._images.declare(self.parent, cluster_id), servers.declare_groups()
        )
        self._placement = placement
        if cluster_id and not pulumi.runtime.is_dry_run():
            await self._first_contact.tidy(network, cluster_id)
        return placement

    async def revoke(self, live: ObservedCluster | None) -> None:
        if cluster_id := self._servers.cluster_id:
            await self._access.revoke(cluster_id, self._servers.network.rules, live)

    def machine_spec(self, node: Node) -> MachineSpec:
        return self._servers.machine_spec(node)

    async def probe(self, live: ObservedCluster) -> ObservedCluster:
        live = await self._servers.observations.probe(live)
        return await DeadServers(self._servers, self._images, self.saved).probe(live)

    async def check_added(self, added: Sequence[Node]) -> list[Problem]:
        new = [node for node in added if not (self._access.has_server(node.name) or self.is_recovering)]
        if not (new and self._survey.api):
            return []
        control_planes = [node.name for node in new if node.is_control_plane]
        is_closed = control_planes and not self.spec.control_plane.expose_keys_in_user_data
        shortages = await check_quota(self._survey, self._first_contact.needs if is_closed else None)
        return [*(each for each in shortages if not each.warning), *self._first_contact.refusals(control_planes)]

    async def place_added(self, added: Sequence[Node]) -> Placement:
        more = await self._servers.network.add(added)
        self._placement = self._placement.with_nodes_of(more)
        return more

    async def untracked(self, cluster_id: str, records: Mapping[str, Record], reachable: Container[str]) -> list[str]:
        servers = [each.id for each in await self._access.unsaved_servers(cluster_id)]
        return lacking_servers(staleness.known(self.saved, cluster_id), records, servers) if servers else []

    def losses(self, nodes: Iterable[Node]) -> list[Loss]:
        return list(volumes.losses(nodes, self._volumes.saved.values()))

    async def review(self, review: Review) -> list[Problem]:
        self._review = review
        problems = await self._servers.observations.review(review, self._servers.network.ports)
        if (review.plan.has_work or review.live is None) and not pulumi.runtime.is_dry_run():
            await asyncio.to_thread(self._images.register_installers)
        plans = review.plan.nodes
        lost = (name for name in self._control_planes if plans[name].rebuilds or self._access.has_lost_server(name))
        return [*problems, *self._first_contact.refusals(lost)]

    async def findings(self) -> list[str]:
        if not (cluster_id := self._servers.cluster_id) or self.is_recovering:
            return []
        network = self._servers.network
        ports = {
            port: groups for node in self.nodes for port, groups in (await network.groups_by_port(node.name)).items()
        }
        # The listing is from before this run took off the groups that are no longer declared.
        for saved in self.saved.of_type("/port:Port").values():
            if (port := saved.outputs.get("id")) in ports:
                ports[port] = list(dict.fromkeys([*ports[port], *(saved.outputs.get("securityGroupIds") or ())]))
        duplicate_names = untracked.duplicate_names(self._servers.observations.listed, self.saved.ids)
        opened = [*self._access.findings(cluster_id, ports), *self._ipv6.findings()]
        return [*duplicate_names, *self._servers.observations.findings(), *opened]

    def recovered_machines(self) -> set[str]:
        return self._imports.servers if self._imports else super().recovered_machines()

    async def server(self, node: Node, plan: NodePlan, user_data: str | None, guards: Guards) -> Server:
        name, network, contact, own_id = node.name, self._servers.network, self._first_contact, self._servers.cluster_id
        boot_data, before_boot = user_data, None
        if node.is_control_plane and not self.spec.control_plane.expose_keys_in_user_data:
            boot_data, before_boot = NO_CONFIG, partial(contact.close, network, name)
        elif node.is_control_plane and own_id and contact.is_closed(name, own_id):
            before_boot = partial(contact.open, network, name)
        server = await self._servers.server(node, plan, boot_data, guards, before_boot)
        await self._project.record()
        may_configure = node.is_control_plane and not (pulumi.runtime.is_dry_run() or self.is_recovering)
        if may_configure and not plan.deferred_repair and own_id and contact.is_closed(name, own_id):
            assert user_data
            expected = await self._expectation(name, server, own_id)
            await contact.configure(network, guards.reach(name)[0], expected, user_data)
        return server

    async def _expectation(self, name: str, server: Server, cluster_id: str) -> Expected:
        own, floating = self._placement.addresses[name].primary, self._placement.floating_ips
        endpoint = floating.get(name) or next(iter(floating.values()), own)
        versions = self._review.contract, kubernetes_at_turn(self._review.plan, name)
        return Expected(name, endpoint or "", *versions, cluster_id, uuid=await known(server.id), own_address=own)

    async def balance_workers(self) -> None:
        network = self._servers.network
        for balancer in () if self._is_balanced else network.balancers.values():
            balancer.declare_batches(network.addresses)
            await balancer.wait()
        self._is_balanced = True

    async def finish(self) -> None:
        await self._servers.finish()
        if self._imports:
            await self._imports.take_retained_volumes(self._servers.network.options)
        await self.balance_workers()
        for resource in self._imports.left_out if self._imports else ():
            pulumi.log.warn(
                f"The declaration does not give the {resource}, so it stays outside the state.", self.parent
            )

    async def finish_unused(self) -> None:
        """Marks the volumes as retained for one more update. The state can then drop them, and needs no cloud."""
        await keep_all([each for each in self._volumes.saved.values() if not each.is_retained], self._volumes.options)

    async def discard_unsaved(self, names: Sequence[str]) -> None:
        unsaved = {name for name in names if not self.saved.may_have(Child.SERVER.of(name))}
        if unsaved and (api := self._survey.api) and (cluster_id := self._servers.cluster_id):
            await asyncio.to_thread(removal.remove_servers, api, cluster_id, unsaved)

    async def declare_destroy_check(
        self, launcher: Launcher, cluster_id: str | None, after: Sequence[pulumi.Resource]
    ) -> None:
        name, task = Child.DESTROY_CHECK.of(self.spec.name), None
        if cluster_id and (scope := self._survey.scope):
            cloud, region = (await self._survey.lookups.settings()).own["cloud"], scope.get("region") or ""
            task = DestroyTask(self.spec.name, cluster_id, scope["projectId"], region, cloud, stack_state.full_name())
        was = self.saved.children.get(name)
        # Only a stack without a machine can have moved.
        old = project.of_check(was.outputs) if was and not self._project.is_due else None
        has_moved = task and old and not old.admits(project.CloudProject(task.project_id, task.region))
        check = launcher.delete_step(name, Verb.CHECK_DESTROY, task, after, "it has moved" if has_moved else None)
        await created(check.create)

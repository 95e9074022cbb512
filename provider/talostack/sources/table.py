"""The table of machine sources, and one object that stands for all those of a declaration."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pulumi

from talostack.errors import TalostackError
from talostack.machineconfig.network import ClusterNetwork, declared_network
from talostack.plan import fixed, staleness
from talostack.plan.losses import Loss
from talostack.plan.observed import ObservedCluster
from talostack.preflight import checks
from talostack.resources.commands import Launcher
from talostack.resources.saved_state import SavedState
from talostack.sources.interface import Placement, Review, Source
from talostack.sources.metal.resources import Metal
from talostack.sources.openstack.resources.source import OpenStack
from talostack.sources.pods.resources import Pods
from talostack.spec.children import Verb
from talostack.spec.nodes import Node, NodeSet
from talostack.spec.parse import Declaration
from talostack.spec.problems import Problem

if TYPE_CHECKING:
    from talostack.sources.commands import SourceCommands

_SOURCES: tuple[type[Source], ...] = (OpenStack, Metal, Pods)


class Sources:
    def __init__(
        self, parent: pulumi.Resource, declaration: Declaration, nodes: NodeSet, saved: SavedState, is_recovering: bool
    ) -> None:
        self._spec, boots = declaration.spec, checks.boots(declaration.spec)
        self._saved, self.is_recovering = saved, is_recovering
        self._all: dict[str, Source] = {}
        for source in _SOURCES:
            own_boots = {name: boots[name] for name in self._spec.pools_of(source.kind)}
            own_nodes = [node for node in nodes.values() if node.pool_name in own_boots]
            self._all[source.kind] = source(parent, declaration, own_boots, own_nodes, saved, is_recovering)
        self._unused = [each for each in self._all.values() if not each.boots]

    def __iter__(self) -> Iterator[Source]:
        return (each for each in self._all.values() if each.boots)

    def of(self, node: Node) -> Source:
        return self._all[node.pool.source]

    def in_use(self, cluster_id: str) -> set[str]:
        """Returns the sources of which the state has a machine, and BOOTSTRAPPED once the cluster has had a node."""
        found = {kind for kind, each in self._all.items() if each.saved_machines(cluster_id)}
        steps = self._saved.steps_of(cluster_id).values()
        has_run = any(step.get("create") == Verb.BOOTSTRAP or step.get("delete") == Verb.LEAVE for step in steps)
        return found | {fixed.BOOTSTRAPPED} if has_run else found

    async def check(self) -> list[Problem]:
        await asyncio.gather(*(each.check_unused() for each in self._unused))
        return [problem for found in await asyncio.gather(*(each.check() for each in self)) for problem in found]

    def fixed_settings(self) -> dict[str, dict[str, str]]:
        return {each.kind: fixed.as_stored(each.fixed_settings()) for each in self}

    def with_unsaved_machines(self) -> set[str]:
        return {each.kind for each in self if each.has_unsaved_machines()}

    async def revoke(self, live: ObservedCluster | None) -> None:
        await asyncio.gather(*(each.revoke(live) for each in self))

    async def findings(self) -> list[str]:
        return [finding for each in self for finding in await each.findings()]

    async def duplicate_clusters(self) -> list[Problem]:
        return [problem for each in self for problem in await each.duplicate_clusters()]

    async def declare_destroy_checks(
        self, launcher: Launcher, cluster_id: str | None, after: Sequence[pulumi.Resource]
    ) -> None:
        for each in self:
            await each.declare_destroy_check(launcher, cluster_id, after)

    async def require_current_state(self, cluster_id: str, *, restores: bool) -> None:
        for each in self:
            await each.require_current_state(cluster_id, restores=restores)

    async def place(self, options: pulumi.ResourceOptions, own_id: str | None) -> Placement:
        parts = await asyncio.gather(*(each.place(options, own_id) for each in self))
        outputs = (*(each.empty_outputs for each in self._unused), *(part.outputs for part in parts))
        return Placement(
            network=self._network([part.network for part in parts], own_id),
            addresses={name: address for part in parts for name, address in part.addresses.items()},
            floating_ips={name: address for part in parts for name, address in part.floating_ips.items()},
            outputs={key: value for each in outputs for key, value in each.items()},
            endpoints=[endpoint for part in parts for endpoint in part.endpoints],
            vital=[resource for part in parts for resource in part.vital],
        )

    def _network(self, parts: list[ClusterNetwork | None], own_id: str | None) -> ClusterNetwork | None:
        """Joins the control planes' endpoint with the subnet of the source that has one."""
        known = [part for part in parts if part]
        if None in parts or (self._spec.join_token and not own_id):
            return None
        api = declared_network(self._spec) or max(known, key=lambda part: bool(part.inner_endpoint))
        cloud = max(known, key=lambda part: bool(part.subnet_cidr))
        api = replace(api, owner=own_id if own_id and self._spec.join_token else "", claimant=own_id or "")
        return replace(
            api, subnet_cidr=cloud.subnet_cidr, ipv6_cidr=cloud.ipv6_cidr, dhcp=cloud.dhcp, project=cloud.project
        )

    async def probe(self, live: ObservedCluster) -> ObservedCluster:
        for each in self:
            live = await each.probe(live)
        return live

    async def add(self, nodes: Sequence[Node]) -> list[Problem]:
        """Gives the sources more nodes than the declared ones. Returns what speaks against them."""
        for source, own in self._by_source(nodes):
            source.nodes.extend(own)
        return [problem for source, own in self._by_source(nodes) for problem in await source.check_added(own)]

    async def place_added(self, placement: Placement, nodes: Sequence[Node]) -> Placement:
        for source, own in self._by_source(nodes):
            placement = placement.with_nodes_of(await source.place_added(own))
        return placement

    def _by_source(self, nodes: Sequence[Node]) -> list[tuple[Source, list[Node]]]:
        return [(each, own) for each in self if (own := [node for node in nodes if self.of(node) is each])]

    async def require_tracked_nodes(self, cluster_id: str, live: ObservedCluster) -> None:
        """Raises if the cluster has nodes that the state lacks, because the state is then an old copy."""
        lacking = []
        for kind, each in self._all.items() if self._saved.is_known else ():
            lacking += await each.untracked(cluster_id, staleness.records_of(live, kind), live.machines)
        if message := staleness.refusal(lacking, ()):
            raise TalostackError(message)

    def losses(self, nodes: Collection[Node]) -> list[Loss]:
        return [loss for each in self._all.values() for loss in each.losses(nodes)]

    async def review(self, review: Review) -> list[Problem]:
        return [problem for found in await asyncio.gather(*(each.review(review) for each in self)) for problem in found]

    async def finish(self) -> None:
        await asyncio.gather(*(each.finish() for each in self))
        await asyncio.gather(*(each.finish_unused() for each in self._unused))


def commands() -> list["SourceCommands"]:
    """Returns what each source adds to the `talostack` command. The imports are late, so the provider skips them."""
    from talostack.sources.metal import commands as metal
    from talostack.sources.openstack.commands import hooks as openstack
    from talostack.sources.pods import commands as pods

    return [openstack.COMMANDS, metal.COMMANDS, pods.COMMANDS]

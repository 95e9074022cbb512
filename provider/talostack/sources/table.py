"""All of a declaration's machine sources, as one."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pulumi

from talostack.machineconfig.network import ClusterNetwork, declared_site
from talostack.nodes.destroy_check import DestroyTask
from talostack.plan import fixed
from talostack.plan.observed import ObservedCluster
from talostack.preflight import checks
from talostack.resources.saved_state import SavedState
from talostack.sources.interface import Placement, Review, Source
from talostack.sources.metal.resources import Metal
from talostack.sources.openstack.resources.access import Access
from talostack.sources.openstack.resources.project import require_after_last_pool
from talostack.sources.openstack.resources.source import OpenStack
from talostack.sources.openstack.resources.volumes import keep_after_last_pool
from talostack.sources.pods.resources.source import Pods
from talostack.spec.nodes import Node, NodeSet
from talostack.spec.parse import Declaration
from talostack.spec.pools import OPENSTACK
from talostack.spec.problems import Problem

if TYPE_CHECKING:
    from talostack.sources.commands import SourceCommands

_KINDS: tuple[type[Source], ...] = (OpenStack, Metal, Pods)
# An output that is left out would read as unknown in every preview.
_WITHOUT_CLOUD: dict[str, Any] = {
    **dict.fromkeys(("networkId", "subnetId", "externalNetworkId", "ingressFixedIp", "ingressFloatingIp"), ""),
    "securityGroupIds": {},
    "mtu": 0,
}


class Sources:
    def __init__(
        self,
        parent: pulumi.Resource,
        declaration: Declaration,
        nodes: NodeSet,
        saved: SavedState,
        *,
        is_recovering: bool,
    ) -> None:
        self._spec, boots = declaration.spec, checks.boots(declaration.spec)
        self._parent, self._saved, self.is_recovering = parent, saved, is_recovering
        self._by_kind = {
            source.kind: source(
                parent,
                declaration,
                {name: boots[name] for name in pools},
                [node for node in nodes.values() if node.pool_name in pools],
                saved,
                is_recovering,
            )
            for source in _KINDS
            if (pools := self._spec.pools_of(source.kind))
        }

    def __iter__(self) -> Iterator[Source]:
        return iter(self._by_kind.values())

    def of(self, node: Node) -> Source:
        return self._by_kind[node.pool.source]

    @property
    def cloud(self) -> Access | None:
        source = self._by_kind.get(OPENSTACK)
        return source.access if isinstance(source, OpenStack) else None

    async def check(self) -> list[Problem]:
        if OPENSTACK not in self._by_kind:
            await require_after_last_pool(self._parent, self._saved, self._spec.name)
        return [problem for found in await asyncio.gather(*(each.check() for each in self)) for problem in found]

    def fixed_settings(self) -> dict[str, dict[str, str]]:
        return {each.kind: fixed.spelled(each.fixed_settings()) for each in self}

    def with_unsaved_machines(self) -> set[str]:
        return {each.kind for each in self if each.has_unsaved_machines()}

    async def revoke(self, live: ObservedCluster | None) -> None:
        await asyncio.gather(*(each.revoke(live) for each in self))

    async def findings(self) -> list[str]:
        return [finding for each in self for finding in await each.findings()]

    async def twins(self) -> list[Problem]:
        return [problem for each in self for problem in await each.twins()]

    def undeclared_machines(self) -> set[str]:
        return {name for each in self for name in each.undeclared_machines()}

    async def destroy_task(self, cluster_id: str) -> DestroyTask | None:
        cloud = self._by_kind[OPENSTACK]
        assert isinstance(cloud, OpenStack)
        return await cloud.destroy_task(cluster_id)

    async def place(self, options: pulumi.ResourceOptions, own_id: str | None) -> Placement:
        parts = await asyncio.gather(*(each.place(options, own_id) for each in self))
        sites = {kind: part.site for kind, part in zip(self._by_kind, parts, strict=True) if part.site}
        is_known = len(sites) == len(parts) and (own_id or not self._spec.invitation)
        return Placement(
            site=self._site(sites, own_id or "") if is_known else None,
            addresses={name: address for part in parts for name, address in part.addresses.items()},
            floating_ips={name: address for part in parts for name, address in part.floating_ips.items()},
            outputs=_WITHOUT_CLOUD | {key: value for part in parts for key, value in part.outputs.items()},
            endpoints=[endpoint for part in parts for endpoint in part.endpoints],
            vital=[resource for part in parts for resource in part.vital],
        )

    def _site(self, sites: dict[str, ClusterNetwork], own_id: str) -> ClusterNetwork:
        api, cloud = (
            declared_site(self._spec) or sites[self._spec.control_plane.source],
            sites.get(OPENSTACK, ClusterNetwork("")),
        )
        owner = own_id if self._spec.invitation else ""
        api = replace(api, owner=owner, claimant=own_id)
        return replace(api, subnet_cidr=cloud.subnet_cidr, dhcp=cloud.dhcp, project=cloud.project)

    async def look(self, live: ObservedCluster) -> ObservedCluster:
        for each in self:
            live = await each.look(live)
        return live

    async def review(self, review: Review) -> list[Problem]:
        return [problem for found in await asyncio.gather(*(each.review(review) for each in self)) for problem in found]

    async def finish(self) -> None:
        await asyncio.gather(*(each.finish() for each in self))
        if OPENSTACK not in self._by_kind:
            await keep_after_last_pool(self._parent, self._saved, self._spec.name)


def commands() -> list["SourceCommands"]:
    """Returns what each source adds to the `talostack` command. The imports are late, so the provider skips them."""
    from talostack.sources.metal import commands as metal
    from talostack.sources.openstack.commands import hooks as openstack
    from talostack.sources.pods import commands as pods

    return [openstack.COMMANDS, metal.COMMANDS, pods.COMMANDS]

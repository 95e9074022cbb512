"""The pools' extra networks, and each server's ports on them. A server gets those ports when it is created."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pulumi import Input, ResourceOptions
from pulumi_openstack import networking

from talostack.machineconfig.settings import link_names
from talostack.resources.values import maybe
from talostack.sources.openstack import stored
from talostack.sources.openstack.resources.lookups import Found
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import requirements
from talostack.spec.cluster import pool_path
from talostack.spec.nodes import Node
from talostack.spec.problems import Problem
from talostack.spec.sources import openstack
from talostack.spec.sources.openstack import OPENSTACK, ExtraNetwork


@dataclass
class _Found:
    """A field is None if this preview does not know it."""

    network: str | None = None
    subnet: Found | None = None
    secured: bool = True
    groups: list[str] | None = None


@dataclass
class ExtraNetworks:
    survey: Survey
    _found: dict[tuple[str, str], _Found] = field(default_factory=dict)
    """By pool and name."""

    async def probe(self) -> None:
        pools = self.survey.spec.pools_of(OPENSTACK)
        await asyncio.gather(
            *(self._probe_network(name, *each) for name, pool in pools.items() for each in pool.extra_networks.items())
        )

    async def _probe_network(self, pool: str, name: str, desired: ExtraNetwork) -> None:
        survey, spec, path = self.survey, self.survey.spec, (*pool_path(pool), "extraNetworks", name)
        found = self._found[pool, name] = _Found()

        async def network() -> None:
            found.network = (await survey.lookups.named("network", desired.network))["id"]

        async def subnet() -> None:
            found.subnet = await survey.find_subnet(desired.subnet, found.network, (*path, "subnet"))

        async def groups() -> None:
            found.groups = await survey.lookups.security_groups(desired.security_groups)

        await asyncio.gather(survey.check((*path, "network"), network), survey.check((*path, "securityGroups"), groups))
        if found.network:
            await survey.check((*path, "subnet"), subnet)
        secured = desired.port_security
        if secured is None and (network_id := found.network):
            secured = await survey.directly(f"the network {name}", lambda api: api.secures_ports(network_id))
        found.secured = secured is not False
        if found.subnet:
            own = survey.subnet["cidr"] if survey.subnet else spec.cloud.network.declared_cidr
            survey.problems += requirements.check_extra_subnet(spec, path, found.subnet["cidr"], own)
            if found.subnet.get("gatewayIp") and not found.subnet["enableDhcp"]:
                cause = "its subnet has a gateway and no DHCP, so Talos may take that for its default route"
                survey.problems.append(
                    Problem(path, cause, "Use a subnet with DHCP or without a gateway", warning=True)
                )
        if not found.secured:
            survey.problems += openstack.check_unsecured(path, desired)

    def networks(self) -> Iterator[tuple[str, str, str, bool]]:
        """Yields the pool, the name and the id of each network that is known, and whether its ports are filtered."""
        return ((*key, found.network, found.secured) for key, found in self._found.items() if found.network)

    def _stored_name(self, node: Node, name: str) -> str:
        subnet = self._found.get((node.pool_name, name), _Found()).subnet
        return stored.network_spec(name, subnet["id"] if subnet else "")

    def machine_spec(self, node: Node) -> str:
        return " ".join(self._stored_name(node, name) for name in link_names(node.pool))

    def ports(
        self, node: Node, nodes_group: Input[str], identifiers: dict[str, Any], options: ResourceOptions
    ) -> list[networking.Port]:
        ports = []
        for name in link_names(node.pool):
            desired, found = node.pool.extra_networks[name], self._found.get((node.pool_name, name), _Found())
            pairs = [cidr.removesuffix("/32") for cidr in desired.address_pairs]
            groups = maybe(None if found.groups is None else [nodes_group, *found.groups])
            port = networking.Port(
                f"{node.name}-port-{self._stored_name(node, name)}",
                name=f"{node.name}-{name}",
                network_id=maybe(found.network),
                fixed_ips=[networking.PortFixedIpArgs(subnet_id=maybe(found.subnet["id"] if found.subnet else None))],
                # This is sent only if declared, because Neutron accepts it only from the network's owner.
                port_security_enabled=desired.port_security,
                security_group_ids=groups if found.secured else None,
                allowed_address_pairs=[networking.PortAllowedAddressPairArgs(ip_address=pair) for pair in pairs],
                opts=options,
                **identifiers,
            )
            ports.append(port)
        return ports

"""Finds what `openstack.network.ipv6` names in the cloud, and checks it before anything is created."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from talostack.clients.http import HttpError
from talostack.sources.openstack import stored
from talostack.sources.openstack.client import ipv6 as neutron
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.resources.access import Access
from talostack.sources.openstack.resources.extra_networks import ExtraNetworks
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import ipv6_groups, ipv6_subnets
from talostack.sources.openstack.rules.foreign import cluster_of_group
from talostack.sources.openstack.rules.ownership import Data, Kind
from talostack.spec import dual_stack
from talostack.spec.cluster import pool_path
from talostack.spec.dual_stack import CIDR, POOL, SUBNET
from talostack.spec.problems import Invalid, Problem, format_path
from talostack.spec.sources.openstack import IPV6, Ipv6


@dataclass
class Ipv6Survey:
    """A field is None if it does not apply, is not found, or is not known to this preview."""

    access: Access
    extra_networks: ExtraNetworks
    is_recovering: bool
    subnet: Data | None = None
    """The subnet on an existing network."""
    pool_id: str | None = None
    """The pool of a new subnet."""
    _service_findings: list[str] = field(default_factory=list)

    @property
    def _survey(self) -> Survey:
        return self.access.survey

    @property
    def _is_known(self) -> bool:
        return self._survey.declaration.trusts(CIDR, POOL, SUBNET)

    @property
    def has_servers(self) -> bool:
        return any(self.access.has_server(name) for name in (*self.access.ports, *self._node_names))

    @property
    def _node_names(self) -> list[str]:
        return [node.name for node in self._survey.nodes]

    async def check(self) -> list[Problem]:
        """Runs after the rest of the survey, whose answers it uses."""
        if not (desired := self._survey.spec.cloud.network.ipv6):
            return [] if self.has_servers else list(dual_stack.check_first_server(self._survey.spec))
        if not (api := self._survey.api):
            return [Problem(IPV6, "the provider gives no token to check it with", "Use another kind of credential")]
        try:
            return await asyncio.to_thread(lambda: list(self._problems(api, desired)))
        except HttpError as error:
            return [Problem(IPV6, f"it cannot be checked ({error})", "Try again")]

    def fixed_settings(self) -> dict[str, str | None]:
        desired, key = self._survey.spec.cloud.network.ipv6, format_path(IPV6)
        if not (self._survey.scope and self._is_known):
            return {}
        if not desired:
            return {key: None}
        if self._survey.spec.cloud.network.exists:
            return {key: stored.subnet_setting(self.subnet["id"])} if self.subnet else {}
        return {key: stored.ipv6_range_setting(desired.cidr, self.pool_id)}

    def findings(self) -> list[str]:
        return self._service_findings

    def _problems(self, api: Cloud, desired: Ipv6) -> Iterator[Problem]:
        if self._is_known:
            exists = self._survey.spec.cloud.network.exists
            try:
                yield from self._existing_subnet(api, desired) if exists else self._new_subnet(api, desired)
            except Invalid as invalid:
                yield invalid.at(*(SUBNET if desired.subnet else POOL if desired.subnet_pool else IPV6))
        yield from self._extra_networks(api)
        yield from self._pools_groups(api)

    def _existing_subnet(self, api: Cloud, desired: Ipv6) -> Iterator[Problem]:
        survey = self._survey
        if not (survey.network and survey.subnet) or desired.subnet_pool:
            return
        on_network = neutron.subnets(api, network_id=survey.network["id"])
        self.subnet = subnet = ipv6_subnets.pick_subnet(desired, on_network)
        yield from dual_stack.check_allowlists(survey.spec, survey.cidr)
        # What others have done to the network since must not stop the updates of a running cluster.
        yield from (
            replace(each, warning=self.has_servers) for each in ipv6_subnets.check_neighbours(subnet, on_network)
        )
        if self.has_servers:
            self._check_service_groups(api, subnet["cidr"])
            return
        yield from () if desired.cidr else dual_stack.check_overlap(survey.spec, subnet["cidr"], IPV6)
        yield from ipv6_subnets.check_subnet(subnet, survey.network.get("mtu"))
        yield from self._ports(subnet["id"])
        # Only a subnet's owner sees the router's port.
        is_ours = subnet["project_id"] == api.project
        if is_ours and ipv6_subnets.needs_neutron_router(subnet) and not neutron.has_gateway_port(api, subnet):
            yield ipv6_subnets.unrouted(subnet)

    def _new_subnet(self, api: Cloud, desired: Ipv6) -> Iterator[Problem]:
        survey, saved = self._survey, self.access.saved
        if desired.subnet:
            return
        networks = {port["network_id"] for port in self.access.ports.values()} | saved.ids
        named = neutron.subnets(api, name=stored.ipv6_subnet_name(survey.spec.name), project_id=api.project)
        created = sorted((each for each in named if each["network_id"] in networks), key=lambda s: s["id"] in saved.ids)
        own, pool = created[-1] if created else None, None
        if desired.subnet_pool or not desired.cidr:
            # The cloud may have got another default pool since, or no longer share this one.
            if (
                own
                and own["subnetpool_id"]
                and self.has_servers
                and desired.subnet_pool in (None, own["subnetpool_id"])
            ):
                self.pool_id = own["subnetpool_id"]
            else:
                pool = ipv6_subnets.pick_pool(desired, neutron.subnet_pools(api))
                self.pool_id = pool["id"]
        if own and self.has_servers:
            self._check_service_groups(api, own["cidr"])
        if self.has_servers:
            return
        if saved.is_known and not self.is_recovering and any(each["id"] not in saved.ids for each in created):
            # A pool would give a second range, and every port an address in both.
            yield Problem(IPV6, "an interrupted run left its subnet outside the state", "Run `talostack sweep`")
        is_same = own and own["subnetpool_id"] == self.pool_id and desired.cidr in (None, own["cidr"])
        yield from self._ports(own["id"] if own and is_same else None)
        if pool:
            yield from ipv6_subnets.check_pool(pool, desired.cidr)
            for prefix in () if desired.cidr else pool["prefixes"]:
                yield from dual_stack.check_overlap(survey.spec, prefix, POOL)
        if survey.router or (survey.external and not survey.spec.cloud.network.router):
            external, router = (each["id"] if each else None for each in (survey.external, survey.router))
            yield from ipv6_subnets.check_uplink(neutron.uplink(api, external, router), desired.cidr, pool)
        if survey.router and desired.cidr:
            served = neutron.router_addresses(api, survey.router["id"])
            others = (address for subnet, address in served.items() if not own or subnet != own["id"])
            yield from ipv6_subnets.check_router(desired.cidr, others)

    def _ports(self, subnet_id: str | None) -> Iterator[Problem]:
        ports = [port for name in self._node_names if (port := self.access.ports.get(name))]
        return ipv6_subnets.check_ports([port for port in ports if port["id"] in self.access.saved.ids], subnet_id)

    def _extra_networks(self, api: Cloud) -> Iterator[Problem]:
        for pool, name, network, is_secured in self.extra_networks.networks():
            path, on_network = (*pool_path(pool), "extraNetworks", name), neutron.subnets(api, network_id=network)
            ports = (
                self.access.ports.get(f"{node.name}-{name}") for node in self._survey.nodes if node.pool_name == pool
            )
            is_in_use = all(port and port["network_id"] == network for port in ports)
            # Port security that this run turns off is a change too.
            is_opened = not is_secured and any(
                port["network_id"] == network and port.get("port_security_enabled")
                for port in self.access.ports.values()
            )
            found = ipv6_subnets.check_extra_network(path, on_network, is_secured=is_secured)
            yield from (replace(each, warning=is_in_use and not is_opened) for each in found)

    def _pools_groups(self, api: Cloud) -> Iterator[Problem]:
        """Checks each pool's `securityGroups`. It only warns of those that every port of the pool has already."""
        survey = self._survey
        if not survey.subnet and survey.spec.cloud.network.exists:
            return
        for pool, ids in survey.security_groups.items():
            if not (ids and (nodes := [node for node in survey.nodes if node.pool_name == pool])):
                continue
            groups = list(filter(None, (self.access.groups.get(each) or api.get(Kind.GROUP, each) for each in ids)))
            if excess := ipv6_groups.excess(survey.spec, nodes[0], survey.cidr, _openings(api, groups)):
                ports = (self.access.ports.get(node.name) for node in nodes)
                is_in_use = all(port and set(ids) <= set(port["security_groups"]) for port in ports)
                cause, fix = f"a rule for IPv6 opens {excess}", "Delete or narrow that rule, or use another group"
                related = (("openstack", "externalNetwork"), ("openstack", "allow"))
                yield Problem((*pool_path(pool), "securityGroups"), cause, fix, related, warning=is_in_use)

    def _check_service_groups(self, api: Cloud, cidr: str) -> None:
        """Checks the groups that the cloud controller has put on the ports. Only their Services can change them."""
        survey = self._survey
        for group in filter(cluster_of_group, self.access.groups.values()):
            found = ipv6_groups.from_outside(_openings(api, [group]), cidr)
            for node in survey.nodes:
                is_on = group["id"] in self.access.ports.get(node.name, {}).get("security_groups", ())
                if is_on and (excess := ipv6_groups.excess(survey.spec, node, survey.cidr, found)):
                    self._service_findings.append(
                        f"The cloud controller's security group {group['name']} opens {node.name}'s {excess}. "
                        "Make IPv4 that Service's first family, or give it an amphora load balancer."
                    )
                    break


def _openings(api: Cloud, groups: list[Data]) -> list[ipv6_groups.Opening]:
    listed = neutron.address_groups(api, groups)
    return [each for group in groups for each in ipv6_groups.openings(group, listed)]

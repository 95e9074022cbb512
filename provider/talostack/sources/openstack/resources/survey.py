"""Finds what the declaration names in the cloud, before anything is created."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import TypeVar

import pulumi

from talostack.clients.http import HttpError
from talostack.sources.openstack import stored
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.client.cloud_settings import CloudSettings
from talostack.sources.openstack.resources.lookups import Found, Lookups, token_renewal
from talostack.sources.openstack.rules import requirements
from talostack.sources.openstack.rules.ownership import Kind
from talostack.sources.openstack.rules.servers import Flavor
from talostack.spec.cluster import ClusterSpec, pool_path
from talostack.spec.nodes import Node
from talostack.spec.parse import Declaration
from talostack.spec.problems import Invalid, Path, Problem, format_path, overlaps, suggest
from talostack.spec.sources import openstack
from talostack.spec.sources.openstack import DEFAULT_CIDR, EXTERNAL, MIN_DISK_GB, NETWORK

T = TypeVar("T")

_SECOND_DISK = "OS-FLV-EXT-DATA:ephemeral"


@dataclass
class Survey:
    """A field is None if its resource is not named, not found, or not known to this preview."""

    declaration: Declaration
    nodes: list[Node]
    lookups: Lookups
    problems: list[Problem] = field(default_factory=list)
    scope: Found | None = field(default=None, repr=False)
    api: Cloud | None = None
    external: Found | None = None
    network: Found | None = None
    subnet: Found | None = None
    router: Found | None = None
    flavors: dict[str, Flavor] = field(default_factory=dict)
    """By pool."""
    second_disks: dict[str, int] = field(default_factory=dict)
    """The size of the second disk in GiB, by the name of each flavor that an ephemeralDisk uses."""
    supplied_ips: dict[str, Found] = field(default_factory=dict)
    balancer_flavors: dict[str, str] = field(default_factory=dict)
    """The ids of Octavia's flavors, by purpose."""
    security_groups: dict[str, list[str]] = field(default_factory=dict)
    """The ids of the user's security groups, by pool."""
    neutron_extensions: list[str] | None = None
    network_secures_ports: bool = True
    """Whether an existing network gives a new port port security."""

    @property
    def spec(self) -> ClusterSpec:
        return self.declaration.spec

    @property
    def cidr(self) -> str:
        """The range of the nodes' subnet. The default is the placeholder for an existing subnet that is not known."""
        return self.subnet["cidr"] if self.subnet else self.spec.cloud.network.cidr or DEFAULT_CIDR

    @property
    def stack_tags(self) -> list[str]:
        return stored.stack_tags(self.spec.name, pulumi.get_project(), pulumi.get_stack())

    def is_own(self, found: Found | None) -> bool:
        return found is not None and set(self.stack_tags) <= set(found.get("allTags") or ())

    async def check(self, path: Path, question: Callable[[], Awaitable[None]]) -> None:
        """Runs the lookup unless the input is a placeholder, and records a failure as a problem at that input."""
        if self.declaration.trusts(path):
            try:
                await question()
            except Invalid as invalid:
                self.problems.append(invalid.at(*path))

    async def directly(self, what: str, question: Callable[[Cloud], T]) -> T | None:
        """Asks the cloud for what the provider cannot. A failure is only a warning, and returns None."""
        try:
            return await asyncio.to_thread(question, self.api) if self.api else None
        except HttpError as error:
            cause = f"{what} cannot be checked ({error})"
            self.problems.append(Problem(("openstack",), cause, "A mistake there will show only later", warning=True))
            return None

    async def take(self, check_login: Callable[[Found], Awaitable[None]]) -> None:
        """Signs in, and looks up everything that the declaration names. `check_login` may refuse the login."""
        spec = self.spec
        await self.check(("openstack",), self._log_in)
        if not self.scope:
            return
        await check_login(self.scope)
        checks: dict[Path, Callable[[], Awaitable[None]]] = {
            EXTERNAL: self._external,
            (*NETWORK, "router"): self._router,
            ("openstack", "keyPair"): self._key_pair,
        }
        for name in (name for name, pool in spec.pools.items() if pool.flavor):
            checks[(*pool_path(name), "flavor")] = functools.partial(self._flavor, name)
            checks[(*pool_path(name), "zones")] = functools.partial(self._zones, name)
            checks[(*pool_path(name), "securityGroups")] = functools.partial(self._security_groups, name)
        for name in spec.shared_addresses:
            checks["openstack", name, "floatingIp"] = functools.partial(self._floating_ip, name)
        await asyncio.gather(self._services(), self._existing_subnet(), *(self.check(*each) for each in checks.items()))
        for name, found in self.supplied_ips.items():
            if self.external and found["pool"] != self.external["id"]:
                cause = "it is not from openstack.externalNetwork"
                self.problems.append(Problem(("openstack", name, "floatingIp"), cause, "Supply one that is"))

    async def check_range(self) -> None:
        """Checks the range of a new subnet against the external network."""
        spec = self.spec
        outside = self.router["externalNetworkId"] if self.router else self.external and self.external["id"]
        if outside and not spec.cloud.network.exists:
            ranges = await self.directly("the external network's ranges", lambda api: api.external_ranges(outside))
            self.problems += requirements.check_external_range(spec, ranges or ())

    async def check_network(self, ports: Collection[Found]) -> None:
        """Checks an existing network. `ports` are the cluster's there, which show what Neutron has allowed."""
        spec, names = self.spec, {port["name"] for port in ports}
        if not (self.scope and (network := self.network)):
            return
        is_ours = network.get("tenantId") in (None, "", self.scope["projectId"]) or "admin" in roles(self.scope)
        if not (is_ours or any(port.get("allowed_address_pairs") or port["device_id"] for port in ports)):
            self.problems += requirements.of_foreign_network(spec)
        secures = await self.directly("the network's port security", lambda api: api.secures_ports(network["id"]))
        self.network_secures_ports = secures is not False
        if secures is False and any(node.name not in names for node in self.nodes):
            self.problems += requirements.of_unsecured_network(spec, may_secure=is_ours)

    async def _services(self) -> None:
        spec = self.spec
        version, self.neutron_extensions = await asyncio.gather(
            self.directly("Nova's version", lambda api: api.nova_version()),
            self.directly("Neutron's extensions", lambda api: api.neutron_extensions()),
        )
        if version is not None:
            self.problems += requirements.of_nova(spec, version)
        if self.neutron_extensions is not None:
            self.problems += requirements.of_neutron(spec, self.neutron_extensions)

    async def _security_groups(self, pool: str) -> None:
        path, desired = (*pool_path(pool), "securityGroups"), self.spec.pools[pool].security_groups
        if not overlaps(path, self.declaration.placeholders):
            self.security_groups[pool] = await self.lookups.security_groups(desired)

    async def _log_in(self) -> None:
        self.scope = await self.lookups.log_in()
        if self.scope.get("tokenId"):
            self.api = direct_access(self.scope, await self.lookups.settings())
            self.api.renew_token = token_renewal(self.lookups)

    async def _external(self) -> None:
        if name := self.spec.cloud.external_network:
            self.external = await self.lookups.named("network", name, external=True)

    async def _router(self) -> None:
        if name := self.spec.cloud.network.router:
            self.router = await self.lookups.named("router", name)

    async def _key_pair(self) -> None:
        name = self.spec.cloud.key_pair
        if name and await self.lookups.ask("compute.getKeypair", name=name) is None:
            raise Invalid(f"there is no key pair '{name}'", "Pick one from `openstack keypair list`")

    async def _zones(self, pool: str) -> None:
        for zone in self.spec.pools[pool].zones:
            names = (await self.lookups.ask_once("compute.getAvailabilityZones") or {}).get("names", [])
            if zone not in names:
                raise Invalid(f"there is no available zone '{zone}'", suggest(zone, names))

    async def _flavor(self, name: str) -> None:
        pool = self.spec.pools[name]
        found = await self.lookups.named("flavor", pool.flavor)
        disk = int(found.get("disk") or 0)
        flavor = self.flavors[name] = Flavor(found["name"], int(found["vcpus"]), int(found["ram"]), disk, found["id"])
        has_volume = pool.boot_volume or not self.declaration.trusts((*pool_path(name), "bootVolume"))
        if not has_volume and disk < MIN_DISK_GB and self.api and not self.api.offers("volume"):
            cause = f"{flavor.name} has a disk of {disk} GiB, and Talos needs {MIN_DISK_GB}"
            raise Invalid(cause, "Pick another flavor, as the cloud has no Cinder for a boot volume")
        if pool.ephemeral_disk and pool.ephemeral_disk.source == "flavor":
            size = await self.directly(
                f"the flavor {flavor.name}", lambda api: int(api.flavor(found["id"]).get(_SECOND_DISK) or 0)
            )
            if size:
                self.second_disks[flavor.name] = size
            elif size == 0 and self.declaration.trusts((*pool_path(name), "ephemeralDisk", "source")):
                fix = "Pick one with `Ephemeral` in `openstack flavor list`, or set ephemeralDisk.source to volume"
                raise Invalid(f"{flavor.name} has no second disk for the ephemeralDisk", fix)

    async def _floating_ip(self, name: str) -> None:
        if not (address := self.spec.shared_addresses[name].supplied_ip):
            return
        found = await self.lookups.ask("networking.getFloatingIp", address=address)
        if found is None:
            raise Invalid(f"the project has no floating IP {address}", "Pick one from `openstack floating ip list`")
        if port := found.get("portId"):
            holder = await self.lookups.ask("networking.getPort", portId=port)
            if not self.is_own(holder) and self.declaration.trusts(("name",)):
                # Octavia does not tag the port of a load balancer.
                own = await self.directly("the load balancers", lambda api: api.tagged(Kind.BALANCER, self.stack_tags))
                if not any(balancer["vip_port_id"] == port for balancer in own or ()):
                    raise Invalid(f"{address} is in use by the port {port}", "Free it, or pick another")
        self.supplied_ips[name] = found

    async def _existing_subnet(self) -> None:
        spec, desired = self.spec, self.spec.cloud.network
        path = (*NETWORK, "subnet" if desired.subnet else "name")

        async def find_network() -> None:
            if name := desired.name or (self.subnet and self.subnet["networkId"]):
                self.network = await self.lookups.named("network", name)

        async def find_subnet() -> None:
            if not ((network := (self.network or {}).get("id")) or desired.subnet):
                return
            found = await self.find_subnet(desired.subnet, network, (*NETWORK, "subnet"), desired.cidr)
            if desired.cidr not in (None, found["cidr"]):
                raise Invalid(f"its range is {found['cidr']}, not {desired.cidr}", "Leave openstack.network.cidr out")
            self.subnet = found

        await self.check((*NETWORK, "name"), find_network)
        await self.check(path, find_subnet)
        if self.subnet:
            if not self.network:
                await self.check(path, find_network)
            if not desired.cidr:
                self.problems += openstack.check_subnet(spec, self.nodes, self.subnet["cidr"], path)
            self.problems += openstack.check_gateway(spec, self.subnet.get("gatewayIp") or "")

    async def find_subnet(self, name: str | None, network: str | None, path: Path, cidr: str | None = None) -> Found:
        """Finds the subnet that the input at `path` names, or else the network's only IPv4 subnet with that range."""
        query = {"networkId": network} if network else {}
        if name:
            if (found := await self.lookups.named("subnet", name, **query))["ipVersion"] != 4:
                raise Invalid("the subnet is IPv6, and nodes are addressed by IPv4", "Name an IPv4 subnet")
            return found
        query |= {"cidr": cidr} if cidr else {}
        ids = (await self.lookups.ask("networking.getSubnetIdsV2", ipVersion=4, **query) or {}).get("ids") or []
        if len(ids) != 1:
            cause = f"the network has {len(ids)} IPv4 subnets{' with that range' if cidr else ''}"
            raise Invalid(cause, f"Name one as {format_path(path)}")
        return await self.lookups.ask("networking.getSubnet", subnetId=ids[0]) or {}

    def fixed_settings(self) -> dict[str, str | None]:
        """Returns the settings that are fixed at creation, as the cloud names them, except those that are not known."""
        spec, trusts = self.spec, self.declaration.trusts
        cloud = spec.cloud
        if not self.scope:
            return {}
        settings: dict[str, str | None] = {}
        if trusts(EXTERNAL):
            settings["openstack.externalNetwork"] = self.external["id"] if self.external else None
        if trusts((*NETWORK, "name"), (*NETWORK, "subnet"), (*NETWORK, "router")):
            settings["openstack.network"] = (
                stored.subnet_setting(self.subnet["id"]) if self.subnet else stored.OWN_NETWORK
            )
            settings["openstack.network.cidr"] = self.cidr
            settings["openstack.network.router"] = self.router["id"] if self.router and not self.subnet else None
        if trusts(EXTERNAL, ("openstack", "api", "floatingIp")) and (api := spec.shared_addresses.get("api")):
            ours = cloud.wants_new_ip(api) or self.is_own(self.supplied_ips.get("api"))
            settings["openstack.api.floatingIp"] = stored.NEW_FLOATING_IP if ours else cloud.api.supplied_ip
        if api := spec.shared_addresses.get("api"):
            balancer = api.load_balancer
            flavor = self.balancer_flavors.get("api", balancer.flavor) if balancer else None
            settings["openstack.api.loadBalancer"] = (
                stored.balancer_setting(balancer.provider, flavor) if balancer else None
            )
        return settings


def roles(scope: Found) -> list[str]:
    return sorted(each["roleName"] for each in scope.get("roles") or ())


def direct_access(scope: Found, settings: CloudSettings) -> Cloud:
    catalog = settings.catalog(scope.get("serviceCatalogs") or (), scope.get("region"))
    return Cloud(scope["tokenId"], scope["projectId"], catalog, settings.tls())

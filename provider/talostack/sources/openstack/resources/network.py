"""Declares the network, the security groups and every address. All of them exist before the first server."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pulumi
from pulumi import Input, Output, ResourceOptions
from pulumi_openstack import networking

from talostack.clients.http import HttpError
from talostack.machineconfig.network import ClusterNetwork
from talostack.resources.values import created, known, maybe
from talostack.sources.interface import Placement
from talostack.sources.openstack import stored
from talostack.sources.openstack.resources.access import Access, keeping_service_groups
from talostack.sources.openstack.resources.balancers import Balancer
from talostack.sources.openstack.resources.extra_networks import ExtraNetworks
from talostack.sources.openstack.resources.ipv6_survey import Ipv6Survey
from talostack.sources.openstack.resources.lookups import Found
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import dead_servers, firewall, ipv6_subnets
from talostack.sources.openstack.rules.offer import PORT_SECURITY
from talostack.spec import dual_stack, ipv6_access
from talostack.spec.addresses import covered, https_url, is_ipv6
from talostack.spec.children import Child
from talostack.spec.cluster import ClusterSpec
from talostack.spec.nodes import Node, NodeAddresses, with_floating_ip
from talostack.spec.problems import Problem, Refused
from talostack.spec.sources.openstack import UNKNOWN_IPV6_RANGE, UNKNOWN_RANGE, Ipv6, SharedAddress

# Changes to ignore. A port keeps its address, and an import does not show how that address was requested.
_ADDRESS = ["fixedIps"]
# Only a new port gets port security. One that has lost it is reported.
_SECURITY = ["portSecurityEnabled"]


def _attribute(found: Found | None, key: str) -> Input[Any]:
    return maybe(found[key] if found else None)


def _ipv4_address(port: networking.Port) -> Output[str]:
    """Neutron sorts a port's addresses as text, so one that SLAAC has added may come first."""
    return port.all_fixed_ips.apply(lambda every: next((each for each in every or () if not is_ipv6(each)), ""))


def _once_created(before: pulumi.CustomResource | None, value: Input[str]) -> Input[str]:
    """Returns the value once `before` exists. That delays the resource which takes it, with no edge in the state."""

    async def wait(resource: pulumi.CustomResource) -> Any:
        await resource.urn.future()
        return value

    return Output.from_input(wait(before)) if before else value


@dataclass
class Network:
    survey: Survey
    access: Access
    extra_networks: ExtraNetworks
    ipv6: Ipv6Survey
    options: ResourceOptions
    tags: Input[list[str]]
    cluster_id: str | None
    ports: dict[str, networking.Port] = field(default_factory=dict)
    extra_ports: dict[str, list[networking.Port]] = field(default_factory=dict)
    balancers: dict[str, Balancer] = field(default_factory=dict)
    rules: dict[str, networking.SecGroupRule] = field(default_factory=dict)
    shared_talos_ip: tuple[str, networking.FloatingIp] | None = None
    """A control plane's name and floating IP, if it is the only node that has one."""
    _vital: list[pulumi.Resource] = field(default_factory=list)
    _declared: list[pulumi.CustomResource] = field(default_factory=list)
    _routed: list[pulumi.Resource] = field(default_factory=list)
    _claims: list[pulumi.Resource] = field(default_factory=list)
    """The holders of fixed addresses, which must exist before a random pick can take one."""
    _last_ip: networking.FloatingIp | None = None
    _ipv6_subnet_id: Input[str] | None = None
    """None unless the cluster is dual-stack."""
    _ipv6_cidr: str | None = None
    _ingress_port: networking.Port | None = None

    @property
    def _spec(self) -> ClusterSpec:
        return self.survey.spec

    @property
    def id_tag(self) -> str | None:
        return self.cluster_id and stored.id_tag(self.cluster_id)

    @property
    def addresses(self) -> dict[str, Output[str]]:
        return {name: _ipv4_address(port) for name, port in self.ports.items()}

    @property
    def _identifiers(self) -> dict[str, Any]:
        """The tags, and a description with the id. Neutron takes tags in a second call, which a kill can prevent."""
        return {"tags": self.tags, "description": maybe(self.id_tag)}

    def _after(self, *resources: pulumi.Resource, **more: Any) -> ResourceOptions:
        # Resources that an earlier release created have no description.
        ignoring = ResourceOptions(ignore_changes=["description"])
        return self.options.merge(ignoring).merge(ResourceOptions(depends_on=list(resources), **more))

    def _guarded(self, options: ResourceOptions, *, is_vital: bool = True) -> ResourceOptions:
        """Makes a replacement delete first, so that deletionProtection refuses it before anything is created."""
        return options.merge(ResourceOptions(delete_before_replace=(is_vital and self._spec.is_protected) or None))

    def _keep(self, resource: Any, *, is_vital: bool = False) -> Any:
        """Adds the resource to those that `declare` waits for. deletionProtection covers a vital one."""
        self._declared.append(resource)
        if is_vital:
            self._vital.append(resource)
        return resource

    async def groups_by_port(self, node: str) -> dict[str, list[str]]:
        """Returns the declared security groups of each of the node's ports, by id, with the main port first."""
        ports = (self.ports[node], *self.extra_ports[node])
        found = [(await known(port.id), await known(port.security_group_ids)) for port in ports]
        return {port: list(groups) for port, groups in found if port and groups}

    async def declare(self) -> Placement:
        spec, nodes, subnet = self._spec, self.survey.nodes, self.survey.subnet
        cloud, cidr = spec.cloud, self.survey.cidr
        if cloud.network.exists:
            self._network_id, self._subnet_id = _attribute(self.survey.network, "id"), _attribute(subnet, "id")
            mtu = _attribute(self.survey.network, "mtu")
            if cloud.network.ipv6:
                self._ipv6_subnet_id = _attribute(self.ipv6.subnet, "id")
                self._ipv6_cidr = self.ipv6.subnet["cidr"] if self.ipv6.subnet else None
        else:
            self._network_id, self._subnet_id, mtu = await self._new_network(cidr)
        self._groups = self._security_groups(cidr)
        fixed_first = sorted(spec.shared_addresses.items(), key=lambda each: not each[1].fixed_ip)
        shared = {purpose: self._shared_address(purpose, address) for purpose, address in fixed_first}
        self._vips = vips = {purpose: address for purpose, (_, address) in shared.items()}
        fronts = {purpose: self._shared_floating_ip(purpose, port) for purpose, (port, _) in shared.items()}
        ingress_ipv6 = await self._ipv6_address(self._ingress_port)
        self._node_ports(nodes, ingress_ipv6)
        # With `nodeFloatingIps: first`, the floating IP is named after the cluster, so that it outlives that node.
        owner = f"{spec.name}-talos" if spec.exposed_nodes == "first" else None
        names = [node.name for node in with_floating_ip(spec, nodes)]
        if owner and spec.repair:
            names = [await self._living_holder(owner, [node.name for node in nodes if node.is_control_plane])]
        exposed = {name: self._floating_ip(owner or name, self.ports[name].id) for name in names}
        if owner:
            (self.shared_talos_ip,) = exposed.items()
        if self.cluster_id and not pulumi.runtime.is_dry_run():
            # Old rules are revoked as soon as the new ones exist, because anything after this may fail.
            await created(*(rule.id for rule in self.rules.values()))
            await self.access.revoke(self.cluster_id, self.rules, None)
        await created(*(resource.id for resource in self._declared))
        for balancer in self.balancers.values():
            await balancer.wait()
            # The pools come after the floating IPs, which OVN reads when a member is added.
            balancer.declare_pools(self.addresses)

        vip = await vips["api"].future() if "api" in vips else ""
        front = await api_front.future() if (api_front := fronts.get("api")) else None
        if vip and cloud.api.fixed_ip not in (None, vip):
            cause = f"the cluster's API is at {vip}, and a change would break it"
            raise Refused([Problem(("openstack", "api", "fixedIp"), cause, "Put it back, or leave it out")])
        has_api = vip is not None and (front or not api_front)
        has_subnets = (subnet or not cloud.network.exists) and (self._ipv6_cidr or not cloud.network.ipv6)
        known = has_api and self.survey.scope and has_subnets
        dhcp = bool(subnet["enableDhcp"]) if subnet else True
        project = (self.survey.scope or {}).get("projectName", "")
        floating = await _values({name: ip.address for name, ip in exposed.items()})
        endpoint, announces = https_url(vip) if vip else "", "api" not in self.balancers
        network = ClusterNetwork(endpoint, front, announces, cidr, dhcp, project, ipv6_cidr=self._ipv6_cidr)
        ipv6 = {"subnetId": self._ipv6_subnet_id, "cidr": maybe(self._ipv6_cidr), "ingressAddress": maybe(ingress_ipv6)}
        return Placement(
            network=network if known else None,
            addresses={node.name: await self._addresses_of(node, floating) for node in nodes},
            floating_ips=floating,
            vital=self._vital,
            # An output that is left out would read as unknown in every preview, so those without a value are empty.
            outputs={
                "networkId": self._network_id,
                "subnetId": self._subnet_id,
                "externalNetworkId": _attribute(self.survey.external, "id") if cloud.external_network else "",
                "securityGroupIds": self._groups,
                "mtu": mtu,
                "ingressFixedIp": vips.get("ingress", ""),
                "ingressFloatingIp": fronts.get("ingress") or "",
                **({"ipv6": ipv6} if cloud.network.ipv6 else {}),
            },
        )

    async def add(self, nodes: Sequence[Node]) -> Placement:
        """Declares the addresses of more nodes, after `declare`."""
        self._node_ports(nodes, await self._ipv6_address(self._ingress_port))
        own_ips = [] if self.shared_talos_ip else with_floating_ip(self._spec, list(nodes))
        exposed = {node.name: self._floating_ip(node.name, self.ports[node.name].id) for node in own_ips}
        await created(*(resource.id for resource in self._declared))
        for balancer in self.balancers.values():
            balancer.add_members(nodes, self.addresses)
        floating = await _values({name: ip.address for name, ip in exposed.items()})
        return Placement(None, {node.name: await self._addresses_of(node, floating) for node in nodes}, floating)

    async def _living_holder(self, owner: str, control_planes: list[str]) -> str:
        """Moves the only floating IP off a dead server, as its rebuild needs the other control planes."""
        saved, listed = self.access.saved.children.get(f"{owner}-ip"), []
        port = saved.outputs.get("portId") if saved else None
        present = next((name for name, each in self.access.ports.items() if each["id"] == port), None)
        if (api := self.survey.api) and self.cluster_id:
            with contextlib.suppress(HttpError):
                listed = await asyncio.to_thread(api.servers, [stored.id_tag(self.cluster_id)])
        return dead_servers.holder_of_floating_ip(control_planes, present, listed)

    async def _addresses_of(self, node: Node, floating: dict[str, str | None]) -> NodeAddresses:
        port, public = self.ports[node.name], [floating[node.name]] if node.name in floating else []
        if self.shared_talos_ip and node.is_control_plane:
            # The address moves to the next control plane when its holder is retired.
            public = [await self.shared_talos_ip[1].address.future()]
        return NodeAddresses(await _ipv4_address(port).future(), public or (), await self._ipv6_address(port))

    async def _ipv6_address(self, port: networking.Port | None) -> str | None:
        """Returns the port's address in the IPv6 subnet. It is empty if there is none, and None if it is not known."""
        if port is None or self._ipv6_subnet_id is None:
            return ""
        if (every := await known(port.all_fixed_ips)) is None or self._ipv6_cidr is None:
            return None
        return next((each for each in every if covered(each, [self._ipv6_cidr])), "")

    async def _new_network(self, cidr: str) -> tuple[Input[str], Input[str], Input[int]]:
        name, router = self._spec.name, None
        common: dict[str, Any] = {"name": name, "opts": self._guarded(self._after()), **self._identifiers}
        # Port security is off by default on some clouds. One without the extension filters every port, and refuses the
        # setting.
        secured = PORT_SECURITY in (self.survey.neutron_extensions or ()) or None
        network = networking.Network(f"{name}-network", port_security_enabled=secured, **common)
        subnet = networking.Subnet(f"{name}-subnet", network_id=network.id, cidr=cidr, **common)
        self._keep(network, is_vital=True)
        self._keep(subnet, is_vital=True)
        if self._spec.cloud.network.router:
            router_id = _attribute(self.survey.router, "id")
        else:
            gateway = _attribute(self.survey.external, "id")
            router = networking.Router(f"{name}-router", external_network_id=gateway, **common)
            router_id = self._keep(router, is_vital=True).id
        interface = networking.RouterInterface(
            stored.interface_child(name, is_ipv6=False), router_id=router_id, subnet_id=subnet.id, opts=self.options
        )
        self._routed.append(self._keep(interface))
        if desired := self._spec.cloud.network.ipv6:
            await self._new_ipv6_subnet(desired, network.id, router_id)
            if router and not self.ipv6.has_servers:
                await self._require_uplink(router)
        return network.id, subnet.id, network.mtu

    async def _new_ipv6_subnet(self, desired: Ipv6, network_id: Input[str], router_id: Input[str]) -> None:
        name = self._spec.name
        subnet = networking.Subnet(
            f"{name}-subnet-ipv6",
            name=stored.ipv6_subnet_name(name),
            network_id=network_id,
            ip_version=6,
            cidr=desired.cidr,
            subnetpool_id=maybe(self.ipv6.pool_id) if desired.subnet_pool or not desired.cidr else None,
            prefix_length=None if desired.cidr else dual_stack.SUBNET_PREFIX,
            ipv6_address_mode=ipv6_subnets.SLAAC,
            ipv6_ra_mode=ipv6_subnets.SLAAC,
            # An import does not show the length that was asked for.
            opts=self._guarded(self._after(ignore_changes=["prefixLength"])),
            **self._identifiers,
        )
        self._ipv6_subnet_id = self._keep(subnet, is_vital=True).id
        # A router takes one interface at a time.
        options = self.options.merge(ResourceOptions(depends_on=list(self._routed)))
        interface = networking.RouterInterface(
            stored.interface_child(name, is_ipv6=True), router_id=router_id, subnet_id=subnet.id, opts=options
        )
        self._routed.append(self._keep(interface))
        self._ipv6_cidr = await known(subnet.cidr)

    async def _require_uplink(self, router: networking.Router) -> None:
        """Refuses before the first server what the preview could not, if the cloud hides its external subnets."""
        outside = await known(router.external_fixed_ips)
        is_public = self._ipv6_cidr and ipv6_access.is_public(self._ipv6_cidr)
        if is_public and outside and not any(is_ipv6(each.ip_address or "") for each in outside):
            raise Refused([ipv6_subnets.NO_UPLINK])

    def _security_groups(self, cidr: str) -> dict[str, Output[str]]:
        spec, declaration, ids = self._spec, self.survey.declaration, {}
        for purpose in firewall.groups(spec):
            name = f"{spec.name}-{purpose}"
            options = self._guarded(self._after(), is_vital=purpose == firewall.NODES)
            group = networking.SecGroup(f"{name}-security-group", name=name, opts=options, **self._identifiers)
            ids[purpose] = self._keep(group, is_vital=purpose == firewall.NODES).id

        def allow(name: str, group: str, **rule: Any) -> None:
            # A rule that a failed run revoked is still in the state. A new description makes the engine replace it.
            lost = self.access.lost_rule(name)
            rule["description"] = lost and f"in place of {lost}"
            options = self.options.merge(ResourceOptions(delete_before_replace=True)) if lost else self._after()
            self.rules[name] = self._keep(
                networking.SecGroupRule(name, security_group_id=ids[group], direction="ingress", opts=options, **rule)
            )

        def source(cidr: str, *, is_secret: bool = False) -> dict[str, Any]:
            prefix = maybe(None if cidr in (UNKNOWN_RANGE, UNKNOWN_IPV6_RANGE) and declaration.unknown else cidr)
            ethertype = "IPv6" if is_ipv6(cidr) else "IPv4"
            return {"ethertype": ethertype, "remote_ip_prefix": Output.secret(prefix) if is_secret else prefix}

        allow(stored.rule_name(spec.name), firewall.NODES, ethertype="IPv4", remote_group_id=ids[firewall.NODES])
        if spec.cloud.network.ipv6:
            # No other rule has a twin. An IPv6 address has no floating IP in front, so only a listed range is let in.
            name = stored.ipv6_nodes_rule_name(spec.name)
            allow(name, firewall.NODES, ethertype="IPv6", remote_group_id=ids[firewall.NODES])
        for peer in firewall.peers(spec):
            allow(stored.rule_name(spec.name, peer), firewall.NODES, **source(peer))
        for rule in firewall.rules(spec, cidr):
            ports = {"protocol": "tcp", "port_range_min": rule.port, "port_range_max": rule.port}
            callers = source(rule.cidr, is_secret=declaration.is_secret(("openstack", "allow")))
            allow(stored.rule_name(spec.name, rule.cidr, rule.port), rule.group, **callers, **ports)
        return ids

    def _shared_address(self, purpose: str, address: SharedAddress) -> tuple[Output[str], Output[str]]:
        """Declares an address that belongs to no server. Returns the id of its port, and the address."""
        is_api, options = purpose == "api", self._after(*self._routed, *(() if address.fixed_ip else self._claims))
        holder: pulumi.Resource
        if address.load_balancer:
            self.balancers[purpose] = Balancer(self.survey, purpose, self._subnet_id, self.options, self.tags)
            holder = balancer = self.balancers[purpose].declare(self.survey.cidr, options)
            found = balancer.vip_port_id, balancer.vip_address
        else:
            ignored = _SECURITY if address.fixed_ip and not is_api else _SECURITY + _ADDRESS
            # The engine checks a replacement against the protection only if it deletes first.
            options = options.merge(ResourceOptions(ignore_changes=ignored, delete_before_replace=is_api or None))
            groups = [self._groups[firewall.CONTROL_PLANES if is_api else firewall.INGRESS]]
            # This port reserves the address, which the nodes pass among themselves.
            name = f"{self._spec.name}-{purpose}"
            holder = port = self._port(name, address.fixed_ip, groups, options, has_ipv6=not is_api)
            found = port.id, _ipv4_address(port)
            self._ingress_port = self._ingress_port if is_api else port
        if is_api:
            self._vital.append(holder)
        if address.fixed_ip:
            self._claims.append(holder)
        return found

    def _node_ports(self, nodes: Sequence[Node], ingress_ipv6: str | None) -> None:
        for node in nodes:
            self.ports[node.name] = self._node_port(node, self._vips, ingress_ipv6)
            options = self._after(ignore_changes=_ADDRESS)
            extra = self.extra_networks.ports(node, self._groups[firewall.NODES], self._identifiers, options)
            self.extra_ports[node.name] = [self._keep(port) for port in extra]

    def _node_port(self, node: Node, vips: dict[str, Output[str]], ingress_ipv6: str | None) -> networking.Port:
        # OVN delivers a floating IP on a shared port only to ports that list that very address.
        serves = {"api": node.is_control_plane, "ingress": firewall.takes_ingress(self._spec, node)}
        pairs: list[Input[str]] = [vips[key] for key in serves if serves[key] and key not in self.balancers]
        pairs += [maybe(ingress_ipv6)] if serves["ingress"] and ingress_ipv6 != "" else []
        pairs += [cidr.removesuffix("/128" if is_ipv6(cidr) else "/32") for cidr in node.pool.address_pairs]
        token = self._spec.join_token
        hosts = [token.security_group] if token and token.security_group else []
        ours = [self._groups[purpose] for purpose in firewall.groups_of(self._spec, node)]
        theirs = self.survey.security_groups.get(node.pool_name)
        is_known = theirs is not None or not (node.pool.security_groups or self.survey.scope)
        groups = maybe([*ours, *dict.fromkeys([*hosts, *(theirs or ())])] if is_known else None)
        hooks = keeping_service_groups(Child.PORT.of(node.name), self.survey.api)
        options = self._after(*self._claims, ignore_changes=_ADDRESS + _SECURITY, hooks=hooks)
        allowed = [networking.PortAllowedAddressPairArgs(ip_address=pair) for pair in pairs]
        return self._port(node.name, None, groups, options, allowed_address_pairs=allowed)

    def _port(
        self, name: str, address: str | None, groups: Any, opts: ResourceOptions, *, has_ipv6: bool = True, **more: Any
    ) -> networking.Port:
        fixed_ips = [networking.PortFixedIpArgs(subnet_id=self._subnet_id, ip_address=address)]
        if has_ipv6 and self._ipv6_subnet_id is not None:
            fixed_ips.append(networking.PortFixedIpArgs(subnet_id=self._ipv6_subnet_id))
        port = networking.Port(
            Child.PORT.of(name),
            name=name,
            network_id=self._network_id,
            fixed_ips=fixed_ips,
            security_group_ids=groups,
            # This is sent only where it is needed, because Neutron accepts it only from the network's owner.
            port_security_enabled=None if self.survey.network_secures_ports else True,
            opts=opts,
            **self._identifiers | more,
        )
        self._keep(port)
        return port

    def _shared_floating_ip(self, purpose: str, port: Output[str]) -> Output[str] | None:
        """Puts a floating IP on a shared address's port, and returns it. Returns None if none is wanted."""
        cloud, name = self._spec.cloud, f"{self._spec.name}-{purpose}"
        address, supplied = self._spec.shared_addresses[purpose], self.survey.supplied_ips.get(purpose)
        if cloud.wants_new_ip(address) or self.survey.is_own(supplied):
            # A floating IP that Talostack created and the user then names stays managed, but outlives the cluster.
            return self._floating_ip(name, port, retain=bool(supplied), is_vital=purpose == "api").address
        if not address.supplied_ip:
            return None
        link = networking.FloatingIpAssociate(
            f"{name}-ip", floating_ip=_attribute(supplied, "address"), port_id=port, opts=self._after(*self._routed)
        )
        self._keep(link)
        return link.floating_ip

    def _floating_ip(
        self, name: str, port: Output[str], *, retain: bool = False, is_vital: bool = False
    ) -> networking.FloatingIp:
        # A renamed external network is still the same one.
        options = self._after(*self._routed, retain_on_delete=retain or None, ignore_changes=["pool"])
        address = networking.FloatingIp(
            f"{name}-ip",
            description=maybe(self.id_tag and f"{name} {self.id_tag}"),
            # One at a time: Neutron briefly counts a new one twice, and so may refuse the last that the quota holds.
            pool=_once_created(self._last_ip, _attribute(self.survey.external, "name")),
            port_id=port,
            tags=self.tags,
            opts=options.merge(ResourceOptions(delete_before_replace=is_vital or None)),
        )
        self._last_ip = self._keep(address, is_vital=is_vital)
        return address


async def _values(outputs: dict[str, Output[str]]) -> dict[str, str | None]:
    return dict(zip(outputs, await asyncio.gather(*(each.future() for each in outputs.values())), strict=True))

"""Octavia's load balancers, for the API and for ingress."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pulumi
from pulumi import Input, Output, ResourceOptions
from pulumi_openstack import loadbalancer

from talostack.clients.http import HttpError
from talostack.resources.values import created, hidden, maybe
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import balancers, firewall
from talostack.sources.openstack.rules.offer import OCTAVIA
from talostack.sources.openstack.rules.ownership import Kind
from talostack.spec.addresses import is_ipv6
from talostack.spec.nodes import Node
from talostack.spec.problems import Problem
from talostack.spec.sources.openstack import UNKNOWN_RANGE

# A dead member is dropped within 15 s, and a new one takes traffic at once. Talos lets no anonymous caller ask /readyz.
_MONITOR: dict[str, Any] = {"type": "TCP", "delay": 5, "timeout": 4, "max_retries": 1, "max_retries_down": 3}


async def check_balancers(survey: Survey) -> None:
    """Checks the declared load balancers against Octavia, and records problems and flavor ids in the survey."""
    spec, tags = survey.spec, survey.stack_tags
    desired, ingress = balancers.balanced(spec), spec.shared_addresses.get(firewall.INGRESS)

    def problems(api: Cloud) -> list[Problem]:
        if desired and not api.offers(OCTAVIA):
            cause, fix = "the cloud has no Octavia", "Leave it out, for an address that the nodes hold"
            return [Problem(("openstack", purpose, "loadBalancer"), cause, fix) for purpose in desired]
        every = ((port["name"], ip["ip_address"]) for port in api.ports(tags) for ip in port["fixed_ips"])
        ports = {name: address for name, address in every if not is_ipv6(address)}
        try:
            held = {each["name"]: each["vip_address"] for each in api.tagged(Kind.BALANCER, tags)}
        except HttpError as error:
            if error.status != 403 or not desired:
                raise
            fix = "Ask for Octavia's role, often load-balancer_member, or leave it out"
            return [Problem(("openstack", purpose, "loadBalancer"), str(error), fix) for purpose in desired]
        found = list(balancers.blocked_switches(spec, ports, held))
        providers = api.balancer_providers() if desired else []
        flavors = api.balancer_flavors() if any(each.flavor for each in desired.values()) else {}
        for purpose, each in desired.items():
            found += balancers.unavailable(purpose, each, providers, flavors)
            if flavor := next((key for key, name in flavors.items() if each.flavor in (key, name)), None):
                survey.balancer_flavors[purpose] = flavor
        return found

    if desired or (ingress and ingress.fixed_ip):
        survey.problems += await survey.directly("the load balancers", problems) or []


@dataclass
class Balancer:
    survey: Survey
    purpose: str
    subnet_id: Input[str]
    options: ResourceOptions
    tags: Input[list[str]]
    _parts: list[pulumi.CustomResource] = field(default_factory=list)
    _listeners: dict[balancers.Listener, loadbalancer.Listener] = field(default_factory=dict)
    _pools: dict[int, loadbalancer.Pool] = field(default_factory=dict)

    @property
    def _name(self) -> str:
        return f"{self.survey.spec.name}-{self.purpose}"

    def _next(self, kind: Any, name: str, /, **inputs: Any) -> Any:
        """Declares a part after the previous one.

        A load balancer takes one change at a time, and the provider backs off for long when it is refused.
        """
        options = self.options.merge(ResourceOptions(depends_on=self._parts[-1:]))
        self._parts.append(kind(name, opts=options, **inputs))
        return self._parts[-1]

    def declare(self, cidr: str, options: ResourceOptions) -> loadbalancer.LoadBalancer:
        """Declares the load balancer and its listeners, whose allowlists must be current before the probe."""
        declaration, name = self.survey.declaration, self._name
        address = declaration.spec.shared_addresses[self.purpose]
        assert address.load_balancer
        fixed = ["vipAddress", "flavorId", "loadbalancerProvider"] if self.purpose == "api" else []
        # Octavia creates the port, because OVN forwards a floating IP only on a port that it named itself.
        balancer = loadbalancer.LoadBalancer(
            f"{name}-load-balancer",
            name=name,
            vip_subnet_id=self.subnet_id,
            vip_address=address.fixed_ip,
            loadbalancer_provider=address.load_balancer.provider,
            flavor_id=self.survey.balancer_flavors.get(self.purpose, address.load_balancer.flavor),
            tags=self.tags,
            opts=options.merge(ResourceOptions(ignore_changes=fixed, delete_before_replace=True)),
        )
        self._parts.append(balancer)
        for listener in balancers.listeners(declaration.spec, self.purpose, cidr):
            self._listeners[listener] = self._next(
                loadbalancer.Listener,
                f"{name}-listener-{listener.port}",
                name=f"{name}-{listener.port}",
                loadbalancer_id=balancer.id,
                protocol="TCP",
                protocol_port=listener.port,
                allowed_cidrs=self._allowlist(listener),
                timeout_client_data=listener.idle_ms,
                timeout_member_data=listener.idle_ms,
            )
        return balancer

    def _allowlist(self, listener: balancers.Listener) -> Input[list[str]] | None:
        declaration = self.survey.declaration
        if listener.allowed is None:
            return None
        subnet_is_known = self.survey.subnet or not declaration.spec.cloud.network.exists
        is_placeholder = UNKNOWN_RANGE in listener.allowed and declaration.unknown
        allowed = list(listener.allowed) if subnet_is_known and not is_placeholder else None
        return hidden(allowed) if declaration.is_secret(("openstack", "allow")) else maybe(allowed)

    def declare_pools(self, addresses: Mapping[str, Output[str]]) -> None:
        """Declares the pools, their monitors and the API's members. Nothing waits for them until the servers exist."""
        for listener, resource in self._listeners.items():
            port, name = listener.port, f"{self._name}-{listener.port}"
            pool = self._pools[port] = self._next(
                loadbalancer.Pool,
                f"{self._name}-pool-{port}",
                name=name,
                listener_id=resource.id,
                protocol="TCP",
                lb_method=listener.algorithm,
                tags=self.tags,
            )
            self._next(loadbalancer.Monitor, f"{self._name}-monitor-{port}", name=name, pool_id=pool.id, **_MONITOR)
            self._declare_members(port, self.survey.nodes, addresses)

    def add_members(self, nodes: Sequence[Node], addresses: Mapping[str, Output[str]]) -> None:
        """Declares the API's members for more nodes, after `declare_pools`."""
        for port in self._pools:
            self._declare_members(port, nodes, addresses)

    def _declare_members(self, port: int, nodes: Sequence[Node], addresses: Mapping[str, Output[str]]) -> None:
        # Each member is its own resource, so that a control plane keeps serving the API until it has left.
        for member in self._members(port, nodes, addresses) if self.purpose != firewall.INGRESS else ():
            self._next(loadbalancer.Member, f"{member['name']}-member-{port}", pool_id=self._pools[port].id, **member)

    def declare_batches(self, addresses: Mapping[str, Output[str]]) -> None:
        """Declares all ingress members as one resource, after the new workers have joined and before the old leave."""
        for port, pool in self._pools.items() if self.purpose == firewall.INGRESS else ():
            every = self._members(port, self.survey.nodes, addresses)
            members = [loadbalancer.MembersMemberArgs(**member) for member in every]
            self._next(loadbalancer.Members, f"{self._name}-members-{port}", pool_id=pool.id, members=members)

    def _members(self, port: int, nodes: Sequence[Node], addresses: Mapping[str, Output[str]]) -> list[dict[str, Any]]:
        return [
            {"name": node.name, "address": addresses[node.name], "protocol_port": port, "subnet_id": self.subnet_id}
            for node in balancers.members(self.survey.spec, self.purpose, list(nodes))
        ]

    async def wait(self) -> None:
        """Waits until every part that is declared so far exists."""
        await created(*(part.id for part in self._parts))

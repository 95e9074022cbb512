"""Inputs about the cloud."""

from typing import Annotated

from pydantic import Field

from talostack.spec import addresses, fields
from talostack.spec.fields import Unique, one_of
from talostack.spec.model import Late, Model

DEFAULT_CIDR = "10.0.0.0/24"
# Stands for an allowlist that a preview does not know yet.
UNKNOWN_RANGE = "0.0.0.1/32"

LateReference = Annotated[fields.Reference | None, Late, Field(examples=["not-known-yet"])]
Allowlist = Annotated[Unique[addresses.Cidr], Late]


class Network(Model):
    """The nodes' network. What is not named here is made. Fixed at creation."""

    cidr: addresses.Ipv4Cidr | None = None
    """The range of the new subnet, by default 10.0.0.0/24. On an existing network it picks the subnet."""
    name: LateReference = None
    """An existing network, by name or id."""
    subnet: LateReference = None
    """An existing subnet, by name or id."""
    router: LateReference = None
    """An existing router, by name or id, for the new subnet. An existing subnet must already have one."""

    @property
    def exists(self) -> bool:
        return bool(self.name or self.subnet)


class ExtraNetwork(Model):
    """An existing network, on which each server gets a further port."""

    network: Annotated[fields.Reference, Late] = Field(examples=["storage"])
    """Its name or id."""
    subnet: LateReference = None
    """One of its subnets, by name or id. Needed if it has several IPv4 subnets."""
    security_groups: Annotated[Unique[fields.Reference], Late] = Field(default=[])
    """Security groups for the ports, by name or id, beside the one that lets the nodes reach each other."""
    port_security: fields.Flag | None = None
    """Whether Neutron filters the ports' traffic at all. By default as the network says."""
    address_pairs: Annotated[Unique[addresses.Ipv4Cidr], Late] = Field(default=[])
    """More addresses or ranges that the nodes may use there."""


class LoadBalancer(Model):
    """An Octavia load balancer holds the address, instead of a node."""

    provider: fields.Reference = "amphora"
    """Octavia's provider, such as `amphora` or `ovn`."""
    flavor: fields.Reference | None = None
    """An Octavia flavor, by name or id."""

    @property
    def keeps_source(self) -> bool:
        """OVN passes packets on as they came. Every other provider is taken for a proxy."""
        return self.provider == "ovn"


class SharedAddress(Model):
    """An address that moves between nodes, or that a load balancer holds."""

    fixed_ip: addresses.Ipv4Address | None = None
    """Its address on the nodes' subnet. By default any free one."""
    floating_ip: Annotated[addresses.FloatingIp | None, Late] = Field(default=None, examples=["192.0.2.1"])
    """`new`, `none`, or a floating IP of yours, which outlives the cluster. By default `new` if there is an
    `externalNetwork`."""
    load_balancer: LoadBalancer | None = None

    @property
    def supplied_ip(self) -> str | None:
        return None if self.floating_ip in ("new", "none") else self.floating_ip


class Allow(Model):
    """Who may reach the cluster, as address ranges. Whoever runs Pulumi needs both APIs."""

    talos: Allowlist = Field(default=[], examples=[[UNKNOWN_RANGE]])
    """The Talos API, port 50000 on the control planes. Required with `nodeFloatingIps`; without them the
    default is the nodes' subnet."""
    first_contact: Annotated[Unique[addresses.Ipv4Cidr], Late] = Field(default=[])
    """Who may reach a new control plane until it has its config. By default the machine that runs Pulumi, as far as
    `talos` tells which that is."""
    kubernetes: Allowlist = Field(default=[])
    """The Kubernetes API, port 6443. By default the same as `talos`."""
    ingress: Allowlist = Field(default=[])
    """Ports 80 and 443 on the workers. An entry here also makes the ingress address."""
    nodes: Allowlist = Field(default=[])
    """Every port, for nodes that stand elsewhere, such as a WorkerPool's machines. Declared `machines` need no
    entry."""


class Image(Model):
    """The image that new servers boot. By default it comes from the Image Factory, and clusters share it."""

    name: LateReference = None
    """A Talos image of your own, by name or id."""
    properties: dict[fields.Reference, fields.TextOrEmpty] = Field(default={})
    """Glance properties for an image that Talostack uploads, such as `hw_disk_bus`."""


class OpenStack(Model):
    """The cloud, for pools that have a `flavor`. Credentials are those of the pulumi-openstack provider."""

    external_network: LateReference = None
    """The network of the router's gateway and the floating IPs, by name or id. Leave it out when Pulumi runs
    on the nodes' network. Fixed at creation."""
    network: Network = Field(default_factory=Network)
    api: SharedAddress = Field(default_factory=SharedAddress)
    """The Kubernetes API's address, which one control plane holds at a time, or a load balancer. Fixed at creation."""
    ingress: SharedAddress | None = None
    """An address that any worker may hold, for MetalLB, Cilium or kube-vip to announce, or a load balancer."""
    node_floating_ips: Annotated[str, one_of("controlPlane", "first", "none")] | None = None
    """Which nodes get a floating IP for the Talos API: `controlPlane`, the `first` control plane, or `none`.
    By default `controlPlane` if there is an `externalNetwork`. Workers are reached through these.
    Fixed at creation."""
    allow: Allow = Field(default_factory=Allow)
    image: Image = Field(default_factory=Image)
    key_pair: LateReference = None
    """A key pair for new servers, for clouds that demand one. Talos has no SSH."""
    config_drive: fields.Flag = True
    """Hand new servers their config on a config drive, so that they do not need the metadata service."""

    def wants_new_ip(self, address: SharedAddress) -> bool:
        return address.floating_ip == "new" or (address.floating_ip is None and bool(self.external_network))

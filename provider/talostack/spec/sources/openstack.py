"""OpenStack servers as a machine source: their inputs, traits and checks."""

from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from talostack.spec import addresses, fields, versions
from talostack.spec.fields import Unique, one_of
from talostack.spec.images import is_signed
from talostack.spec.model import Late, Model
from talostack.spec.problems import Path, Problem, format_path
from talostack.spec.sources.traits import SourceTraits, TalosHints

if TYPE_CHECKING:
    from talostack.spec.cluster import ClusterSpec
    from talostack.spec.nodes import Node
    from talostack.spec.pools import Pool

OPENSTACK = "openstack"
DEFAULT_CIDR = "10.0.0.0/24"
# The placeholder for a range that a preview does not know yet. It is also the /32 of a machine's placeholder address.
UNKNOWN_RANGE = "0.0.0.1/32"
# The same for the IPv6 address of a machine.
UNKNOWN_IPV6_RANGE = "100::1/128"

# The description of a data volume without `retain`. It is stored in the cloud and the state, so it never changes.
DISPOSABLE_VOLUME = "Talostack deletes this volume with its entry or its node."
MIN_DISK_GB = 10
# The size of the boot volume that a server gets if its flavor's disk is too small for Talos.
BOOT_VOLUME_GB = 40
# The names of a server's extra networks must fit in one value of its metadata.
MAX_EXTRA_NETWORKS = 8
# The network, broadcast and gateway addresses, and one for Neutron's DHCP or metadata port.
_RESERVED_ADDRESSES = 4

NETWORK: Path = ("openstack", "network")
IPV6: Path = (*NETWORK, "ipv6")
ENABLE_IPV6 = "Leave it out, or create the cluster with openstack.network.ipv6"
EXTERNAL: Path = ("openstack", "externalNetwork")
_NETWORK_FIELDS = tuple((*NETWORK, field) for field in ("cidr", "name", "subnet", "router"))

AntiAffinity = Annotated[str, one_of("hard", "soft", "none")]
LateReference = Annotated[fields.Reference | None, Late, Field(examples=["not-known-yet"])]
Allowlist = Annotated[Unique[addresses.Cidr], Late]


class Ipv6(Model):
    """Makes the cluster dual-stack: nodes, pods and Services get IPv6 addresses too. With no key, a new network gets a
    range from the cloud's default subnet pool, and an existing network's only IPv6 subnet is used. Fixed at
    creation."""

    cidr: addresses.Ipv6Cidr | None = None
    """The /64 of the new subnet. On an existing network, it selects the subnet with this range."""
    subnet_pool: LateReference = None
    """The subnet pool that the new subnet gets its range from, by name or id."""
    subnet: LateReference = None
    """An existing IPv6 subnet, by name or id. It must be on the same network as the existing IPv4 subnet."""


class Network(Model):
    """The servers' network. Talostack creates whatever you do not name here. Fixed at creation."""

    cidr: addresses.Ipv4Cidr | None = None
    """The address range of the new subnet, by default 10.0.0.0/24. On an existing network, it selects the subnet with
    this range."""
    name: LateReference = None
    """An existing network, by name or id."""
    subnet: LateReference = None
    """An existing subnet, by name or id."""
    router: LateReference = None
    """An existing router for the new subnet, by name or id. An existing subnet must already be attached to a router."""
    ipv6: Ipv6 | None = None

    @property
    def exists(self) -> bool:
        return bool(self.name or self.subnet)

    @property
    def declared_cidr(self) -> str | None:
        """The subnet's range, or None if only the cloud knows it."""
        return self.cidr or (None if self.exists else DEFAULT_CIDR)


class ExtraNetwork(Model):
    """An existing network, on which each server gets another port."""

    network: Annotated[fields.Reference, Late] = Field(examples=["storage"])
    """The network's name or id."""
    subnet: LateReference = None
    """The subnet to use, by name or id. Required if the network has several IPv4 subnets."""
    security_groups: Annotated[Unique[fields.Reference], Late] = Field(default=[])
    """Security groups for the ports, by name or id, in addition to the one that lets the nodes reach each other."""
    port_security: fields.Flag | None = None
    """Whether Neutron filters the ports' traffic at all. By default the network's own setting applies."""
    address_pairs: Annotated[Unique[addresses.Ipv4Cidr], Late] = Field(default=[])
    """More addresses or ranges that the servers may use on this network."""


class LoadBalancer(Model):
    """Puts the address on an Octavia load balancer, and not on a node."""

    provider: fields.Reference = "amphora"
    """Octavia's provider, such as `amphora` or `ovn`."""
    flavor: fields.Reference | None = None
    """An Octavia flavor, by name or id."""

    @property
    def keeps_source(self) -> bool:
        """Whether members see the caller's address, as with OVN. Every other provider counts as a proxy."""
        return self.provider == "ovn"


class SharedAddress(Model):
    """An address that moves between nodes, or that a load balancer holds."""

    fixed_ip: addresses.Ipv4Address | None = None
    """The address on the servers' subnet. By default Neutron picks a free one."""
    floating_ip: Annotated[addresses.FloatingIp | None, Late] = Field(default=None, examples=["192.0.2.1"])
    """`new` to create a floating IP, `none` for none, or the address of a floating IP of yours, which a destroy keeps.
    By default `new` if there is an `externalNetwork`."""
    load_balancer: LoadBalancer | None = None

    @property
    def supplied_ip(self) -> str | None:
        return None if self.floating_ip in ("new", "none") else self.floating_ip


class Allow(Model):
    """The address ranges that may reach the cluster. The machine that runs Pulumi needs both the Talos API and the
    Kubernetes API. In a dual-stack cluster, `kubernetes`, `ingress` and `nodes` also take IPv6 ranges. An IPv4 range
    never opens a port over IPv6."""

    talos: Allowlist = Field(default=[], examples=[[UNKNOWN_RANGE]])
    """Who may reach the Talos API, on port 50000 of the control planes. Required if control planes have floating IPs.
    Otherwise the default is the servers' subnet."""
    first_contact: Annotated[Unique[addresses.Ipv4Cidr], Late] = Field(default=[])
    """Who may reach a new control plane until it has its machine config. By default only the machine that runs Pulumi,
    as far as Talostack can identify it from the ranges in `talos`."""
    kubernetes: Allowlist = Field(default=[])
    """Who may reach the Kubernetes API, on port 6443. By default the same as `talos`."""
    ingress: Allowlist = Field(default=[])
    """Who may reach ports 80 and 443 on the workers. With any entry here, Talostack also creates the ingress
    address."""
    nodes: Allowlist = Field(default=[])
    """Who may reach every port. List nodes outside this cloud, such as a WorkerPool's machines. This cluster's own
    `machines` need no entry."""

    def ranges(self, subnet_cidr: str) -> dict[str, list[str]]:
        """Returns the allowlists `talos`, `kubernetes` and `ingress` with their defaults filled in."""
        talos = self.talos or [subnet_cidr]
        return {"talos": talos, "kubernetes": self.kubernetes or talos, "ingress": self.ingress}


class Image(Model):
    """The image that new servers boot. By default Talostack uploads one from the Image Factory, which clusters
    share."""

    name: LateReference = None
    """A Talos image of your own, by name or id."""
    properties: dict[fields.Reference, fields.TextOrEmpty] = Field(default={})
    """Glance properties for an image that Talostack uploads, such as `hw_disk_bus`."""


class OpenStack(Model):
    """The OpenStack settings, for pools that have a `flavor`. The credentials are those of the pulumi-openstack
    provider."""

    external_network: LateReference = None
    """The external network for the router's gateway and the floating IPs, by name or id. Leave it out if Pulumi runs on
    the servers' network. Fixed at creation."""
    network: Network = Field(default_factory=Network)
    api: SharedAddress = Field(default_factory=SharedAddress)
    """The address of the Kubernetes API. One control plane at a time holds it, or a load balancer does. Fixed at
    creation."""
    ingress: SharedAddress | None = None
    """An address for ingress traffic. MetalLB, Cilium or kube-vip announces it from a worker, or a load balancer holds
    it."""
    node_floating_ips: Annotated[str, one_of("controlPlane", "first", "none")] | None = None
    """Which nodes get a floating IP for the Talos API: every control plane (`controlPlane`), only the `first` one, or
    `none`. Talostack reaches the workers through these nodes. By default `controlPlane` if there is an
    `externalNetwork`. Fixed at creation."""
    allow: Allow = Field(default_factory=Allow)
    image: Image = Field(default_factory=Image)
    key_pair: LateReference = None
    """A key pair for new servers, for clouds that require one. Talos has no SSH, and does not use it."""
    config_drive: fields.Flag = True
    """Give new servers their machine config on a config drive, so that they do not need the metadata service."""

    def wants_new_ip(self, address: SharedAddress) -> bool:
        return address.floating_ip == "new" or (address.floating_ip is None and bool(self.external_network))


class BootVolume(Model):
    """Boots each server from a Cinder volume, and not from the flavor's disk. The volume is deleted with its server."""

    size_gb: fields.Number = Field(ge=10, examples=[40])
    """The size in GiB. Talos needs at least 10."""
    type: fields.Reference | None = None
    """The Cinder volume type."""


class EphemeralDisk(Model):
    """Puts Talos's EPHEMERAL volume, which holds images, logs and `emptyDir`s, on a separate disk."""

    source: Annotated[str, one_of("flavor", "volume")] = "flavor"
    """`flavor` for the flavor's second disk, or `volume` for a Cinder volume that is deleted with its server."""
    size_gb: fields.Number | None = Field(default=None, ge=10)
    """The volume's size in GiB."""
    type: fields.Reference | None = None
    """The Cinder volume type."""
    switch_by: Annotated[str, one_of("rebuild", "wipe")] = "rebuild"
    """How an existing node moves to the flavor's disk: `rebuild` replaces the server, and `wipe` erases its old
    EPHEMERAL volume and reboots it once."""


class DataVolume(Model):
    """A Cinder volume for each server, which survives a rebuild. Talostack neither formats nor mounts it."""

    size_gb: fields.Number = Field(ge=1, examples=[100])
    """The size in GiB. You can raise it later."""
    type: fields.Reference | None = None
    """The Cinder volume type."""
    retain: fields.Flag = True
    """Keep the volume when you remove its entry or its node, or destroy the cluster. `talostack sweep` then lists
    it."""


class ServerOptions(Model):
    """The inputs of a pool that describe its servers."""

    architecture: Annotated[str, one_of("amd64", "arm64")] = "amd64"
    """For servers, the CPU architecture: `amd64` or `arm64`. It selects their boot image."""
    zones: Unique[fields.Reference] = Field(default=[])
    """Availability zones, which are assigned to the servers in turn. By default Nova chooses."""
    anti_affinity: AntiAffinity = "none"
    """Whether the servers go on different hypervisors: always (`hard`), where possible (`soft`), or as Nova chooses
    (`none`). Most clouds limit such a group to ten servers."""
    boot_volume: BootVolume | None = None
    ephemeral_disk: EphemeralDisk | None = None
    data_volumes: dict[fields.Name, DataVolume] = Field(default={})
    """More Cinder volumes for each server, each under a name of your choice."""
    extra_networks: dict[fields.Name, ExtraNetwork] = Field(default={})
    """More networks for each server, each under a name of your choice."""
    address_pairs: Annotated[Unique[addresses.Cidr], Late] = Field(default=[])
    """More addresses or ranges that the servers' ports may use, such as those of MetalLB. Talostack manages the whole
    list, and removes entries that others add."""
    security_groups: Annotated[Unique[fields.Reference], Late] = Field(default=[])
    """Your own security groups for the servers' main ports, by name or id, in addition to the cluster's."""

    def boot_volume_on(self, flavor_disk_gb: int | None) -> BootVolume | None:
        """Returns a new server's boot volume.

        A volume that only a small flavor calls for is not in the machine spec, so it rebuilds nothing.
        """
        lacks_disk = flavor_disk_gb is not None and flavor_disk_gb < MIN_DISK_GB
        return self.boot_volume or (BootVolume.model_validate({"sizeGb": BOOT_VOLUME_GB}) if lacks_disk else None)


class OpenStackTraits(SourceTraits):
    name, key, provider = OPENSTACK, "flavor", "openstack"
    # The OpenStack image turns predictable interface names off.
    link = "eth0"
    # Nova holds 65,535 characters of base64.
    user_data_limit = ("Nova", 49_149)
    # Pods read antiAffinity too.
    inputs = (*(key for key in ServerOptions.model_fields if key != "anti_affinity"), "expose_keys_in_user_data")
    boots_quickly = in_cloud_network = can_be_fenced = True
    address_in_config = False
    allowlists = MappingProxyType({api: f"openstack.allow.{api}" for api in ("talos", "kubernetes")})
    talos_hints = TalosHints(
        untrusted="It answers with a certificate that is not this cluster's: it got no user data and is in "
        "maintenance mode, or another machine has its address, or a clock is wrong.",
        unreachable="Nothing comes back, as when a security group drops the packets. Check that the allowlist "
        "openstack.allow.talos holds the address that Pulumi runs from (its proxy's, if it uses one), and "
        "that the server is running.",
        unreachable_from_control_planes="The control planes cannot reach it. Check that the server is running.",
        refused="The server is up, but Talos serves no API. It may be unable to read its user data from the metadata "
        "service (keep openstack.configDrive on), or, if it is a worker, to get a certificate from the control "
        "planes (check talos.proxy and talos.time).",
    )

    def console(self, node: str) -> str:
        return f"`openstack console log show {node}`"

    def boots_named_image(self, spec: "ClusterSpec") -> bool:
        return bool(spec.cloud.image.name)

    def address_range(self, spec: "ClusterSpec", node: "Node") -> str | None:
        return spec.cloud.network.declared_cidr

    def check(self, spec: "ClusterSpec", nodes: "list[Node]") -> Iterator[Problem]:
        pools, network = spec.pools_by_path(OPENSTACK), spec.cloud.network
        if not (spec.openstack or spec.join_token) and any(pool.flavor for pool in spec.pools.values()):
            fix = "Add it, such as: openstack: {externalNetwork: public, allow: {talos: [198.51.100.7/32]}}"
            yield Problem(("openstack",), "it is required for a pool that has a flavor", fix)
        for path, pool in pools.items():
            yield from _check_ephemeral_disk(spec, path, pool)
            yield from _check_secure_boot(spec, path, pool)
            yield from _check_extra_networks((*path, "extraNetworks"), pool)
        if spec.cloud.image.name and spec.cloud.image.properties:
            cause = "Talostack does not change an image that you name"
            yield Problem(("openstack", "image", "properties"), cause, "Set them with `openstack image set`")
        if spec.control_plane.user_data is False and spec.control_plane.expose_keys_in_user_data:
            cause = "exposeKeysInUserData says the opposite"
            yield Problem(("controlPlane", "userData"), cause, "Leave one of the two out")
        for purpose, address in spec.shared_addresses.items():
            if (balancer := address.load_balancer) and balancer.keeps_source and balancer.flavor:
                yield Problem(("openstack", purpose, "loadBalancer", "flavor"), "ovn has no flavors", "Leave it out")
        if not (spec.openstack and pools):
            return
        if not spec.join_token:
            yield from _check_access(spec)
        if cidr := network.declared_cidr:
            yield from check_subnet(spec, nodes, cidr, (*NETWORK, "cidr"))
        if cidr and not network.exists:
            yield from check_gateway(spec, str(next(iter(IPv4Network(cidr).hosts()))))

    def check_new_cluster(self, spec: "ClusterSpec") -> Iterator[Problem]:
        # On an existing network the servers may get IPv6 addresses, so IPv6 rules can have an effect there.
        network, has_servers = spec.cloud.network, bool(spec.pools_of(OPENSTACK))
        if has_servers and not (network.exists or network.ipv6):
            lists = spec.cloud.allow.model_dump(by_alias=True)
            by_path: dict[Path, list[str]] = {("openstack", "allow", key): each for key, each in lists.items()}
            yield from addresses.ipv6_problems(by_path, ENABLE_IPV6, (IPV6,))
        if network.ipv6 and not has_servers:
            yield Problem(IPV6, "no pool has a flavor, so there is no network for it", "Leave it out")


def _check_secure_boot(spec: "ClusterSpec", path: Path, pool: "Pool") -> Iterator[Problem]:
    # An unsigned installer is refused for every source, and one problem at this input is enough.
    has_unsigned_installer = is_signed(spec.own_installer(pool) or "") is False
    if pool.secure_boot and pool.flavor and not (spec.cloud.image.name or has_unsigned_installer):
        cause, fix = "the image that Talostack uploads is not signed", "Name a signed one as openstack.image.name"
        yield Problem((*path, "secureBoot"), cause, fix, (("openstack", "image", "name"),))


def _check_extra_networks(path: Path, pool: "Pool") -> Iterator[Problem]:
    if len(pool.extra_networks) > MAX_EXTRA_NETWORKS:
        yield Problem(path, f"it has {len(pool.extra_networks)} entries", f"Give at most {MAX_EXTRA_NETWORKS}")
    for key, network in pool.extra_networks.items():
        if network.port_security is False:
            yield from check_unsecured((*path, key), network)


def check_unsecured(path: Path, network: ExtraNetwork) -> Iterator[Problem]:
    for key, given in {"securityGroups": network.security_groups, "addressPairs": network.address_pairs}.items():
        if given:
            cause = "the ports have no port security, so Neutron refuses it"
            yield Problem((*path, key), cause, "Leave it out, or set portSecurity to true")


def _check_ephemeral_disk(spec: "ClusterSpec", pool_path: Path, pool: "Pool") -> Iterator[Problem]:
    if not (disk := pool.ephemeral_disk):
        return
    path = (*pool_path, "ephemeralDisk")
    related = ((*path, "source"),)
    if pool is spec.control_plane and disk.source == "flavor":
        cause = "etcd keeps its data on EPHEMERAL, and Nova empties a scratch disk in an evacuation or a shelve"
        yield Problem(path, cause, "Use source: volume, or leave it out", related)
    if disk.source == "volume" and not disk.size_gb:
        yield Problem((*path, "sizeGb"), "a volume needs it", "Add it, such as: sizeGb: 100", related)
    if disk.source == "volume" and disk.switch_by == "wipe":
        yield Problem((*path, "switchBy"), "a server gets this volume only when it is created", "Use rebuild", related)
    if disk.source == "flavor" and disk.switch_by == "wipe" and versions.series(spec.talos_version(pool)) < (1, 12):
        cause = "before 1.12, Talos keeps EPHEMERAL's partition where it is through a wipe"
        yield Problem((*path, "switchBy"), cause, "Use rebuild, or upgrade Talos", (("talos", "version"),))
    if disk.source == "flavor" and (disk.size_gb or disk.type):
        cause = "the flavor decides its disk's size and type"
        yield Problem(path, cause, "Leave sizeGb and type out, or use source: volume", related)
    for key in (key for key, volume in pool.data_volumes.items() if volume.size_gb == disk.size_gb):
        cause = "Talos finds the ephemeralDisk by its size, and could take this volume for it"
        yield Problem((*pool_path, "dataVolumes", key, "sizeGb"), cause, "Make the two sizes differ")


def check_subnet(spec: "ClusterSpec", nodes: "list[Node]", cidr: str, path: Path) -> Iterator[Problem]:
    subnet, shared = IPv4Network(cidr), spec.shared_addresses
    for other, ranges in spec.kubernetes.ranges.items():
        for clash in (text for text in ranges if ":" not in text and subnet.overlaps(IPv4Network(text))):
            cause = f"{clash} overlaps the nodes' subnet {cidr} ({format_path(path)})"
            yield Problem(other, cause, "Change one of the two", _NETWORK_FIELDS)
    needed = len(nodes) + len(shared) + _RESERVED_ADDRESSES
    if subnet.num_addresses < needed:
        cause = f"{cidr} is too small: it has {subnet.num_addresses} addresses, and the cluster needs {needed}"
        related = (("controlPlane", "count"), *_NETWORK_FIELDS)
        yield Problem(path, cause, f"Use a /{32 - (needed - 1).bit_length()} or larger", related)
    for name, address in shared.items():
        fixed = IPv4Address(address.fixed_ip) if address.fixed_ip else None
        if fixed and not subnet.network_address < fixed < subnet.broadcast_address:
            cause = f"{fixed} is not a host address of the nodes' subnet {cidr}"
            yield Problem(("openstack", name, "fixedIp"), cause, "Pick one inside it", _NETWORK_FIELDS)


def check_gateway(spec: "ClusterSpec", gateway: str) -> Iterator[Problem]:
    for name, address in spec.shared_addresses.items():
        if address.fixed_ip == gateway:
            cause = f"{gateway} is the subnet's gateway"
            yield Problem(("openstack", name, "fixedIp"), cause, "Pick another", _NETWORK_FIELDS)


def _check_access(spec: "ClusterSpec") -> Iterator[Problem]:
    cloud, shared = spec.cloud, spec.shared_addresses
    exposed, mode = spec.exposed_nodes != "none", ("openstack", "nodeFloatingIps")
    if not cloud.external_network:
        if not (cloud.network.exists or cloud.network.router):
            fix = "Name one from `openstack network list --external`, or an existing openstack.network"
            yield Problem(EXTERNAL, "a new network needs it for its router", fix, _NETWORK_FIELDS)
        elif exposed or any(map(cloud.wants_new_ip, shared.values())):
            fix = "Name one from `openstack network list --external`"
            yield Problem(EXTERNAL, "new floating IPs need it", fix, _NETWORK_FIELDS)
    if exposed and not cloud.allow.talos:
        fix = "List the address that Pulumi runs from, such as 198.51.100.7/32"
        yield Problem(("openstack", "allow", "talos"), "nobody could reach the Talos API", fix, (mode,))
    if exposed and cloud.api.floating_ip == "none" and not spec.tailnet:
        cause = "the control planes are reached by floating IP, so the Kubernetes API needs one too"
        fix = "Leave it out, or set openstack.nodeFloatingIps to none and run Pulumi on the nodes' network"
        yield Problem(("openstack", "api", "floatingIp"), cause, fix, (mode,))
    if ingress := shared.get("ingress"):
        same = {"fixedIp": (ingress.fixed_ip, cloud.api.fixed_ip)}
        same["floatingIp"] = ingress.supplied_ip, cloud.api.supplied_ip
        for field in (field for field, (ours, theirs) in same.items() if ours and ours == theirs):
            related = (("openstack", "api", field),)
            yield Problem(("openstack", "ingress", field), "the API has this address", "Pick another", related)

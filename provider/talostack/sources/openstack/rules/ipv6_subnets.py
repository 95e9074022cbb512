"""Picks the nodes' IPv6 subnet or its pool, and checks that Talos and the pod network can use it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv6Network

from talostack.sources.openstack.rules.ownership import Data
from talostack.spec import ipv6_access
from talostack.spec.addresses import covered, is_ipv6
from talostack.spec.dual_stack import CIDR, POOL, SUBNET, SUBNET_PREFIX
from talostack.spec.problems import Invalid, Path, Problem, format_path, suggest
from talostack.spec.sources.openstack import IPV6, Ipv6

SLAAC = "slaac"
# IPv6 needs 1280 bytes, and VXLAN over IPv6 adds 70.
MIN_MTU = 1350
# Neutron gives every port on the network an address in each subnet with one of these modes.
_AUTOMATIC = (SLAAC, "dhcpv6-stateless")
_DELEGATED = "prefix_delegation"
_OWN_SUBNET = f"If the cloud routes it all the same, create the network yourself, and name {format_path(SUBNET)}"


@dataclass(frozen=True)
class Uplink:
    """The other side of the router."""

    has_ipv6: bool | None
    """None if the cloud does not show it."""
    ranges: Sequence[str] = ()
    address_scope: str | None = None


def pick_subnet(desired: Ipv6, on_network: Sequence[Data]) -> Data:
    """Returns the subnet that the input selects among an existing network's IPv6 subnets."""
    found = [each for each in on_network if desired.subnet in (None, each["id"], each["name"])]
    if desired.subnet and not found:
        names = [each["name"] or each["id"] for each in on_network]
        fix = suggest(desired.subnet, names) if names else "It must be on the same network as the IPv4 subnet"
        raise Invalid(f"the network has no IPv6 subnet '{desired.subnet}'", fix)
    found = [each for each in found if desired.cidr in (None, each["cidr"])]
    if len(found) != 1:
        cause = f"the network has {len(found)} IPv6 subnets{' that match' if desired.subnet or desired.cidr else ''}"
        fix = f"Give the id of one as {format_path(SUBNET)}" if on_network else "Add one to it, or leave this out"
        raise Invalid(cause, fix)
    return found[0]


def pick_pool(desired: Ipv6, pools: Sequence[Data]) -> Data:
    """Returns the named pool, or else the cloud's default, among the IPv6 subnet pools."""
    name = desired.subnet_pool
    found = [each for each in pools if (name in (each["id"], each["name"]) if name else each["is_default"])]
    if len(found) > 1:
        raise Invalid("several subnet pools have this name", "Give the id instead")
    if not found:
        names = sorted(each["name"] for each in pools)
        if not name:
            choice = f"Set subnetPool to one of {', '.join(names)}, or give" if names else "Give"
            raise Invalid("the cloud has no default IPv6 subnet pool", f"{choice} a range as cidr")
        fix = suggest(name, names) if names else "The cloud has none, so give a range as cidr instead"
        raise Invalid(f"there is no IPv6 subnet pool '{name}'", fix)
    return found[0]


def check_pool(pool: Data, cidr: str | None) -> Iterator[Problem]:
    shortest, longest = int(pool["min_prefixlen"]), int(pool["max_prefixlen"])
    if not shortest <= SUBNET_PREFIX <= longest:
        cause = f"the pool {pool['name']} gives only /{shortest} to /{longest}, and SLAAC needs a /{SUBNET_PREFIX}"
        yield Problem(POOL, cause, "Pick another pool")
    if cidr and not any(IPv6Network(cidr).subnet_of(IPv6Network(each)) for each in pool["prefixes"]):
        cause = f"{cidr} is not in the pool {pool['name']}, which has {', '.join(pool['prefixes'])}"
        yield Problem(CIDR, cause, "Pick a range in it, or leave this out")


def check_uplink(uplink: Uplink, cidr: str | None, pool: Data | None) -> Iterator[Problem]:
    """Checks the way out of a new subnet. A private range needs none."""
    for clash in (each for each in uplink.ranges if cidr and is_ipv6(each)):
        if IPv6Network(clash).overlaps(IPv6Network(cidr)):
            yield Problem(CIDR, f"{cidr} overlaps {clash}, which is on the router's other side", "Pick another range")
    if not any(map(ipv6_access.is_public, [cidr] if cidr else pool["prefixes"] if pool else ())):
        return
    if uplink.has_ipv6 is False:
        yield NO_UPLINK
    elif uplink.address_scope and uplink.address_scope != (pool or {}).get("address_scope_id"):
        cause = "the range is not in the external network's address scope, and most clouds then do not route it"
        yield Problem(IPV6, cause, "Use a subnetPool of that scope", warning=True)


def check_router(cidr: str, addresses: Iterable[str]) -> Iterator[Problem]:
    """Refuses a range that the router already serves. `addresses` are its own in other subnets."""
    if taken := next((each for each in addresses if covered(each, [cidr])), None):
        yield Problem(CIDR, f"the router already has {taken} in another subnet", "Pick another range")


NO_UPLINK = Problem(
    IPV6,
    "the router gets no IPv6 address on an external network, so the nodes' public addresses would lead nowhere",
    f"Use an external network with IPv6, or a private cidr in fd00::/8 for IPv6 inside the cluster only. {_OWN_SUBNET}",
)


def check_subnet(subnet: Data, mtu: int | None) -> Iterator[Problem]:
    """Checks an existing subnet.

    Talos takes the address and the default route from Nova's network data. Nova puts both there if the subnet has an
    address mode, or has no DHCP. Flannel does not start without that route.
    """
    name, mode = subnet["name"] or subnet["id"], subnet["ipv6_address_mode"]
    has_outside_router = mode and not subnet["ipv6_ra_mode"]
    if subnet["enable_dhcp"] and not mode:
        cause = f"the subnet {name} has DHCP and no ipv6_address_mode, so Talos would get no IPv6 route"
        yield Problem(IPV6, cause, "Use a subnet with the mode slaac, dhcpv6-stateless or dhcpv6-stateful")
    elif not (subnet["gateway_ip"] or has_outside_router):
        cause = f"the subnet {name} has no gateway, so the nodes would have no IPv6 route"
        yield Problem(IPV6, cause, "Give it one with `openstack subnet set --gateway`, and attach it to a router")
    if subnet["subnetpool_id"] == _DELEGATED:
        cause = f"the range of the subnet {name} is delegated and can change, and a server keeps its first address"
        yield Problem(IPV6, cause, "Use a subnet with a fixed range")
    if mtu and mtu < MIN_MTU:
        cause = f"the network's MTU is {mtu}, and IPv6 between pods needs {MIN_MTU}"
        yield Problem(IPV6, cause, "Use another network")


def needs_neutron_router(subnet: Data) -> bool:
    """Returns whether the subnet has a public range, and waits for a Neutron router to advertise it."""
    return bool(subnet["ipv6_ra_mode"] and subnet["gateway_ip"] and ipv6_access.is_public(subnet["cidr"]))


def unrouted(subnet: Data) -> Problem:
    cause = f"no router is attached to the subnet {subnet['name'] or subnet['id']}, so the nodes' IPv6 route would fail"
    return Problem(IPV6, cause, f"Attach it with `openstack router add subnet ROUTER {subnet['id']}`")


def check_neighbours(subnet: Data, on_network: Sequence[Data]) -> Iterator[Problem]:
    """Refuses a network on which a port gets a second IPv6 address, because Nova tells a server of only one."""
    for other in (each for each in on_network if each["id"] != subnet["id"] and _is_automatic(each)):
        cause = f"each port on the network also gets an address in {other['cidr']}, and Talos may get only that one"
        yield Problem(IPV6, cause, "Use a network whose only subnet with SLAAC is the nodes'")


def check_extra_network(path: Path, on_network: Sequence[Data], *, is_secured: bool) -> Iterator[Problem]:
    """Checks the IPv6 addresses that Neutron gives unasked to the ports on an extra network."""
    for subnet in filter(_is_automatic, on_network):
        cause = f"its ports get addresses in {subnet['cidr']}"
        if not is_secured and ipv6_access.is_public(subnet["cidr"]):
            fix = "Set portSecurity to true, or use a network without IPv6"
            yield Problem(path, f"{cause}, where nothing would filter what comes from the internet", fix)
        elif subnet["gateway_ip"]:
            fix = "Use a network without IPv6, or take the gateway off that subnet"
            yield Problem(path, f"{cause}, whose gateway could become the nodes' default route for IPv6", fix)


def check_ports(ports: Collection[Data], subnet_id: str | None) -> Iterator[Problem]:
    """Refuses another subnet once there are ports for the nodes, because a port keeps its addresses."""
    if any(subnet_id not in {ip["subnet_id"] for ip in port["fixed_ips"]} for port in ports):
        cause = "the nodes' ports were created without this subnet"
        yield Problem(IPV6, cause, "Put it back, or destroy the cluster and create it again")


def _is_automatic(subnet: Data) -> bool:
    return any(subnet[key] in _AUTOMATIC for key in ("ipv6_address_mode", "ipv6_ra_mode"))

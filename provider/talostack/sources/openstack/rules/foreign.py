"""What others have built on a cluster's network: Kubernetes's load balancers, and other people's ports.

The name patterns are those of cloud-provider-openstack, in pkg/openstack/loadbalancer.go and pkg/ingress.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from talostack.sources.openstack import stored
from talostack.sources.openstack.rules import ownership
from talostack.sources.openstack.rules.ownership import CloudResource, Data, Kind, OwnedResources

_BALANCER = re.compile(r"kube_(?:service|ingress)_(?P<cluster>.+?)_[^_]+_[^_]+")
_ADDRESS = re.compile(r"Floating IP for Kubernetes (external service|ingress) ")
_GROUP = re.compile(r"Security Group for \S+ Service LoadBalancer in cluster (?P<cluster>.+)")


@dataclass
class ForeignResources:
    balancers: list[CloudResource] = field(default_factory=list)
    """The load balancers that this cluster's Kubernetes created, each after the floating IP that was created for it."""
    blocking: list[CloudResource] = field(default_factory=list)
    """Those of `balancers` that block the network's deletion."""
    unknown: list[CloudResource] = field(default_factory=list)
    """Load balancers and ports that block it too, and are not known to be this cluster's."""

    @property
    def warnings(self) -> list[str]:
        return [f"The {each}, which Kubernetes created, stays behind." for each in self.balancers]

    def refusal(self, how_to_remove: str | None) -> str | None:
        """Returns why a destroy must stop. `how_to_remove` is None if the cluster's own are about to be removed."""
        lines = []
        if self.blocking and how_to_remove:
            lines += ["Kubernetes created load balancers that would keep the network from going:"]
            lines += [*(f"  - {each}" for each in self.blocking), f"Delete their Services, or {how_to_remove}."]
        if self.unknown:
            lines += ["These would keep the network from going, or a security group, and may not be this cluster's:"]
            lines += [*(f"  - {each}" for each in self.unknown), "Delete or move them. A WorkerPool goes first."]
        return "\n".join([*lines, "The cluster is left as it is."]) if lines else None


def foreign_resources(own: OwnedResources) -> ForeignResources:
    subnets, groups, servers, ours = map(own.ids, (Kind.SUBNET, Kind.GROUP, Kind.SERVER, Kind.PORT))
    others = [port for port in own.listing(Kind.PORT) if port["id"] not in ours and not ownership.is_neutron_port(port)]
    found = ForeignResources()
    # Each load balancer has a port, so without one there is no need to ask Octavia.
    for data in own.listing(Kind.BALANCER) if others else ():
        if stored.id_tag(own.cluster_id) in ownership.marks(data):
            continue
        balancer, members = CloudResource(Kind.BALANCER, data["name"], data), _members(own, data)
        # An amphora has a port on each member's subnet, which only the cloud's operator can see.
        blocks = bool(subnets & {data["vip_subnet_id"], *(subnet for subnet, _ in members)})
        if _is_created_by(own, data, members):
            found.balancers += [*_addresses(own, data), balancer]
            if blocks:
                found.blocking.append(balancer)
        elif blocks:
            found.unknown.append(balancer)
    fronts = {data["vip_port_id"] for data in own.listing(Kind.BALANCER)} if others else set()
    for port in others:
        holds = subnets & {ip["subnet_id"] for ip in port["fixed_ips"]} or groups & set(port["security_groups"])
        # A load balancer's ports are deleted with it, and Nova deletes the ports that it created for a server.
        follows = (
            port["id"] in fronts or port["device_id"] in servers or _serves_balancer(port, are_listed=bool(fronts))
        )
        if holds and not follows:
            found.unknown.append(CloudResource(Kind.PORT, port["name"] or port["fixed_ips"][0]["ip_address"], port))
    return found


def is_balancer_port(port: Data) -> bool:
    return bool(re.match(r"octavia-lb-|ovn-lb-", port["name"]))


def _serves_balancer(port: Data, *, are_listed: bool) -> bool:
    """Returns whether the port goes with a load balancer. If Octavia lists none, the port itself must be reported."""
    is_monitors = any(port[key].startswith("ovn-lb-hm") for key in ("name", "device_owner"))
    return is_monitors or (are_listed and is_balancer_port(port))


def _members(own: OwnedResources, balancer: Data) -> set[tuple[str, str]]:
    """Returns the subnet and the address of each member."""
    pools = {pool["id"] for pool in balancer["pools"]}
    members = (each for each in own.listing(Kind.MEMBER) if each["pool_id"] in pools) if pools else ()
    return {(each["subnet_id"] or balancer["vip_subnet_id"], each["address"]) for each in members}


def _is_created_by(own: OwnedResources, balancer: Data, members: set[tuple[str, str]]) -> bool:
    """Returns whether this cluster's Kubernetes created the load balancer.

    A controller that the user installed may call any cluster `kubernetes`, and then the members decide.
    """
    if not (named := _BALANCER.fullmatch(balancer["name"])):
        return False
    # Each Service that shares it adds a tag.
    sharers = {match["cluster"] for tag in balancer.get("tags") or () if (match := _BALANCER.fullmatch(tag))}
    if sharers - {named["cluster"]}:
        return False
    if named["cluster"] == stored.name_in_cloud(own.cluster, own.cluster_id):
        return True
    if not members:
        return named["cluster"] == own.cluster and balancer["vip_subnet_id"] in own.ids(Kind.SUBNET)
    nodes = {(ip["subnet_id"], ip["ip_address"]) for port in own.of(Kind.PORT) for ip in port.data["fixed_ips"]}
    return members <= nodes


def _addresses(own: OwnedResources, balancer: Data) -> Iterator[CloudResource]:
    """Yields the floating IPs that Kubernetes created. One that the user supplied has another description."""
    for each in own.listing(Kind.FLOATING_IP):
        if each["port_id"] == balancer["vip_port_id"] and _ADDRESS.match(each["description"] or ""):
            yield CloudResource(Kind.FLOATING_IP, each["floating_ip_address"], each)


def cluster_of_group(group: Data) -> str | None:
    """Returns the cluster whose cloud controller created the security group for a Service, if one did."""
    described = _GROUP.fullmatch(group["description"] or "")
    return described["cluster"] if described else None


def balancer_groups(own: OwnedResources) -> list[CloudResource]:
    """Returns the security groups that the cloud controller put on the nodes' ports, one for each Service."""
    name, ports = stored.name_in_cloud(own.cluster, own.cluster_id), own.ids(Kind.PORT)

    def is_ours(group: Data) -> bool:
        described = cluster_of_group(group)
        users = {port["id"] for port in own.listing(Kind.PORT) if group["id"] in port["security_groups"]}
        return bool(described and users <= ports and (users or described == name))

    return [CloudResource(Kind.GROUP, group["name"], group) for group in own.listing(Kind.GROUP) if is_ours(group)]

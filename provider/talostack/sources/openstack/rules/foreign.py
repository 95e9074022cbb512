"""What others have built on a cluster: Kubernetes's load balancers, and strangers' ports.

The names are those that cloud-provider-openstack gives, in pkg/openstack/loadbalancer.go and pkg/ingress.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from talostack.sources.openstack.rules import tags
from talostack.sources.openstack.rules.ownership import CloudResource, Data, Kind, OwnedResources, is_neutrons, marks

_BALANCER = re.compile(r"kube_(?:service|ingress)_(?P<cluster>.+?)_[^_]+_[^_]+")
_ADDRESS = re.compile(r"Floating IP for Kubernetes (external service|ingress) ")
_GROUP = re.compile(r"Security Group for \S+ Service LoadBalancer in cluster (?P<cluster>.+)")


@dataclass
class ForeignResources:
    balancers: list[CloudResource] = field(default_factory=list)
    """Those that this cluster's Kubernetes made, each after the floating IP that it made for it."""
    blocking: list[CloudResource] = field(default_factory=list)
    """Of those, the ones that keep the network from going."""
    strangers: list[CloudResource] = field(default_factory=list)
    """Load balancers and ports that do so too, and are not known to be this cluster's."""

    @property
    def warnings(self) -> list[str]:
        return [f"The {each}, which Kubernetes made, stays behind." for each in self.balancers]

    def refusal(self, how_to_remove: str | None) -> str | None:
        """`how_to_remove` is None if the cluster's own are about to be removed."""
        lines = []
        if self.blocking and how_to_remove:
            lines += ["Kubernetes made load balancers that would keep the network from going:"]
            lines += [*(f"  - {each}" for each in self.blocking), f"Delete their Services, or {how_to_remove}."]
        if self.strangers:
            lines += ["These would keep the network from going, or a security group, and may not be this cluster's:"]
            lines += [*(f"  - {each}" for each in self.strangers), "Delete or move them. A WorkerPool goes first."]
        return "\n".join([*lines, "The cluster is left as it is."]) if lines else None


def tenants(own: OwnedResources) -> ForeignResources:
    subnets, groups, servers, ours = map(own.ids, (Kind.SUBNET, Kind.GROUP, Kind.SERVER, Kind.PORT))
    others = [port for port in own.listing(Kind.PORT) if port["id"] not in ours and not is_neutrons(port)]
    found = ForeignResources()
    # Each load balancer has a port, so without one there is no need to ask Octavia.
    for data in own.listing(Kind.BALANCER) if others else ():
        if tags.id_tag(own.cluster_id) in marks(data):
            continue
        balancer, members = CloudResource(Kind.BALANCER, data["name"], data), _members(own, data)
        # An amphora has a port on each member's subnet, which only the cloud's operator can see.
        blocks = bool(subnets & {data["vip_subnet_id"], *(subnet for subnet, _ in members)})
        if _is_made_by(own, data, members):
            found.balancers += [*_addresses(own, data), balancer]
            found.blocking += [balancer] * blocks
        else:
            found.strangers += [balancer] * blocks
    fronts = {data["vip_port_id"] for data in own.listing(Kind.BALANCER)} if others else set()
    for port in others:
        holds = subnets & {ip["subnet_id"] for ip in port["fixed_ips"]} or groups & set(port["security_groups"])
        # Those of a load balancer go with it, and Nova deletes what it made for a server.
        follows = (
            port["id"] in fronts or port["device_id"] in servers or _serves_balancer(port, are_listed=bool(fronts))
        )
        if holds and not follows:
            found.strangers.append(CloudResource(Kind.PORT, port["name"] or port["fixed_ips"][0]["ip_address"], port))
    return found


def is_balancers(port: Data) -> bool:
    return bool(re.match(r"octavia-lb-|ovn-lb-", port["name"]))


def _serves_balancer(port: Data, *, are_listed: bool) -> bool:
    """If Octavia lists none, its port is all that shows a load balancer in the way."""
    is_monitors = any(port[key].startswith("ovn-lb-hm") for key in ("name", "device_owner"))
    return is_monitors or (are_listed and is_balancers(port))


def _members(own: OwnedResources, balancer: Data) -> set[tuple[str, str]]:
    """Each one's subnet and address."""
    pools = {pool["id"] for pool in balancer["pools"]}
    members = (each for each in own.listing(Kind.MEMBER) if each["pool_id"] in pools) if pools else ()
    return {(each["subnet_id"] or balancer["vip_subnet_id"], each["address"]) for each in members}


def _is_made_by(own: OwnedResources, balancer: Data, members: set[tuple[str, str]]) -> bool:
    """A controller that the user installed may call any cluster `kubernetes`, so then the members decide."""
    if not (named := _BALANCER.fullmatch(balancer["name"])):
        return False
    # Each Service that shares it adds a tag.
    sharers = {match["cluster"] for tag in balancer.get("tags") or () if (match := _BALANCER.fullmatch(tag))}
    if sharers - {named["cluster"]}:
        return False
    if named["cluster"] == tags.name_in_cloud(own.cluster, own.cluster_id):
        return True
    if not members:
        return named["cluster"] == own.cluster and balancer["vip_subnet_id"] in own.ids(Kind.SUBNET)
    nodes = {(ip["subnet_id"], ip["ip_address"]) for port in own.of(Kind.PORT) for ip in port.data["fixed_ips"]}
    return members <= nodes


def _addresses(own: OwnedResources, balancer: Data) -> Iterator[CloudResource]:
    """One that the user gave to the Service has another description, and stays."""
    for each in own.listing(Kind.FLOATING_IP):
        if each["port_id"] == balancer["vip_port_id"] and _ADDRESS.match(each["description"] or ""):
            yield CloudResource(Kind.FLOATING_IP, each["floating_ip_address"], each)


def cluster_of_group(group: Data) -> str | None:
    """The cluster whose cloud controller made it for a Service, if one did."""
    described = _GROUP.fullmatch(group["description"] or "")
    return described["cluster"] if described else None


def balancer_groups(own: OwnedResources) -> list[CloudResource]:
    """The controller puts one on the nodes' ports for each Service."""
    name, ports = tags.name_in_cloud(own.cluster, own.cluster_id), own.ids(Kind.PORT)

    def is_ours(group: Data) -> bool:
        described = cluster_of_group(group)
        users = {port["id"] for port in own.listing(Kind.PORT) if group["id"] in port["security_groups"]}
        return bool(described and users <= ports and (users or described == name))

    return [CloudResource(Kind.GROUP, group["name"], group) for group in own.listing(Kind.GROUP) if is_ours(group)]

"""Decides which of a project's resources belong to a cluster: those with its id, and those attached to them."""

import enum
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from talostack.sources.openstack import stored
from talostack.spec.addresses import is_ipv6
from talostack.spec.documents import dig

Data = dict[str, Any]


class Kind(enum.StrEnum):
    """The kinds of resource, by the provider's names, in an order in which they can be removed."""

    SERVER = "Instance"
    MEMBER = "Member"
    MONITOR = "Monitor"
    POOL = "Pool"
    LISTENER = "Listener"
    FLOATING_IP = "FloatingIp"
    BALANCER = "LoadBalancer"
    PORT = "Port"
    VOLUME = "Volume"
    INTERFACE = "RouterInterface"
    ROUTER = "Router"
    SUBNET = "Subnet"
    NETWORK = "Network"
    RULE = "SecGroupRule"
    GROUP = "SecGroup"
    SERVER_GROUP = "ServerGroup"
    IMAGE = "Image"

    @classmethod
    def of(cls, token: str) -> "Kind | None":
        name = token.rpartition(":")[2] if token.startswith("openstack:") else None
        return next((kind for kind in cls if kind == name), None)


Listing = Callable[[Kind], list[Data]]
"""Lists the project's resources of a kind, as the API describes them."""

BALANCER_KINDS = (Kind.BALANCER, Kind.LISTENER, Kind.POOL, Kind.MONITOR, Kind.MEMBER)
_UNNAMED = (Kind.MEMBER, Kind.FLOATING_IP, Kind.INTERFACE, Kind.RULE)
# These kinds are never retained, and no user creates one with the cluster's id.
_NEVER_KEPT = (Kind.SERVER, Kind.BALANCER, Kind.PORT, Kind.ROUTER, Kind.SUBNET, Kind.NETWORK, Kind.GROUP)


@dataclass(frozen=True)
class CloudResource:
    kind: Kind
    key: str
    """Its name in the cloud, or its child's name for a kind whose cloud names are not unique."""
    data: Data = field(repr=False)

    @property
    def id(self) -> str:
        return str(self.data["id"])

    def __str__(self) -> str:
        return f"{self.kind} {self.key} ({self.id})"


def key_of(kind: Kind, child: str, inputs: Mapping[str, Any]) -> str:
    return child if kind in _UNNAMED else str(inputs.get("name"))


def marks(data: Data) -> set[str]:
    """Returns a resource's tags and the words of its description.

    Neutron takes tags in a second call, which a killed run may not have sent. So the description has the id too.
    """
    return {*(data.get("tags") or ()), *(data.get("description") or "").split()}


def _created(data: Data) -> str:
    """Returns the creation time to the second, because each service has its own format for the rest."""
    return str(data.get("created_at") or data.get("created") or "")[:19]


@dataclass(frozen=True)
class OwnedResources:
    listing: Listing
    cluster: str
    cluster_id: str
    stack_tags: list[str]
    """The cluster's stack tags."""
    _found: dict[Kind, list[CloudResource]] = field(default_factory=dict)

    def of(self, kind: Kind) -> list[CloudResource]:
        if kind not in self._found:
            self._found[kind] = [CloudResource(kind, key, data) for key, data in self._keyed(kind)]
        return self._found[kind]

    def ids(self, kind: Kind) -> set[str]:
        return {resource.id for resource in self.of(kind)}

    def find(self, kind: Kind, key: str) -> CloudResource | None:
        """Returns the resource with that key. Among a killed run's duplicates, it prefers the used, then the newest."""
        found = [resource for resource in self.of(kind) if resource.key == key]
        if len(found) > 1:
            found.sort(key=lambda resource: (self.is_used(resource), _created(resource.data)))
        return found[-1] if found else None

    def _keyed(self, kind: Kind) -> Iterator[tuple[str, Data]]:
        match kind:
            case Kind.FLOATING_IP:
                for each in self._marked(kind):
                    yield f"{(each['description'] or '').partition(' ')[0]}-ip", each
            case Kind.INTERFACE:
                subnets = self.ids(Kind.SUBNET)
                for port in filter(is_interface, self.listing(Kind.PORT)):
                    if own := [ip["ip_address"] for ip in port["fixed_ips"] if ip["subnet_id"] in subnets]:
                        yield stored.interface_child(self.cluster, is_ipv6=all(map(is_ipv6, own))), port
            case Kind.RULE:
                rules = (rule for group in self._marked(Kind.GROUP) for rule in group["security_group_rules"])
                yield from ((self._rule_name(rule), rule) for rule in rules if rule["direction"] == "ingress")
            case Kind.MEMBER:
                pools = self.ids(Kind.POOL)
                members = (each for each in self.listing(kind) if each["pool_id"] in pools) if pools else ()
                yield from ((f"{each['name']}-member-{each['protocol_port']}", each) for each in members)
            case _:
                yield from ((each["name"], each) for each in self._own(kind))

    def _own(self, kind: Kind) -> list[Data]:
        match kind:
            case Kind.LISTENER | Kind.MONITOR:
                link, parent = ("pools", Kind.POOL) if kind is Kind.MONITOR else ("loadbalancers", Kind.BALANCER)
                found = self.listing(kind) if (parents := self.ids(parent)) else []
                return [each for each in found if parents & {one["id"] for one in each[link]}]
            case Kind.SERVER_GROUP:
                return self._server_groups()
            case Kind.VOLUME:
                return self._volumes()
            case Kind.IMAGE:
                return [each for each in self.listing(kind) if stored.uploader_tag(self.cluster_id) in each["tags"]]
        return self._marked(kind)

    def _marked(self, kind: Kind) -> list[Data]:
        return [each for each in self.listing(kind) if stored.id_tag(self.cluster_id) in marks(each)]

    def _rule_name(self, rule: Data) -> str:
        if rule.get("remote_group_id") == rule["security_group_id"] and not rule["protocol"]:
            is_second = rule.get("ethertype") == "IPv6"
            return stored.ipv6_nodes_rule_name(self.cluster) if is_second else stored.rule_name(self.cluster)
        plain = rule["protocol"] in (None, "tcp") and rule["port_range_min"] == rule["port_range_max"]
        if not (plain and rule.get("remote_ip_prefix")):
            return f"{self.cluster}-rule"
        return stored.rule_name(self.cluster, rule["remote_ip_prefix"], rule["port_range_min"])

    def _server_groups(self) -> list[Data]:
        """Returns the groups that hold the cluster's servers.

        An empty group is known only by its name, so it counts only if no other stack has a cluster of that name.
        """
        servers, others = self.ids(Kind.SERVER), stored.tag("cluster", self.cluster)
        ours = self.ids(Kind.GROUP)
        has_duplicate = any(others in marks(each) and each["id"] not in ours for each in self.listing(Kind.GROUP))
        pattern = rf"{re.escape(self.cluster)}-.+-(soft|hard)"
        return [
            each
            for each in self.listing(Kind.SERVER_GROUP)
            if re.fullmatch(pattern, each["name"])
            and (servers & set(each["members"]) or not (each["members"] or has_duplicate))
        ]

    def _volumes(self) -> list[Data]:
        """Returns the data volumes, which carry no cluster id. An older one is an earlier cluster's."""
        desired, servers = stored.volume_metadata(self.stack_tags).items(), self.ids(Kind.SERVER)
        created = min((_created(group.data) for group in self.of(Kind.GROUP)), default=None)

        def is_ours(volume: Data) -> bool:
            users = {each["server_id"] for each in volume["attachments"]}
            return bool(users & servers) if users else created is not None and _created(volume) >= created

        return [each for each in self.listing(Kind.VOLUME) if desired <= each["metadata"].items() and is_ours(each)]

    def is_used(self, resource: CloudResource) -> bool:
        """Returns whether anything was built on the resource. Nothing is until the state records it."""
        data = resource.data
        match resource.kind:
            case Kind.PORT:
                own = {ip["ip_address"] for ip in data["fixed_ips"]}
                pairs = (pair for port in self._marked(Kind.PORT) for pair in port.get("allowed_address_pairs") or ())
                return bool(data["device_id"]) or any(pair["ip_address"] in own for pair in pairs)
            case Kind.NETWORK:
                return bool(data["subnets"])
            case Kind.SUBNET:
                ports = (port for port in self.listing(Kind.PORT) if is_interface(port) or not is_neutron_port(port))
                return any(ip["subnet_id"] == resource.id for port in ports for ip in port["fixed_ips"])
            case Kind.ROUTER:
                return any(is_interface(port) and port["device_id"] == resource.id for port in self.listing(Kind.PORT))
            case Kind.GROUP:
                return any(resource.id in port["security_groups"] for port in self.listing(Kind.PORT))
            case Kind.IMAGE:
                booted = any(dig(server, "image", "id") == resource.id for server in self.listing(Kind.SERVER))
                copies = (dig(volume, "volume_image_metadata", "image_id") for volume in self.listing(Kind.VOLUME))
                return data["status"] == "active" and (booted or resource.id in copies)
            case Kind.BALANCER:
                return bool(data["listeners"])
        return any(map(data.get, ("addresses", "port_id", "attachments", "members", "default_pool_id")))

    def lost(
        self, saved: Collection[str], pending: Collection[tuple[Kind, str]], kinds: Collection[Kind] = tuple(Kind)
    ) -> list[CloudResource]:
        """Returns the resources that the state lacks and that no option has retained.

        `saved` has the ids in the state, and `pending` the keys of what a killed run was creating.
        """

        def is_lost(resource: CloudResource) -> bool:
            match resource.kind:
                case Kind.VOLUME:
                    return stored.BLANK in resource.data["metadata"] and not self.is_used(resource)
                case Kind.FLOATING_IP if resource.data["port_id"]:
                    fronts = (balancer.data["vip_port_id"] for balancer in self.of(Kind.BALANCER))
                    return resource.data["port_id"] in self.ids(Kind.PORT) or resource.data["port_id"] in fronts
                case Kind.IMAGE if resource.data["status"] == "active":
                    return False  # It is kept for the whole project.
            return resource.kind in _NEVER_KEPT or (resource.kind, resource.key) in pending

        resources = (resource for kind in Kind if kind in kinds for resource in self.of(kind))
        return [resource for resource in resources if resource.id not in saved and is_lost(resource)]


def retained_volumes(listing: Listing, metadata: Mapping[str, str], declared: Collection[str]) -> list[CloudResource]:
    """Returns the volumes that no node uses. `declared` has the nodes' own, which are free during a rebuild."""

    def is_retained(volume: Data) -> bool:
        is_free = not volume["attachments"] and stored.BLANK not in volume["metadata"]
        return is_free and volume["id"] not in declared

    ours = (each for each in listing(Kind.VOLUME) if metadata.items() <= each["metadata"].items())
    return sorted((CloudResource(Kind.VOLUME, each["name"], each) for each in ours if is_retained(each)), key=str)


def is_interface(port: Data) -> bool:
    return bool(re.match(r"network:(router_interface|ha_router_replicated_interface)", port["device_owner"]))


def is_neutron_port(port: Data) -> bool:
    """Returns whether Neutron itself owns the port, and deletes it with its subnet or its router."""
    return bool(port["device_owner"].startswith("network:"))

"""Which of a project's resources are one cluster's: by its id, or through a relative that has the id."""

import enum
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from talostack.sources.openstack.rules import tags
from talostack.spec.documents import dig

Data = dict[str, Any]


class Kind(enum.StrEnum):
    """As the provider names them, in an order in which they can be removed."""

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
"""All of a kind that the project has, as its API describes them."""

BALANCER_KINDS = (Kind.BALANCER, Kind.LISTENER, Kind.POOL, Kind.MONITOR, Kind.MEMBER)
_UNNAMED = (Kind.MEMBER, Kind.FLOATING_IP, Kind.INTERFACE, Kind.RULE)
# No option of ours lets these outlive their place in the state, and no user adds one under our id.
_NEVER_KEPT = (Kind.SERVER, Kind.BALANCER, Kind.PORT, Kind.ROUTER, Kind.SUBNET, Kind.NETWORK, Kind.GROUP)


@dataclass(frozen=True)
class CloudResource:
    kind: Kind
    key: str
    """Its name in the cloud, or where that does not tell them apart, the name of its child."""
    data: Data = field(repr=False)

    @property
    def id(self) -> str:
        return str(self.data["id"])

    def __str__(self) -> str:
        return f"{self.kind} {self.key} ({self.id})"


def key_of(kind: Kind, child: str, inputs: Mapping[str, Any]) -> str:
    return child if kind in _UNNAMED else str(inputs.get("name"))


def marks(data: Data) -> set[str]:
    """Neutron takes tags in a second call, which a kill can prevent. So a description has the id too."""
    return {*(data.get("tags") or ()), *(data.get("description") or "").split()}


def _created(data: Data) -> str:
    """Each service writes the time in its own way after the seconds."""
    return str(data.get("created_at") or data.get("created") or "")[:19]


@dataclass(frozen=True)
class OwnedResources:
    listing: Listing
    cluster: str
    cluster_id: str
    place: list[str]
    """Its place tags."""
    _found: dict[Kind, list[CloudResource]] = field(default_factory=dict)

    def of(self, kind: Kind) -> list[CloudResource]:
        if kind not in self._found:
            self._found[kind] = [CloudResource(kind, key, data) for key, data in self._keyed(kind)]
        return self._found[kind]

    def ids(self, kind: Kind) -> set[str]:
        return {thing.id for thing in self.of(kind)}

    def find(self, kind: Kind, key: str) -> CloudResource | None:
        """Of several, the others are what a killed run left before it was repeated."""
        found = [thing for thing in self.of(kind) if thing.key == key]
        if len(found) > 1:
            found.sort(key=lambda thing: (self.is_used(thing), _created(thing.data)))
        return found[-1] if found else None

    def _keyed(self, kind: Kind) -> Iterator[tuple[str, Data]]:
        match kind:
            case Kind.FLOATING_IP:
                for each in self._marked(kind):
                    yield f"{(each['description'] or '').partition(' ')[0]}-ip", each
            case Kind.INTERFACE:
                subnets = self.ids(Kind.SUBNET)
                for port in self.listing(Kind.PORT):
                    if is_interface(port) and any(ip["subnet_id"] in subnets for ip in port["fixed_ips"]):
                        yield f"{self.cluster}-router-interface", port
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
            case Kind.LISTENER:
                return self._below(kind, "loadbalancers", Kind.BALANCER)
            case Kind.MONITOR:
                return self._below(kind, "pools", Kind.POOL)
            case Kind.SERVER_GROUP:
                return self._server_groups()
            case Kind.VOLUME:
                return self._volumes()
            case Kind.IMAGE:
                return [each for each in self.listing(kind) if tags.uploader_tag(self.cluster_id) in each["tags"]]
        return self._marked(kind)

    def _marked(self, kind: Kind) -> list[Data]:
        return [each for each in self.listing(kind) if tags.id_tag(self.cluster_id) in marks(each)]

    def _below(self, kind: Kind, link: str, parent: Kind) -> list[Data]:
        parents = self.ids(parent)
        return [each for each in self.listing(kind) if parents & {one["id"] for one in each[link]}] if parents else []

    def _rule_name(self, rule: Data) -> str:
        if rule.get("remote_group_id") == rule["security_group_id"] and not rule["protocol"]:
            return tags.rule_name(self.cluster)
        plain = rule["protocol"] in (None, "tcp") and rule["port_range_min"] == rule["port_range_max"]
        if not (plain and rule.get("remote_ip_prefix")):
            return f"{self.cluster}-rule"
        return tags.rule_name(self.cluster, rule["remote_ip_prefix"], rule["port_range_min"])

    def _server_groups(self) -> list[Data]:
        """An empty one goes by its name alone, which a cluster of the same name in another stack would share."""
        servers, others = self.ids(Kind.SERVER), tags.tag("cluster", self.cluster)
        ours = self.ids(Kind.GROUP)
        has_namesake = any(others in marks(each) and each["id"] not in ours for each in self.listing(Kind.GROUP))
        pattern = rf"{re.escape(self.cluster)}-.+-(soft|hard)"
        return [
            each
            for each in self.listing(Kind.SERVER_GROUP)
            if re.fullmatch(pattern, each["name"])
            and (servers & set(each["members"]) or not (each["members"] or has_namesake))
        ]

    def _volumes(self) -> list[Data]:
        """They have no id. An older one is of an earlier cluster in the same stack."""
        wanted, servers = tags.volume_metadata(self.place).items(), self.ids(Kind.SERVER)
        born = min((_created(group.data) for group in self.of(Kind.GROUP)), default=None)

        def is_ours(volume: Data) -> bool:
            users = {each["server_id"] for each in volume["attachments"]}
            return bool(users & servers) if users else born is not None and _created(volume) >= born

        return [each for each in self.listing(Kind.VOLUME) if wanted <= each["metadata"].items() and is_ours(each)]

    def is_used(self, thing: CloudResource) -> bool:
        """Whether anything was built on it, which nothing is until the state has it."""
        data = thing.data
        match thing.kind:
            case Kind.PORT:
                own = {ip["ip_address"] for ip in data["fixed_ips"]}
                pairs = (pair for port in self._marked(Kind.PORT) for pair in port.get("allowed_address_pairs") or ())
                return bool(data["device_id"]) or any(pair["ip_address"] in own for pair in pairs)
            case Kind.NETWORK:
                return bool(data["subnets"])
            case Kind.SUBNET:
                ports = (port for port in self.listing(Kind.PORT) if is_interface(port) or not is_neutrons(port))
                return any(ip["subnet_id"] == thing.id for port in ports for ip in port["fixed_ips"])
            case Kind.ROUTER:
                return any(is_interface(port) and port["device_id"] == thing.id for port in self.listing(Kind.PORT))
            case Kind.GROUP:
                return any(thing.id in port["security_groups"] for port in self.listing(Kind.PORT))
            case Kind.IMAGE:
                booted = any(dig(server, "image", "id") == thing.id for server in self.listing(Kind.SERVER))
                copies = (dig(volume, "volume_image_metadata", "image_id") for volume in self.listing(Kind.VOLUME))
                return data["status"] == "active" and (booted or thing.id in copies)
            case Kind.BALANCER:
                return bool(data["listeners"])
        return any(map(data.get, ("addresses", "port_id", "attachments", "members", "default_pool_id")))

    def lost(
        self, saved: Collection[str], pending: Collection[tuple[Kind, str]], kinds: Collection[Kind] = tuple(Kind)
    ) -> list[CloudResource]:
        """`saved` has the ids in the state, and `pending` the keys of what was being made when a run was killed."""

        def is_lost(thing: CloudResource) -> bool:
            match thing.kind:
                case Kind.VOLUME:
                    return tags.BLANK in thing.data["metadata"] and not self.is_used(thing)
                case Kind.FLOATING_IP if thing.data["port_id"]:
                    fronts = (balancer.data["vip_port_id"] for balancer in self.of(Kind.BALANCER))
                    return thing.data["port_id"] in self.ids(Kind.PORT) or thing.data["port_id"] in fronts
                case Kind.IMAGE if thing.data["status"] == "active":
                    return False  # It is kept for the whole project.
            return thing.kind in _NEVER_KEPT or (thing.kind, thing.key) in pending

        things = (thing for kind in Kind if kind in kinds for thing in self.of(kind))
        return [thing for thing in things if thing.id not in saved and is_lost(thing)]


def retained_volumes(listing: Listing, metadata: Mapping[str, str], declared: Collection[str]) -> list[CloudResource]:
    """`declared` has the ids of the nodes' own, which are free too while a node is rebuilt."""

    def is_retained(volume: Data) -> bool:
        is_free = not volume["attachments"] and tags.BLANK not in volume["metadata"]
        return is_free and volume["id"] not in declared

    ours = (each for each in listing(Kind.VOLUME) if metadata.items() <= each["metadata"].items())
    return sorted((CloudResource(Kind.VOLUME, each["name"], each) for each in ours if is_retained(each)), key=str)


def is_interface(port: Data) -> bool:
    return bool(re.match(r"network:(router_interface|ha_router_replicated_interface)", port["device_owner"]))


def is_neutrons(port: Data) -> bool:
    """It goes with its subnet or its router."""
    return bool(port["device_owner"].startswith("network:"))

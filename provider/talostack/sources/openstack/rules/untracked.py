"""What has a cluster's id in the cloud and is not in its state, as a destroy and a sweep see it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from talostack.sources.openstack.rules.ownership import CloudResource, Kind, OwnedResources, key_of

if TYPE_CHECKING:
    from talostack.sources.openstack.rules.servers import NovaServer

CONSENT = "TALOSTACK_DESTROY_STRAYS"
_NAMESAKES = "Delete neither before you have read 'Two servers with one name' in docs/how-to/destroy.md."

Entry = tuple[str, str, str | None, Mapping[str, Any]]
"""A resource in a state: its name, its type, its id and its inputs."""


@dataclass(frozen=True)
class Recorded:
    """What a state knows of the cloud."""

    ids: frozenset[str]
    servers: frozenset[str]
    """Their names."""
    begun: frozenset[tuple[Kind, str]]
    """The keys of what was being made when a run was killed."""
    is_repaired: bool = False
    """If so, its last run may have made anything."""

    @classmethod
    def of(cls, resources: Sequence[Entry], pending: Sequence[Entry], *, is_repaired: bool = False) -> "Recorded":
        def keys(entries: Sequence[Entry]) -> frozenset[tuple[Kind, str]]:
            kinds = ((Kind.of(token), name, inputs) for name, token, _, inputs in entries)
            return frozenset((kind, key_of(kind, name, inputs)) for kind, name, inputs in kinds if kind)

        servers = frozenset(key for kind, key in keys(resources) if kind is Kind.SERVER)
        return cls(frozenset(id_ for _, _, id_, _ in resources if id_), servers, keys(pending), is_repaired)


def is_empty(server: CloudResource) -> bool:
    """Nova failed to build it, or has deleted it and still lists it."""
    status = server.data.get("status")
    return status == "DELETED" or (status == "ERROR" and server.data.get("OS-SRV-USG:launched_at", "") is None)


def is_of_a_killed_run(own: OwnedResources, saved: Recorded, server: CloudResource) -> bool:
    """Whether a run of this very state made it. Such a run saved the server's port first."""
    if saved.is_repaired or (Kind.SERVER, server.key) in saved.begun:
        return True
    ports = (port for port in own.of(Kind.PORT) if port.data["device_id"] == server.id)
    return server.key not in saved.servers and any(port.id in saved.ids for port in ports)


def to_destroy(
    own: OwnedResources, saved: Recorded, supplied: Collection[str] | None, kinds: Collection[Kind] = tuple(Kind)
) -> list[CloudResource]:
    """In an order in which they can be removed.

    `supplied` has the floating IPs that the declaration names, which outlive the cluster. None if that is not known.
    """
    lost = {each.id for each in own.lost(saved.ids, saved.begun, kinds)}
    shared = {f"{own.cluster}-{purpose}-ip" for purpose in ("api", "ingress")}

    def goes(thing: CloudResource) -> bool:
        match thing.kind:
            case Kind.INTERFACE:
                return thing.id in lost or not _is_a_strangers(own, saved, thing)
            case Kind.SERVER_GROUP:
                return thing.id in lost or bool(thing.data["members"])
            case Kind.FLOATING_IP if thing.key in shared and (thing.kind, thing.key) not in saved.begun:
                return thing.id in lost and supplied is not None and thing.data["floating_ip_address"] not in supplied
        return thing.id in lost

    return [each for kind in Kind if kind in kinds for each in own.of(kind) if each.id not in saved.ids and goes(each)]


def _is_a_strangers(own: OwnedResources, saved: Recorded, interface: CloudResource) -> bool:
    """An interface has no id of ours, and someone may have put a router of their own on the subnet."""
    on_saved_subnet = any(ip["subnet_id"] in saved.ids for ip in interface.data["fixed_ips"])
    return on_saved_subnet and interface.data["device_id"] not in own.ids(Kind.ROUTER)


def strange_routers(own: OwnedResources, saved: Recorded) -> str | None:
    """A refusal, if any would keep the subnet from going."""
    unknown = (each for each in own.of(Kind.INTERFACE) if each.id not in saved.ids)
    found = [each for each in unknown if (each.kind, each.key) not in saved.begun and _is_a_strangers(own, saved, each)]
    lines = [f"  openstack router remove port {each.data['device_id']} {each.id}" for each in found]
    head = "A router that the state does not know would keep the network from going. Nothing was changed. Take it off:"
    return "\n".join([head, *lines]) if found else None


def destroy_refusal(
    own: OwnedResources, saved: Recorded, doomed: Iterable[CloudResource], consent: str, *, takes_killed_runs: bool
) -> str | None:
    """`consent` is the value of CONSENT. With `takes_killed_runs`, the user is about to confirm a list of those."""
    servers = [each for each in doomed if each.kind is Kind.SERVER and not is_empty(each)]
    later = [each for each in servers if not is_of_a_killed_run(own, saved, each)]
    asked = later if takes_killed_runs else servers
    if {each.key for each in asked} <= {name.strip() for name in consent.split(",")}:
        return None
    override = f"To destroy them with the rest, set {CONSENT}={','.join(sorted({each.key for each in asked}))}."
    if later:
        head = f"This state is older than the cluster. The cloud has servers of {own.cluster} that the state lacks:"
        tail = (
            "Another copy of the state made them, or a refresh with another project's credential dropped them. "
            "Nothing was changed. Use the latest state, or bring this one up to date with `talostack recover`. "
        )
    else:
        head, tail = f"An interrupted run left servers of {own.cluster} outside the state:", "Nothing was changed. "
    return "\n".join([head, *(f"  - {each}" for each in asked), tail + override])


def sweep_refusal(kept: Sequence[CloudResource], outside: Collection[CloudResource], saved: Recorded) -> str:
    """`outside` are those that the cluster has neither as a Node nor in etcd."""

    def line(server: CloudResource) -> str:
        if server in outside:
            return f"{server} has left the cluster. If its disk may go, run `openstack server delete {server.id}`."
        twin = f", and has the name of one that the state has. {_NAMESAKES}" if server.key in saved.servers else "."
        return f"{server} may be serving{twin}"

    return "\n".join(
        [
            "The state knows nothing of these servers, so it may be an old copy:",
            *(f"  - {line(each)}" for each in kept),
            "Nothing is removed. Use the latest state, or bring this one up to date with `talostack recover`.",
        ]
    )


def namesakes(servers: Iterable["NovaServer"], saved: Collection[str]) -> Iterator[str]:
    """A finding for each name that several of a cluster's servers have. `saved` has the ids in the state."""
    by_name = defaultdict(list)
    for each in servers:
        if each.status != "DELETED" and not each.failed_to_build:
            by_name[each.name].append(each.id)
    for name, ids in sorted(by_name.items()):
        if len(ids) > 1:
            listed = " and ".join(f"{each} ({'in' if each in saved else 'not in'} this state)" for each in sorted(ids))
            yield f"{len(ids)} servers have the name {name}, and act as one Node: {listed}. {_NAMESAKES}"

"""Decides what a destroy, a sweep and a repair do with resources that have a cluster's id and are not in its state."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from talostack.project.state import Resource, Snapshot
from talostack.sources.openstack.rules.ownership import CloudResource, Kind, OwnedResources, key_of

if TYPE_CHECKING:
    from talostack.sources.openstack.rules.servers import NovaServer

CONSENT = "TALOSTACK_DESTROY_STRAYS"
_DUPLICATES_HINT = "Delete neither before you have read 'Two servers with one name' in docs/how-to/destroy.md."


@dataclass(frozen=True)
class Recorded:
    """What a state records of the cloud."""

    ids: frozenset[str]
    servers: frozenset[str]
    """The servers' names."""
    pending: frozenset[tuple[Kind, str]]
    """The keys of what a killed run was creating."""
    is_repaired: bool = False
    """Whether the state was repaired. If so, its last run may have created anything."""

    @classmethod
    def of(cls, saved: Snapshot, *, is_repaired: bool = False) -> "Recorded":
        def keys(resources: Sequence[Resource]) -> frozenset[tuple[Kind, str]]:
            return frozenset((kind, key_of(kind, r.name, r.inputs)) for r in resources if (kind := Kind.of(r.type)))

        servers = frozenset(key for kind, key in keys(saved.resources) if kind is Kind.SERVER)
        return cls(frozenset(each.id for each in saved.resources if each.id), servers, keys(saved.pending), is_repaired)


def is_empty(server: CloudResource) -> bool:
    """Returns whether Nova failed to build the server, or has deleted it and still lists it."""
    status = server.data.get("status")
    return status == "DELETED" or (status == "ERROR" and server.data.get("OS-SRV-USG:launched_at", "") is None)


def is_from_interrupted_run(own: OwnedResources, saved: Recorded, server: CloudResource) -> bool:
    """Returns whether a run on this same state created the server. Such a run saved the server's port first."""
    if saved.is_repaired or (Kind.SERVER, server.key) in saved.pending:
        return True
    ports = (port for port in own.of(Kind.PORT) if port.data["device_id"] == server.id)
    return server.key not in saved.servers and any(port.id in saved.ids for port in ports)


def to_destroy(
    own: OwnedResources, saved: Recorded, supplied: Collection[str] | None, kinds: Collection[Kind] = tuple(Kind)
) -> list[CloudResource]:
    """Returns the untracked resources that a destroy removes, in the order of their removal.

    `supplied` has the floating IPs that the declaration names, which outlive the cluster. It is None if unknown.
    """
    lost = {each.id for each in own.lost(saved.ids, saved.pending, kinds)}
    shared = {f"{own.cluster}-{purpose}-ip" for purpose in ("api", "ingress")}

    def goes(resource: CloudResource) -> bool:
        match resource.kind:
            case Kind.INTERFACE:
                return resource.id in lost or not _is_foreign(own, saved, resource)
            case Kind.SERVER_GROUP:
                return resource.id in lost or bool(resource.data["members"])
            case Kind.FLOATING_IP if resource.key in shared and (resource.kind, resource.key) not in saved.pending:
                return (
                    resource.id in lost
                    and supplied is not None
                    and resource.data["floating_ip_address"] not in supplied
                )
        return resource.id in lost

    return [each for kind in Kind if kind in kinds for each in own.of(kind) if each.id not in saved.ids and goes(each)]


def _is_foreign(own: OwnedResources, saved: Recorded, interface: CloudResource) -> bool:
    """Returns whether someone put their own router on the subnet. An interface carries no cluster id."""
    on_saved_subnet = any(ip["subnet_id"] in saved.ids for ip in interface.data["fixed_ips"])
    return on_saved_subnet and interface.data["device_id"] not in own.ids(Kind.ROUTER)


def foreign_routers_refusal(own: OwnedResources, saved: Recorded) -> str | None:
    """Returns a refusal if an unknown router would block the subnet's deletion."""
    unknown = (each for each in own.of(Kind.INTERFACE) if each.id not in saved.ids)
    found = [each for each in unknown if (each.kind, each.key) not in saved.pending and _is_foreign(own, saved, each)]
    lines = [f"  openstack router remove port {each.data['device_id']} {each.id}" for each in found]
    head = "A router that the state does not know would keep the network from going. Nothing was changed. Take it off:"
    return "\n".join([head, *lines]) if found else None


def destroy_refusal(
    own: OwnedResources, saved: Recorded, to_remove: Iterable[CloudResource], consent: str, *, takes_killed_runs: bool
) -> str | None:
    """Returns a refusal if a destroy would delete untracked servers without consent.

    `consent` is the value of CONSENT. With `takes_killed_runs`, the user is about to confirm a list of the servers that
    interrupted runs left.
    """
    servers = [each for each in to_remove if each.kind is Kind.SERVER and not is_empty(each)]
    later = [each for each in servers if not is_from_interrupted_run(own, saved, each)]
    asked = later if takes_killed_runs else servers
    if {each.key for each in asked} <= {name.strip() for name in consent.split(",")}:
        return None
    override = f"To destroy them with the rest, set {CONSENT}={','.join(sorted({each.key for each in asked}))}."
    if later:
        head = f"This state is older than the cluster. The cloud has servers of {own.cluster} that the state lacks:"
        tail = (
            "Another copy of the state created them, or a refresh with another project's credential dropped them. "
            "Nothing was changed. Use the latest state, or bring this one up to date with `talostack recover`. "
        )
    else:
        head, tail = f"An interrupted run left servers of {own.cluster} outside the state:", "Nothing was changed. "
    return "\n".join([head, *(f"  - {each}" for each in asked), tail + override])


def sweep_refusal(kept: Sequence[CloudResource], outside: Collection[CloudResource], saved: Recorded) -> str:
    """Returns the refusal for servers that may have served. `outside` are neither Nodes nor members of etcd."""

    def line(server: CloudResource) -> str:
        if server in outside:
            return f"{server} has left the cluster. If its disk may go, run `openstack server delete {server.id}`."
        duplicate = (
            f", and has the name of one that the state has. {_DUPLICATES_HINT}" if server.key in saved.servers else "."
        )
        return f"{server} may be serving{duplicate}"

    return "\n".join(
        [
            "The state knows nothing of these servers, so it may be an old copy:",
            *(f"  - {line(each)}" for each in kept),
            "Nothing is removed. Use the latest state, or bring this one up to date with `talostack recover`.",
        ]
    )


def duplicate_names(servers: Iterable["NovaServer"], saved: Collection[str]) -> Iterator[str]:
    """Reports each name that several of a cluster's servers have. `saved` has the ids in the state."""
    by_name = defaultdict(list)
    for each in servers:
        if each.status != "DELETED" and not each.failed_to_build:
            by_name[each.name].append(each.id)
    for name, ids in sorted(by_name.items()):
        if len(ids) > 1:
            listed = " and ".join(f"{each} ({'in' if each in saved else 'not in'} this state)" for each in sorted(ids))
            yield f"{len(ids)} servers have the name {name}, and act as one Node: {listed}. {_DUPLICATES_HINT}"


@dataclass(frozen=True)
class Leaks:
    """What a killed run left in the cloud."""

    idle: list[CloudResource]
    """Nothing was ever built on these or stored in them, so they are removed without asking."""
    in_use: list[CloudResource]
    later: list[CloudResource]
    """Servers that no run on this state was creating. They show that the state is an old copy."""

    @property
    def every(self) -> list[CloudResource]:
        """All that can be removed, in the order of removal."""
        return sorted([*self.idle, *self.in_use], key=lambda resource: list(Kind).index(resource.kind))


def leaks(own: OwnedResources, lost: Sequence[CloudResource], pending: Collection[tuple[Kind, str]]) -> Leaks:
    """Sorts what the state lacks (`lost`) by whether the killed run was creating it (`pending`), and by its use.

    It never offers a server for removal: that may have joined, and only an update removes a node safely.
    """
    resources = [each for each in lost if each.kind is not Kind.SERVER and (each.kind, each.key) in pending]
    in_use = [each for each in resources if _is_in_use(own, each)]
    ports = {each.key for each in lost if each.kind is Kind.PORT and own.is_used(each)}
    servers = (each for each in lost if each.kind is Kind.SERVER)
    later = [each for each in servers if (each.kind, each.key) not in pending or each.key in ports]
    return Leaks([each for each in resources if each not in in_use], in_use, later)


def _is_in_use(own: OwnedResources, resource: CloudResource) -> bool:
    if resource.kind is not Kind.FLOATING_IP:
        return own.is_used(resource)
    # A floating IP is created for its port, so only a server on that port shows that it is used.
    ports = (port.data for port in own.of(Kind.PORT) if port.id == resource.data["port_id"])
    return any(port["device_owner"].startswith("compute:") for port in ports)

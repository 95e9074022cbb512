"""What a killed run left in the cloud, and which of it may go without a question."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from talostack.sources.openstack.rules.ownership import CloudResource, Kind, OwnedResources


@dataclass(frozen=True)
class Leaks:
    idle: list[CloudResource]
    """Nothing was ever built on them or stored in them."""
    in_use: list[CloudResource]
    later: list[CloudResource]
    """Servers that no run of this state was making. They show that the state is an old one."""

    @property
    def every(self) -> list[CloudResource]:
        """In an order in which they can be removed."""
        return sorted([*self.idle, *self.in_use], key=lambda thing: list(Kind).index(thing.kind))


def leaks(own: OwnedResources, lost: Sequence[CloudResource], begun: Collection[tuple[Kind, str]]) -> Leaks:
    """`lost` is what the state lacks, and `begun` has the keys of what the run was making.

    A server is never among them: it may have joined, and only an update takes a node out safely.
    """
    things = [each for each in lost if each.kind is not Kind.SERVER and (each.kind, each.key) in begun]
    in_use = [each for each in things if _is_in_use(own, each)]
    ports = {each.key for each in lost if each.kind is Kind.PORT and own.is_used(each)}
    servers = (each for each in lost if each.kind is Kind.SERVER)
    later = [each for each in servers if (each.kind, each.key) not in begun or each.key in ports]
    return Leaks([each for each in things if each not in in_use], in_use, later)


def _is_in_use(own: OwnedResources, thing: CloudResource) -> bool:
    if thing.kind is not Kind.FLOATING_IP:
        return own.is_used(thing)
    # It is made for its port, so having one tells nothing.
    ports = (port.data for port in own.of(Kind.PORT) if port.id == thing.data["port_id"])
    return any(port["device_owner"].startswith("compute:") for port in ports)

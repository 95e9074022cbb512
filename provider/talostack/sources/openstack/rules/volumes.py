"""Data volumes: the changes that Cinder cannot make, and the volumes that are no longer declared."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from talostack.plan.losses import DATA_VOLUME, Loss, declared_loss
from talostack.sources.openstack.stored import RETAINED, volume_child, volume_name
from talostack.spec.cluster import pool_path
from talostack.spec.nodes import Node
from talostack.spec.problems import Problem
from talostack.spec.sources.openstack import DISPOSABLE_VOLUME
from talostack.spec.spares import has_spare_name


@dataclass(frozen=True)
class Volume:
    name: str
    size_gb: int
    type: str
    zone: str
    attached: bool
    id: str = ""

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> "Volume":
        attached = bool(data["attachments"])
        return cls(data["name"], data["size"], data["volume_type"], data["availability_zone"], attached, data["id"])


@dataclass(frozen=True)
class SavedVolume:
    """A volume as the state records it."""

    child: str
    id: str
    name: str
    size_gb: int
    description: str = ""
    attachment: str | None = None
    """The name of the attachment's child."""
    server: str | None = None

    @property
    def is_disposable(self) -> bool:
        return self.description == DISPOSABLE_VOLUME

    @property
    def is_retained(self) -> bool:
        return self.description == RETAINED


def spare(
    node: Node, saved: Iterable[SavedVolume], server: str, attached: Collection[str] | None
) -> dict[str, SavedVolume]:
    """Returns the server's volumes that are no longer declared, by key. `attached` is None if Nova does not list it."""
    own = {each.child.removeprefix(volume_child(node.name, "")): each for each in saved if each.server == server}
    unwanted = {key: own[key] for key in sorted(own) if key not in node.pool.data_volumes}
    return {key: each for key, each in unwanted.items() if attached is None or each.id in attached}


def missing(node: Node, saved: Iterable[SavedVolume], server: str, attached: Collection[str]) -> tuple[str, ...]:
    """Returns the keys of the volumes that are attached to the server in the state, but not in the cloud."""
    absent = {each.child for each in saved if each.server == server and each.id not in attached}
    return tuple(key for key in sorted(node.pool.data_volumes) if volume_child(node.name, key) in absent)


def refused_changes(
    node: Node,
    volumes: Collection[Volume],
    type_names: Mapping[str, str],
    moves_to: str | None,
    saved: Mapping[str, SavedVolume],
) -> Iterator[Problem]:
    """Refuses to shrink a volume, to change its type, or to move its node to another zone.

    `type_names` goes by name and by id. `moves_to` is the Cinder zone of the node's next server. `saved` goes by child:
    a free volume that it lacks is the user's, whatever its name.
    """
    by_id, attached = {each.id: each for each in volumes}, {each.name: each for each in volumes if each.attached}
    for key, desired in node.pool.data_volumes.items():
        known = saved.get(volume_child(node.name, key))
        if not (have := by_id.get(known.id) if known else attached.get(volume_name(node.name, key))):
            continue
        path, alternative = (*pool_path(node.pool_name), "dataVolumes", key), "or add a volume under another name"
        if known and known.is_retained:
            alternative = "add a volume under another name, or delete the retained one with `talostack sweep --volumes`"
        if desired.size_gb < have.size_gb:
            cause = f"{have.name} has {have.size_gb} GiB, and a volume cannot shrink"
            yield Problem((*path, "sizeGb"), cause, f"Give at least {have.size_gb}, {alternative}")
        if type_names.get(desired.type or "", have.type) != have.type:
            cause = f"{have.name} is of the type {have.type}"
            yield Problem((*path, "type"), cause, f"Change it first with `openstack volume set --type`, {alternative}")
        if moves_to not in (None, have.zone):
            cause = f"{node.name} would move to {moves_to}, and its volume {have.name} is in {have.zone}"
            fix = "List its zone again, or retire the node in nodeOverrides to get one with new volumes"
            yield Problem((*pool_path(node.pool_name), "zones"), cause, fix)


def taken_elsewhere(
    node: Node, volumes: Collection[Volume], saved: Mapping[str, SavedVolume], own: Collection[str]
) -> Iterator[Problem]:
    """Refuses a retained volume that is declared again while another server has it. `own` are the node's volumes."""
    in_use = {each.id for each in volumes if each.attached} - set(own)
    for key in node.pool.data_volumes:
        if (known := saved.get(volume_child(node.name, key))) and known.is_retained and known.id in in_use:
            path = (*pool_path(node.pool_name), "dataVolumes", key)
            cause = f"the retained volume {known.name} is attached to another server"
            yield Problem(path, cause, "Detach it there, or add a volume under another name")


def losses(nodes: Iterable[Node], saved: Iterable[SavedVolume]) -> Iterator[Loss]:
    """Yields the volumes that the declaration deletes. One that waits for a hold counts: it goes if its server does."""
    declared = {volume_child(node.name, key) for node in nodes for key in node.pool.data_volumes}
    for each in sorted(saved, key=lambda each: each.name):
        node = each.child.rpartition(volume_child("", ""))[0]
        # A spare's volumes go with it. Its removal is checked for the claims that have their data there.
        if each.is_disposable and each.child not in declared and not has_spare_name(node):
            yield declared_loss([node], DATA_VOLUME + each.name, f"delete the volume {each.name}")

"""The state of a cluster as one probe observed it."""

import dataclasses
import enum
from collections.abc import Iterable
from dataclasses import dataclass, field

from talostack.machineconfig import labels as label_keys
from talostack.machineconfig.boot import Boot
from talostack.machineconfig.config import MachineConfig, node_name_of
from talostack.plan.canary_record import Canaries
from talostack.plan.repairs import RepairRecord
from talostack.plan.role_bindings import Rbac
from talostack.plan.stored import Record
from talostack.spec import versions


@dataclass(frozen=True)
class KubeNode:
    name: str
    address: str | None = None
    control_plane: bool = False
    ready: bool | None = True
    """None when its kubelet has stopped reporting."""
    not_ready_because: str = ""
    unschedulable: bool = False
    maintenance: str | None = None
    """Set while Talostack has the node out of service."""
    kubelet: str = ""
    talos: str = ""
    """The version that its kubelet last reported."""
    boot_id: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[dict[str, str], ...] = ()
    record: Record | None = None
    resource_version: str = ""
    foreign: bool = False
    """Whether another component manages it: a WorkerPool of this cluster, or the cluster of this WorkerPool."""
    restarted_for: str = ""
    """A digest of the last new Kubernetes CA or service account key for which its pods were restarted."""
    awaited: str = ""
    """The annotation that `awaited_pods` reads."""
    provider_id: str = ""
    """The server that a cloud controller has tied the Node to. It can never change."""
    internal_addresses: tuple[str, ...] = ()
    """The addresses that its kubelet reports."""
    created: float = 0
    ready_changed: float = 0
    """When `ready` last changed. Both times are in seconds since 1970, by Kubernetes's clock."""

    @property
    def ours(self) -> bool:
        return not self.foreign and (self.record is not None or label_keys.ROLE in self.labels)


@dataclass(frozen=True)
class Member:
    id: str
    name: str
    address: str
    learner: bool = False


def by_node_name(members: Iterable[Member], control_planes: Iterable[str]) -> tuple[Member, ...]:
    """Renames etcd's members after their Nodes. etcd uses short host names, which a Node's name may differ from."""
    whole = {name.partition(".")[0]: name for name in reversed(list(control_planes))}
    tidy = ((member, node_name_of(member.name)) for member in members)
    return tuple(dataclasses.replace(member, name=whole.get(name, name)) for member, name in tidy)


@dataclass(frozen=True, repr=False)
class Machine:
    """What a node's Talos API reports."""

    version: str
    schematic: str | None
    config: MachineConfig
    stage: str = "running"
    secure_boot: bool = False


@dataclass(frozen=True)
class ServerFacts:
    """What the cloud reports about a node's server, which may differ from the node's Record."""

    flavor: str = ""
    """Empty if the recorded flavor is to be used."""
    spare_volumes: tuple[str, ...] = ()
    """The data volumes that are attached and not declared, by the names that their entries had."""
    missing_volumes: tuple[str, ...] = ()
    """The declared data volumes that the state has as attached, but the cloud does not."""


class Fate(enum.Enum):
    """What has become of a node's server."""

    DOWN = enum.auto()
    """It is off, has failed, or is stuck on a host that is down."""
    DELETED = enum.auto()
    NOT_BUILT = enum.auto()
    """It is gone, and the cloud failed to build the next."""
    REPLACED = enum.auto()
    """The next one exists, and has not joined yet."""
    FAILED = enum.auto()
    """The one that a repair made has started, and has failed before it joined."""


@dataclass(frozen=True)
class DeadServer:
    id: str
    fate: Fate
    boot: Boot | None = None
    """What the node ran, if that is not the declared software and a new server can have it."""


@dataclass(frozen=True)
class ObservedCluster:
    nodes: dict[str, KubeNode]
    members: tuple[Member, ...]
    machines: dict[str, Machine]
    """Only the reachable ones."""
    brake: str | None = None
    revision: str = ""
    """Changes whenever a step ends."""
    is_worker_pool: bool = False
    """A WorkerPool sees no members, and no control plane's machine."""
    misaddressed: dict[str, str] = field(default_factory=dict)
    """Maps a node to the other node of this cluster that was found at its address."""
    to_adopt: dict[str, bool] = field(default_factory=dict)
    """The declared nodes that are still to be adopted, and whether another stack has marked each."""
    rotating: tuple[str, ...] = ()
    """The kinds of CA whose rotation has begun, and not ended."""
    servers: dict[str, ServerFacts] = field(default_factory=dict)
    dead_servers: dict[str, DeadServer] = field(default_factory=dict)
    """By node."""
    manifests: str | None = None
    """The annotation that `manifests` reads."""
    serials: dict[str, str] = field(default_factory=dict)
    """The serial annotations, by the id of the cluster or of a WorkerPool."""
    rotating_keys: tuple[str, ...] = ()
    """As `rotating`, for the API servers' keys."""
    rbac: Rbac | None = None
    """None unless the cluster has role bindings for OIDC groups."""
    repairs: dict[str, RepairRecord] = field(default_factory=dict)
    """By node. A WorkerPool sees none."""
    canaries: Canaries = field(default_factory=Canaries)

    @property
    def names(self) -> set[str]:
        return set(self.nodes) | {member.name for member in self.members if member.name}

    def is_in_service(self, name: str) -> bool:
        """Whether the node is reachable, and Talostack has not cordoned it."""
        return name in self.machines and name in self.nodes and not self.nodes[name].maintenance

    def kubelet_version(self, name: str) -> str | None:
        return machine.config.kubelet_version if (machine := self.machines.get(name)) else None

    @property
    def control_plane_versions(self) -> list[str]:
        """The control plane's Kubernetes versions, oldest first. A WorkerPool uses its own newest kubelet's."""
        configs = [machine.config for machine in self.machines.values()]
        if self.is_worker_pool:
            kubelets = filter(None, (config.kubelet_version for config in configs))
            return sorted(kubelets, key=versions.parse)[-1:]
        return sorted({v for config in configs for v in config.control_plane_versions}, key=versions.parse)

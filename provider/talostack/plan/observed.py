"""What one look at the cluster saw."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from talostack import codec
from talostack.machineconfig import labels as label_keys
from talostack.machineconfig.config import MachineConfig, node_name_of
from talostack.spec import versions

# Annotations on a Node.
RECORD = "talostack.io/record"
MAINTENANCE = "talostack.io/maintenance"
AWAITED = "talostack.io/awaited-pods"
RESTARTED_FOR = "talostack.io/restarted-for"
CORDONED, FOUND_CORDONED = "cordoned by talostack", "was already cordoned"
# Annotations on the namespace kube-system.
BRAKE = "talostack.io/brake"
REVISION = "talostack.io/revision"
ROTATING = "talostack.io/rotating"
MANIFESTS = "talostack.io/manifests"
# Followed by a component's id.
SERIAL = "talostack.io/serial-"
# On a Lease.
RUN = "talostack.io/run"

T = TypeVar("T")


def read_annotation(kind: type[T], key: str, text: str, holder: str) -> T:
    """Decodes an annotation. `holder` is its object as kubectl names it, such as `node worker-1`."""
    try:
        return codec.decode(kind, text)
    except codec.NewerFormat:
        raise
    except codec.BadRecord as error:
        fix = f"Restore its value, or remove it with `kubectl annotate {holder} {key}-`."
        raise codec.BadRecord(f"The annotation {key} of the {holder} is damaged. {error} {fix}") from None


@dataclass(frozen=True)
class MachineSpec(codec.Flat):
    """What only the machine source can change."""

    flavor: str = ""
    disk: str = ""
    zone: str = ""
    generation: str = ""
    source: str = "openstack"
    image: str = ""
    """A container's."""
    ephemeral: str = ""
    """Where EPHEMERAL is, if not on the boot disk."""
    architecture: str = ""
    """Empty for amd64."""
    networks: str = ""
    extra: dict[str, Any] = field(default_factory=dict, metadata=codec.INLINE)
    """Further keys that a source defines. A change of one rebuilds the machine, and a missing one counts as empty."""

    @property
    def settings(self) -> dict[str, str]:
        """The values that an update may change, by key."""
        return {key: value for key, value in codec.by_key(self).items() if key != "source"}


@dataclass(frozen=True)
class Record:
    """What a node's step notes on its Node, since neither Talos nor Kubernetes knows it."""

    server: str
    address: str
    shape: MachineSpec
    labels: tuple[str, ...] = ()
    taints: tuple[str, ...] = ()
    """The keys that we set, so that we remove no one else's."""
    secret_marks: tuple[str, ...] = ()
    staged: str | None = None
    """The digest of a config that waits for a reboot."""
    adopter: str = ""
    """In an adopted cluster, the component's id."""
    authorities: str = ""
    """Stands for the CAs that its steps have saved for their `delete`."""

    def encode(self) -> str:
        return codec.encode(self, sort_keys=False)

    @classmethod
    def decode(cls, text: str, node: str) -> "Record":
        return read_annotation(cls, RECORD, text, f"node {node}")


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
    """Set while we have it out of service."""
    kubelet: str = ""
    talos: str = ""
    """As its kubelet last reported."""
    boot_id: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[dict[str, str], ...] = ()
    record: Record | None = None
    resource_version: str = ""
    foreign: bool = False
    """Whether another component manages it: a WorkerPool of this cluster, or the cluster of this WorkerPool."""
    restarted_for: str = ""
    """Stands for the last new Kubernetes CA that its pods were restarted to learn."""
    awaited: str = ""
    """See `policy.awaited_pods`."""
    provider_id: str = ""
    """The server that a cloud controller has tied it to, for good."""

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
    """etcd knows a member by its short host name, and its Node may have a tidier one, or one with the domain."""
    whole = {name.partition(".")[0]: name for name in reversed(list(control_planes))}
    tidy = ((member, node_name_of(member.name)) for member in members)
    return tuple(dataclasses.replace(member, name=whole.get(name, name)) for member, name in tidy)


@dataclass(frozen=True, repr=False)
class Machine:
    """What a node's Talos API says."""

    version: str
    schematic: str | None
    config: MachineConfig
    stage: str = "running"
    secure_boot: bool = False


@dataclass(frozen=True)
class ServerFacts:
    """What the cloud says of a node's server, which its Record may not know."""

    flavor: str = ""
    """Empty where the Record's counts."""
    spare_volumes: tuple[str, ...] = ()
    """The data volumes that are attached and not declared, by the names that their entries had."""
    missing_volumes: tuple[str, ...] = ()
    """Those that are declared, and attached only in the state."""


@dataclass(frozen=True)
class ObservedCluster:
    nodes: dict[str, KubeNode]
    members: tuple[Member, ...]
    machines: dict[str, Machine]
    """Only those that answered."""
    brake: str | None = None
    revision: str = ""
    """Changes whenever a step ends."""
    guest: bool = False
    """A WorkerPool sees no members, and no control plane's machine."""
    strangers: dict[str, str] = field(default_factory=dict)
    """The nodes at whose address another of the cluster's nodes answers, and that one's name."""
    newcomers: dict[str, bool] = field(default_factory=dict)
    """The declared nodes that an adoption has yet to take over, and whether another stack has marked each."""
    rotating: tuple[str, ...] = ()
    """The kinds of CA whose rotation has begun, and not ended."""
    servers: dict[str, ServerFacts] = field(default_factory=dict)
    manifests: str | None = None
    """For each manifest, the digest of the settings that its objects were last made from."""
    serials: dict[str, str] = field(default_factory=dict)
    """By the id of the cluster, or of a WorkerPool. See `policy.serial`."""

    @property
    def names(self) -> set[str]:
        return set(self.nodes) | {member.name for member in self.members if member.name}

    def kubelet_version(self, name: str) -> str | None:
        return machine.config.kubelet_version if (machine := self.machines.get(name)) else None

    @property
    def control_plane_versions(self) -> list[str]:
        """Oldest first. To a WorkerPool, the version that its nodes follow is its own newest kubelet's."""
        configs = [seen.config for seen in self.machines.values()]
        if self.guest:
            kubelets = filter(None, (config.kubelet_version for config in configs))
            return sorted(kubelets, key=versions.parse)[-1:]
        return sorted({v for config in configs for v in config.control_plane_versions}, key=versions.parse)

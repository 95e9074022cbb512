"""What a step is told, on stdin. A node's task stays in users' state for its `delete`, so it has a format."""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

from talostack import codec
from talostack.plan.disks import Ephemeral
from talostack.plan.first_contact import Expected
from talostack.plan.node_work import Software
from talostack.plan.observed import KubeNode, MachineSpec
from talostack.plan.rotation import CaHistory
from talostack.plan.version_path import Hop
from talostack.spec.bundle import KeyPair
from talostack.spec.pools import traits_of
from talostack.spec.sources.traits import SourceTraits


@dataclass(frozen=True)
class Deadlines:
    """In seconds. See the input `timeouts`."""

    reach: int
    node: int
    drain: int
    check: int
    safe: int


@dataclass(frozen=True)
class Terms:
    """How to reach the cluster, and the limits on what may be done to it. No secrets."""

    endpoints: list[str]
    control_planes: list[str]
    """Their own addresses."""
    kubernetes_url: str
    talos: str
    """The version that talosctl has to suit."""
    deadlines: Deadlines
    has_cni: bool = True
    max_unavailable: int = 1
    force_drain: bool = False
    leaving: list[str] = field(default_factory=list)
    held: str | None = None
    expected: dict[str, bool] = field(default_factory=dict)
    """For a `delete`: the nodes that were serving when the run began, and whether each is a control plane."""
    standing: list[str] = field(default_factory=list)
    """For a `delete`: the nodes whose servers this run has already kept or made."""
    reused: list[str] = field(default_factory=list)
    """For a `delete`: the addresses at which a node is to join in this run."""
    more_kubernetes_urls: list[str] = field(default_factory=list)
    """Where no address is shared, each control plane has its own."""
    tailnet: str | None = None
    owner: str = ""
    """A WorkerPool's id."""
    full_names: list[str] = field(default_factory=list)
    """Of the control planes whose Node's name has a domain, which their etcd member's lacks."""
    allow_loss: list[str] = field(default_factory=list)
    kept_storage_classes: list[str] = field(default_factory=list)
    cluster_was_silent: bool = False
    """For a `delete`: the plan was made without sight of the cluster, and so removes no node."""
    destroying: bool = False
    """A `delete` sets this for itself when no program runs."""


@dataclass(frozen=True, repr=False)
class Access:
    cluster: str
    talos_ca: KeyPair
    """Each run mints its own client certificate, so a stack left alone for years still works."""
    terms: Terms
    client: KeyPair | None = None
    """A WorkerPool has this, and the CA without its key."""
    also_trusted: list[str] = field(default_factory=list)
    """The certificates of other Talos CAs that nodes issue with, half-way through a rotation."""


@dataclass(frozen=True, repr=False)
class RecoveredAccess(Access):
    kubernetes_ca: KeyPair | None = None
    """Given if the cluster is down, and so cannot issue a kubeconfig."""


@dataclass(frozen=True)
class Target:
    name: str
    address: str
    control_plane: bool
    source: str = "openstack"

    @classmethod
    def of(cls, node: KubeNode, address: str) -> "Target":
        known = cls(node.name, address, node.control_plane)
        return dataclasses.replace(known, source=node.record.shape.source) if node.record else known

    @property
    def traits(self) -> SourceTraits:
        return traits_of(self.source)


@dataclass(frozen=True, repr=False)
class Identity:
    """What the secrets step prints, once in a cluster's life."""

    cluster_id: str
    created: float
    bundle: str
    generations: dict[str, int] = field(default_factory=dict)
    """Of the bundle's CAs, by kind. One that is not named is the first."""
    recovered: bool = False


@dataclass(frozen=True, repr=False)
class SecretsTask:
    talos: str
    contract: str
    supplied: str | None
    guest: bool = False
    """A WorkerPool gets an id, but no secrets of its own."""
    generations: dict[str, int] = field(default_factory=dict)
    recovered: Identity | None = None


@dataclass(frozen=True, repr=False)
class AuthorityTask:
    kind: str
    generation: int
    supplied: KeyPair | None


@dataclass(frozen=True, repr=False)
class Authority:
    """What the step of a later CA prints."""

    kind: str
    generation: int
    pair: KeyPair


@dataclass(frozen=True, repr=False)
class SavedAccess:
    """The part of a BootstrapTask that the state keeps."""

    access: Access


@dataclass(frozen=True, repr=False)
class BootstrapTask(SavedAccess):
    control_planes: list[Target]
    config: str
    """The first control plane's."""
    other_configs: list[str] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class ReleaseTask:
    """The part of a ClaimTask that the state keeps for its `delete`."""

    access: Access
    expected: Expected
    control_plane: bool


@dataclass(frozen=True, repr=False)
class ClaimTask(ReleaseTask):
    config: str
    software: Software | None = None


@dataclass(frozen=True)
class Claimed:
    """What a claim prints."""

    uuid: str


@dataclass(frozen=True, repr=False)
class LeaveTask:
    """The part of a NodeTask that the state keeps for its `delete`."""

    access: Access
    target: Target
    server: str


@dataclass(frozen=True, repr=False)
class NodeTask(LeaveTask):
    shape: MachineSpec
    software: Software
    config: str
    labels: dict[str, str]
    taints: dict[str, str]
    secret_marks: list[str]
    apply_mode: str
    may_disrupt: bool
    ephemeral: Ephemeral | None = None
    adopter: str = ""
    """In an adopted cluster, the component's id."""
    adopts: bool = False
    authorities: str = ""
    cluster_was_silent: bool = False
    """When the run began."""
    may_upgrade: bool = False
    may_wipe: bool = False
    was_serving: bool = False
    """Whether the plan saw it run, on a server that it keeps."""


@dataclass(frozen=True, repr=False)
class Pacing:
    """What is asked between nodes."""

    windows: list[tuple[str, int, str]]
    checks: list[str]


@dataclass(frozen=True, repr=False)
class HopsTask:
    access: Access
    pacing: Pacing
    targets: list[Target]
    """The nodes that may be moved."""
    software: dict[str, Software]
    hops: list[Hop]
    pulls: dict[str, str]
    """Installers for the nodes' own steps, which follow."""
    manifests: dict[str, str] = field(default_factory=dict)
    """The digests of those whose objects are updated after the hops."""
    pins: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each node's Kubernetes images that have a digest, by part."""


@dataclass(frozen=True, repr=False)
class RotateTask:
    access: Access
    pacing: Pacing
    in_effect: dict[str, int]
    """The generations, by kind."""
    lineages: list[CaHistory] = field(default_factory=list)
    """Those whose newest CA is to take over."""
    restart_pods: bool = True


@dataclass(frozen=True)
class Rotated:
    generations: dict[str, int]
    """Those in effect when the step ended, by kind."""
    held: str | None = None


@dataclass(frozen=True, repr=False)
class PruneTask:
    access: Access
    pacing: Pacing
    names: list[str]


@dataclass(frozen=True)
class AdoptionMode:
    """What the last update of an adopted cluster allowed, and so what a destroy does."""

    locked: bool
    resets: bool


@dataclass(frozen=True)
class Progress:
    """What a step that spans several nodes prints."""

    kubernetes: str | None = None
    """The version that it moved the control plane to."""
    held: str | None = None
    """Why it stopped early."""


@dataclass(frozen=True, repr=False)
class Credentials:
    """What the kubeconfig step prints."""

    kubernetes_ca: str
    kubernetes_client: KeyPair
    talos_client: KeyPair


def saved_part(task: object) -> SavedAccess | ReleaseTask | LeaveTask | None:
    """Returns what the state keeps of a task with a machine config. It keeps any other task whole."""
    match task:
        case NodeTask():
            return LeaveTask(task.access, task.target, task.server)
        case ClaimTask():
            return ReleaseTask(task.access, dataclasses.replace(task.expected, installer=""), task.control_plane)
        case BootstrapTask():
            return SavedAccess(task.access)
    return None


def with_ticket(saved: object, ticket: str) -> str:
    """Returns the stdin of a step whose task goes over the socket. A ticket is a digest, a space and a topic."""
    return codec.encode({"ticket": ticket, **_without_empty_defaults(saved)})


def topic_in(stdin: str) -> str:
    """Returns the topic of the ticket in a step's stdin, or "" if the stdin is the whole task."""
    return str(json.loads(stdin).get("ticket", "")).partition(" ")[2]


def _without_empty_defaults(value: Any) -> Any:
    if not dataclasses.is_dataclass(value):
        return value
    data: dict[str, Any] = {}
    for each in dataclasses.fields(value):
        item = getattr(value, each.name)
        default = each.default if each.default_factory is dataclasses.MISSING else each.default_factory()
        if each.metadata == codec.INLINE:
            data |= _without_empty_defaults(item)
        elif item or item != default:
            data[codec.key_of(each)] = _without_empty_defaults(item)
    return data

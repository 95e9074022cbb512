"""What steps read and print. All of it is in users' state, so a renamed field keeps its key with `codec.key`."""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

from talostack import codec
from talostack.plan.canaries import Soak
from talostack.plan.disks import Ephemeral
from talostack.plan.first_contact import Expected
from talostack.plan.node_work import Software
from talostack.plan.observed import KubeNode
from talostack.plan.role_bindings import Grant
from talostack.plan.rotation import CaHistory
from talostack.plan.stored import MachineSpec
from talostack.plan.version_plan import UpgradeStep
from talostack.plan.waves import MaxUnavailable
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
class Endpoints:
    """How to reach the cluster."""

    talos: list[str] = field(metadata=codec.key("endpoints"))
    """The addresses or names at which this machine reaches the Talos API."""
    control_planes: list[str]
    """The control planes' own addresses."""
    kubernetes_url: str
    talos_version: str = field(metadata=codec.key("talos"))
    """The version that talosctl has to suit."""
    more_kubernetes_urls: list[str] = field(default_factory=list)
    """Without a shared address, each control plane has its own URL."""
    tailnet: str | None = None
    owner: str = ""
    """A WorkerPool's id."""
    full_names: list[str] = field(default_factory=list)
    """The control planes whose Node's name has a domain, which the name of their etcd member lacks."""

    @property
    def kubernetes_urls(self) -> list[str]:
        return [self.kubernetes_url, *self.more_kubernetes_urls]

    def including(self, other: "Endpoints") -> "Endpoints":
        """Returns these with the other's control planes behind their own."""
        return dataclasses.replace(
            self,
            talos=list(dict.fromkeys([*self.talos, *other.talos])),
            control_planes=list(dict.fromkeys([*self.control_planes, *other.control_planes])),
            more_kubernetes_urls=list(dict.fromkeys([*self.kubernetes_urls, *other.kubernetes_urls]))[1:],
            full_names=list(dict.fromkeys([*self.full_names, *other.full_names])),
        )


@dataclass(frozen=True)
class Limits:
    """How long a step waits, and how much it may disrupt."""

    deadlines: Deadlines
    has_cni: bool = True
    """Without a CNI, a node need not be Ready to count as serving."""
    max_unavailable: int = 1
    force_drain: bool = False
    allow_loss: list[str] = field(default_factory=list)
    kept_storage_classes: list[str] = field(default_factory=list)
    pool_limits: dict[str, int] = field(default_factory=dict, metadata=codec.OMIT_EMPTY)
    """The pools that have their own `max_unavailable`."""

    @property
    def workers(self) -> MaxUnavailable:
        return MaxUnavailable(self.max_unavailable, self.pool_limits)


@dataclass(frozen=True)
class RunState:
    """What a run has planned and done so far. A task sets only the first two, and a `delete` gets all of it."""

    leaving: list[str] = field(default_factory=list)
    held: str | None = None
    expected: dict[str, bool] = field(default_factory=dict)
    """The nodes that were serving when the run began, and whether each is a control plane."""
    provisioned: list[str] = field(default_factory=list, metadata=codec.key("standing"))
    """The nodes whose servers this run has already kept or created."""
    reused: list[str] = field(default_factory=list)
    """The addresses at which a node is to join in this run."""
    was_unreachable: bool = field(default=False, metadata=codec.key("cluster_was_silent"))
    """Whether the plan was made without an observation of the cluster. Such a plan removes no node."""
    destroying: bool = False
    pools: dict[str, str] = field(default_factory=dict, metadata=codec.OMIT_EMPTY)
    """The pool of each expected node, if that pool has its own limit."""


@dataclass(frozen=True)
class SessionSettings(codec.Flat):
    """All that a Session needs but credentials. By default it waits for nothing."""

    endpoints: Endpoints = field(metadata=codec.INLINE)
    limits: Limits = field(default=Limits(Deadlines(0, 0, 0, 0, 0)), metadata=codec.INLINE)
    run: RunState = field(default=RunState(), metadata=codec.INLINE)


@dataclass(frozen=True, repr=False)
class Access:
    cluster: str
    talos_ca: KeyPair
    """Each run mints its own client certificate, so a stack left alone for years still works."""
    settings: SessionSettings = field(metadata=codec.key("terms"))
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
        return dataclasses.replace(known, source=node.record.machine_spec.source) if node.record else known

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
    """Of the bundle's CAs and keys, by kind. One that is not named is the first."""
    recovered: bool = False


@dataclass(frozen=True, repr=False)
class SecretsTask:
    talos: str
    contract: str
    supplied: str | None
    is_worker_pool: bool = field(default=False, metadata=codec.key("guest"))
    """A WorkerPool gets an id, but no secrets of its own."""
    generations: dict[str, int] = field(default_factory=dict)
    recovered: Identity | None = None


@dataclass(frozen=True, repr=False)
class CaTask:
    kind: str
    generation: int
    supplied: KeyPair | None


@dataclass(frozen=True, repr=False)
class NewCa:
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
    machine_spec: MachineSpec = field(metadata=codec.key("shape"))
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
    ca_digest: str = field(default="", metadata=codec.key("authorities"))
    was_unreachable: bool = field(default=False, metadata=codec.key("cluster_was_silent"))
    """Whether the cluster was unreachable when the run began."""
    may_upgrade: bool = False
    may_wipe: bool = False
    was_serving: bool = False
    """Whether the plan saw it run, on a server that it keeps."""
    oidc_issuer: str | None = None
    """That of `kubernetes.oidc`, for a control plane."""


@dataclass(frozen=True, repr=False)
class Pacing:
    """The windows and the user's checks, which are tested before each node is disrupted."""

    windows: list[tuple[str, int, str]]
    checks: list[str]


@dataclass(frozen=True, repr=False)
class UpgradeTask:
    access: Access
    pacing: Pacing
    targets: list[Target]
    """The nodes that may be upgraded."""
    software: dict[str, Software]
    steps: list[UpgradeStep] = field(metadata=codec.key("hops"))
    pulls: dict[str, str]
    """Installers for the nodes' own steps, which follow."""
    manifests: dict[str, str] = field(default_factory=dict)
    """The digests of the manifests whose objects are updated after the upgrade steps."""
    pins: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each node's Kubernetes images that have a digest, by part."""
    soaks: list[Soak] = field(default_factory=list, metadata=codec.OMIT_EMPTY)


@dataclass(frozen=True, repr=False)
class RotateTask:
    access: Access
    pacing: Pacing
    in_effect: dict[str, int]
    """The generations, by kind."""
    histories: list[CaHistory] = field(default_factory=list, metadata=codec.key("lineages"))
    """Those whose newest CA is to take over."""
    restart_pods: bool = True


@dataclass(frozen=True, repr=False)
class KeyTask:
    kind: str
    generation: int
    supplied: str | None


@dataclass(frozen=True, repr=False)
class NewKey:
    """What the step of a later key prints."""

    kind: str
    generation: int
    key: str


@dataclass(frozen=True, repr=False)
class RotateKeysTask:
    """Its step prints a `Rotated`, with the generation of each kind's last rotation that has ended."""

    access: Access
    pacing: Pacing
    contract: str
    reached: dict[str, int]
    """The generations, by kind."""
    new: list[NewKey] = field(default_factory=list)
    """The keys that are to take over."""
    retired: dict[str, list[str]] = field(default_factory=dict)
    """The stack's earlier keys, by kind."""
    restart_pods: bool = True


@dataclass(frozen=True)
class Rotated:
    generations: dict[str, int]
    """Those in effect when the step ended, by kind."""
    held: str | None = None


@dataclass(frozen=True, repr=False)
class OneOffTask:
    """The task of a step that only some runs need. The state keeps only its token."""

    access: Access
    token: str = field(default="", kw_only=True)


@dataclass(frozen=True)
class SavedToken:
    token: str


@dataclass(frozen=True, repr=False)
class ChecksTask(OneOffTask):
    pacing: Pacing
    names: list[str]
    """The nodes that are next."""


@dataclass(frozen=True, repr=False)
class CanaryTask(OneOffTask):
    soak: Soak | None = None
    target: Target | None = None


@dataclass(frozen=True, repr=False)
class GrantsTask(OneOffTask):
    grants: list[Grant]
    """All that are declared."""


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
    failure: str = field(default="", metadata=codec.OMIT_EMPTY)
    """The error of a canary that failed."""


@dataclass(frozen=True, repr=False)
class Credentials:
    """What the kubeconfig step prints."""

    kubernetes_ca: str
    kubernetes_client: KeyPair
    talos_client: KeyPair


def saved_part(task: object) -> SavedAccess | ReleaseTask | LeaveTask | SavedToken | None:
    """Returns what the state keeps of a task with a machine config. It keeps any other task whole."""
    match task:
        case NodeTask():
            return LeaveTask(task.access, task.target, task.server)
        case ClaimTask():
            return ReleaseTask(task.access, dataclasses.replace(task.expected, installer=""), task.control_plane)
        case BootstrapTask():
            return SavedAccess(task.access)
        case OneOffTask():
            return SavedToken(task.token)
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

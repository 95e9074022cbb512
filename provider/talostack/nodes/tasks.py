"""What a step is told, on stdin. A node's task stays in users' state for its `delete`, so it has a format."""

import dataclasses
import json
import types
import typing
from dataclasses import dataclass, field
from typing import Any, TypeVar

from talostack import codec
from talostack.errors import TalostackError
from talostack.plan.disks import Ephemeral
from talostack.plan.first_contact import Expected
from talostack.plan.node_work import Software
from talostack.plan.observed import KubeNode, MachineSpec
from talostack.plan.rotation import CaHistory
from talostack.plan.version_path import Hop
from talostack.spec.bundle import KeyPair

FORMAT = 1
# The launcher sets this to a file with today's Terms, since a `delete` is given the stdin of long ago.
CURRENT_TERMS = "TALOSTACK_CURRENT_TERMS"
# The launcher sets this to the topic under which today's Access is handed over, once a CA has been rotated.
CURRENT_ACCESS = "TALOSTACK_CURRENT_ACCESS"
# The launcher sets this to a file that a failed `delete` creates.
FAILURE_FLAG = "TALOSTACK_FAILURE_FLAG"
# A step sets this as it starts, if its provider answers to this topic. In a destroy none does.
UPDATING = "TALOSTACK_UPDATING"
# The verb of a step that only keeps its place in the state, as each does while an adoption is locked.
IDLE = "idle"
NOTE_ADOPTION = "note-adoption"

T = TypeVar("T")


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
    def in_container(self) -> bool:
        return self.source == "pods"


@dataclass(frozen=True, repr=False)
class Identity:
    """What the secrets step prints, once in a cluster's life."""

    cluster_id: str
    created: float
    bundle: str
    generations: dict[str, int] = field(default_factory=dict)
    """Of the bundle's CAs, by kind. One that is not named is the first."""
    checks_destroy: bool = False
    """Whether it has that child. An older cluster does not, as a provider update alone adds none."""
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
class BootstrapTask:
    access: Access
    control_planes: list[Target]
    config: str
    """The first control plane's."""
    other_configs: list[str] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class ClaimTask:
    access: Access
    expected: Expected
    control_plane: bool
    config: str
    software: Software | None = None


@dataclass(frozen=True)
class Claimed:
    """What a claim prints."""

    uuid: str


@dataclass(frozen=True, repr=False)
class NodeTask:
    access: Access
    target: Target
    server: str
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


def stub(task: BootstrapTask | ClaimTask | NodeTask, ticket: str) -> str:
    """What the state keeps of a task that is handed over: its form, but only the values that a `delete` needs."""
    if isinstance(task, NodeTask):
        nothing = Software("", None, "")
        task = NodeTask(task.access, task.target, task.server, MachineSpec(), nothing, "", {}, {}, [], "", False)
    elif isinstance(task, ClaimTask):
        task = dataclasses.replace(task, software=None, expected=dataclasses.replace(task.expected, installer=""))
    else:
        task = dataclasses.replace(task, other_configs=[])
    kept = _sparse(dataclasses.replace(task, config=""))
    return json.dumps({"format": FORMAT, "ticket": ticket, **kept}, separators=(",", ":"), sort_keys=True)


def _sparse(value: Any) -> Any:
    """Without the fields that are empty, as they are by default."""
    if isinstance(value, list):
        return list(map(_sparse, value))
    if not dataclasses.is_dataclass(value):
        return value
    given = ((each, getattr(value, each.name)) for each in dataclasses.fields(value))
    return {each.name: _sparse(item) for each, item in given if item or item != _default(each)}


def _default(of: "dataclasses.Field[Any]") -> Any:
    return of.default if of.default_factory is dataclasses.MISSING else of.default_factory()


def ticket_in(text: str) -> str | None:
    found: str | None = json.loads(text or "{}").get("ticket")
    return found


def encode(value: Any) -> str:
    return codec.encode(value)


def decode(kind: type[T], text: str) -> T:
    data = json.loads(text)
    if data["format"] > FORMAT:
        raise TalostackError("This stack was last updated by a newer Talostack. Update the provider.")
    built: T = _build(kind, data)
    return built


def _build(kind: Any, data: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if data is None:
        return None
    if origin is types.UnionType:
        return _build(arguments[0], data)
    if origin is list:
        return [_build(arguments[0], item) for item in data]
    if origin is dict:
        return {key: _build(arguments[1], item) for key, item in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{name: _build(hint, data[name]) for name, hint in hints.items() if name in data})
    return data

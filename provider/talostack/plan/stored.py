"""The annotations that Talostack keeps in a cluster: their keys, and the records in their values."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from talostack import codec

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
ROTATING_KEYS = "talostack.io/rotating-keys"
MANIFESTS = "talostack.io/manifests"
REPAIRS = "talostack.io/repairs"
# It is there while the cluster has role bindings for OIDC groups, and is also the label of each.
OIDC_BINDINGS = "talostack.io/oidc-bindings"
# A WorkerPool's has its id at the end.
CANARIES = "talostack.io/canaries"
# Followed by a component's id.
SERIAL = "talostack.io/serial-"
# The name of such a binding, before its role.
OIDC_BINDING_PREFIX = "talostack:oidc:"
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
    """The properties of a machine that only its source can change. The values are stored, and compared as text."""

    flavor: str = ""
    disk: str = ""
    zone: str = ""
    generation: str = ""
    source: str = "openstack"
    image: str = ""
    """The image of a node in a container."""
    ephemeral: str = ""
    """Where EPHEMERAL is, if not on the boot disk."""
    architecture: str = ""
    """Empty for amd64."""
    networks: str = ""
    extra: dict[str, Any] = field(default_factory=dict, compare=False, metadata=codec.INLINE)
    """Further keys that a source defines. A change of one rebuilds the machine, and a missing one counts as empty."""

    @property
    def settings(self) -> dict[str, str]:
        """The values that an update may change, by key."""
        return {key: value for key, value in codec.by_key(self).items() if key != "source"}


@dataclass(frozen=True)
class Record:
    """What a node's step records on its Node, since neither Talos nor Kubernetes knows it."""

    server: str
    address: str
    machine_spec: MachineSpec = field(metadata=codec.key("shape"))
    labels: tuple[str, ...] = ()
    taints: tuple[str, ...] = ()
    """The keys of the labels and taints that Talostack set, so that it removes no others."""
    secret_marks: tuple[str, ...] = ()
    staged: str | None = None
    """The digest of a config that waits for a reboot."""
    adopter: str = ""
    """In an adopted cluster, the component's id."""
    ca_digest: str = field(default="", metadata=codec.key("authorities"))
    """A digest of the CAs that its steps have saved for their `delete`."""

    def encode(self) -> str:
        return codec.encode(self, sort_keys=False)

    @classmethod
    def decode(cls, text: str, node: str) -> "Record":
        return read_annotation(cls, RECORD, text, f"node {node}")


@dataclass(frozen=True)
class AwaitedPods:
    """The pods to wait for. This is stored on the Node, so that a later run waits for the same ones."""

    boot: str
    starts: dict[str, str]
    """When each DaemonSet's pod started in that boot. Only equality is tested, as a node's clock may jump."""

    def encode(self) -> str:
        return json.dumps(codec.by_key(self), sort_keys=True)


@dataclass(frozen=True)
class _ManifestDigests:
    digests: dict[str, str]


def decode_digests(text: str | None) -> dict[str, str]:
    return read_annotation(_ManifestDigests, MANIFESTS, text, "namespace kube-system").digests if text else {}


def encode_digests(digests: Mapping[str, str]) -> str:
    return codec.encode(_ManifestDigests(dict(digests)))

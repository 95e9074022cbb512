"""What a backup stores. Every later release reads it, so a new field of the manifest needs a default."""

from dataclasses import dataclass, field
from typing import Any

from talostack.nodes import tasks

# The archive's members, in their order.
MANIFEST, BUNDLE, DECLARATION, SNAPSHOT = "manifest.json", "secrets.yaml", "declaration.json", "etcd.snapshot"
# A last member, which most backups lack.
KEYS = "keys.json"


@dataclass(frozen=True)
class Manifest:
    """Describes a backup, and holds no secret. Times are in seconds since the epoch."""

    name: str
    cluster_id: str
    created: float
    """When the cluster was created."""
    contract: str
    generations: dict[str, int] = field(default_factory=dict)
    """The generation of each of the bundle's CAs and keys, by kind. A kind that is missing has generation 1."""
    taken: float = 0
    kubernetes: str = ""
    """The version that the control plane ran."""
    talos: dict[str, str] = field(default_factory=dict)
    """The version that each control plane ran."""


@dataclass(frozen=True, repr=False)
class Contents:
    """Everything in a backup except etcd's snapshot."""

    manifest: Manifest
    bundle: str
    declaration: dict[str, Any]
    """The component's inputs, spelt as in cluster.yaml, with the secret ones in clear."""
    keys: list[str] = field(default_factory=list)
    """The keys that open the snapshot's Secrets, if those are not the bundle's, as in the middle of a rotation."""


@dataclass(frozen=True, repr=False)
class Keys:
    keys: list[str]


@dataclass(frozen=True, repr=False)
class LastBackupTask:
    """The stdin of NAME-last-backup. A destroy runs no program, so the state keeps all of this, as a secret."""

    access: tasks.Access
    manifest: Manifest
    bundle: str
    declaration: str
    """As JSON."""
    place: str
    recipients: list[str]

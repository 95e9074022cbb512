"""What a layout module declares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from talostack.spec.documents import Document, Keys, dig, with_value


class Group(Enum):
    """Settings that Talostack treats alike, when it shows them or when they change."""

    SECRET = auto()
    NEVER_SECRET = auto()
    """Shown even if the key looks like a secret's."""
    NEEDS_REBOOT = auto()
    ETCD = auto()
    """Need a reboot of a control plane."""
    REGISTRY_LOGIN = auto()
    """Need a reboot, unless Talos restarts containerd by itself."""
    NETWORK = auto()
    """Can make the Talos API unreachable while every service stays healthy."""
    API_ACCESS = auto()
    """Can keep the kubelet from reaching the Kubernetes API."""
    PULLS = auto()
    """Decide whether a node can pull images."""
    KUBERNETES = auto()
    """Can restart the kubelet or the control plane's pods."""
    API_SERVER = auto()
    SHARED_ADDRESS = auto()
    OWNERSHIP = auto()
    """The labels and annotations by which Talostack recognises its nodes."""
    AUTOMATIC = auto()
    """Talostack may change these with no edit by the user. They need no reboot."""


@dataclass(frozen=True)
class Place:
    """Where a setting is stored. A layout subclasses it if the value changes its form there."""

    kind: str | None
    """The document's kind, or None for the main document."""
    keys: Keys = ()

    @property
    def path(self) -> Keys:
        return (self.kind, *self.keys) if self.kind else self.keys

    def is_in(self, document: Any) -> bool:
        return isinstance(document, dict) and document.get("kind") == self.kind

    def read(self, documents: Sequence[Any]) -> list[Any]:
        """Returns the value in each document of its kind."""
        return [dig(each, *self.keys) for each in documents if self.is_in(each)]

    def write(self, documents: list[Document], value: Any) -> list[Document]:
        """Returns the documents with the value, or without the setting if the value is None."""
        return [with_value(each, self.keys, value) if self.is_in(each) else each for each in documents]


@dataclass(frozen=True)
class Layout:
    """What one format adds to the formats before it."""

    moved: Mapping[str, Place]
    """The new place of each setting or section, by its original path. A moved setting stays in its groups."""
    groups: Mapping[Group, tuple[str, ...]]
    """Regular expressions, which match at the start of a path such as `machine.files[0].op` or `KIND/NAME.key`."""

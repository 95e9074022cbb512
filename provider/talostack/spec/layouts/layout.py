"""What a layout module declares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from talostack.spec.documents import Document, Keys, dig, with_value

# The value with which a patch removes a key.
DELETE = {"$patch": "delete"}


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


def document(kind: str, **content: Any) -> Document:
    return {"apiVersion": "v1alpha1", "kind": kind, **content}


def content_of(whole: Document) -> Document:
    return {key: value for key, value in whole.items() if key not in ("apiVersion", "kind")}


def is_worker(documents: Sequence[Any]) -> bool:
    return "worker" in Place(None, ("machine", "type")).read(documents)


@dataclass(frozen=True)
class Place:
    """Where a setting is stored. If the value changes its form there, a subclass converts it: see `forms`."""

    kind: str | None
    """The document's kind, or None for the main document."""
    keys: Keys = ()

    @property
    def path(self) -> Keys:
        return (self.kind, *self.keys) if self.kind else self.keys

    def part(self, keys: Keys) -> "Place":
        """Returns the place of a key inside this setting."""
        return replace(self, keys=(*self.keys, *keys))

    def is_in(self, document: Any) -> bool:
        return isinstance(document, dict) and document.get("kind") == self.kind

    def is_used_by(self, documents: Sequence[Any]) -> bool:
        return any(map(self.is_in, documents))

    def read(self, documents: Sequence[Any]) -> list[Any]:
        """Returns the value in each document of its kind."""
        return [dig(each, *self.keys) for each in documents if self.is_in(each)]

    def write(self, documents: list[Document], value: Any) -> list[Document]:
        """Returns the documents with the value, or without the setting if the value is None. It adds the document."""
        if value is not None and not self.is_used_by(documents):
            documents = [*documents, document(self.kind)] if self.kind else [{}, *documents]
        if not self.keys:
            others = [each for each in documents if not self.is_in(each)]
            return others if value is None else [*others, document(str(self.kind)) | value]
        return [with_value(each, self.keys, value) if self.is_in(each) else each for each in documents]

    def patch(self, documents: list[Document], value: Any) -> list[Document]:
        """Like `write`, for the documents of a patch, in which to leave a key out changes nothing."""
        return self.write(documents, value)

    def read_patch(self, patch: Document) -> Any:
        """Returns the value that a document of its kind sets as a patch, or None."""
        value = next(iter(self.read([patch])), None)
        return content_of(patch) if value is patch else value


@dataclass(frozen=True)
class Layout:
    """What one format adds to the formats before it."""

    moved: Mapping[str, Place]
    """The new place of each setting or section, by its original path. A moved setting stays in its groups."""
    groups: Mapping[Group, tuple[str, ...]]
    """Regular expressions, which match at the start of a path such as `machine.files[0].op` or `KIND/NAME.key`."""
    conflicts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The original paths that Talos refuses or ignores beside a document, by its KIND or by KIND.key."""
    alternatives: Mapping[str, Place] = field(default_factory=dict)
    """Documents that a patch may use instead of a setting. Talostack keeps writing the setting at its original path."""

"""For adoption: the patches that turn a generated machine config into the one that a node runs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from talostack.machineconfig import redact
from talostack.machineconfig.config import MachineConfig, title_of
from talostack.machineconfig.diff import Change
from talostack.machineconfig.patches import MANAGED
from talostack.spec.documents import Document, Keys, with_value
from talostack.spec.layouts import lookup
from talostack.spec.layouts.layout import Group
from talostack.spec.layouts.v1_9 import IMAGES, SECRETS
from talostack.spec.problems import Path

# These hold values that Talostack manages, so a patch deletes their other keys one by one, and never the section.
_SHARED_SECTIONS = (*MANAGED, *IMAGES.values(), "machine.nodeLabels.", "machine.nodeAnnotations.")
# Talos replaces this one whole, and cannot delete a key within it.
_ATOMIC = "cluster.apiServer.auditPolicy"
# A file, a manifest or a static pod can hold anything, so each counts as secret.
_OPAQUE = (("machine", "files"), ("machine", "pods"), ("cluster", "inlineManifests"))
_PATCHES: Path = ("talos", "configPatches")
# A change to one of these disconnects nodes, invalidates every token or makes the Secrets unreadable.
_IDENTITY: dict[str, Path] = {
    **dict.fromkeys(SECRETS, ("talos", "secretsBundle")),
    "cluster.clusterName": ("adoption", "clusterName"),
    "cluster.controlPlane.endpoint": ("adoption", "endpoint"),
    "cluster.controlPlane.localAPIServerPort": _PATCHES,
    "cluster.network.dnsDomain": _PATCHES,
    "cluster.network.podSubnets": ("kubernetes", "podCidrs"),
    "cluster.network.serviceSubnets": ("kubernetes", "serviceCidrs"),
}


def identity_input(change: Change) -> Path | None:
    """Returns the input that sets the changed value, if the whole cluster depends on that value."""
    path = lookup.original(change.path)
    return next((given for section, given in _IDENTITY.items() if lookup.is_under(path, section)), None)


@dataclass(frozen=True, repr=False)
class Edit:
    """One change to a config. It depends on no other, so nodes can share it."""

    keys: Keys
    """They start with `machine`, `cluster` or a generated document's KIND/NAME. Empty for a whole new document."""
    deletes: bool
    value: Any = field(compare=False)
    """What is merged in after any deletion, or None."""
    leaves: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, keys: Keys, value: Any, *, deletes: bool = False) -> "Edit":
        return cls(keys, deletes, value, _leaves(keys, value))

    @property
    def is_secret(self) -> bool:
        # Some registries take a token as the user's name.
        is_login = self.keys[:2] == ("machine", "registries") and "auth" in self.keys
        return is_login or self.keys in _OPAQUE or any(redact.shown(path, text) != text for path, text in self.leaves)

    def mentions(self, address: str) -> bool:
        return any(text.partition("/")[0] == address for _, text in self.leaves)


def edits(generated: MachineConfig, running: MachineConfig) -> list[Edit]:
    """Returns the differences, except in what Talostack manages, such as the name and the Kubernetes version."""
    ours, theirs = generated.keeping_versions(running), running.with_name_of(generated)
    old, new = _by_title(ours), _by_title(theirs)
    added = [Edit.of((), new.pop(title)) for title in list(new) if title[:1].isupper() and title not in old]
    return [*_compare((), old, new), *added]


def _by_title(config: MachineConfig) -> Document:
    """Returns the main document, with each other document nested in it under its KIND/NAME."""
    return config.of_kind(None)[0] | {title_of(each): each for each in config.documents if "kind" in each}


def _compare(keys: Keys, old: Any, new: Any) -> Iterator[Edit]:
    path = lookup.original(".".join(keys))
    before, after = _leaves(keys, old), _leaves(keys, new)
    is_managed = path in MANAGED or lookup.is_in(path, Group.OWNERSHIP) or (path in IMAGES.values() and not after)
    if before == after or is_managed:
        return
    is_shared = any(each.startswith(f"{path}.") for each in _SHARED_SECTIONS)
    if not (after or is_shared):
        yield Edit.of(keys, None, deletes=True)
    elif path == _ATOMIC:
        yield Edit.of(keys, new)
    elif isinstance(new, dict) or (is_shared and isinstance(old, dict)):
        old, new = old or {}, new or {}
        for key in old | new:
            yield from _compare((*keys, key), old.get(key), new.get(key))
    elif isinstance(new, list):
        # Talos appends to a list, so any other change has to delete the list first.
        grows = _leaves(keys, new[: len(old or ())]) == before
        yield Edit.of(keys, new[len(old or ()) :] if grows else new, deletes=not grows)
    else:
        # To Talos, an empty text in a patch means no change.
        yield Edit.of(keys, new, deletes=bool(before) and new in ("", "0"))


def _leaves(keys: Keys, value: Any) -> tuple[tuple[str, str], ...]:
    document = with_value({}, keys, value) if keys else value
    return tuple(sorted(MachineConfig([document or {}]).flatten().items()))


def patches(chosen: Iterable[Edit]) -> list[dict[str, Any]]:
    deletions: Document = {}
    additions: Document = {}
    added = []
    for edit in chosen:
        if edit.deletes:
            deletions = with_value(deletions, edit.keys, {"$patch": "delete"})
        if not edit.keys:
            added.append(edit.value)
        elif edit.value is not None:
            additions = with_value(additions, edit.keys, edit.value)
    return [*_documents(deletions), *_documents(additions), *added]


def _documents(tree: Document) -> Iterator[Document]:
    """Yields the documents that `_by_title` would nest in this way."""
    if main := {key: value for key, value in tree.items() if not key[:1].isupper()}:
        yield main
    for title in (key for key in tree if key not in main):
        heading = dict(zip(("kind", "name"), title.split("/", 1), strict=False))
        yield {"apiVersion": "v1alpha1", **heading, **tree[title]}

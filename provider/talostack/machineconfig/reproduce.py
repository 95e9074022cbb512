"""For adoption: the patches that turn a generated machine config into the one that a node runs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from talostack.machineconfig import redact
from talostack.machineconfig.config import MachineConfig, title_of
from talostack.machineconfig.diff import Change
from talostack.machineconfig.patches import MANAGED
from talostack.spec.documents import Document, Keys, with_value
from talostack.spec.layouts import lookup, v1_14
from talostack.spec.layouts.layout import DELETE, Group
from talostack.spec.layouts.v1_9 import IMAGES, SECRETS
from talostack.spec.problems import Path

_ACCEPTED_CAS, _ENCRYPTION = (v1_14.CA, "acceptedCAs"), (v1_14.ENCRYPTION, "config")
# These hold values that Talostack manages, so a patch deletes their other keys one by one, and never the section.
_SHARED_SECTIONS = tuple(
    ".".join((*place.path, ""))
    for path in (*MANAGED, *IMAGES.values(), "machine.nodeLabels", "machine.nodeAnnotations")
    for place in lookup.places(lookup.split(path))
)
# Talos replaces these whole, and cannot delete a key within them.
_ATOMIC = ("cluster.apiServer.auditPolicy", f"{v1_14.AUTHENTICATION}.configuration")
# The API server gets the documents of each of these kinds as a list, in their order.
_ORDERED = (v1_14.ADMISSION, v1_14.AUTHORIZER)
_HEADING = ("apiVersion", "kind", "name")
# A file, a manifest, a pod or a container can hold anything, so each counts as secret.
_OPAQUE = (("machine", "files"), ("machine", "pods"), ("cluster", "inlineManifests"), _ENCRYPTION)
_OPAQUE_KINDS = ("KubeStaticPodConfig", "ContainerConfig", "RegistryAuthConfig")
_PATCHES: Path = ("talos", "configPatches")
# A change to one of these disconnects nodes, invalidates every token or makes the Secrets unreadable.
_IDENTITY: dict[str, Path] = {
    **dict.fromkeys(SECRETS, ("talos", "secretsBundle")),
    "cluster.clusterName": ("adoption", "clusterName"),
    "cluster.controlPlane.endpoint": ("adoption", "endpoint"),
    "cluster.controlPlane.localAPIServerPort": _PATCHES,
    "cluster.network.dnsDomain": _PATCHES,
    f"{v1_14.SERVICE_ACCOUNT}.issuer.issuerURL": _PATCHES,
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
    """They start with `machine`, `cluster` or a generated document's KIND/NAME. Empty for whole documents."""
    deletes: bool
    value: Any = field(compare=False)
    """What is merged in after any deletion, or None. Without keys, a list of documents."""
    leaves: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, keys: Keys, value: Any, *, deletes: bool = False) -> "Edit":
        return cls(keys, deletes, value, _leaves(keys, value))

    @classmethod
    def of_documents(cls, documents: list[Document]) -> "Edit":
        return cls((), False, documents, tuple(leaf for each in documents for leaf in _leaves((), each)))

    @property
    def is_secret(self) -> bool:
        # Some registries take a token as the user's name.
        is_login = self.keys[:2] == ("machine", "registries") and "auth" in self.keys
        is_opaque = self.keys in _OPAQUE or any(path.startswith(_OPAQUE_KINDS) for path, _ in self.leaves)
        return is_login or is_opaque or any(redact.shown(path, text) != text for path, text in self.leaves)

    def mentions(self, address: str) -> bool:
        return any(text.partition("/")[0] == address for _, text in self.leaves)


def edits(generated: MachineConfig, running: MachineConfig) -> list[Edit]:
    """Returns the differences, except in what Talostack manages, such as the name and the Kubernetes version."""
    ours, theirs = generated.keeping_versions(running), running.with_name_of(generated)
    lists = []
    for kind in _ORDERED:
        before, after = ours.of_kind(kind), theirs.of_kind(kind)
        if list(map(title_of, before)) != list(map(title_of, after)):
            lists.append(_relisted(before, after))
            ours, theirs = ours.without(kind), theirs.without(kind)
    old, new = _by_title(ours), _by_title(theirs)
    added = [Edit.of_documents([new.pop(title)]) for title in list(new) if title[:1].isupper() and title not in old]
    return [*_compare((), old, new), *lists, *added]


def _relisted(old: list[Document], new: list[Document]) -> Edit:
    """Talos adds a document at the end, so all from the first that differs are deleted, and added in their order."""
    kept = 0
    while kept < min(len(old), len(new)) and _leaves((), old[kept]) == _leaves((), new[kept]):
        kept += 1
    deletions = [{key: each[key] for key in _HEADING} | DELETE for each in old[kept:]]
    return Edit.of_documents([*deletions, *new[kept:]])


def _by_title(config: MachineConfig) -> Document:
    """Returns the main document, with each other document nested in it under its KIND/NAME."""
    return config.of_kind(None)[0] | {title_of(each): each for each in config.documents if "kind" in each}


def _compare(keys: Keys, old: Any, new: Any) -> Iterator[Edit]:
    path = lookup.original(".".join(keys))
    before, after = _leaves(keys, old), _leaves(keys, new)
    is_managed = path in MANAGED or lookup.is_in(path, Group.OWNERSHIP) or (path in IMAGES.values() and not after)
    # The bundle has at most two of its keys, and none of its other providers.
    if before == after or (is_managed and keys != _ENCRYPTION):
        return
    is_shared = any(each.startswith(".".join((*keys, ""))) for each in _SHARED_SECTIONS)
    if keys == _ENCRYPTION:
        yield Edit.of(keys, new, deletes=True)
    elif keys == _ACCEPTED_CAS:
        # On a worker the list starts with the cluster's own CA, which no patch may delete.
        known = {pem.strip() for pem in old or ()}
        yield from [Edit.of(keys, more)] if (more := [pem for pem in new or () if pem.strip() not in known]) else ()
    elif not (after or is_shared):
        yield Edit.of(keys, None, deletes=True)
    elif path in _ATOMIC:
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
    added: list[Document] = []
    for edit in chosen:
        if edit.deletes:
            deletions = with_value(deletions, edit.keys, DELETE)
        if not edit.keys:
            added += edit.value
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

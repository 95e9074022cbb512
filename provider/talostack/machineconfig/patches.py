"""Reads the user's patches and whole configs, refuses mistakes that talosctl would accept, and puts them in order."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from talostack.machineconfig.config import HOSTNAME, STABLE_HOSTNAME, MachineConfig
from talostack.spec import documents
from talostack.spec.cluster import ClusterSpec, pool_path
from talostack.spec.documents import Document, Plain, dig
from talostack.spec.layouts import lookup, v1_14
from talostack.spec.layouts.key_places import KEY, has_only_usual_key
from talostack.spec.layouts.translation import to_main_document
from talostack.spec.layouts.v1_9 import IMAGES, ROLE, SECRETS
from talostack.spec.layouts.v1_12 import HOSTNAME_DOCUMENT
from talostack.spec.limits import MAX_CONFIG, MAX_TEXT, MAX_VALUES, MIB
from talostack.spec.nodes import Node
from talostack.spec.pools import NodeOverride, Pool
from talostack.spec.problems import Invalid, Path, Problem
from talostack.spec.sources.metal import Machine
from talostack.spec.talos import Talos

_SHRINK = "Install large manifests with Helm or GitOps"
_ONE_NAME = "Remove it: the server, the host and the Node share the node's name"
MANAGED = {
    ROLE: "Remove it: the pool decides the role",
    **dict.fromkeys(SECRETS, "Supply talos.secretsBundle instead"),
    "machine.install.image": "Set talos.installer or talos.extensions instead",
    HOSTNAME: _ONE_NAME,
    "cluster.clusterName": "Set name instead",
    "cluster.controlPlane.endpoint": "Set kubernetes.endpoint or openstack.api instead",
    "cluster.controlPlane.localAPIServerPort": "Remove it: the security groups open 6443",
    "cluster.network.podSubnets": "Set kubernetes.podCidrs instead",
    "cluster.network.serviceSubnets": "Set kubernetes.serviceCidrs instead",
}

# The whole cluster has to agree on these, so a whole `config` with another value is a mistake. Each has its fix.
_SHARED = {
    ROLE: "Put the config in a pool of its role",
    "cluster.clusterName": "Leave it out, or give the cluster that name",
    "cluster.network.podSubnets": "Leave it out, or set kubernetes.podCidrs to match",
    "cluster.network.serviceSubnets": "Leave it out, or set kubernetes.serviceCidrs to match",
}
_ENDPOINT, _TOKEN_ISSUER = "cluster.controlPlane.endpoint", f"{v1_14.SERVICE_ACCOUNT}.issuer.issuerURL"
_REPLACED = (_ENDPOINT, "cluster.controlPlane.localAPIServerPort", "machine.install.image")
# A patch may change these, but not delete them. With no image, a node would choose its own Kubernetes version. A worker
# has the cluster's CA only as the first that it accepts.
_NEEDED = (*IMAGES.values(), f"{v1_14.CA}.acceptedCAs")

# Where Kubernetes takes nothing but text. A scheduler plugin's `args` is a mapping, and holds numbers.
_LISTS_OF_TEXT = frozenset(["args", "command"])
_MAPPINGS_OF_TEXT = frozenset([
    "labels", "annotations", "nodeSelector", "systemReserved", "kubeReserved", "evictionHard", "evictionSoft",
    "evictionMinimumReclaim",
])  # fmt: skip
# No field holds a date as such, nor a number that is too long for 64 bits.
_NEVER_TYPED = re.compile(r"\d{4}-\d\d?-\d.*|[-+]?\d{21,}")


@dataclass(frozen=True, repr=False)
class Patch:
    path: Path
    text: str

    @property
    def level(self) -> Path:
        return self.path[:-1] if self.is_whole else self.path[:-2]

    @property
    def is_whole(self) -> bool:
        """Whether it is a `config`, which replaces the generated config and every earlier patch."""
        return self.path[-1] == "config"

    @property
    def values(self) -> list[str]:
        return documents.scalars(documents.load(self.text))

    @property
    def boot_size(self) -> int:
        """Roughly how many bytes it adds to the user data."""
        manifests = [dig(to_main_document(each), "cluster", "inlineManifests") for each in documents.load(self.text)]
        return sum(map(len, self.values)) - sum(map(len, documents.scalars(manifests)))

    @property
    def deletes_document(self) -> bool:
        return any("$patch" in document for document in documents.load(self.text))


def read_patches(spec: ClusterSpec) -> tuple[list[Patch], list[Problem]]:
    patches: list[Patch] = []
    problems: list[Problem] = []
    values = size = 0
    for path, given in _given(spec):
        try:
            found = _whole_config(given) if path[-1] == "config" else _documents(given)
            own_values, own_size = documents.measure(found)
            values, size = values + own_values, size + own_size
            if values > MAX_VALUES or size > MAX_TEXT:
                cause = f"it takes the patches past {MAX_TEXT // MIB} MiB or {MAX_VALUES:,} values in all"
                return [], [*problems, Problem(path, cause, _SHRINK)]
            if own_size > MAX_CONFIG:
                raise Invalid(f"it is larger than {MAX_CONFIG // MIB} MiB, the most that a node can hold", _SHRINK)
            if spec.certificates.secrets_key_generation > 1:
                _refuse_own_encryption(found, is_whole=path[-1] == "config")
            if found := found if path[-1] == "config" else _checked(found, is_adopted=bool(spec.adoption)):
                patches.append(Patch(path, documents.dump(documents.map_leaves(_quoted, each) for each in found)))
        except Invalid as invalid:
            problems.append(invalid.at(*path))
    return patches, problems


def too_large(node: Node, patches: Sequence[Patch]) -> Problem | None:
    """Returns a problem if the patches of this node together are more than a node can hold."""
    if sum(len(patch.text) for patch in patches) <= MAX_CONFIG:
        return None
    cause = f"with the other patches of {node.name}, it is past {MAX_CONFIG // MIB} MiB, the most that a node can hold"
    return Problem(max(patches, key=lambda patch: len(patch.text)).path, cause, _SHRINK)


def patches_for(node: Node, patches: list[Patch]) -> tuple[Patch, ...]:
    """Returns the patches of the cluster, the pool, the machine and the node, from the last whole config on."""
    levels = dict.fromkeys([("talos",), pool_path(node.pool_name), node.path, ("nodeOverrides", node.name)])
    found = [patch for level in levels for patch in patches if patch.level == level]
    return tuple(found[max((index for index, patch in enumerate(found) if patch.is_whole), default=0) :])


def completed(own: MachineConfig, generated: MachineConfig) -> MachineConfig:
    """Returns the user's whole config with the identity, the missing images and the naming of the generated one."""
    for path in (*_SHARED, *SECRETS):
        given = set(filter(None, documents.scalars(own.get(path))))
        if given <= set(documents.scalars(generated.get(path))):
            continue
        if path in _SHARED:
            raise Invalid(f"its {path} is not this cluster's or this pool's", _SHARED[path])
        fix = "Leave the secrets out, or supply the bundle that it was generated from as talos.secretsBundle"
        raise Invalid(f"its {path} is not this cluster's", fix)
    images = [path for path in IMAGES.values() if not own.get(path)]
    # The config keeps its own format, which need not be the contract's.
    values = {path: generated.get(path) for path in (*SECRETS, *_SHARED, *_REPLACED, *images)}
    if own.get(_TOKEN_ISSUER) in (None, own.get(_ENDPOINT)):
        values[_TOKEN_ISSUER] = generated.endpoint
    return own.taking(generated, HOSTNAME_DOCUMENT, HOSTNAME, STABLE_HOSTNAME).with_values(values)


def _given(spec: ClusterSpec) -> Iterator[tuple[Path, Any]]:
    levels: dict[Path, Talos | Pool | Machine | NodeOverride] = {("talos",): spec.talos}
    for name, pool in spec.pools.items():
        levels[pool_path(name)] = pool
        levels |= {(*pool_path(name), "machines", key): each for key, each in pool.machines.items()}
    levels |= {("nodeOverrides", name): node for name, node in spec.node_overrides.items()}
    for level, holder in levels.items():
        if not isinstance(holder, Talos) and holder.config:
            yield (*level, "config"), holder.config
        yield from (((*level, "configPatches", index), patch) for index, patch in enumerate(holder.config_patches))


def _whole_config(text: str) -> list[Document]:
    found = documents.load(text)
    are_mappings = all(isinstance(each, dict) for each in found)
    if not (are_mappings and sum("kind" not in each for each in found) == 1 and MachineConfig(found).role):
        fix = "Give the content of a controlplane.yaml or worker.yaml; a part of one goes in configPatches"
        raise Invalid(f"it is not a whole machine config, with {ROLE}", fix)
    return found


def _documents(given: Any) -> list[Any]:
    if isinstance(given, str) and given.startswith("@"):
        raise Invalid("it names a file", "Give the file's content")
    return documents.load(given) if isinstance(given, str) else [_sorted(given)]


def _checked(found: list[Any], *, is_adopted: bool) -> list[Any]:
    found = [_without_empty_items(document) for document in found]
    found = [document for document in found if document not in (None, {}, [])]
    for document in found:
        _check(document)
        _guard(document, is_adopted=is_adopted)
        _trim_manifests(document)
    if sum("kind" not in document for document in found) > 1:
        raise Invalid("it has several documents without a kind", "Give each as a patch of its own")
    return found


def _sorted(value: Any) -> Any:
    """Sorts the keys at every depth, as the SDKs send them in an order that differs from run to run."""
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value


def _without_empty_items(value: Any) -> Any:
    """Drops empty list items. Talos reads a stray `-` as a nil pointer, which crashes talosctl or reaches the node."""
    if isinstance(value, dict):
        return {key: _without_empty_items(item) for key, item in value.items()}
    return [_without_empty_items(item) for item in value if item is not None] if isinstance(value, list) else value


def _trim_manifests(document: dict[str, Any]) -> None:
    """Removes leading blank space from inline manifests, for which talosctl would write broken YAML."""
    manifests, key = dig(document, "cluster", "inlineManifests"), "contents"
    if document.get("kind") == v1_14.INLINE_MANIFEST:
        manifests, key = [document], "manifest"
    for manifest in manifests if isinstance(manifests, list) else []:
        if isinstance(contents := dig(manifest, key), str) and contents[:1].isspace():
            manifest[key] = textwrap.dedent(contents).lstrip("\n")


def _check(document: Any) -> None:
    first = document[0] if isinstance(document, list) else document
    if isinstance(first, dict) and {"op", "path"} <= first.keys():
        fix = "Write a merge patch, such as {machine: {sysctls: {...}}}; to remove a key, give it {$patch: delete}"
        raise Invalid("it is a JSON patch, which Talos refuses for configs of several documents", fix)
    if not isinstance(document, dict):
        raise Invalid("it is not a YAML mapping", "Give the patch's content, not a file name or a list")
    if document.get("kind") == HOSTNAME_DOCUMENT:
        raise Invalid("it sets the host name", _ONE_NAME)
    if "$patch" in document and document.get("kind") in (None, "", "v1alpha1"):
        raise Invalid("it deletes the whole config", "Put $patch under the key that you want to remove")


def _refuse_own_encryption(found: list[Any], *, is_whole: bool) -> None:
    for document in (each for each in found if dig(each, "kind") == v1_14.ENCRYPTION):
        # A whole config gets the bundle's key, which opens the rotated Secrets only under Talos's cipher and name.
        if not (is_whole and has_only_usual_key(document.get("config"))):
            cause = "it sets the keys for Secrets, which Talostack manages once secretsKeyGeneration is raised"
            fix = f"Give its {v1_14.ENCRYPTION} only one secretbox key, named {KEY}," if is_whole else "Remove it"
            raise Invalid(cause, f"{fix} in the same edit, or put certificates.secretsKeyGeneration back")


def _guard(document: Document, *, is_adopted: bool) -> None:
    """Refuses a patch that sets or deletes what Talostack manages, in any format."""
    # An adopted cluster may have providers and keys that no bundle describes.
    if is_adopted and document.get("kind") == v1_14.ENCRYPTION:
        return
    # To Talos a document of the kind v1alpha1 is the main one.
    tree = document | documents.under_its_kind(document)
    for keys in (place.path for path in (*MANAGED, *_NEEDED) for place in lookup.places(lookup.split(path))):
        for section in (keys[:length] for length in range(1, len(keys) + 1)):
            if dig(tree, *section, "$patch") == "delete":
                fix = "Delete single keys inside it instead" if section != keys else "Leave it in"
                raise Invalid(f"it deletes {'.'.join(section)}, which holds what Talostack manages", fix)
    for path, fix in MANAGED.items():
        for place in lookup.places(lookup.split(path)):
            if dig(tree, *place.path) is not None:
                raise Invalid(f"it sets {'.'.join(place.path)}, which Talostack manages", fix)


def _quoted(path: Path, value: Any) -> Any:
    """Quotes text where Talos has no types, as in static pods and the kubelet's extraConfig.

    There talosctl guesses: it would turn the argument `1.10` into 1.1, and add a time to a date.
    """
    if not isinstance(value, Plain | int | float):
        return value
    text = documents.format_scalar(value)
    return text if _takes_text(path) or _NEVER_TYPED.fullmatch(text) else value


def _takes_text(path: Path) -> bool:
    if len(path) < 2:
        return False
    holders = _LISTS_OF_TEXT if isinstance(path[-1], int) else _MAPPINGS_OF_TEXT
    return path[-2] in holders or path[-3::2] == ("env", "value")

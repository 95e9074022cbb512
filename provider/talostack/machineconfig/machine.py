"""Edits and questions on a parsed machine config, which is a list of documents."""

import copy
import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from talostack.machineconfig import labels
from talostack.machineconfig.boot import repository
from talostack.spec import documents, versions
from talostack.spec.documents import dig
from talostack.spec.versions import Version

Config = list[dict[str, Any]]

# Nova holds 65,535 characters of base64.
MAX_USER_DATA = 49_149
# Talos takes this user data for no config. With none at all, it would ignore the config drive's network data too.
NO_CONFIG = "#cloud-config\n"

# On a machine: the id of the component that gave it its config. Two components may share one secrets bundle.
CLAIMANT = "talostack.io/claimant"
# On an adopted cluster's machine: its Node's name, which the rest of its config may not tell.
NAME = "talostack.io/name"
RESTORING = "talostack.io/restoring"

KUBELET = ("machine", "kubelet")
API_SERVER = ("cluster", "apiServer")
CONTROL_PLANE_PARTS = {
    "apiserver": API_SERVER,
    "controller-manager": ("cluster", "controllerManager"),
    "scheduler": ("cluster", "scheduler"),
    "proxy": ("cluster", "proxy"),
}
_VERSIONED_PARTS = (KUBELET, *CONTROL_PLANE_PARTS.values())
IMAGE_FIELDS = tuple(".".join((*part, "image")) for part in _VERSIONED_PARTS)
# Those that come from the secrets bundle.
SECRET_FIELDS = (
    "machine.token", "machine.ca", "cluster.id", "cluster.secret", "cluster.token", "cluster.ca",
    "cluster.aggregatorCA", "cluster.serviceAccount", "cluster.etcd.ca", "cluster.secretboxEncryptionSecret",
    "cluster.aescbcEncryptionSecret",
)  # fmt: skip
_VERSION_TAG = re.compile(r":(v\d+\.\d+\.\d+(?:-(?:alpha|beta|rc)\.\d+)?)(-[a-z]+)?(?:@|$)")


def main(config: Config) -> dict[str, Any]:
    return next(document for document in config if "kind" not in document)


def is_worker(config: Config) -> bool:
    return bool(dig(main(config), "machine", "type") == "worker")


def personalise(config: Config, contract: str, name: str, addresses: Iterable[str]) -> Config:
    """Adds what differs between the nodes of a pool: the host name, and what else it is reached by."""
    config = with_host_name(config, contract, name)
    machine, api_server = main(config)["machine"], dig(main(config), "cluster", "apiServer")
    for holder in filter(None, (machine, api_server)):
        # Merging appends to lists, so a name given at two levels would stand twice.
        holder["certSANs"] = list(dict.fromkeys([*(holder.get("certSANs") or []), *addresses]))
    return config


def with_host_name(config: Config, contract: str, name: str) -> Config:
    config = copy.deepcopy(config)
    if versions.has_hostname_document(contract):
        next(item for item in config if item.get("kind") == "HostnameConfig").update(auto="off", hostname=name)
    else:
        main(config)["machine"].setdefault("network", {})["hostname"] = name
    return config


def host_name(config: Config) -> str | None:
    """As its Node has it. None if the config leaves the name to DHCP, the cloud or Talos."""
    own = main(config).get("machine")
    named = (each.get("hostname") for each in config if each.get("kind") == "HostnameConfig")
    found = dig(own, "network", "hostname") or next(named, None) or ""
    whole = dig(own, "kubelet", "registerWithFQDN") in (True, "true")
    return adopted_name(config) or node_name(found if whole else found.partition(".")[0]) or None


def node_name(host: str) -> str:
    """Talos's rule for making a host name fit Kubernetes."""
    return re.sub(r"[^a-z0-9.-]", "", host.lower().replace("_", "-")).strip("-.")


def adopted_name(config: Config) -> str | None:
    found: str | None = dig(main(config), "machine", "nodeAnnotations", NAME)
    return found


def claimant(config: Config) -> str | None:
    found: str | None = dig(main(config), "machine", "nodeAnnotations", CLAIMANT)
    return found


def restore_mark(config: Config) -> str | None:
    found: str | None = dig(main(config), "machine", "nodeAnnotations", RESTORING)
    return found


def with_restore_mark(config: Config, mark: str | None) -> Config:
    return with_annotation(config, RESTORING, mark)


def with_annotation(config: Config, name: str, text: str | None) -> Config:
    config = copy.deepcopy(config)
    machine = main(config)["machine"]
    annotations = {key: value for key, value in (machine.pop("nodeAnnotations", None) or {}).items() if key != name}
    if annotations := annotations | ({name: text} if text else {}):
        machine["nodeAnnotations"] = annotations
    return config


def taking(config: Config, other: Config, path: Sequence[str]) -> Config:
    """With this one setting or section as the other config has it."""
    config = copy.deepcopy(config)
    holder = main(config)
    for key in path[:-1]:
        holder[key] = holder.get(key) or {}
        holder = holder[key]
    holder.pop(path[-1], None)
    if (value := dig(main(other), *path)) is not None:
        holder[path[-1]] = value
    return config


def user_data(config: Config) -> str:
    """Inline manifests can be large, and are not needed to boot. They follow over the Talos API."""
    config = copy.deepcopy(config)
    main(config)["cluster"].pop("inlineManifests", None)
    return documents.dump(config)


def denied_to_workers(config: Config) -> str | None:
    """talosctl accepts these, but Kubernetes then rejects every update that Talos makes to the Node."""
    own = dig(main(config), "machine", "nodeLabels") or {}
    if restricted := sorted(own.keys() - labels.self_assignable(own).keys()):
        return f"the label {restricted[0]}"
    return "machine.nodeTaints" if dig(main(config), "machine", "nodeTaints") else None


def announces(config: Config, address: str) -> bool:
    """Whether the node would take this shared address, by the old field or by the newer document."""
    return any(
        value == address and (path.endswith(".vip.ip") or path.startswith("Layer2VIPConfig/"))
        for path, value in flatten(config).items()
    )


def is_disabled(config: Config, static_pod: str) -> bool:
    key = {"kube-controller-manager": "controllerManager", "kube-scheduler": "scheduler"}.get(static_pod, "")
    return bool(dig(main(config), "machine", "controlPlane", key, "disabled") == "true")


def has_cni(config: Config) -> bool:
    return bool(dig(main(config), "cluster", "network", "cni", "name") != "none")


def image(config: Config, part: tuple[str, str]) -> str | None:
    found: str | None = dig(main(config), *part, "image")
    return found


def is_pinned(config: Config, part: tuple[str, str]) -> bool:
    return "@" in (image(config, part) or "")


def version_of(config: Config, part: tuple[str, str]) -> str | None:
    match = _VERSION_TAG.search(image(config, part) or "")
    return match[1].removeprefix("v") if match else None


def control_plane_versions(config: Config) -> list[str]:
    """Oldest first. They differ only while an upgrade is under way. A worker runs none that its config names."""
    if is_worker(config):
        return []
    parts = dict(CONTROL_PLANE_PARTS)
    if dig(main(config), "cluster", "proxy", "disabled") == "true":
        del parts["proxy"]
    return sorted(filter(None, (version_of(config, part) for part in parts.values())), key=Version.parse)


def with_versions(config: Config, wanted: dict[tuple[str, str], str | None]) -> Config:
    """Sets the tags of Kubernetes's images. Their repositories, and a kubelet's `-fat` or `-slim`, stay."""
    config = copy.deepcopy(config)
    for part, version in wanted.items():
        current = image(config, part)
        if current and version and version_of(config, part) != version:
            flavour = match[2] or "" if (match := _VERSION_TAG.search(current)) else ""
            dig(main(config), *part)["image"] = f"{repository(current)}:v{version}{flavour}"
    return config


def with_images(config: Config, images: dict[tuple[str, str], str | None]) -> Config:
    """Edits the config, which has these parts."""
    for part, given in images.items():
        if given:
            dig(main(config), *part)["image"] = given
    return config


def at_version(config: Config, kubernetes: str) -> Config:
    return with_versions(config, dict.fromkeys(_VERSIONED_PARTS, kubernetes))


def keeping_versions(config: Config, running: Config) -> Config:
    """Only the Kubernetes step moves Kubernetes, so a node's config keeps the versions that it runs."""
    runs = {part: version_of(running, part) for part in _VERSIONED_PARTS}
    # A new tag cannot have the digest, and the one that runs must not lose its own.
    pinned = [part for part in runs if is_pinned(config, part) and runs[part] not in (None, version_of(config, part))]
    return with_images(with_versions(config, runs), {part: image(running, part) for part in pinned})


def flatten(config: Config) -> dict[str, str]:
    """Path to value. Layout, comments, quotes and the order of keys and documents do not count."""
    flat: dict[str, str] = {}

    def visit(path: str, value: Any) -> None:
        if value == {} and "[" in path:
            flat[path] = "{}"  # In a list item it is a choice, as with `tpm: {}` and `emptyDir: {}`.
        elif isinstance(value, dict):
            for key, item in value.items():
                visit(f"{path}.{key}" if path else key, item)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                visit(f"{path}[{index}]", item)
        elif value is not None:
            flat[path] = documents.spell_scalar(value)

    for document in config:
        visit("/".join(filter(None, (document.get("kind"), document.get("name")))), document)
    return flat


def digest(config: Config) -> str:
    return hashlib.sha256(json.dumps(flatten(config), sort_keys=True).encode()).hexdigest()[:16]

"""The Kubernetes manifests that Talos installs from a control plane's config."""

import hashlib
import hmac
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.spec.documents import dig
from talostack.spec.images import repository
from talostack.spec.layouts.v1_14 import CORE_DNS, EXTERNAL_MANIFEST, FLANNEL, INLINE_MANIFEST, PROXY
from talostack.spec.yaml_reader import TAG

# Each list of URLs, and what Talos puts before a URL to make the manifest's id.
_URLS = {"network.cni.urls": "05", "externalCloudProvider.manifests": "30", "extraManifests": "99"}


@dataclass(frozen=True, repr=False)
class Source:
    """The part of a config that defines one manifest."""

    field: str
    """The setting's path, which is all that a message may show."""
    id: str
    """The id of Talos's resource."""
    settings: Any
    contents: str | None = None
    """The text of an inline manifest."""
    downloaded: bool = False

    def is_named(self, resource: str) -> bool:
        """Returns whether this is its resource's id. Talos 1.14 ranks a CNI's URLs with the other URLs."""
        return resource == self.id or (self.downloaded and resource == re.sub("^05-", "99-", self.id))


def sources(config: MachineConfig) -> dict[str, Source]:
    """Returns each manifest's source by a digest of its id, since an id may contain a URL's password."""
    return {_digest(config, each.id): each for each in (*_built_in(config), *_added(config))}


def digests(configs: Iterable[MachineConfig]) -> dict[str, str]:
    """Returns a digest of each manifest's settings. If control planes differ, the first that has it counts."""
    found: dict[str, str] = {}
    for config in configs:
        for key, source in sources(config).items():
            found.setdefault(key, _digest(config, MachineConfig([{"settings": source.settings}]).flatten()))
    return found


def _digest(config: MachineConfig, value: Any) -> str:
    """Returns a keyed digest, so that someone who may read the namespace cannot test guesses at a Secret."""
    key = str(config.get("cluster.secret")).encode()
    return hmac.new(key, json.dumps(value, sort_keys=True).encode(), hashlib.sha256).hexdigest()[:12]


def _built_in(config: MachineConfig) -> Iterator[Source]:
    def field(kind: str, section: str) -> str:
        return kind if config.of_kind(kind) else section

    port = config.kube_prism_port
    if config.has_kube_proxy:
        # The tag does not count, as a Kubernetes upgrade changes it and applies the manifest itself.
        image = repository(config.images.get("proxy", ""))
        settings = [image, config.get("cluster.proxy.mode"), config.get("cluster.proxy.extraArgs")]
        settings += [config.get(f"{PROXY}.{key}") or None for key in ("config", "resources")]
        yield Source(field(PROXY, "cluster.proxy"), "10-kube-proxy", settings)
        yield Source("kube-proxy's kubeconfig", "11-kube-config-in-cluster", port or config.endpoint or None)
    if not config.is_on("cluster.coreDNS.disabled"):
        yield Source(field(CORE_DNS, "cluster.coreDNS"), "11-core-dns", config.get("cluster.coreDNS.image"))
    if config.cni == "flannel":
        settings = [config.get("cluster.network.cni.flannel"), port, *config.of_kind(FLANNEL)]
        yield Source(field(FLANNEL, "cluster.network.cni"), "05-flannel", settings)


def _added(config: MachineConfig) -> Iterator[Source]:
    for path, rank in _URLS.items():
        for index, url in enumerate(config.get(f"cluster.{path}") or ()):
            yield Source(f"cluster.{path}[{index}]", f"{rank}-{url}", url, downloaded=True)
    for index, each in enumerate(config.get("cluster.inlineManifests") or ()):
        text = dig(each, "contents") or ""
        yield Source(f"cluster.inlineManifests[{index}]", f"99-{dig(each, 'name')}", text, text)
    for each in config.documents:
        kind, name = each.get("kind"), each.get("name")
        if kind == INLINE_MANIFEST:
            yield Source(f"{kind}/{name}", f"99-{name}", each.get("manifest"), each.get("manifest") or "")
        elif kind == EXTERNAL_MANIFEST:
            yield Source(f"{kind}/{name}", f"99-{name}", each.get("url"), downloaded=True)


class _Loader(yaml.SafeLoader):
    """Reads scalars as Kubernetes does: a date, `=` and `12:30` are text, and `0o644` is a number."""

    def number(self, node: yaml.ScalarNode) -> Any:
        read = self.construct_yaml_int if node.tag == f"{TAG}int" else self.construct_yaml_float
        return node.value if ":" in node.value else read(node)


_Loader.add_implicit_resolver(f"{TAG}int", re.compile(r"0o[0-7]+$"), ["0"])
for _tag in ("timestamp", "value"):
    _Loader.add_constructor(TAG + _tag, lambda _, node: node.value)
for _tag in ("int", "float"):
    _Loader.add_constructor(TAG + _tag, _Loader.number)


def inline_objects(source: Source) -> list[dict[str, Any]]:
    try:
        written = filter(None, yaml.load_all(source.contents or "", _Loader))
        found = [item for each in written for item in (each["items"] or () if _is_list(each) else [each])]
    except yaml.YAMLError:
        # The parser's message quotes the text.
        raise TalostackError(f"{source.field} is not YAML. Correct it, and run the update again.") from None
    if not all(dig(each, "apiVersion") and dig(each, "kind") and dig(each, "metadata", "name") for each in found):
        raise TalostackError(f"An object of {source.field} lacks apiVersion, kind or metadata.name. Add it.")
    return found


def _is_list(document: Any) -> bool:
    return str(dig(document, "kind")).endswith("List") and "items" in document

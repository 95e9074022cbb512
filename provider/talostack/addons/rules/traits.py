"""The facts about a cluster that add-ons need, read from its machine configs or from its declaration."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from talostack.addons.rules.charts import merge_values
from talostack.machineconfig import labels
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.patches import patches_for, read_patches
from talostack.spec import documents
from talostack.spec.cluster import ClusterSpec
from talostack.spec.documents import dig
from talostack.spec.nodes import declared_nodes

_KUBE_PRISM_PORT = 7445
_PROXY = ("http_proxy", "https_proxy", "no_proxy")
# Cilium's custom resources, such as network policies, match neither pattern.
_INSTALLS_CILIUM = re.compile(r"image\"?:.*cilium|name\"?:\s*[\"']?cilium-config\b")


@dataclass(frozen=True)
class Traits:
    nodes: int
    cni: str
    cilium_manifests: tuple[str, ...]
    """A description of each manifest through which Talos installs Cilium."""
    kube_proxy: bool
    kube_prism_port: int | None
    """KubePrism's port, if it is enabled on every node with the same port."""
    endpoint: str
    forwards_dns_to_host: bool
    has_ipv6: bool
    external_cloud_provider: bool
    outside_cloud: tuple[str, ...]
    """The nodes that are not OpenStack servers."""
    has_no_members: bool
    """Workloads run on the control planes, and every node is kept out of Services' load balancers."""
    proxy: dict[str, str] = field(repr=False)
    """The nodes' proxy variables. They may hold a password."""


def of_configs(machine_configs: Mapping[str, str]) -> Traits:
    return _traits({name: [MachineConfig.parse(text).of_kind(None)[0]] for name, text in machine_configs.items()})


def of_declaration(spec: ClusterSpec) -> Traits | None:
    """Reads the traits without rendering configs, which is slow. Returns None if a pool supplies a whole config."""
    patches, problems = read_patches(spec)
    if problems or any(pool.config for pool in spec.pools.values()):
        return None
    kubernetes, layers = spec.kubernetes, {}
    cluster = {
        "network": {"cni": {"name": kubernetes.cni}, "podSubnets": kubernetes.pod_cidrs},
        "proxy": {"disabled": not kubernetes.kube_proxy},
        "externalCloudProvider": {"enabled": kubernetes.external_cloud_provider},
    }
    features = {"hostDNS": {"enabled": True, "forwardKubeDNSToHost": True}}
    for node in declared_nodes(spec):
        own = {"type": node.role, "features": features, "nodeLabels": {labels.PROJECT: node.pool.flavor}}
        patched = [each for patch in patches_for(node, patches) for each in documents.load(patch.text)]
        layers[node.name] = [{"machine": own, "cluster": cluster}, *(each for each in patched if "kind" not in each)]
    return _traits(layers) if layers else None


def _traits(layers: Mapping[str, list[dict[str, Any]]]) -> Traits:
    configs = {name: merge_values(*each) for name, each in layers.items()}
    leader = max(configs, key=lambda name: dig(configs[name], "machine", "type") != "worker")
    cluster = configs[leader].get("cluster")
    features = [dig(config, "machine", "features") for config in configs.values()]
    ports = {_kube_prism_port(dig(each, "kubePrism")) for each in features}
    excluded = (dig(each, "machine", "nodeLabels", labels.NOT_BALANCED) for each in configs.values())
    has_members = any(each is None or str(each).lower() == "false" for each in excluded)
    return Traits(
        nodes=len(configs),
        cni=str(dig(cluster, "network", "cni", "name") or "flannel"),
        cilium_manifests=tuple(dict.fromkeys(_cilium_manifests(each for node in layers.values() for each in node))),
        kube_proxy=not _is_on(dig(cluster, "proxy", "disabled")),
        kube_prism_port=ports.pop() if len(ports) == 1 else None,
        endpoint=str(dig(cluster, "controlPlane", "endpoint") or ""),
        forwards_dns_to_host=any(_is_on(dig(each, "hostDNS", "forwardKubeDNSToHost")) for each in features),
        has_ipv6=any(":" in cidr for cidr in documents.scalars(dig(cluster, "network", "podSubnets"))),
        external_cloud_provider=_is_on(dig(cluster, "externalCloudProvider", "enabled")),
        outside_cloud=tuple(
            sorted(name for name, each in configs.items() if not dig(each, "machine", "nodeLabels", labels.PROJECT))
        ),
        has_no_members=_is_on(dig(cluster, "allowSchedulingOnControlPlanes")) and not has_members,
        proxy=_proxy(dig(configs[leader], "machine", "env")),
    )


def _proxy(variables: Any) -> dict[str, str]:
    found = {name: str(text) for name in _PROXY if (text := dig(variables, name.upper()) or dig(variables, name))}
    return found if found.keys() - {"no_proxy"} else {}


def _is_on(value: Any) -> bool:
    return str(value).lower() in ("true", "yes", "on")


def _kube_prism_port(section: Any) -> int | None:
    port = documents.spell_scalar(dig(section, "port") or _KUBE_PRISM_PORT)
    return int(port) if _is_on(dig(section, "enabled")) and port.isdecimal() else None


def _cilium_manifests(layers: Iterable[dict[str, Any]]) -> Iterator[str]:
    for layer in layers:
        inline = dig(layer, "cluster", "inlineManifests")
        for manifest in inline if isinstance(inline, list) else ():
            if _INSTALLS_CILIUM.search(str(dig(manifest, "contents"))):
                yield f"the inline manifest '{dig(manifest, 'name')}'"
        # A URL may hold a token, so it is not shown.
        if any("cilium" in url.lower() for url in documents.scalars(dig(layer, "cluster", "extraManifests"))):
            yield "a URL in cluster.extraManifests"

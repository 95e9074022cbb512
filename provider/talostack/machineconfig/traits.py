"""The facts about a cluster that add-ons need, read from its machine configs or from its declaration."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from talostack.machineconfig import labels
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.patches import patches_for, read_patches
from talostack.spec import documents
from talostack.spec.cluster import ClusterSpec
from talostack.spec.documents import Document, dig
from talostack.spec.layouts.translation import to_main_document
from talostack.spec.layouts.v1_9 import ROLE
from talostack.spec.layouts.v1_14 import EXTERNAL_MANIFEST
from talostack.spec.nodes import declared_nodes

_LABELS, _ENV, _FORWARDS_DNS = "machine.nodeLabels", "machine.env", "machine.features.hostDNS.forwardKubeDNSToHost"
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
    return _traits({name: MachineConfig.parse(text) for name, text in machine_configs.items()})


def of_declaration(spec: ClusterSpec) -> Traits | None:
    """Reads the traits without rendering configs, which is slow. Returns None if a pool supplies a whole config."""
    patches, problems = read_patches(spec)
    if problems or any(pool.config for pool in spec.pools.values()):
        return None
    kubernetes, configs = spec.kubernetes, {}
    defaults = {
        "cluster.network.cni.name": kubernetes.cni,
        "cluster.network.podSubnets": kubernetes.pod_cidrs,
        "cluster.proxy.disabled": not kubernetes.kube_proxy,
        "cluster.externalCloudProvider.enabled": kubernetes.external_cloud_provider,
        _FORWARDS_DNS: True,
    }
    for node in declared_nodes(spec):
        base = MachineConfig([{}]).with_values(
            defaults | {ROLE: node.role, _LABELS: {labels.PROJECT: node.pool.flavor}}
        )
        patched = [each for patch in patches_for(node, patches) for each in documents.load(patch.text)]
        # A read takes the first document that has the setting, so the last patch goes first.
        layers = [layer for each in reversed(patched) for layer in (to_main_document(each), *_external([each]))]
        configs[node.name] = MachineConfig([*layers, *base.documents])
    return _traits(configs) if configs else None


def _traits(configs: Mapping[str, MachineConfig]) -> Traits:
    every = configs.values()
    leader = min(every, key=lambda config: config.is_worker)
    port, *other_ports = {config.kube_prism_port for config in every}
    excluded = (_entry(config, _LABELS, labels.NOT_BALANCED) for config in every)
    has_members = any(each is None or str(each).lower() == "false" for each in excluded)
    return Traits(
        nodes=len(configs),
        cni=leader.cni,
        cilium_manifests=tuple(dict.fromkeys(found for config in every for found in _cilium_manifests(config))),
        kube_proxy=leader.has_kube_proxy,
        kube_prism_port=int(port) if port and port.isdecimal() and not other_ports else None,
        endpoint=leader.endpoint,
        forwards_dns_to_host=any(config.is_on(_FORWARDS_DNS) for config in every),
        has_ipv6=any(":" in cidr for cidr in leader.pod_cidrs),
        external_cloud_provider=leader.has_external_cloud_provider,
        outside_cloud=tuple(sorted(name for name in configs if not _entry(configs[name], _LABELS, labels.PROJECT))),
        has_no_members=leader.schedules_on_control_planes and not has_members,
        proxy=_proxy(leader),
    )


def _values(config: MachineConfig, path: str) -> list[Any]:
    """Returns the setting as each document has it, since the patches of a declaration are not merged."""
    return [dig(to_main_document(each), *path.split(".")) for each in config.documents]


def _external(found: list[Document]) -> list[Document]:
    return MachineConfig(found).of_kind(EXTERNAL_MANIFEST)


def _entry(config: MachineConfig, path: str, key: str) -> Any:
    return next((value for each in _values(config, path) if (value := dig(each, key)) is not None), None)


def _proxy(config: MachineConfig) -> dict[str, str]:
    given = {name: _entry(config, _ENV, name.upper()) or _entry(config, _ENV, name) for name in _PROXY}
    found = {name: str(text) for name, text in given.items() if text}
    return found if found.keys() - {"no_proxy"} else {}


def _cilium_manifests(config: MachineConfig) -> Iterator[str]:
    for inline in reversed(_values(config, "cluster.inlineManifests")):
        for manifest in inline if isinstance(inline, list) else ():
            if _INSTALLS_CILIUM.search(str(dig(manifest, "contents"))):
                yield f"the inline manifest '{dig(manifest, 'name')}'"
    # A URL may hold a token, so it is not shown.
    if any("cilium" in url.lower() for url in documents.scalars(_values(config, "cluster.extraManifests"))):
        yield "a URL in cluster.extraManifests"
    for each in _external(config.documents):
        if "cilium" in str(each.get("url")).lower():
            yield f"the external manifest '{each.get('name')}'"

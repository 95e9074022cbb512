"""The patch that carries a declaration's settings into Talos's base config."""

from typing import Any

from talostack.machineconfig import disks, labels, links, tailnet
from talostack.machineconfig.machine import CLAIMANT
from talostack.machineconfig.network import ClusterNetwork, host_of
from talostack.spec import fields, tailscale
from talostack.spec.addresses import covered
from talostack.spec.cluster import ClusterSpec
from talostack.spec.nodes import Node
from talostack.spec.talos import Talos

# The OpenStack image turns predictable interface names off.
INTERFACE = "eth0"
KVM_CLOCK = "/dev/ptp0"
METADATA_SERVICE = "169.254.169.254"

Patch = list[dict[str, Any]]


def wiring_patch(spec: ClusterSpec, node: Node, site: ClusterNetwork, *, announce: bool = True) -> Patch:
    """What ties a node to its cluster and its hardware. Even a config of the user's own gets this."""
    own_ranges = _own_ranges(spec, node, site)
    kubelet = {
        # A worker may not taint its own Node later, only register with taints.
        "extraConfig": {"registerWithTaints": labels.taint_objects(node.taints)},
        "nodeIP": {"validSubnets": own_ranges},
    }
    holds_vip = announce and node.is_control_plane and site.announces
    machine = {
        # Workers ask for their certificates at the endpoint, which then is no address of the node that answers.
        "certSANs": [site.api_vip] * (node.is_control_plane and not site.announces and not spec.adoption),
        "kubelet": kubelet,
        "network": {"interfaces": ([_vip(spec, site)] if holds_vip else []) + links.extra_interfaces(node.pool)},
        "nodeLabels": labels.self_assignable(labels.node_labels(spec, node, site.project, site.owner)),
        "nodeAnnotations": {CLAIMANT: site.claimant} if node.machine else None,
    }
    endpoint = spec.kubernetes.endpoint
    # An adopted cluster's certificate has its names already, and one more would restart each API server.
    ours = [] if spec.adoption else [site.api_vip, site.api_public, endpoint and host_of(endpoint)]
    names = [*ours, *spec.kubernetes.cert_sans]
    cluster = {"apiServer": {"certSANs": list(filter(None, names))}, "etcd": {"advertisedSubnets": own_ranges}}
    main = _without_empty({"machine": machine, "cluster": cluster if node.is_control_plane else None})
    service = [tailnet.service_document(spec.tailscale)] if spec.tailscale and not node.pool.pods else []
    return [main, *disks.volume_documents(node.pool), *service]


def settings_patch(spec: ClusterSpec, node: Node, site: ClusterNetwork) -> Patch:
    kubernetes = spec.kubernetes
    # Talos keeps control planes out of Services' load balancers, which then have no members where the pods are.
    serves = node.is_control_plane and kubernetes.schedule_on_control_planes and kubernetes.external_cloud_provider
    member = {"nodeLabels": {labels.NOT_BALANCED: "false"}} if serves and not spec.adoption else {}
    main = _without_empty({"machine": _machine(spec, site) | member, "cluster": _cluster(spec, node)})
    if not spec.talos.trusted_cas:
        return [main]
    roots = {"apiVersion": "v1alpha1", "kind": "TrustedRootsConfig", "name": "talostack"}
    return [main, roots | {"certificates": "".join(spec.talos.trusted_cas)}]


def _vip(spec: ClusterSpec, site: ClusterNetwork) -> dict[str, Any]:
    address = {"vip": {"ip": site.api_vip}}
    if not (vip := spec.control_plane.vip):
        return {"interface": INTERFACE, "dhcp": site.dhcp} | address
    link = {"interface": vip.interface} if vip.interface else {"deviceSelector": {"physical": True}}
    return {**link, "dhcp": vip.dhcp, **address}


def _own_ranges(spec: ClusterSpec, node: Node, site: ClusterNetwork) -> list[str]:
    """Left alone, the kubelet and etcd take a node's lowest address, which may be on another network."""
    if node.pool.flavor and site.subnet_cidr and (spec.tailscale or node.pool.extra_networks):
        return [site.subnet_cidr]
    return ["0.0.0.0/0", f"!{tailscale.RANGE}"] if node.machine and spec.tailscale else []


def _machine(spec: ClusterSpec, site: ClusterNetwork) -> dict[str, Any]:
    talos, max_age = spec.talos, spec.kubernetes.image_max_age
    return {
        "certSANs": talos.cert_sans,
        "kubelet": {"extraConfig": {"imageMaximumGCAge": f"{fields.seconds(max_age)}s" if max_age else None}},
        "network": {"nameservers": talos.nameservers},
        "time": {"servers": [KVM_CLOCK] * talos.time.hypervisor_clock + talos.time.servers},
        "env": _proxy_environment(spec, site),
        "registries": _registries(talos),
    }


def _cluster(spec: ClusterSpec, node: Node) -> dict[str, Any]:
    kubernetes = spec.kubernetes
    network = {
        "podSubnets": kubernetes.pod_cidrs,
        "serviceSubnets": kubernetes.service_cidrs,
        "cni": {"name": "none"} if kubernetes.cni == "none" else None,
    }
    shared = {"network": network, "externalCloudProvider": {"enabled": kubernetes.external_cloud_provider or None}}
    if not node.is_control_plane:
        return shared
    return shared | {
        "proxy": {"disabled": not kubernetes.kube_proxy or None},
        "allowSchedulingOnControlPlanes": kubernetes.schedule_on_control_planes or None,
    }


def _proxy_environment(spec: ClusterSpec, site: ClusterNetwork) -> dict[str, str | None]:
    proxy, kubernetes = spec.talos.proxy, spec.kubernetes
    if not (proxy.http or proxy.https):
        return {}
    # Even a worker's request for its certificate obeys the proxy, so the nodes' subnet has to be here.
    direct = ["localhost", "127.0.0.1", METADATA_SERVICE, *filter(None, [site.subnet_cidr])]
    direct += [] if covered(site.api_vip, direct) else [site.api_vip]
    direct += [*kubernetes.pod_cidrs, *kubernetes.service_cidrs, ".svc", ".cluster.local", *proxy.no_proxy]
    no_proxy = ",".join(dict.fromkeys(direct))
    return {"http_proxy": proxy.http, "https_proxy": proxy.https or proxy.http, "no_proxy": no_proxy}


def _registries(talos: Talos) -> dict[str, Any]:
    mirrors, logins = {}, {}
    for host, registry in sorted(talos.registries.items()):
        mirrors[host] = {
            "endpoints": registry.mirrors,
            "overridePath": registry.override_path or None,
            "skipFallback": registry.skip_fallback or None,
        }
        logins[host] = {"auth": {"username": registry.username, "password": registry.password}}
    return {"mirrors": mirrors, "config": logins}


def _without_empty(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    inner = {key: _without_empty(item) for key, item in value.items()}
    return {key: item for key, item in inner.items() if item not in (None, [], {})}

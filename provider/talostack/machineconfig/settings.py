"""The two patches that carry a declaration into Talos's generated config."""

from typing import Any

from talostack.machineconfig import labels
from talostack.machineconfig.config import CLAIMANT, INSTALL_DEVICE, SCRATCH_DEVICE, MachineConfig
from talostack.machineconfig.network import ClusterNetwork, host_of
from talostack.spec import fields, tailscale
from talostack.spec.addresses import covered
from talostack.spec.cluster import ClusterSpec
from talostack.spec.documents import Document
from talostack.spec.layouts import lookup
from talostack.spec.nodes import Node
from talostack.spec.pools import Pool
from talostack.spec.talos import Talos

KVM_CLOCK = "/dev/ptp0"
METADATA_SERVICE = "169.254.169.254"
# Talos gives every DHCP default route the metric 1024, so an extra network's could win by arriving first.
_ROUTE_METRIC = 2048


def settings_patch(spec: ClusterSpec, node: Node, network: ClusterNetwork, contract: str) -> list[Document]:
    """Returns the user's settings. A node with a whole `config` of the user's gets none of them."""
    talos, kubernetes, max_age = spec.talos, spec.kubernetes, spec.kubernetes.image_max_age
    values: dict[str, Any] = {
        "machine.certSANs": talos.cert_sans,
        # As a part of this patch, it is put back where a later one would erase it.
        "machine.install.disk": INSTALL_DEVICE,
        "machine.kubelet.extraConfig.imageMaximumGCAge": f"{fields.seconds(max_age)}s" if max_age else None,
        "machine.network.nameservers": talos.nameservers,
        "machine.time.servers": [KVM_CLOCK, *talos.time.servers] if talos.time.hypervisor_clock else talos.time.servers,
        "machine.env": _proxy_environment(spec, network),
        "machine.registries": _registries(talos),
        "cluster.network.podSubnets": kubernetes.pod_cidrs,
        "cluster.network.serviceSubnets": kubernetes.service_cidrs,
        "cluster.network.cni.name": "none" if kubernetes.cni == "none" else None,
        "cluster.externalCloudProvider.enabled": kubernetes.external_cloud_provider or None,
    }
    if node.is_control_plane:
        values["cluster.proxy.disabled"] = not kubernetes.kube_proxy or None
        values["cluster.allowSchedulingOnControlPlanes"] = kubernetes.schedule_on_control_planes or None
        # Talos keeps control planes out of Services' load balancers, which then have no members where the pods are.
        if kubernetes.schedule_on_control_planes and kubernetes.external_cloud_provider and not spec.adoption:
            values["machine.nodeLabels"] = {labels.NOT_BALANCED: "false"}
    patch = lookup.patch(contract, _without_empty(values))
    if talos.trusted_cas:
        patch.append(_document("TrustedRootsConfig", "talostack", certificates="".join(talos.trusted_cas)))
    return patch


def wiring_patch(
    spec: ClusterSpec, node: Node, network: ClusterNetwork, contract: str, own: MachineConfig | None = None
) -> list[Document]:
    """Returns what ties a node to its cluster and its hardware. Even a whole config of the user's, `own`, gets this."""
    announce = not (own and own.announces(network.api_vip))
    own_ranges = _own_ranges(spec, node, network)
    vip = [_vip(spec, network)] if announce and node.is_control_plane and network.announces else []
    values: dict[str, Any] = {
        # A worker may register its Node with taints, but may not add any later.
        "machine.kubelet.extraConfig.registerWithTaints": labels.taint_objects(node.taints),
        "machine.kubelet.nodeIP.validSubnets": own_ranges + _own_ipv6_ranges(spec, node, network),
        "machine.network.interfaces": vip + _extra_interfaces(node.pool),
        "machine.nodeLabels": labels.self_assignable(labels.node_labels(spec, node, network.project, network.owner)),
        "machine.nodeAnnotations": {CLAIMANT: network.claimant} if node.machine else None,
    }
    if node.is_control_plane:
        endpoint = spec.kubernetes.endpoint
        # An adopted cluster's certificates have their names already, and one more would restart each API server.
        ours = [] if spec.adoption else [network.api_vip, network.api_public, endpoint and host_of(endpoint)]
        values["cluster.apiServer.certSANs"] = list(filter(None, [*ours, *spec.kubernetes.cert_sans]))
        values["cluster.etcd.advertisedSubnets"] = own_ranges
        if not (network.announces or spec.adoption):
            # Workers request their certificates at the endpoint, which is then no address of the node that replies.
            values["machine.certSANs"] = [network.api_vip]
    patch = lookup.patch(contract, _without_empty(values), like=own.documents if own else None)
    if selector := _ephemeral_selector(node.pool):
        patch.append(_document("VolumeConfig", "EPHEMERAL", provisioning={"diskSelector": {"match": selector}}))
    if spec.tailscale and not node.pool.traits.in_container:
        patch.append(tailscale_document(spec.tailscale))
    return patch


def tailscale_document(login: tailscale.Tailscale) -> Document:
    flags = [f"--login-server={login.login_server}"] if login.login_server else []
    if login.tags:
        flags.append(f"--advertise-tags={','.join(login.tags)}")
    # Without TS_AUTH_ONCE, each reboot would log in again, and fail once the key has expired.
    environment = [f"TS_AUTHKEY={login.auth_key}", "TS_AUTH_ONCE=true"]
    if flags:
        environment.append(f"TS_EXTRA_ARGS={' '.join(flags)}")
    return _document("ExtensionServiceConfig", "tailscale", environment=environment)


def with_tailscale_login(config: MachineConfig, login: tailscale.Tailscale) -> MachineConfig:
    """Replaces the login in the config's Tailscale document, and keeps the keys that a patch has added to it."""
    desired = tailscale_document(login)

    def is_tailscale(document: Document) -> bool:
        return (document.get("kind"), document.get("name")) == (desired["kind"], desired["name"])

    return MachineConfig([each | desired if is_tailscale(each) else each for each in config.documents])


def link_names(pool: Pool) -> dict[str, str]:
    """Returns a server's link for each extra network, in the order in which Nova attaches them."""
    return {name: f"eth{number}" for number, name in enumerate(sorted(pool.extra_networks), 1)}


def _extra_interfaces(pool: Pool) -> list[dict[str, Any]]:
    return [
        {"interface": link, "dhcp": True, "dhcpOptions": {"routeMetric": _ROUTE_METRIC + number}}
        for number, link in enumerate(link_names(pool).values())
    ]


def _ephemeral_selector(pool: Pool) -> str | None:
    """Returns the expression that picks the disk. Talos takes the first blank match, so it must fit no other disk."""
    if not (disk := pool.ephemeral_disk):
        return None
    if disk.source == "volume":
        # Its id is not known yet. No data volume may have its size, and CSI attaches none before the kubelet runs.
        match = f"disk.size == {disk.size_gb}u * GiB"
    else:
        # Every Cinder volume has a serial.
        match = f"disk.dev_path == '{SCRATCH_DEVICE}' && disk.serial == ''"
    return f"!system_disk && {match}"


def _document(kind: str, name: str, **content: Any) -> Document:
    return {"apiVersion": "v1alpha1", "kind": kind, "name": name, **content}


def _vip(spec: ClusterSpec, network: ClusterNetwork) -> dict[str, Any]:
    address = {"vip": {"ip": network.api_vip}}
    if not (vip := spec.control_plane.vip):
        return {"interface": spec.control_plane.traits.link, "dhcp": network.dhcp} | address
    link = {"interface": vip.interface} if vip.interface else {"deviceSelector": {"physical": True}}
    return {**link, "dhcp": vip.dhcp, **address}


def _own_ranges(spec: ClusterSpec, node: Node, network: ClusterNetwork) -> list[str]:
    """Returns the ranges for the kubelet and etcd, which otherwise take the node's lowest address on any network."""
    has_more = spec.tailscale or node.pool.extra_networks or network.ipv6_cidr
    if node.pool.traits.in_cloud_network and network.subnet_cidr and has_more:
        return [network.subnet_cidr]
    return ["0.0.0.0/0", f"!{tailscale.RANGE}"] if node.machine and spec.tailscale else []


def _own_ipv6_ranges(spec: ClusterSpec, node: Node, network: ClusterNetwork) -> list[str]:
    """Returns the ranges for the kubelet's second address. With no range at all, it takes one of each family."""
    if node.pool.traits.in_cloud_network:
        return [network.ipv6_cidr] if network.ipv6_cidr else []
    return ["::/0", f"!{tailscale.IPV6_RANGE}"] if node.machine and node.machine.ipv6_address and spec.tailscale else []


def _proxy_environment(spec: ClusterSpec, network: ClusterNetwork) -> dict[str, str | None]:
    proxy, kubernetes = spec.talos.proxy, spec.kubernetes
    if not (proxy.http or proxy.https):
        return {}
    # Even a worker's request for its certificate uses the proxy, so the nodes' subnet has to be exempt.
    direct = ["localhost", "127.0.0.1", METADATA_SERVICE, *filter(None, [network.subnet_cidr, network.ipv6_cidr])]
    direct += [] if covered(network.api_vip, direct) else [network.api_vip]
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

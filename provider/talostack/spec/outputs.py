"""The outputs of a TalosCluster and of a WorkerPool."""

from typing import Annotated

from talostack.spec.model import Model, Secret


class ClientConfiguration(Model):
    """An admin's credentials for the Talos API, in the form that the Pulumiverse Talos provider accepts."""

    ca_certificate: str
    """The Talos CA's certificate, as base64-encoded PEM."""
    client_certificate: str
    """The client's certificate, as base64-encoded PEM."""
    client_key: str
    """The client's private key, as base64-encoded PEM."""


class NodeStatus(Model):
    """The state of one node."""

    pool: str
    """The name of the node's pool, or `controlplane`."""
    role: str
    """`controlplane` or `worker`."""
    address: str
    """The address at which the other nodes reach this node."""
    ipv6_address: str | None = None
    """The node's IPv6 address, if the cluster is dual-stack."""
    floating_ip: str | None = None
    """The node's floating IP, if it has one."""
    server_id: str
    """The Nova server's id, or another id that changes when the node is rebuilt."""
    talos_version: str | None = None
    """The Talos version that the node runs. Absent if the node is unreachable."""
    kubernetes_version: str | None = None
    """The version of the node's kubelet."""
    in_sync: bool
    """Whether the node is reachable and matches the declaration."""
    spare: bool | None = None
    """`true` for a spare node, which exists only for a roll of its pool."""


class CertificateExpiry(Model):
    """When each certificate expires, as RFC 3339 times in UTC."""

    kubeconfig: str
    """The expiry of the certificate in the output `kubeconfig`. Any `pulumi up` in the second half of its lifetime
    renews it."""
    talosconfig: str
    """The expiry of the certificate in `talosconfig` and `clientConfiguration`. It is renewed together with the
    kubeconfig."""
    talos_ca: str
    """The expiry of the Talos CA, and with it of `joinToken`."""
    kubernetes_ca: str
    """The expiry of the Kubernetes CA."""
    etcd_ca: str
    """The expiry of etcd's CA."""
    aggregator_ca: str
    """The expiry of the CA of the API aggregation layer."""


class Ipv6Status(Model):
    """The servers' IPv6 subnet. Each value is empty unless the cluster is dual-stack."""

    subnet_id: str
    """The subnet's id."""
    cidr: str
    """The subnet's range."""
    ingress_address: str
    """The IPv6 address for MetalLB, Cilium or kube-vip to announce beside `ingressFixedIp`. It is empty if there is no
    ingress address, or if a load balancer holds it."""


# A program gets this, because an absent output reads as unknown in every preview. The state does not keep it.
NO_IPV6 = {"subnetId": "", "cidr": "", "ingressAddress": ""}


class ClusterOutputs(Model):
    kubeconfig: Annotated[str, Secret]
    """An admin's kubeconfig. It resolves once the Kubernetes API is up."""
    talosconfig: Annotated[str, Secret]
    """An admin's talosconfig. Its endpoints are the control planes' own addresses, never the shared one."""
    client_configuration: Annotated[ClientConfiguration, Secret]
    secrets_bundle: Annotated[str, Secret]
    """The cluster's current CAs and tokens. Keep a copy outside the stack's state."""
    certificate_expiry: CertificateExpiry
    join_token: Annotated[str, Secret]
    """The token with which a WorkerPool joins the cluster. It is empty unless `issueJoinToken` is set. It contains a
    Talos admin's certificate, so whoever has it controls the whole cluster."""
    machine_configs: Annotated[dict[str, str], Secret]
    """Each node's machine config, by node name."""
    endpoint: str
    """The Kubernetes API's URL, as in the kubeconfig."""
    api_address: str
    """The address for the Kubernetes API's DNS record: its floating IP, or else its fixed IP."""
    nodes: dict[str, NodeStatus]
    """The nodes, by name."""
    waiting: list[str]
    """The work that is held back, each item with its reason."""
    cluster_id: str
    """A random id that is generated once. The cluster's cloud resources have it as a tag."""
    network_id: str
    """The id of the servers' network. This and the other OpenStack ids are empty if the cluster has no servers."""
    subnet_id: str
    """The id of the servers' subnet."""
    external_network_id: str
    """The id of the network that floating IPs come from, or empty if there is none."""
    security_group_ids: dict[str, str]
    """The ids of the security groups: `nodes` (every node), `controlplane`, and `ingress` if there is an ingress
    address."""
    mtu: int
    """The MTU that Neutron reports for the servers' network, or 0 if it is not known."""
    pod_cidrs: list[str]
    """The address ranges for pods."""
    ingress_fixed_ip: str
    """The ingress address on the servers' subnet, or empty if there is none. This is the address for MetalLB, Cilium or
    kube-vip to announce."""
    ingress_floating_ip: str
    """The floating IP that forwards to `ingressFixedIp`, or empty if there is none."""
    ipv6: Ipv6Status


class PoolOutputs(Model):
    machine_configs: Annotated[dict[str, str], Secret]
    """Each node's machine config, by node name."""
    nodes: dict[str, NodeStatus]
    """The nodes, by name."""
    waiting: list[str]
    """The work that is held back, each item with its reason."""

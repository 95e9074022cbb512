"""The outputs of a TalosCluster."""

from typing import Annotated

from talostack.spec.model import Model, Secret


class ClientConfiguration(Model):
    """An admin's credentials for the Talos API, in the shape that the Pulumiverse Talos provider takes."""

    ca_certificate: str
    """The Talos CA's certificate: PEM, in base64."""
    client_certificate: str
    """The client's certificate: PEM, in base64."""
    client_key: str
    """The client's key: PEM, in base64."""


class NodeStatus(Model):
    """One node."""

    pool: str
    """The pool's name, or `controlplane`."""
    role: str
    """`controlplane` or `worker`."""
    address: str
    """The address by which the other nodes know it."""
    floating_ip: str | None = None
    """Its floating IP, if it has one."""
    server_id: str
    """The Nova server's id, or another id that changes when the node is rebuilt."""
    talos_version: str | None = None
    """The Talos that it runs. Absent when it does not answer."""
    kubernetes_version: str | None = None
    """The version of its kubelet."""
    in_sync: bool
    """Whether it answers and matches the declaration."""


class CertificateExpiry(Model):
    """When each certificate ends, as RFC 3339 times in UTC."""

    kubeconfig: str
    """The one in the output `kubeconfig`. Any `pulumi up` in the second half of its life renews it."""
    talosconfig: str
    """The one in `talosconfig` and `clientConfiguration`, which is renewed with it."""
    talos_ca: str
    """The Talos CA, and so `joinToken`."""
    kubernetes_ca: str
    """The Kubernetes CA."""
    etcd_ca: str
    """etcd's CA."""
    aggregator_ca: str
    """The CA of the API aggregation layer."""


class ClusterOutputs(Model):
    kubeconfig: Annotated[str, Secret]
    """An admin's kubeconfig. It resolves once the API serves."""
    talosconfig: Annotated[str, Secret]
    """An admin's talosconfig. Its endpoints are the control planes' own addresses, never the shared one."""
    client_configuration: Annotated[ClientConfiguration, Secret]
    secrets_bundle: Annotated[str, Secret]
    """The cluster's current CAs and tokens. Keep a copy away from the stack's state."""
    certificate_expiry: CertificateExpiry
    join_token: Annotated[str, Secret]
    """For a WorkerPool, and empty without `issueJoinToken`. It holds a Talos admin's certificate, so its holder can do
    anything to the cluster."""
    machine_configs: Annotated[dict[str, str], Secret]
    """Each node's machine config, by node name."""
    endpoint: str
    """The Kubernetes API's URL, as in the kubeconfig."""
    api_address: str
    """The address for a DNS record of the API: its floating IP, or else its fixed one."""
    nodes: dict[str, NodeStatus]
    """The nodes, by name."""
    waiting: list[str]
    """Work that is held back, each with the reason."""
    cluster_id: str
    """A random id, made once. The cloud resources carry it as a tag."""
    network_id: str
    """The servers' network. This and the other OpenStack ids are empty without servers."""
    subnet_id: str
    """The nodes' subnet."""
    external_network_id: str
    """The network that floating IPs come from, or empty."""
    security_group_ids: dict[str, str]
    """By purpose: `nodes` (every node), `controlplane`, and `ingress` if there is an ingress address."""
    mtu: int
    """The MTU that Neutron reports for the servers' network, or 0."""
    pod_cidrs: list[str]
    """The pods' ranges."""
    ingress_fixed_ip: str
    """The ingress address on the nodes' subnet, which is the one to announce, or empty."""
    ingress_floating_ip: str
    """The floating IP in front of `ingressFixedIp`, or empty."""


class PoolOutputs(Model):
    machine_configs: Annotated[dict[str, str], Secret]
    """Each node's machine config, by node name."""
    nodes: dict[str, NodeStatus]
    """The nodes, by name."""
    waiting: list[str]
    """Work that is held back, each with the reason."""

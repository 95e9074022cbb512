"""What the machine configs need to know about the cluster's network, which the machine sources supply."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from talostack.spec.addresses import https_url
from talostack.spec.cluster import ClusterSpec


@dataclass(frozen=True)
class ClusterNetwork:
    inner_endpoint: str
    """The URL at which nodes reach the Kubernetes API. On OpenStack it has the fixed IP, as a floating IP may not work
    from inside the network."""
    api_public: str | None = None
    """The address that forwards to the endpoint, such as a floating IP."""
    announces: bool = True
    """Whether the control planes hold the endpoint's address themselves."""
    subnet_cidr: str | None = None
    dhcp: bool = True
    project: str = ""
    """The OpenStack project. Like `subnet_cidr` and `dhcp`, it applies only to servers."""
    owner: str = ""
    """A WorkerPool's id."""
    claimant: str = ""
    """The id of the component, whether that is a cluster or a WorkerPool."""
    ipv6_cidr: str | None = None
    """The range of the servers' IPv6 subnet, if the cluster is dual-stack."""

    @property
    def api_vip(self) -> str:
        return host_of(self.inner_endpoint)


def declared_network(spec: ClusterSpec) -> ClusterNetwork | None:
    """Returns the network if the declaration itself gives the API's address, and otherwise None."""
    if spec.join_token:
        return ClusterNetwork(spec.join_token.inner_endpoint, announces=False)
    if spec.adoption and spec.adoption.endpoint:
        return ClusterNetwork(spec.adoption.endpoint, announces=False)
    if vip := spec.control_plane.vip:
        return ClusterNetwork(https_url(vip.address))
    if spec.kubernetes.endpoint and not spec.control_plane.traits.provides_endpoint:
        return ClusterNetwork(spec.kubernetes.endpoint, announces=False)
    return None


def host_of(endpoint: str) -> str:
    return urlsplit(endpoint).hostname or ""

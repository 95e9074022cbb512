"""What the machine sources know about where the cluster stands."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from talostack.spec.addresses import https_url
from talostack.spec.cluster import ClusterSpec


@dataclass(frozen=True)
class ClusterNetwork:
    inner_endpoint: str
    """The Kubernetes API's URL for nodes. On OpenStack it has the fixed address, as a floating IP may not work from
    inside the network."""
    api_public: str | None = None
    """The address in front of it."""
    announces: bool = True
    """Whether the control planes hold the endpoint's address themselves."""
    subnet_cidr: str | None = None
    dhcp: bool = True
    project: str = ""
    """These three are of the OpenStack servers."""
    owner: str = ""
    """A WorkerPool's id."""
    claimant: str = ""
    """The id of the component, be it a cluster or a WorkerPool."""

    @property
    def api_vip(self) -> str:
        return host_of(self.inner_endpoint)


def declared_site(spec: ClusterSpec) -> ClusterNetwork | None:
    """Where the declaration itself says where the API is."""
    if spec.invitation:
        return ClusterNetwork(spec.invitation.inner_endpoint, announces=False)
    if spec.adoption and spec.adoption.endpoint:
        return ClusterNetwork(spec.adoption.endpoint, announces=False)
    if vip := spec.control_plane.vip:
        return ClusterNetwork(https_url(vip.address))
    if spec.control_plane.machines and spec.kubernetes.endpoint:
        return ClusterNetwork(spec.kubernetes.endpoint, announces=False)
    return None


def host_of(endpoint: str) -> str:
    return urlsplit(endpoint).hostname or ""

"""What a node is like right now, for the referee. Reading it sends no packets."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EtcdMember:
    id: int
    name: str
    """The member's host name, empty until it has started once."""
    address: str
    voter: bool


@dataclass(frozen=True)
class Facts:
    powered: bool = False
    up: bool = False
    """True from the node's `up` event to its `down` event."""
    cluster_id: str | None = None
    """A digest of the config's `cluster.id`. None without a config."""
    role: str | None = None
    """`controlplane` or `worker`. None without a config."""
    hostname: str | None = None
    talos_version: str | None = None
    etcd_partition: str = "EPHEMERAL"
    etcd_running: bool = False
    etcd_cluster_id: int | None = None
    """Kept with the member's data, so it outlasts a reboot. None once the data is gone."""
    etcd_member_id: int | None = None
    etcd_voter: bool = False
    etcd_full: bool = False
    """Its member has reached its quota, so Kubernetes takes no writes."""
    etcd_members: tuple[EtcdMember, ...] = ()
    """The last list that this node saw, which is stale while it is down."""
    etcd_members_seen: float = 0.0
    """When it saw that list, by `time.monotonic`. The newest list in a cluster is the truth."""
    kubelet_version: str | None = None
    """As in `v1.34.3`. None unless the kubelet has registered and runs."""
    api_server_version: str | None = None
    """None unless this node runs an API server."""
    evictable_pods: tuple[str, ...] = ()
    """`namespace/name` of each pod aboard that a drain would evict."""
    cordoned: bool = False
    addresses: tuple[str, ...] = ()
    fingerprint: str | None = None
    """Of the certificate, in maintenance mode."""

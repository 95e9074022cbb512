"""The inputs of a TalosCluster."""

from pydantic import Field, PrivateAttr

from talostack.spec import fields, versions
from talostack.spec.adoption import Adoption
from talostack.spec.backup import Backup
from talostack.spec.certificates import Certificates
from talostack.spec.join_token import JoinToken
from talostack.spec.kubernetes import Kubernetes
from talostack.spec.model import Model
from talostack.spec.pools import OPENSTACK, ControlPlane, Labels, NodeOverride, Pool
from talostack.spec.problems import Path
from talostack.spec.rollout import Rollout
from talostack.spec.sources.openstack import OpenStack, SharedAddress
from talostack.spec.tailscale import Tailscale
from talostack.spec.talos import Talos

CONTROL_PLANE = "controlplane"


class Timeouts(Model):
    """How long a step waits before it fails and names the likely cause."""

    reach: fields.Duration = "3m"
    """For any sign of life from a new server. Raise it for bare-metal flavors."""
    node: fields.Duration = "15m"
    """For each later stage of a node: to boot, to join, to be Ready."""
    drain: fields.Duration = "5m"
    """For a node's pods to be evicted, within their disruption budgets, and its volumes to detach."""
    check: fields.Duration = "5m"
    """For each of `rollout.checks` to pass."""
    safe: fields.Duration = "1m"
    """For other nodes to come back, when it is not safe to take one down."""


class ClusterSpec(Model):
    """A Talos Linux Kubernetes cluster on OpenStack, on bare metal or in pods."""

    name: fields.Name = ""
    """The cluster's name, which starts the names of its nodes and cloud resources. Fixed at creation. By
    default the resource's name."""
    talos: Talos
    kubernetes: Kubernetes
    openstack: OpenStack | None = None
    tailscale: Tailscale | None = None
    control_plane: ControlPlane = Field(examples=[{"flavor": "m1.large"}])
    workers: dict[fields.Name, Pool] = Field(default={})
    """Worker pools, by name."""
    labels: Labels = Field(default={})
    """Labels for every node."""
    node_overrides: dict[fields.Text, NodeOverride] = Field(default={})
    """Settings for single nodes, by node name."""
    rollout: Rollout = Field(default_factory=Rollout)
    certificates: Certificates = Field(default_factory=Certificates)
    backup: Backup = Field(default_factory=Backup)
    timeouts: Timeouts = Field(default_factory=Timeouts)
    adoption: Adoption | None = None
    deletion_protection: fields.Flag | None = None
    """From the bootstrap on, refuse to destroy or replace the cluster until an update has turned this off. Nodes can
    still be removed. It is on by default, and then `talostack destroy` lifts it once you have confirmed."""
    issue_join_token: fields.Flag = False
    """Fill in the output `joinToken`, for a WorkerPool. It is an admin's credential that lasts as long as the CA."""
    _invitation: JoinToken | None = PrivateAttr(default=None)

    def as_guest(self, invitation: JoinToken) -> "ClusterSpec":
        """For a WorkerPool: the control plane is another's, and only the workers count."""
        guest = self.model_copy()
        guest._invitation = invitation
        return guest

    @property
    def invitation(self) -> JoinToken | None:
        return self._invitation

    @property
    def is_protected(self) -> bool:
        if self.invitation or self.deletion_protection is not None:
            return bool(self.deletion_protection)
        # An adopted cluster outlives its component, unless its machines may be reset.
        return not self.adoption or (self.adoption.may_reset and not self.adoption.locked)

    @property
    def cluster_name(self) -> str:
        adopted = self.adoption.cluster_name if self.adoption else None
        return self.invitation.cluster if self.invitation else adopted or self.name

    def node_stem(self, pool: str) -> str:
        return self.name if self.invitation else f"{self.name}-{pool}"

    def talos_version(self, pool: Pool) -> str:
        return pool.talos_version or self.talos.version

    def own_installer(self, pool: Pool) -> str | None:
        """The cluster's is not for a pool that needs another image."""
        differs = pool.schematic or pool.kernel_args or set(pool.extensions) - set(self.talos.extensions)
        return pool.installer or (None if differs else self.talos.installer)

    @property
    def talos_versions(self) -> list[str]:
        """Those that the pools run, oldest first."""
        return sorted({self.talos_version(pool) for pool in self.pools.values()}, key=versions.parse)

    @property
    def pools(self) -> dict[str, Pool]:
        """The control plane, then the workers by name. The order in the declaration means nothing."""
        workers = {name: self.workers[name] for name in sorted(self.workers) if name != CONTROL_PLANE}
        return workers if self.invitation else {CONTROL_PLANE: self.control_plane, **workers}

    def pools_of(self, source: str) -> dict[str, Pool]:
        return {name: pool for name, pool in self.pools.items() if pool.source == source}

    def pools_by_path(self, source: str | None = None) -> dict[Path, Pool]:
        """Returns all pools, or one source's, by where each is declared."""
        return {pool_path(name): pool for name, pool in self.pools.items() if source in (None, pool.source)}

    @property
    def tailnet(self) -> str | None:
        return self.tailscale.tailnet if self.tailscale else None

    def tailnet_name(self, node: str) -> str | None:
        return f"{node}.{self.tailnet}" if self.tailnet else None

    @property
    def cloud(self) -> OpenStack:
        return self.openstack or OpenStack()

    @property
    def exposed_nodes(self) -> str:
        """Which control planes have a floating IP: `controlPlane` for all, `first` or `none`."""
        if CONTROL_PLANE not in self.pools_of(OPENSTACK):
            return "none"
        cloud = self.cloud
        return cloud.node_floating_ips or ("controlPlane" if cloud.external_network and not self.tailnet else "none")

    @property
    def shared_addresses(self) -> dict[str, SharedAddress]:
        """Those on OpenStack, by purpose."""
        cloud, found = self.cloud, {}
        if CONTROL_PLANE in self.pools_of(OPENSTACK):
            private = self.tailnet and cloud.api.floating_ip is None
            found["api"] = cloud.api.model_copy(update={"floating_ip": "none"}) if private else cloud.api
        if cloud.ingress or cloud.allow.ingress:
            found["ingress"] = cloud.ingress or SharedAddress()
        return found


def pool_path(pool: str) -> Path:
    return ("controlPlane",) if pool == CONTROL_PLANE else ("workers", pool)

"""The inputs of a TalosCluster."""

from pydantic import Field, PrivateAttr

from talostack.spec import fields, versions
from talostack.spec.adoption import Adoption
from talostack.spec.backup import Backup
from talostack.spec.certificates import Certificates
from talostack.spec.join_token import JoinToken
from talostack.spec.kubernetes import Kubernetes
from talostack.spec.model import Model
from talostack.spec.pools import ControlPlane, Labels, NodeOverride, Pool
from talostack.spec.problems import Path
from talostack.spec.rollout import Rollout
from talostack.spec.sources.openstack import OPENSTACK, OpenStack, SharedAddress
from talostack.spec.tailscale import Tailscale
from talostack.spec.talos import Talos

CONTROL_PLANE = "controlplane"


class Timeouts(Model):
    """How long Talostack waits before it fails and names the likely cause."""

    reach: fields.Duration = "3m"
    """How long to wait for the first response from a new server. Raise it for bare-metal flavors."""
    node: fields.Duration = "15m"
    """How long to wait for each later stage of a node: to boot, to join, and to become Ready."""
    drain: fields.Duration = "5m"
    """How long to wait for a node's pods to be evicted within their disruption budgets, and for its volumes to
    detach."""
    check: fields.Duration = "5m"
    """How long to wait for each command in `rollout.checks` to succeed."""
    safe: fields.Duration = "1m"
    """How long to wait for other nodes to recover, when it is not safe to take a node out of service."""


class ClusterSpec(Model):
    """A Talos Linux Kubernetes cluster on OpenStack, on bare metal or in pods."""

    name: fields.Name = ""
    """The cluster's name. The names of its nodes and cloud resources start with it. By default the name of the Pulumi
    resource. Fixed at creation."""
    talos: Talos
    kubernetes: Kubernetes
    openstack: OpenStack | None = None
    tailscale: Tailscale | None = None
    control_plane: ControlPlane = Field(examples=[{"flavor": "m1.large"}])
    workers: dict[fields.Name, Pool] = Field(default={})
    """Worker pools, by name."""
    labels: Labels = Field(default={})
    """Kubernetes labels for every node."""
    node_overrides: dict[fields.Text, NodeOverride] = Field(default={})
    """Settings for single nodes, by node name."""
    rollout: Rollout = Field(default_factory=Rollout)
    certificates: Certificates = Field(default_factory=Certificates)
    backup: Backup = Field(default_factory=Backup)
    timeouts: Timeouts = Field(default_factory=Timeouts)
    adoption: Adoption | None = None
    deletion_protection: fields.Flag | None = None
    """Refuse to destroy or replace the cluster, once it is bootstrapped, until an update has set this to `false`. Nodes
    can still be removed. It is on by default. If you leave it unset, `talostack destroy` turns it off after you
    confirm."""
    issue_join_token: fields.Flag = False
    """Fill in the output `joinToken`, which a WorkerPool needs. The token is an admin's credential that is valid as
    long as the Talos CA."""
    _join_token: JoinToken | None = PrivateAttr(default=None)

    def as_worker_pool(self, token: JoinToken) -> "ClusterSpec":
        """Returns a copy for a WorkerPool, in which only the workers count, as the control plane is another stack's."""
        pool = self.model_copy()
        pool._join_token = token
        return pool

    @property
    def join_token(self) -> JoinToken | None:
        """The token of a WorkerPool, or None for a cluster."""
        return self._join_token

    @property
    def is_protected(self) -> bool:
        if self.join_token or self.deletion_protection is not None:
            return bool(self.deletion_protection)
        # An adopted cluster outlives its component, unless its machines may be reset.
        return not self.adoption or (self.adoption.may_reset and not self.adoption.locked)

    @property
    def cluster_name(self) -> str:
        adopted = self.adoption.cluster_name if self.adoption else None
        return self.join_token.cluster if self.join_token else adopted or self.name

    def node_stem(self, pool: str) -> str:
        """Returns the part of the pool's node names that comes before the number."""
        return self.name if self.join_token else f"{self.name}-{pool}"

    def talos_version(self, pool: Pool) -> str:
        return pool.talos_version or self.talos.version

    def own_installer(self, pool: Pool) -> str | None:
        """Returns the user's installer for the pool. A pool that needs another image does not get the cluster's."""
        differs = pool.schematic or pool.kernel_args or set(pool.extensions) - set(self.talos.extensions)
        return pool.installer or (None if differs else self.talos.installer)

    @property
    def talos_versions(self) -> list[str]:
        """The versions that the pools run, oldest first."""
        return sorted({self.talos_version(pool) for pool in self.pools.values()}, key=versions.parse)

    @property
    def pools(self) -> dict[str, Pool]:
        """The control plane, then the worker pools sorted by name, so that the order in the declaration has no
        effect."""
        workers = {name: self.workers[name] for name in sorted(self.workers) if name != CONTROL_PLANE}
        return workers if self.join_token else {CONTROL_PLANE: self.control_plane, **workers}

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
        """The shared addresses on OpenStack, by purpose."""
        cloud, found = self.cloud, {}
        if CONTROL_PLANE in self.pools_of(OPENSTACK):
            private = self.tailnet and cloud.api.floating_ip is None
            found["api"] = cloud.api.model_copy(update={"floating_ip": "none"}) if private else cloud.api
        if cloud.ingress or cloud.allow.ingress:
            found["ingress"] = cloud.ingress or SharedAddress()
        return found


def pool_path(pool: str) -> Path:
    return ("controlPlane",) if pool == CONTROL_PLANE else ("workers", pool)

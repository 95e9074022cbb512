"""The inputs of a TalosCluster."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field, PrivateAttr

from talostack.spec import addresses, backup_places, fields, versions
from talostack.spec.bundle import AGGREGATOR, KUBERNETES, SECRETS_KEY, SERVICE_ACCOUNT, TALOS
from talostack.spec.etcd import EtcdUpkeep
from talostack.spec.fields import Unique, checked_by, matching, one_of
from talostack.spec.join_token import JoinToken
from talostack.spec.model import Late, Model
from talostack.spec.oidc import Oidc
from talostack.spec.pools import ControlPlane, Labels, NodeOverride, Pool
from talostack.spec.problems import Path
from talostack.spec.repair import Repair
from talostack.spec.rollout import EffectiveRollout, Rollout, effective
from talostack.spec.sources.openstack import OPENSTACK, OpenStack, SharedAddress
from talostack.spec.tailscale import Tailscale
from talostack.spec.talos import Talos

CONTROL_PLANE = "controlplane"


class Certificates(Model):
    """Rotation of the CAs and keys, which is the only way to revoke a credential before it expires."""

    talos_ca_generation: fields.Number = Field(default=1, ge=1, le=100)
    """Raise this number to give the Talos API a new CA. Every earlier talosconfig and `joinToken` stops working. You
    cannot lower it."""
    kubernetes_ca_generation: fields.Number = Field(default=1, ge=1, le=100)
    """Raise this number to give Kubernetes a new CA. Every earlier kubeconfig stops working. You cannot lower it."""
    secrets_key_generation: fields.Number = Field(default=1, ge=1, le=100)
    """Raise this number to encrypt every Kubernetes Secret with a new key. The control planes need Talos 1.14 or later.
    You cannot lower it."""
    service_account_key_generation: fields.Number = Field(default=1, ge=1, le=100)
    """Raise this number to sign service account tokens with a new key. Every earlier token stops working. The control
    planes need Talos 1.14 or later. You cannot lower it."""
    aggregator_ca_generation: fields.Number = Field(default=1, ge=1, le=100)
    """Raise this number to give the API aggregator a new CA. Its key lets its holder act as any Kubernetes user. The
    control planes need Talos 1.14 or later. You cannot lower it."""
    restart_pods: fields.Flag = True
    """In a rotation of the Kubernetes CA or the service account key, drain and reboot each node, so that every pod
    restarts. A pod trusts only the CA that it started with, and some pods read their token only once. If you turn this
    off, restart such pods yourself."""

    @property
    def generations(self) -> dict[str, int]:
        return {TALOS: self.talos_ca_generation, KUBERNETES: self.kubernetes_ca_generation}

    @property
    def key_generations(self) -> dict[str, int]:
        return {
            SECRETS_KEY: self.secrets_key_generation,
            SERVICE_ACCOUNT: self.service_account_key_generation,
            AGGREGATOR: self.aggregator_ca_generation,
        }


POD_CIDRS: Path = ("kubernetes", "podCidrs")
SERVICE_CIDRS: Path = ("kubernetes", "serviceCidrs")


class Kubernetes(Model):
    """Kubernetes: its version, its networks and its API."""

    version: fields.KubernetesVersion = Field(examples=["1.34.3"])
    """The Kubernetes release, such as `1.34.3`."""
    cni: Annotated[str, one_of("flannel", "none")] = "flannel"
    """The pod network: `flannel`, or `none` to install your own. With `none`, `pulumi up` does not wait for nodes to
    become Ready."""
    pod_cidrs: Unique[addresses.Cidr] = Field(default=["10.244.0.0/16"])
    """The address ranges for pods. With `openstack.network.ipv6`, an IPv6 range follows the IPv4 one, by default
    `fd00:10:244::/48`. Fixed at creation."""
    service_cidrs: Unique[addresses.Cidr] = Field(default=["10.96.0.0/12"])
    """The address ranges for Services. With `openstack.network.ipv6`, an IPv6 range follows the IPv4 one, by default
    `fd00:10:96::/112`. Fixed at creation."""
    kube_proxy: fields.Flag = True
    """Run kube-proxy. Turn it off for a CNI that replaces it."""
    schedule_on_control_planes: fields.Flag = False
    """Let workloads run on the control planes. A cluster without workers needs this."""
    external_cloud_provider: fields.Flag = False
    """Have a cloud controller manager initialise each node. Until one has, a taint keeps most pods off the node."""
    image_max_age: fields.Duration | None = None
    """How long a container image may stay unused before the kubelet removes it, such as `7d`."""
    endpoint: Annotated[addresses.Endpoint | None, Late] = None
    """Your own DNS name for the Kubernetes API, such as `api.example.com`, with an optional port. Talostack puts it in
    the certificate and the kubeconfig; you point it at the output `apiAddress`. If the control planes are `machines`
    without a `vip`, the nodes also use it, and it is fixed at creation."""
    cert_sans: Annotated[Unique[addresses.CertificateName], Late] = Field(default=[])
    """More host names and addresses for the API server's certificate."""
    oidc: Oidc | None = None

    @property
    def ranges(self) -> dict[Path, list[str]]:
        """The pod and Service ranges, by input."""
        return {POD_CIDRS: self.pod_cidrs, SERVICE_CIDRS: self.service_cidrs}


# It stays as it is written. It is the issuer of every service account token, so even `:443` counts.
VerbatimEndpoint = Annotated[fields.Text, checked_by(addresses.public_url)]
ClusterName = Annotated[fields.Text, matching(r"\w[ -~]{0,254}", "a cluster's name", "Copy cluster.clusterName")]


class Adoption(Model):
    """Takes over a running cluster, whose nodes you list as `machines`. It requires `talos.secretsBundle`. Keep this
    section for as long as the stack exists."""

    locked: fields.Flag = True
    """Only read the cluster, and show how each node differs from the declaration. Set it to `false` once you have
    reviewed the differences."""
    endpoint: VerbatimEndpoint | None = None
    """The exact value of `cluster.controlPlane.endpoint` on the nodes, if it differs from `kubernetes.endpoint`."""
    cluster_name: ClusterName | None = None
    """The value of `cluster.clusterName` on the nodes, if it differs from `name`."""
    talos_endpoints: Unique[addresses.Host] = Field(default=[])
    """The addresses at which Pulumi reaches the control planes' Talos API, such as their floating IPs. By default each
    machine's `address`."""
    may_reset: fields.Flag = False
    """Allow Talostack to wipe a machine when you remove or rebuild it, or destroy the cluster, as it does in a cluster
    that it created."""
    from_talostack: fields.Flag = False
    """Take over nodes that another Talostack stack has marked as its own. Set it only once that stack is gone."""


Place = Annotated[fields.Text, checked_by(backup_places.bucket)]
Recipient = Annotated[fields.Text, checked_by(backup_places.recipient)]


class Backup(Model):
    """Where backups are stored, who can decrypt them, and how often `talostack watch` takes one."""

    to: Place | None = None
    """Where to store backups: a folder, or `s3://BUCKET/PREFIX`, which may end in
    `?endpoint=URL&region=NAME&profile=NAME`. A relative path starts in the folder of cluster.yaml, or of the Pulumi
    program. With a cluster.yaml, the default is `.talostack-backups`, which git ignores."""
    recipients: fields.Unique[Recipient] = Field(default=[])
    """The age or SSH public keys to encrypt backups to. If there are none, Talostack encrypts with
    `TALOSTACK_BACKUP_PASSPHRASE`, or else with the state's passphrase."""
    every: fields.Duration | None = None
    """The time between scheduled backups, such as `6h`. By default there are no scheduled backups."""
    keep: fields.Number = Field(default=30, ge=1)
    """The number of scheduled backups to keep."""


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
    """How long to wait for each command in `rollout.checks` to succeed, and for a canary's checks to begin to pass."""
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
    repair: Repair | None = None
    etcd: EtcdUpkeep = Field(default_factory=EtcdUpkeep)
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

    def rollout_of(self, pool: Pool) -> EffectiveRollout:
        found = effective(self.rollout, pool.rollout, len(pool.machines) or pool.count, len(pool.zones))
        if pool.machines or not found.max_surge:
            return replace(found, max_surge=0)
        if isinstance(pool, ControlPlane):
            return replace(found, max_surge=1)
        # No more nodes go down than spares stand in for, so the pool's capacity never falls.
        at_once = min(found.max_surge, found.max_unavailable or found.max_surge)
        return replace(found, max_surge=at_once, max_unavailable=at_once)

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

"""Inputs about groups of nodes, and about single ones."""

from typing import Annotated

from pydantic import Field

from talostack.spec import fields
from talostack.spec.encryption import DiskEncryption
from talostack.spec.fields import Unique, matching
from talostack.spec.limits import MAX_POOL_SIZE
from talostack.spec.model import Late, Model
from talostack.spec.repair import PoolRepair
from talostack.spec.rollout import PoolRollout
from talostack.spec.sources.metal import Machine, MetalTraits, Vip
from talostack.spec.sources.openstack import OPENSTACK, AntiAffinity, OpenStackTraits, ServerOptions
from talostack.spec.sources.pods import Pods, PodsTraits
from talostack.spec.sources.traits import SourceTraits
from talostack.spec.talos import OwnConfig, Patches

# A pool that sets the keys of several sources is refused, and counts as the first of them until then.
SOURCES = {each.name: each for each in (MetalTraits(), PodsTraits(), OpenStackTraits())}
Platform = Annotated[fields.Text, matching(r"[a-z][a-zA-Z-]*", "a Talos platform", "Write it like metal or hcloud")]
Labels = Annotated[dict[fields.LabelKey, fields.LabelValue], Late]
Taints = Annotated[dict[fields.LabelKey, fields.Taint], Late]


def traits_of(source: str) -> SourceTraits:
    """Returns the traits of a source by its stored name."""
    return SOURCES.get(source) or SourceTraits()


class _PoolSource(Model):
    """The inputs that say where a pool's machines come from. As a base class, it puts them first in the schema."""

    count: fields.Number = Field(default=1, ge=0, le=MAX_POOL_SIZE)
    """The number of servers or pods."""
    flavor: fields.Reference = ""
    """The Nova flavor of the servers, by name or id."""
    machines: dict[fields.NodeName, Machine] = Field(default={})
    """Existing hosts, such as bare metal or another cloud's servers, by node name."""
    pods: Pods | None = None
    platform: Platform = "metal"
    """For `machines`, the Talos platform that they boot, such as `hcloud` or `nocloud`. It selects their installer
    image."""

    @property
    def traits(self) -> SourceTraits:
        return next((each for each in SOURCES.values() if getattr(self, each.key)), SOURCES[OPENSTACK])

    @property
    def source(self) -> str:
        return self.traits.name


class Pool(ServerOptions, _PoolSource):
    """A group of identical nodes: OpenStack servers of one `flavor`, your own `machines`, or `pods`. Servers and pods
    are named CLUSTER-POOL-1, CLUSTER-POOL-2 and so on."""

    talos_version: fields.TalosVersion | None = None
    """The Talos release of this pool. By default `talos.version`."""
    extensions: Unique[fields.Extension] = Field(default=[])
    """System extensions for this pool, in addition to `talos.extensions`."""
    kernel_args: list[fields.KernelArg] = Field(default=[])
    """Kernel arguments for this pool, which follow `talos.kernelArgs`."""
    schematic: fields.SchematicId | None = None
    """The id of an Image Factory schematic for this pool. It replaces the cluster's schematic, extensions and kernel
    arguments."""
    installer: fields.ImageReference | None = None
    """Your own installer image for this pool. If it has no tag, Talostack adds the pool's Talos version as the tag."""
    secure_boot: fields.Flag | None = None
    """Whether the nodes have Secure Boot on, and so need the Image Factory's signed installer. Set it for `machines`,
    or for servers that boot a signed `openstack.image.name`."""
    disk_encryption: DiskEncryption | None = None
    labels: Labels = Field(default={})
    """Kubernetes labels for the pool's nodes. They override the cluster's."""
    taints: Taints = Field(default={})
    """Kubernetes taints for the pool's nodes. Each key maps to `VALUE:EFFECT` or `EFFECT`."""
    config_patches: Patches = Field(default=[])
    """Machine config patches for this pool, which are applied after `talos.configPatches`."""
    config: OwnConfig = None
    """A complete machine config for this pool. It replaces the generated config, the cluster's settings and the
    cluster's patches."""
    other_format: Unique[fields.GeneratedKind] = Field(default=[])
    """In an adopted cluster, the sections that this pool keeps in another format than the contract's. Each is named by
    its document in Talos 1.14, such as `KubeletConfig`. `talostack adopt` writes this list."""
    rollout: PoolRollout = Field(default_factory=PoolRollout)
    repair: PoolRepair = Field(default_factory=PoolRepair)


class ControlPlane(Pool):
    """The nodes that run etcd and the Kubernetes API. They are named CLUSTER-controlplane-1 and so on."""

    count: fields.Number = Field(default=3, ge=1, le=9)
    """The number of servers or pods. It must be odd."""
    anti_affinity: AntiAffinity = "soft"
    """Whether the servers go on different hypervisors: always (`hard`), where possible (`soft`), or as Nova chooses
    (`none`)."""
    vip: Vip | None = None
    user_data: fields.Flag | None = None
    """Send new servers their machine config as user data, and not over the Talos API. `true` requires
    `exposeKeysInUserData`. By default it is on only with that input."""
    expose_keys_in_user_data: fields.Flag = False
    """Allow the cluster's private keys in new servers' user data, where the cloud's admins and pods on those nodes can
    read them. Use it only if Pulumi cannot reach a server before the server has its config, as on a tailnet."""


class NodeOverride(Model):
    """Settings for one node."""

    retired: fields.Flag = False
    """Remove this node and stop using its name. In a pool with a `count`, a node with the next free number takes its
    place."""
    generation: fields.Number = Field(default=0, ge=0)
    """Change this number to rebuild the node under the same name."""
    hold: fields.Flag = False
    """Do nothing disruptive to this node: no reboot, upgrade, resize, rebuild or removal."""
    labels: Labels = Field(default={})
    """Kubernetes labels for this node. They override the pool's."""
    taints: Taints = Field(default={})
    """Kubernetes taints for this node. They override the pool's."""
    config_patches: Patches = Field(default=[])
    """Machine config patches for this node, which are applied last."""
    config: OwnConfig = None
    """A complete machine config for this node. It replaces the generated config, and the patches of the cluster and the
    pool."""

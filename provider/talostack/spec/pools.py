"""Inputs about groups of nodes, and about single ones."""

from typing import Annotated

from pydantic import Field

from talostack.spec import fields
from talostack.spec.fields import Unique, matching
from talostack.spec.limits import MAX_POOL_SIZE
from talostack.spec.model import Late, Model
from talostack.spec.sources.metal import Machine, MetalTraits, Vip
from talostack.spec.sources.openstack import (
    AntiAffinity,
    OpenStackTraits,
    ServerOptions,
)
from talostack.spec.sources.pods import Pods, PodsTraits
from talostack.spec.sources.traits import SourceTraits
from talostack.spec.talos import OwnConfig, Patches

OPENSTACK, METAL, PODS = "openstack", "metal", "pods"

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
    """How many servers or pods."""
    flavor: fields.Reference = ""
    """The Nova flavor, by name or id."""
    machines: dict[fields.NodeName, Machine] = Field(default={})
    """Bare metal or another cloud's servers, by node name."""
    pods: Pods | None = None
    platform: Platform = "metal"
    """For `machines`, the Talos platform that they boot, such as `hcloud` or `nocloud`. It picks their installer."""

    @property
    def traits(self) -> SourceTraits:
        return next((each for each in SOURCES.values() if getattr(self, each.key)), SOURCES[OPENSTACK])

    @property
    def source(self) -> str:
        return self.traits.name


class Pool(ServerOptions, _PoolSource):
    """Nodes that are alike: OpenStack servers of a `flavor`, your own `machines`, or `pods`. Servers and pods are
    named CLUSTER-POOL-1, CLUSTER-POOL-2 and so on."""

    talos_version: fields.TalosVersion | None = None
    """Keeps this pool on another Talos release than `talos.version`."""
    extensions: Unique[fields.Extension] = Field(default=[])
    """System extensions beside the cluster's."""
    kernel_args: list[fields.KernelArg] = Field(default=[])
    """Kernel arguments after the cluster's."""
    schematic: fields.SchematicId | None = None
    """A schematic id, in place of the cluster's schematic, extensions and kernel arguments."""
    installer: fields.ImageReference | None = None
    """Your own installer image for this pool. Without a tag it gets the pool's Talos version."""
    secure_boot: fields.Flag | None = None
    """Whether the nodes have Secure Boot on, and so need the Image Factory's signed installer. For `machines`, and for
    servers that boot a signed `openstack.image.name`."""
    labels: Labels = Field(default={})
    """Node labels. They win over the cluster's."""
    taints: Taints = Field(default={})
    """Node taints, as key to `VALUE:EFFECT` or `EFFECT`."""
    config_patches: Patches = Field(default=[])
    """Patches for this pool, applied after the cluster's."""
    config: OwnConfig = None
    """A whole machine config, in place of the generated one and of the cluster's settings and patches."""


class ControlPlane(Pool):
    """The nodes that run etcd and the Kubernetes API. They are named CLUSTER-controlplane-1 and so on."""

    count: fields.Number = Field(default=3, ge=1, le=9)
    """How many servers or pods: an odd number."""
    anti_affinity: AntiAffinity = "soft"
    """Keep the servers on different hypervisors: `hard`, `soft` or `none`."""
    vip: Vip | None = None
    user_data: fields.Flag | None = None
    """Whether new servers get their config as user data, and not over the Talos API. By default only with
    `exposeKeysInUserData`, which `true` needs too."""
    expose_keys_in_user_data: fields.Flag = False
    """Put the cluster's private keys in new servers' user data, where the cloud's admins and pods on those nodes can
    read them. It is for a Pulumi that cannot reach a server before that has its config, as on a tailnet."""


class NodeOverride(Model):
    """Settings for one node."""

    retired: fields.Flag = False
    """Skip this name when counting, so that the pool's next number takes its place."""
    generation: fields.Number = Field(default=0, ge=0)
    """Any new number rebuilds the node under the same name."""
    hold: fields.Flag = False
    """Do nothing disruptive to this node: no reboot, upgrade, resize, rebuild or removal."""
    labels: Labels = Field(default={})
    """Node labels. They win over the pool's."""
    taints: Taints = Field(default={})
    """Node taints. They win over the pool's."""
    config_patches: Patches = Field(default=[])
    """Patches for this node, applied last."""
    config: OwnConfig = None
    """A whole machine config for this node, in place of the generated one."""

"""Pods of another Kubernetes cluster as a machine source: their inputs, traits and checks."""

from collections.abc import Iterator
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from talostack.spec import addresses, fields
from talostack.spec.fields import Unique, one_of
from talostack.spec.model import Late, Model
from talostack.spec.problems import Path, Problem, format_path
from talostack.spec.sources.traits import SourceTraits

if TYPE_CHECKING:
    from talostack.machineconfig.config import MachineConfig
    from talostack.spec.cluster import ClusterSpec
    from talostack.spec.nodes import Node
    from talostack.spec.pools import Pool

PODS = "pods"
# A pod's label holds its StatefulSet's name and a hash, in 63 characters.
_LONGEST_NAME = 52
_FOR_CONTROL_PLANES = ("service_type", "service_annotations", "allow")
ALLOW: Path = ("controlPlane", "pods", "allow")
ALLOW_FIX = "List the addresses that Pulumi and kubectl run from, such as 198.51.100.7/32, or 0.0.0.0/0 for anyone"


class Pods(Model):
    """Runs each node as a pod of Talos's container image. The host cluster is that of the pulumi-kubernetes
    provider."""

    namespace: Annotated[fields.Name, Late] = Field(examples=["clusters"])
    """An existing namespace in the host cluster that admits privileged pods. Every pool must use the same one. Fixed at
    creation."""
    image: fields.ImageReference = "ghcr.io/siderolabs/talos"
    """The repository of Talos's container image. The tag is the pool's Talos version."""
    cpus: fields.Number = Field(default=1, ge=1)
    """The number of CPU cores that each pod requests."""
    memory_gb: fields.Number = Field(default=2, ge=1)
    """The memory that each pod requests, in GiB."""
    node_selector: dict[fields.LabelKey, fields.LabelValue] = Field(default={})
    """Run the pods only on nodes of the host cluster that have these labels."""
    storage_gb: fields.Number = Field(default=20, ge=1)
    """The size of each node's volume, in GiB. A change rebuilds the nodes."""
    storage_class: fields.Reference | None = None
    """The StorageClass of the nodes' volumes. By default the host cluster's default class. A change rebuilds the
    nodes."""
    service_type: Annotated[str, one_of("LoadBalancer", "ClusterIP")] = "LoadBalancer"
    """For control planes, the type of the Services for the Talos and Kubernetes APIs: `LoadBalancer`, or `ClusterIP` if
    Pulumi runs in the host cluster. Fixed at creation."""
    service_annotations: dict[fields.LabelKey, fields.Text] = Field(default={})
    """For control planes, annotations for the APIs' Services, such as those that request an internal load balancer."""
    allow: Unique[addresses.Cidr] = Field(default=[])
    """For control planes, the address ranges that may reach the load balancers. A new cluster with load balancers must
    set it. `0.0.0.0/0` allows everyone."""

    @property
    def is_balanced(self) -> bool:
        return self.service_type == "LoadBalancer"


class PodsTraits(SourceTraits):
    name, key, provider = PODS, "pods", "kubernetes"
    mode = "container"
    allowlists = MappingProxyType({"kubernetes": format_path(ALLOW)})

    def console(self, node: str) -> str:
        return f"`kubectl describe pod {node}-0`"

    def platform(self, pool: "Pool") -> str:
        return "container"

    def personalise(self, config: "MachineConfig", node: "Node", address: str) -> "MachineConfig":
        return config.in_pod(address)

    def check(self, spec: "ClusterSpec", nodes: "list[Node]") -> Iterator[Problem]:
        yield from _check_all_or_none(spec)
        namespaces: dict[Path, str] = {}
        for path, pool in spec.pools_by_path(PODS).items():
            assert pool.pods
            yield from _check_pool(path, pool, pool.pods, is_control_plane=pool is spec.control_plane)
            namespaces[own := (*path, "pods", "namespace")] = pool.pods.namespace
            if namespaces[own] != namespaces[first := next(iter(namespaces))]:
                yield Problem(own, f"it differs from {format_path(first)}", "Use one", (first,))
        if unfit := next((n.name for n in nodes if len(n.name) > _LONGEST_NAME or not n.name[0].isalpha()), None):
            fix = f"Choose names so that it starts with a letter, and has at most {_LONGEST_NAME} characters"
            yield Problem(("name",), f"{unfit} cannot name a Service and a StatefulSet", fix)
        if namespaces and spec.tailscale:
            yield Problem(("tailscale",), "it needs an extension, and pods take none", "Leave it out")

    def check_new_cluster(self, spec: "ClusterSpec") -> Iterator[Problem]:
        if pods := spec.control_plane.pods:
            yield from addresses.ipv6_problems({ALLOW: pods.allow})
            if pods.is_balanced and not pods.allow:
                cause = "it must say who may reach the load balancers of the Talos and Kubernetes APIs"
                yield Problem(ALLOW, cause, ALLOW_FIX, (("controlPlane", "pods", "serviceType"),))


def _check_pool(path: Path, pool: "Pool", pods: Pods, *, is_control_plane: bool) -> Iterator[Problem]:
    if pool.extensions or pool.kernel_args or pool.schematic:
        yield Problem(path, "a container takes no extensions, kernel arguments or schematic", "Leave them out")
    if ":" in pods.image.rpartition("/")[2]:
        yield Problem((*path, "pods", "image"), "its tag is the Talos version", "Give only the repository")
    if not is_control_plane:
        for field in (Pods.model_fields[key] for key in _FOR_CONTROL_PLANES if key in pods.model_fields_set):
            yield Problem((*path, "pods", str(field.alias)), "it is only for control planes", "Leave it out")
    elif pods.allow and not pods.is_balanced:
        yield Problem(ALLOW, "a ClusterIP Service has no allowlist", "Leave it out")


def _check_all_or_none(spec: "ClusterSpec") -> Iterator[Problem]:
    """Refuses a mix of pods and other nodes. A pod's address is a Service's, which exists only in the host cluster."""
    in_pods = spec.join_token.in_pods if spec.join_token else spec.control_plane.source == PODS
    for path in (path for path, pool in spec.pools_by_path().items() if (pool.source == PODS) != in_pods):
        if in_pods:
            cause, fix = "its nodes could not reach control planes that are pods", "Make it a pool of pods too"
        else:
            cause, fix = "control planes outside the host cluster could not reach pods", "Use pods for them too"
        yield Problem(path, cause, fix)

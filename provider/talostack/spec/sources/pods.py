"""Inputs about nodes that run as pods of another Kubernetes cluster."""

from typing import Annotated

from pydantic import Field

from talostack.spec import addresses, fields
from talostack.spec.fields import Unique, one_of
from talostack.spec.model import Late, Model


class Pods(Model):
    """Run each node as a pod of Talos's container image, in the cluster of the pulumi-kubernetes provider."""

    namespace: Annotated[fields.Name, Late] = Field(examples=["clusters"])
    """An existing namespace that admits privileged pods, the same for every pool. Fixed at creation."""
    image: fields.ImageReference = "ghcr.io/siderolabs/talos"
    """The image's repository. Its tag is the pool's Talos version."""
    cpus: fields.Number = Field(default=1, ge=1)
    """The cores that each pod requests."""
    memory_gb: fields.Number = Field(default=2, ge=1)
    """The memory that each pod requests, in GiB."""
    node_selector: dict[fields.LabelKey, fields.LabelValue] = Field(default={})
    """Labels of the host's nodes that may run the pods."""
    storage_gb: fields.Number = Field(default=20, ge=1)
    """The size of each node's volume, in GiB. A change rebuilds the nodes."""
    storage_class: fields.Reference | None = None
    """The volumes' StorageClass. By default the host cluster's. A change rebuilds the nodes."""
    service_type: Annotated[str, one_of("LoadBalancer", "ClusterIP")] = "LoadBalancer"
    """For control planes, how the APIs are reached: `LoadBalancer`, or `ClusterIP` if Pulumi runs in the host. Fixed
    at creation."""
    service_annotations: dict[fields.LabelKey, fields.Text] = Field(default={})
    """For control planes, annotations on the APIs' Services, such as those that ask for an internal load balancer."""
    allow: Unique[addresses.Cidr] = Field(default=[])
    """For control planes, who may reach the load balancers. A new cluster must say so, and `0.0.0.0/0` opens
    them to all."""

    @property
    def is_balanced(self) -> bool:
        return self.service_type == "LoadBalancer"

"""Inputs about Kubernetes."""

from typing import Annotated

from pydantic import Field

from talostack.spec import addresses, fields
from talostack.spec.fields import Unique, one_of
from talostack.spec.model import Late, Model
from talostack.spec.problems import Path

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
    """The address range for pods. A new cluster supports only IPv4. Fixed at creation."""
    service_cidrs: Unique[addresses.Cidr] = Field(default=["10.96.0.0/12"])
    """The address range for Services. A new cluster supports only IPv4. Fixed at creation."""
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

    @property
    def ranges(self) -> dict[Path, list[str]]:
        """The pod and Service ranges, by input."""
        return {POD_CIDRS: self.pod_cidrs, SERVICE_CIDRS: self.service_cidrs}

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
    """The Kubernetes release."""
    cni: Annotated[str, one_of("flannel", "none")] = "flannel"
    """`flannel`, or `none` to install your own. With `none`, `pulumi up` does not wait for Ready nodes."""
    pod_cidrs: Unique[addresses.Cidr] = Field(default=["10.244.0.0/16"])
    """The pods' range. A new cluster takes only IPv4. Fixed at creation."""
    service_cidrs: Unique[addresses.Cidr] = Field(default=["10.96.0.0/12"])
    """The services' range. A new cluster takes only IPv4. Fixed at creation."""
    kube_proxy: fields.Flag = True
    """Run kube-proxy. Turn it off for a CNI that replaces it."""
    schedule_on_control_planes: fields.Flag = False
    """Let workloads run on the control planes, as a cluster without workers needs."""
    external_cloud_provider: fields.Flag = False
    """Leave nodes for a cloud controller manager to initialise. Until it runs, they carry its taint."""
    image_max_age: fields.Duration | None = None
    """The kubelet removes container images that have been unused this long, such as `7d`."""
    endpoint: Annotated[addresses.Endpoint | None, Late] = None
    """Your own name for the API, such as `api.example.com`, with an optional port. It goes in the certificate
    and the kubeconfig; point it at the `apiAddress` output. Control planes on `machines` without a `vip` use it
    themselves, and it is then fixed at creation."""
    cert_sans: Annotated[Unique[addresses.CertificateName], Late] = Field(default=[])
    """More names for the API server's certificate."""

    @property
    def ranges(self) -> dict[Path, list[str]]:
        """The pod and Service ranges, by input."""
        return {POD_CIDRS: self.pod_cidrs, SERVICE_CIDRS: self.service_cidrs}

"""Inputs about the cluster's certificate authorities."""

from pydantic import Field

from talostack.spec import fields
from talostack.spec.bundle import KUBERNETES, TALOS
from talostack.spec.model import Model


class Certificates(Model):
    """Rotating the CAs, which is the only way to end a credential before it expires."""

    talos_ca_generation: fields.Number = Field(default=1, ge=1, le=100)
    """Raise it to give the Talos API a new CA. Every talosconfig and `joinToken` from before stops working. It
    never goes down."""
    kubernetes_ca_generation: fields.Number = Field(default=1, ge=1, le=100)
    """Raise it to give Kubernetes a new CA. Every kubeconfig from before stops working. It never goes down."""
    restart_pods: fields.Flag = True
    """Once a new Kubernetes CA has taken over, restart the network's pods, then drain and reboot each node. A pod
    trusts only the CA that it started with, and cannot reach the API until its restart. Without this, you restart
    them yourself."""

    @property
    def generations(self) -> dict[str, int]:
        return {TALOS: self.talos_ca_generation, KUBERNETES: self.kubernetes_ca_generation}

"""Inputs about the cluster's certificate authorities."""

from pydantic import Field

from talostack.spec import fields
from talostack.spec.bundle import KUBERNETES, TALOS
from talostack.spec.model import Model


class Certificates(Model):
    """Rotation of the CAs, which is the only way to revoke a credential before it expires."""

    talos_ca_generation: fields.Number = Field(default=1, ge=1, le=100)
    """Raise this number to give the Talos API a new CA. Every earlier talosconfig and `joinToken` stops working. You
    cannot lower it."""
    kubernetes_ca_generation: fields.Number = Field(default=1, ge=1, le=100)
    """Raise this number to give Kubernetes a new CA. Every earlier kubeconfig stops working. You cannot lower it."""
    restart_pods: fields.Flag = True
    """After a rotation of the Kubernetes CA, restart the network's pods, and then drain and reboot each node. A pod
    trusts only the CA that it started with, so it cannot reach the API until it restarts. If you turn this off, restart
    the pods yourself."""

    @property
    def generations(self) -> dict[str, int]:
        return {TALOS: self.talos_ca_generation, KUBERNETES: self.kubernetes_ca_generation}

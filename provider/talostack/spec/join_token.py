"""The output `joinToken`, in which a TalosCluster tells a WorkerPool how to join it."""

import base64
from dataclasses import dataclass, field
from typing import Any

from talostack import codec
from talostack.spec.problems import Invalid

_PREFIX = "talostack-join-"


@dataclass(frozen=True, repr=False)
class JoinToken:
    """Certificates and keys are PEM, in base64."""

    cluster: str
    cluster_id: str
    inner_endpoint: str
    """The Kubernetes API, as nodes reach it."""
    kubernetes_urls: list[str]
    """The same, as Pulumi reaches it."""
    endpoints: list[str]
    control_planes: list[str]
    worker_secrets: dict[str, str]
    """What every worker's config holds, by its path there."""
    client_certificate: str
    client_key: str
    """For the Talos API. Only the role os:admin may configure or upgrade a node, and workers trust exactly the
    clients that control planes do."""
    inherited: dict[str, Any] = field(default_factory=dict)
    """Inputs of the cluster that its workers have to share, in the shape of a declaration."""
    security_group: str = ""
    """The OpenStack security group that lets nodes reach each other."""
    in_pods: bool = False

    @property
    def talos_ca(self) -> str:
        return self.worker_secrets["machine.ca.crt"]

    @property
    def kubernetes_ca(self) -> str:
        return self.worker_secrets["cluster.ca.crt"]

    def encode(self) -> str:
        return _PREFIX + base64.b64encode(codec.encode(self).encode()).decode()

    @classmethod
    def decode(cls, text: str) -> "JoinToken":
        if not text.strip():
            raise Invalid("it is empty", "Set issueJoinToken to true on the cluster, and give its joinToken output")
        try:
            data = base64.b64decode("".join(text.split()).removeprefix(_PREFIX), validate=True)
            return codec.decode(cls, data.decode())
        except codec.NewerFormat:
            raise Invalid("a newer Talostack created it", "Update the provider") from None
        except (ValueError, codec.BadRecord):
            raise Invalid("it is not a join token", "Give the whole joinToken output of a TalosCluster") from None

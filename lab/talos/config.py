"""A machine config, read with Talos's defaults."""

import base64
import functools
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import yaml

from lab.talos.pki import CertificateAuthority
from lab.talos.v1alpha1 import Json as Json
from lab.talos.v1alpha1 import dig as dig
from lab.talos.v1alpha1 import to_v1alpha1

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
STATIC_PODS = {
    "kube-apiserver": "apiServer",
    "kube-controller-manager": "controllerManager",
    "kube-scheduler": "scheduler",
}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def seconds(duration: str) -> float:
    """Reads a Go duration such as `1h30m`."""
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(r"([\d.]+)(ms|s|m|h)", duration))


def parse_documents(text: str) -> list[Json]:
    return [document for document in yaml.load_all(text, yaml.CSafeLoader) if document]


@dataclass(frozen=True, eq=False)
class MachineConfig:
    text: str
    main: Json
    """The `v1alpha1` document. Empty in a partial config."""
    extras: tuple[Json, ...]

    @classmethod
    def parse(cls, text: str) -> "MachineConfig":
        documents = parse_documents(text)
        main = next((document for document in documents if "kind" not in document), {})
        return cls(text, main, tuple(document for document in documents if "kind" in document))

    @functools.cached_property
    def _settings(self) -> Json:
        return to_v1alpha1([self.main, *self.extras])

    def get(self, path: str, default: Any = None) -> Any:
        """Returns a setting by its `v1alpha1` path, whichever document holds it."""
        return dig(self._settings, path, default)

    def documents(self, kind: str) -> list[Json]:
        return [document for document in self.extras if document["kind"] == kind]

    def document(self, kind: str, name: str | None = None) -> Json:
        return next((each for each in self.documents(kind) if name in (None, each.get("name"))), {})

    @property
    def control_plane(self) -> bool:
        return self.get("machine.type") in ("controlplane", "init")

    @property
    def role(self) -> str:
        return "controlplane" if self.control_plane else "worker"

    @property
    def endpoint(self) -> str:
        return str(self.get("cluster.controlPlane.endpoint"))

    @property
    def endpoint_target(self) -> tuple[str, int]:
        url = urlsplit(self.endpoint)
        return url.hostname or "", url.port or 443

    @property
    def api_server_port(self) -> int:
        return int(self.get("cluster.controlPlane.localAPIServerPort") or 6443)

    @property
    def service_subnets(self) -> list[str]:
        return list(self.get("cluster.network.serviceSubnets") or ["10.96.0.0/12"])

    @property
    def cni(self) -> str:
        return str(self.get("cluster.network.cni.name", "flannel"))

    @property
    def node_labels(self) -> Json:
        """A KubeNodeConfig has to list the control plane's label itself."""
        implied = self.control_plane and not self.document("KubeNodeConfig")
        return dict(self.get("machine.nodeLabels", {})) | ({CONTROL_PLANE: ""} if implied else {})

    @property
    def node_taints(self) -> dict[str, str]:
        """Each key's `value:Effect`."""
        legacy = self.get("cluster.allowSchedulingOnMasters", False)
        repels = self.control_plane and not self.get("cluster.allowSchedulingOnControlPlanes", legacy)
        taints = ({CONTROL_PLANE: "NoSchedule"} if repels else {}) | self.get("machine.nodeTaints", {})
        return {key: each if ":" in each else f":{each}" for key, each in taints.items()}

    @property
    def token_issuers(self) -> list[str]:
        """The issuers of service account tokens that the API server accepts, starting with its own."""
        document = self.document("KubeServiceAccountConfig")
        return [dig(document, "issuer.issuerURL", self.endpoint), *dig(document, "accepted.issuers", [])]

    @property
    def token_audiences(self) -> list[str]:
        return dig(self.document("KubeServiceAccountConfig"), "accepted.audiences") or self.token_issuers[:1]

    @property
    def probes_api_server(self) -> bool:
        document = self.document("KubeAPIServerConfig")
        return bool(document and dig(document, "startupProbes", True))

    @property
    def static_pods(self) -> dict[str, Json]:
        """The config section of each control plane component that this node runs."""
        return {
            name: {key: value for key, value in self.get(f"cluster.{section}", {}).items() if key != "certSANs"}
            for name, section in STATIC_PODS.items()
            if self.control_plane and not self.get(f"machine.controlPlane.{section}.disabled")
        }

    def authority(self, path: str) -> CertificateAuthority:
        return CertificateAuthority(self.decoded(f"{path}.crt"), self.decoded(f"{path}.key"))

    def accepted_authorities(self, section: str) -> bytes:
        """The certificates of every CA that `machine` or `cluster` trusts."""
        others = [base64.b64decode(entry["crt"]) for entry in self.get(f"{section}.acceptedCAs", [])]
        return b"".join([*others, self.decoded(f"{section}.ca.crt")])

    def decoded(self, path: str) -> bytes:
        return base64.b64decode(self.get(path, ""))

"""Locates upstream Helm charts, and merges their values."""

from dataclasses import dataclass
from typing import Any

from talostack.addons.inputs import HelmChart

NAMESPACE = "kube-system"
"""The one namespace where Talos's Pod Security lets privileged pods run."""


@dataclass(frozen=True)
class Upstream:
    name: str
    """The name of the chart, and of our release."""
    repository: str
    version: str

    def location(self, chart: HelmChart) -> dict[str, Any]:
        """Returns the inputs that tell a Helm Release where the chart is."""
        source, version = chart.source or self.repository, chart.version or self.version
        if source.startswith(("http://", "https://")):
            return {"chart": self.name, "version": version, "repositoryOpts": {"repo": source}}
        return {"chart": source, "version": version} if source.startswith("oci://") else {"chart": source}


def merge_values(*layers: dict[str, Any]) -> dict[str, Any]:
    """Merges the layers, and later ones win. Mappings merge, lists replace, and null removes a key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            below = merged.pop(key, None)
            if isinstance(value, dict):
                merged[key] = merge_values(below if isinstance(below, dict) else {}, value)
            elif value is not None:
                merged[key] = value
    return merged

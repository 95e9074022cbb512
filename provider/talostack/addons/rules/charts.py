"""The upstream charts, and how values are layered."""

from dataclasses import dataclass
from typing import Any

from talostack.addons.inputs import HelmChart

NAMESPACE = "kube-system"
"""The one namespace where Talos's Pod Security lets privileged pods run."""


@dataclass(frozen=True)
class Upstream:
    name: str
    """Of the chart, and of our release."""
    repository: str
    version: str

    def location(self, chart: HelmChart) -> dict[str, Any]:
        """As a Helm Release takes it."""
        source, version = chart.source or self.repository, chart.version or self.version
        if source.startswith(("http://", "https://")):
            return {"chart": self.name, "version": version, "repositoryOpts": {"repo": source}}
        return {"chart": source, "version": version} if source.startswith("oci://") else {"chart": source}


def over(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win. Mappings merge, lists replace, and null removes."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            below = merged.pop(key, None)
            if isinstance(value, dict):
                merged[key] = over(below if isinstance(below, dict) else {}, value)
            elif value is not None:
                merged[key] = value
    return merged

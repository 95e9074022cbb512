"""Objects of the host cluster, through the caller's own pulumi-kubernetes provider."""

from typing import Any

import pulumi
from pulumi import Output, ResourceOptions

from talostack.resources.kubernetes_plugin import PLUGIN_VERSION, type_token
from talostack.resources.values import known
from talostack.sources.pods.rules.manifests import Manifest


class HostObject(pulumi.CustomResource):
    kind: Output[str]
    metadata: Output[Any]
    spec: Output[Any]
    status: Output[Any]

    def __init__(self, name: str, manifest: Manifest, options: ResourceOptions) -> None:
        token = type_token(manifest["apiVersion"], manifest["kind"])
        given = {} if options.id else manifest
        outputs = dict.fromkeys(("kind", "metadata", "spec", "status"))
        super().__init__(token, name, outputs | given, options.merge(ResourceOptions(version=PLUGIN_VERSION)))

    @classmethod
    def read(cls, name: str, version: str, kind: str, reference: str, parent: pulumi.Resource) -> "HostObject":
        """Reads an existing object. Pulumi ends the run if it does not exist, or if the host is unreachable."""
        return cls(name, {"apiVersion": version, "kind": kind}, ResourceOptions(parent=parent, id=reference))

    async def live(self, section: Output[Any]) -> dict[str, Any] | None:
        """Returns a section of the object, or None before it exists, when a dry run would invent addresses."""
        if not await known(self.id):
            return None
        found: dict[str, Any] | None = await known(section)
        return found

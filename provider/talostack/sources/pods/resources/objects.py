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
        """Pulumi itself ends the run if there is no such object, or no way to the host."""
        return cls(name, {"apiVersion": version, "kind": kind}, ResourceOptions(parent=parent, id=reference))

    async def live(self, section: Output[Any]) -> dict[str, Any] | None:
        """None while the object is yet to be made, when a dry run would make up its uid and addresses."""
        if not await known(self.id):
            return None
        found: dict[str, Any] | None = await known(section)
        return found

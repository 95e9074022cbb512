"""Declares objects and Helm releases through the pulumi-kubernetes plugin."""

from typing import Any

import pulumi
from pulumi import Output

from talostack.addons.client.kubeconfig import Reader
from talostack.addons.inputs import UNKNOWN
from talostack.addons.resources.run import Run, View
from talostack.addons.rules import HOLDER, Manifest, merge_values, name_conflicts, path_of
from talostack.resources.kubernetes_plugin import PLUGIN_VERSION, type_token
from talostack.resources.values import hidden
from talostack.spec.problems import Path, Problem


class Object(pulumi.CustomResource):
    kind: Output[str]
    data: Output[dict[str, str] | None]


class Release(pulumi.CustomResource):
    name: Output[str]
    version: Output[str]


class Destination:
    """A cluster to write to."""

    def __init__(self, run: Run, view: View, suffix: str, kubeconfig: str | None, **settings: Any) -> None:
        if kubeconfig:
            settings["kubeconfig"] = hidden(None if kubeconfig == UNKNOWN else kubeconfig)
        # With server-side apply, an object gets no annotation that repeats its content in clear text.
        settings |= {"enableServerSideApply": "true", "enableSecretMutable": "true"}
        self._run, self.view = run, view
        self._provider = pulumi.ProviderResource(
            "kubernetes", f"{run.name}-{suffix}", settings, run.options(version=PLUGIN_VERSION)
        )

    @classmethod
    def of_cluster(cls, run: Run) -> "Destination":
        """Returns the add-on's own cluster. Its id keeps a new address or certificate from replacing every object."""
        identifier = run.as_input(run.cluster.cluster_id)
        return cls(run, run.view, "kubernetes", run.cluster.kubeconfig, clusterIdentifier=identifier)

    def options(
        self, name: str, *after: pulumi.Resource, ignored: list[str] | None = None, **more: Any
    ) -> pulumi.ResourceOptions:
        return self._run.options(
            *after,
            provider=self._provider,
            version=PLUGIN_VERSION,
            # Names are fixed, so deleting the old object after creating the new one would delete both.
            delete_before_replace=True,
            ignore_changes=["*"] if self._run.held else ignored or None,
            # The brake is read from the cluster, so the cluster must be readable even for an object on a hub.
            hooks=self._run.view.guard(name) or self.view.guard(name),
            **more,
        )

    async def taken(self, field: Path, *manifests: Manifest) -> list[Problem]:
        """Returns a problem for each object that exists and is not Talostack's.

        `field` is the input that names them.
        """

        def probe(reader: Reader) -> list[Problem]:
            return [found for each in manifests for found in name_conflicts(field, each, reader.get(path_of(each)))]

        return await self.view.read(probe) or []

    def object(self, suffix: str, manifest: Manifest, *after: pulumi.Resource, retained: bool = False) -> Object:
        version, kind = manifest["apiVersion"], manifest["kind"]
        # Without the holder, two add-ons could share an identical object, and deleting either would remove it.
        metadata = merge_values(manifest["metadata"], {"annotations": {HOLDER: self._run.holder}})
        inputs = self._run.as_input(manifest | {"metadata": metadata})
        properties = {"data": None, **inputs, "apiVersion": version, "kind": kind}
        if "data" in manifest:
            properties["data"] = hidden(None if UNKNOWN in manifest["data"].values() else manifest["data"])
        name, secrets = f"{self._run.name}-{suffix}", ["data"] if kind == "Secret" else None
        options = self.options(name, *after, additional_secret_outputs=secrets, retain_on_delete=retained or None)
        return Object(type_token(version, kind), name, properties, options)

"""Objects and Helm releases, through the pulumi-kubernetes plugin."""

from typing import Any

import pulumi
from pulumi import Output

from talostack.addons.client.kubeconfig import Reader
from talostack.addons.inputs import UNKNOWN
from talostack.addons.resources.run import Run, View
from talostack.addons.rules import objects
from talostack.addons.rules.charts import over
from talostack.addons.rules.objects import HOLDER, Manifest, path_of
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
        # Applied on the server, an object gets no annotation that repeats its content in clear.
        settings |= {"enableServerSideApply": "true", "enableSecretMutable": "true"}
        self._run, self.view = run, view
        self._provider = pulumi.ProviderResource(
            "kubernetes", f"{run.name}-{suffix}", settings, run.options(version=PLUGIN_VERSION)
        )

    @classmethod
    def of_cluster(cls, run: Run) -> "Destination":
        """With its id, a new address or certificate does not pass for another cluster."""
        identifier = run.sealed(run.cluster.cluster_id)
        return cls(run, run.view, "kubernetes", run.cluster.kubeconfig, clusterIdentifier=identifier)

    def options(
        self, name: str, *after: pulumi.Resource, resting: list[str] | None = None, **more: Any
    ) -> pulumi.ResourceOptions:
        return self._run.options(
            *after,
            provider=self._provider,
            version=PLUGIN_VERSION,
            # Names are fixed, so a replacement that came first would be deleted with what it replaces.
            delete_before_replace=True,
            ignore_changes=["*"] if self._run.held else resting or None,
            # The brake is in the cluster, also for what goes to a hub.
            hooks=self._run.view.guard(name) or self.view.guard(name),
            **more,
        )

    async def taken(self, field: Path, *manifests: Manifest) -> list[Problem]:
        """Those that someone else has made. `field` is the input that names them."""

        def look(reader: Reader) -> list[Problem]:
            return [found for each in manifests for found in objects.taken(field, each, reader.get(path_of(each)))]

        return await self.view.ask(look) or []

    def object(self, suffix: str, manifest: Manifest, *after: pulumi.Resource, retained: bool = False) -> Object:
        version, kind = manifest["apiVersion"], manifest["kind"]
        # Or a second add-on would share an object that agrees with its own, and either's delete would remove it.
        manifest = manifest | {"metadata": over(manifest["metadata"], {"annotations": {HOLDER: self._run.holder}})}
        properties = {"data": None, **self._run.sealed(manifest), "apiVersion": version, "kind": kind}
        if "data" in manifest:
            properties["data"] = hidden(None if UNKNOWN in manifest["data"].values() else manifest["data"])
        name, secrets = f"{self._run.name}-{suffix}", ["data"] if kind == "Secret" else None
        options = self.options(name, *after, additional_secret_outputs=secrets, retain_on_delete=retained or None)
        return Object(type_token(version, kind), name, properties, options)

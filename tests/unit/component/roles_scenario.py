"""One update creates a namespace with a manifest, and grants a role in it. It fails if any of that is left over."""

from dataclasses import dataclass, field

from talostack.plan.stored import MANIFESTS, OIDC_BINDINGS, decode_digests, encode_digests
from unit.component.fake_engine import Engine
from unit.component.fake_site import Site
from unit.component.scenarios import CLUSTER, METAL
from unit.declarations import merged

BINDING = {"group": "a", "role": "edit", "namespaces": ["dev"]}
OIDC = {"kubernetes": {"oidc": {"issuerUrl": "https://a.example", "clientId": "k8s", "bindings": [BINDING]}}}
NAMESPACE = {"name": "dev", "contents": "{apiVersion: v1, kind: Namespace, metadata: {name: dev}}"}


@dataclass
class SiteWithRoles(Site):
    listings: dict = field(default_factory=lambda: {"clusterroles": [{"metadata": {"name": "edit"}}]})
    issuers: dict = field(default_factory=dict)
    """The issuer that each node's step was told to check."""

    def _kubernetes(self, log, method, path, body):
        if (items := self.listings.get(path.rpartition("/")[2])) is not None:
            return 200, {"metadata": {}, "items": items}
        return super()._kubernetes(log, method, path, body)

    def run_step(self, name, verb, task):
        if verb == "converge":
            self.issuers[name] = task.get("oidc_issuer")
        elif verb == "walk" and task["manifests"]:
            recorded = decode_digests(self.annotations.get(MANIFESTS))
            self.annotations[MANIFESTS] = encode_digests(recorded | task["manifests"])
            self.listings["namespaces"] = [{"metadata": {"name": "dev"}}]
        elif verb == "bind-roles":
            self.annotations[OIDC_BINDINGS] = "true"
            binding = {"metadata": {"name": "talostack:oidc:edit", "namespace": "dev"}, "roleRef": {"name": "edit"}}
            binding["subjects"] = [{"kind": "Group", "name": "oidc:a"}]
            self.listings["rolebindings"] = [binding] if "namespaces" in self.listings else []
        return super().run_step(name, verb, task)


if __name__ == "__main__":
    engine = Engine(SiteWithRoles())
    engine.run("create", CLUSTER, "prod", METAL)
    manifest = {"controlPlane": {"configPatches": [{"cluster": {"inlineManifests": [NAMESPACE]}}]}}
    outputs = engine.run("add both", CLUSTER, "prod", merged(merged(METAL, OIDC), manifest))
    assert engine.site.listings["rolebindings"]
    assert not outputs["waiting"]
    assert engine.site.issuers == {"a": "https://a.example", "b": None}

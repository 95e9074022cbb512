"""The sections `argocd` and `flux`, and their components."""

from typing import Any

from talostack.addons.api import Context
from talostack.addons.base import BuiltinAddon, connect
from talostack.addons.gitops import rules
from talostack.addons.gitops.inputs import ArgoCdSettings, ArgoCdSpec, FluxSettings, FluxSpec, HubOutputs
from talostack.addons.rules import NAMESPACE


class _HubAddon(BuiltinAddon):
    def check(self, context: Context) -> list[str]:
        token = rules.token_name(self.settings(context.section).service_account)
        present = connect(context).exists("v1", "secrets", NAMESPACE, token)
        return [] if present else [f"the Secret {token} is missing, so the hub cannot log in"]


class ArgoCd(_HubAddon):
    name, kind, summary = "argocd", "ArgoCd", "Hand over to Argo CD"
    model, inputs, outputs = ArgoCdSettings, ArgoCdSpec, HubOutputs
    builder = "addons.gitops.resources:build_argo_cd"
    after = ("cilium", "cloudController", "rancher")
    values_path = rules.APPS_VALUES
    template = """\
## Hands the cluster to an Argo CD that runs on the hub, or without hub in this cluster.
## Put repository.password or repository.sshPrivateKey in secrets.yaml.
# argocd:
#   hub: {context: management}
#   project: {admins: [platform], users: [developers]}
#   repository: {url: "https://git.example/apps.git", username: git}
#   apps: {path: clusters/prod}
"""

    def inherited(self, context: Context) -> dict[str, Any]:
        return {"rancherClusterId": context.results.get("rancher", {}).get("rancherClusterId")}


class Flux(_HubAddon):
    name, kind, summary = "flux", "Flux", "Hand over to Flux"
    model, inputs, outputs = FluxSettings, FluxSpec, HubOutputs
    builder = "addons.gitops.resources:build_flux"
    after = ("cilium", "cloudController")
    template = """\
## Hands the cluster to a Flux that runs on the hub, or without hub in this cluster.
# flux:
#   hub: {context: management}
#   source: {name: flux-system}
#   path: clusters/prod
"""


argocd, flux = ArgoCd(), Flux()

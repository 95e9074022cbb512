"""The section `rancher` and the component `Rancher`."""

from talostack.addons.api import Context
from talostack.addons.base import BuiltinAddon
from talostack.addons.rancher.inputs import RancherOutputs, RancherSettings, RancherSpec


class Rancher(BuiltinAddon):
    name, kind, summary = "rancher", "Rancher", "Import into Rancher"
    model, inputs, outputs = RancherSettings, RancherSpec, RancherOutputs
    builder = "talostack.addons.rancher.resources:build"
    after = ("cilium", "cloudController")
    template = """\
## Imports the cluster into Rancher. Put its token in secrets.yaml.
## Names are looked up in the login provider of the token's user. Give others as principal ids.
# rancher:
#   url: https://rancher.example
#   owners: [alice]
#   members: ["group:developers"]
"""

    def check(self, context: Context) -> list[str]:
        from talostack.addons.rancher.steps import survey
        from talostack.addons.rancher.stored import Membership

        outputs, settings = context.cluster, self.settings(context.section)
        found = survey(Membership.of(settings, context.cluster_name, outputs["clusterId"], outputs["kubeconfig"]))
        findings = [f"a converge would {work}" for work in (*found.to_import, *found.to_join)]
        if found.cluster and found.cluster.state != "active":
            findings.append(f"Rancher shows the cluster as {found.cluster.state}")
        return findings + found.warnings


rancher = Rancher()

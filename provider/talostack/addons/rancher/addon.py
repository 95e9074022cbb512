"""The section `rancher` and the component `Rancher`."""

from typing import ClassVar

from talostack.addons.api import Context
from talostack.addons.base import BuiltinAddon
from talostack.addons.rancher.inputs import RancherOutputs, RancherSettings, RancherSpec
from talostack.addons.rancher.stored import IMPORT, JOIN, REMOVE, Membership


class Rancher(BuiltinAddon):
    name, kind, summary = "rancher", "Rancher", "Import into Rancher"
    model, inputs, outputs = RancherSettings, RancherSpec, RancherOutputs
    builder = "addons.rancher.resources:build"
    create_steps: ClassVar = {IMPORT: "addons.rancher.steps:register", JOIN: "addons.rancher.steps:join"}
    delete_steps: ClassVar = {REMOVE: "addons.rancher.steps:remove"}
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

        outputs, settings = context.cluster, self.settings(context.section)
        found = survey(Membership.of(settings, context.cluster_name, outputs["clusterId"], outputs["kubeconfig"]))
        findings = [f"a converge would {work}" for work in (*found.to_import, *found.to_join)]
        if found.cluster and found.cluster.state != "active":
            findings.append(f"Rancher shows the cluster as {found.cluster.state}")
        return findings + found.warnings


rancher = Rancher()

"""The section `cilium` and the component `Cilium`."""

from collections.abc import Iterable
from datetime import UTC, datetime

from talostack.addons.api import Context
from talostack.addons.base import HelmAddon, connect
from talostack.addons.cilium import rules
from talostack.addons.cilium.inputs import CiliumSpec
from talostack.addons.inputs import HelmSettings, ReleaseOutputs
from talostack.addons.rules import NAMESPACE
from talostack.machineconfig.traits import Traits
from talostack.spec.problems import Problem


class Cilium(HelmAddon):
    name, kind, summary = "cilium", "Cilium", "Cilium as the CNI"
    model, inputs, outputs = HelmSettings, CiliumSpec, ReleaseOutputs
    builder = "addons.cilium.resources:build"
    template = f"""\
## Cilium. It needs kubernetes.cni: none, and replaces kube-proxy with kubernetes.kubeProxy: false.
# cilium:
#   chart: {{version: {rules.CILIUM.version}}}
#   values: {{hubble: {{enabled: true}}}}
"""

    def cluster_problems(self, settings: HelmSettings, found: Traits) -> Iterable[Problem]:
        return rules.cilium_problems(found, 0, settings.values)

    def check(self, context: Context) -> list[str]:
        findings, now = super().check(context), datetime.now(UTC)
        if rules.relay_needs_renewal(self.settings(context.section).values):
            secrets = connect(context).secrets(NAMESPACE, rules.CILIUM.name)
            findings += [f"a converge would {each.message}" for each in rules.renewals(secrets, now)]
            findings += map(str, rules.ca_problems(secrets, now))
        return findings


cilium = Cilium()

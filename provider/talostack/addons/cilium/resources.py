"""Declares Cilium's Helm release."""

from typing import Any

from talostack.addons.cilium import rules
from talostack.addons.cilium.inputs import CiliumSpec
from talostack.addons.client.objects import Objects
from talostack.addons.resources import release
from talostack.addons.resources.kubernetes import Destination
from talostack.addons.resources.run import Run
from talostack.addons.rules import NAMESPACE
from talostack.machineconfig import traits
from talostack.nodes import pacing

_FLANNEL = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/kube-flannel"


async def build(run: Run, spec: CiliumSpec) -> dict[str, Any]:
    cluster, values = spec.cluster, None
    run.report(run.missing(machineConfigs=cluster.machine_configs, mtu=cluster.mtu))
    if run.knows(("cluster", "machineConfigs")):
        found, mtu = traits.of_configs(cluster.machine_configs), cluster.mtu or 0
        run.report(rules.cilium_problems(found, mtu, spec.values))
        values = rules.values(found, mtu, spec.values) if run.knows(("cluster", "mtu")) else None
    if await run.view.read(lambda reader: reader.get(_FLANNEL)):
        run.report([rules.LEFTOVER_FLANNEL])
    secrets = None
    if rules.relay_needs_renewal(spec.values):
        secrets = await run.view.read(lambda _: Objects(cluster.kubeconfig).secrets(NAMESPACE, rules.CILIUM.name))
    run.report(rules.ca_problems(secrets or {}, pacing.now()))
    renewals = list(rules.renewals(secrets or {}, pacing.now()))
    return await release.install(run, Destination.of_cluster(run), rules.CILIUM, spec, values, repairs=renewals)

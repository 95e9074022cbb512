"""Cilium."""

from typing import Any

from talostack.clients.addons.objects import Objects
from talostack.components.addons import release
from talostack.components.addons.kubernetes import Destination
from talostack.components.addons.run import Run
from talostack.config.addons import charts, cilium, traits
from talostack.policy.addons import fit, repairs
from talostack.spec.addons.cilium import CiliumSpec
from talostack.steps import pacing

_FLANNEL = f"/apis/apps/v1/namespaces/{charts.NAMESPACE}/daemonsets/kube-flannel"


async def build(run: Run, spec: CiliumSpec) -> dict[str, Any]:
    cluster, values = spec.cluster, None
    run.report(run.missing(machineConfigs=cluster.machine_configs, mtu=cluster.mtu))
    if run.knows(("cluster", "machineConfigs")):
        found, mtu = traits.of_configs(cluster.machine_configs), cluster.mtu or 0
        run.report(fit.cilium_problems(found, mtu, spec.values))
        values = cilium.values(found, mtu, spec.values) if run.knows(("cluster", "mtu")) else None
    if await run.view.ask(lambda reader: reader.get(_FLANNEL)):
        run.report([fit.LEFTOVER_FLANNEL])
    secrets = None
    if cilium.relay_needs_renewal(spec.values):
        secrets = await run.view.ask(
            lambda _: Objects(cluster.kubeconfig).secrets(charts.NAMESPACE, charts.CILIUM.name)
        )
    run.report(repairs.authority_problems(secrets or {}, pacing.now()))
    renewals = list(repairs.renewals(secrets or {}, pacing.now()))
    return await release.install(run, Destination.of_cluster(run), charts.CILIUM, spec, values, repairs=renewals)

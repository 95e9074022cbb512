"""The work that brings Kubernetes back. It is no step: it runs before there is a plan to declare steps by."""

import asyncio

import pulumi

from talostack.component import probing
from talostack.component.resolved import ResolvedCluster
from talostack.component.run_guard import RunGuard
from talostack.component.shown_plan import ShownPlan
from talostack.nodes import rescue as steps
from talostack.nodes.session import Session
from talostack.plan.observed import ObservedCluster
from talostack.plan.rescue import Rescue
from talostack.resources.values import status_line


async def run(
    cluster: pulumi.Resource, blueprint: ResolvedCluster, rescue: Rescue, shown: ShownPlan, guard: RunGuard
) -> ObservedCluster | None:
    """Returns the cluster as it is afterwards. A preview only shows the work."""
    shown.require_rescue(rescue)
    rest = "Any other change takes a second run, unless the preview is skipped."
    pulumi.log.info("\n".join([rescue.cause, *rescue.work, *rescue.diffs, rest]), cluster)
    if pulumi.runtime.is_dry_run():
        return None
    await _carry_out(cluster, blueprint, rescue, guard)
    return await probing.look_again(cluster, blueprint, set(rescue.configs))


async def _carry_out(cluster: pulumi.Resource, blueprint: ResolvedCluster, rescue: Rescue, guard: RunGuard) -> None:
    """One control plane at a time. The lease is taken, and the serial compared, as soon as Kubernetes allows."""
    session = Session(blueprint.any_access(), status_line(cluster))
    targets = list(filter(None, map(blueprint.target, rescue.configs)))
    mend = steps.raise_quota if rescue.frees_etcd else steps.mend_api_server
    await guard.after_the_look(blueprint, None)
    for target in targets:
        await guard.catch_up()
        await asyncio.to_thread(mend, session, target, rescue.configs[target.name])
    if rescue.frees_etcd:
        await asyncio.to_thread(steps.disarm, session)
    await asyncio.to_thread(steps.wait_for_kubernetes, session, targets)

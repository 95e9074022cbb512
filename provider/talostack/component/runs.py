"""The entry points of TalosCluster and WorkerPool, and what a run does: update, recover or restore."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import pulumi

from talostack.backup.resources import recovery
from talostack.backup.rules import restore
from talostack.backup.steps.recovery import Recovery, under_way
from talostack.certificates.resources import CaState
from talostack.component import creation, outcome, planning, probing, protection, surge
from talostack.component.kinds import AdoptedCluster, ManagedCluster, WorkerPool
from talostack.component.prepare import Run, prepare
from talostack.component.resolved import ClusterKind, may_change
from talostack.component.rollout import Rollout
from talostack.component.shown_plan import ShownPlan
from talostack.errors import TalostackError
from talostack.nodes import reporting
from talostack.plan import binding
from talostack.plan.rotation import Rotation
from talostack.resources.tracked import TrackedComponent
from talostack.resources.values import Inputs, hidden, maybe
from talostack.spec.parse import Declaration, parse
from talostack.spec.worker_pool import TOKEN, parse_pool

Outputs = dict[str, Any]


async def build_cluster(
    component: TrackedComponent, name: str, given: Mapping[str, Any], depends_on: Sequence[pulumi.Resource]
) -> Outputs:
    inputs = await Inputs.resolve(given)
    declaration = parse(inputs.plain, name, inputs.unknown, inputs.secret)
    kind = AdoptedCluster if declaration.spec.adoption else ManagedCluster
    return await _build(kind, component, declaration, [*depends_on, *inputs.dependencies], CaState())


async def build_pool(
    component: TrackedComponent, name: str, given: Mapping[str, Any], depends_on: Sequence[pulumi.Resource]
) -> Outputs:
    inputs = await Inputs.resolve(given)
    given, unknown = inputs.plain, inputs.unknown - {TOKEN}
    if TOKEN not in inputs.unknown:
        declaration = parse_pool(given, name, unknown, inputs.secret)
        first = await creation.first_token(component, given["joinToken"])
    elif first := await creation.first_token(component, None):
        declaration = parse_pool(given | {"joinToken": first}, name, unknown, inputs.secret)
        declaration = replace(declaration, unknown=declaration.unknown | {TOKEN})
    else:
        pulumi.log.warn("This preview does not know joinToken, so it cannot list what the pool makes.", component)
        (await ShownPlan.of(component)).record(binding.Shown())
        return {"machineConfigs": hidden(None), "nodes": maybe(None), "waiting": maybe(None)}
    cas = CaState.of_worker_pool(declaration.spec.join_token, first)
    return await _build(WorkerPool, component, declaration, [*depends_on, *inputs.dependencies], cas)


async def _build(
    kind: ClusterKind, component: TrackedComponent, declaration: Declaration, needs: list[pulumi.Resource], cas: CaState
) -> Outputs:
    """Reads the mode from the variables that the `talostack` command sets, and runs it."""
    given = under_way(declaration.spec.name)
    run = await prepare(kind, component, declaration, needs, cas, given, os.environ.get(reporting.RESTORING))
    if given:
        return await recover(run, given)
    return await (restore_machines(run) if run.restores else update(run))


async def update(run: Run) -> Outputs:
    """Observes the cluster, plans, and declares the plan's work in waves."""
    surge.reach_through_saved(run)
    await probing.observe(run)
    if run.cluster.id and run.live:
        await run.cluster.sources.require_tracked_nodes(run.cluster.id, run.live)
    await surge.settle(run)
    cluster, live = run.cluster, run.live
    await run.guard.after_probe(cluster, live)
    if may_change():
        await cluster.sources.revoke(live)
    run.make_plan()
    await planning.review(run)
    await run.guard.before_work(has_work=(live is not None and run.plan.has_work) or run.rescue.proceeds)
    await _rotate(run)
    await (rollout := Rollout(run)).declare()
    undone = [*rollout.failures, *await outcome.check_result(run, rollout)]
    if (run.lacks_floating_ip or run.rescue.proceeds) and pulumi.runtime.is_dry_run():
        # `talostack converge` runs the update only if the preview has a change.
        undone = ["bring the cluster back"]
    return await _finish(run, rollout, [] if run.refused else undone)


async def recover(run: Run, given: Recovery) -> Outputs:
    """Declares what exists, so that the engine imports it. All work is left to the next update."""
    surge.reach_through_saved(run)
    await probing.observe_for_recovery(run, given)
    await _recover_keys(run)
    await surge.recover(run)
    cluster, live = run.cluster, run.live
    await run.guard.after_probe(cluster, live)
    run.make_plan()
    found = {name for source in cluster.sources for name in source.recovered_machines()}
    present, undeclared = [name for name in cluster.nodes if name in found], found - cluster.nodes.keys()
    run.work = recovery.idle_plan(given, cluster.desired, run.plan, live, present, undeclared)
    await planning.review(run)
    await run.guard.before_work(has_work=False)
    await (rollout := Rollout(run)).declare()
    await recovery.declare_end(cluster.component, is_recovery=True)
    await outcome.check_result(run, rollout)
    return await _finish(run, rollout, [])


async def restore_machines(run: Run) -> NoReturn:
    """Declares the control planes' machines for `talostack restore`, which then wipes and bootstraps them itself.

    It ends with an error. Otherwise the engine would delete every child that this run has not declared.
    """
    await probing.assume_unreachable(run)
    if may_change():
        await run.cluster.sources.revoke(None)
    run.make_plan()
    await planning.review(run)
    if not run.cluster.resets_machines:
        raise TalostackError(restore.ADOPTED)
    await Rollout(run).declare_control_planes()
    planning.publish(run, stops_for_restore=True)
    raise TalostackError("This run ends here, as it only creates the control planes for `talostack restore`.")


async def _rotate(run: Run) -> None:
    """Runs the plan's rotations, and then plans the rest of the work with the new CAs and keys.

    The CAs go first, or an old admin certificate could read the new keys.
    """
    if not run.live:
        return
    rotation, pacing = run.plan.rotation, run.cluster.pacing
    if run.ca_manager:
        cas = replace(rotation, kinds=tuple(kind for kind in rotation.kinds if kind in run.cluster.cas.unfinished))
        run.held = await run.ca_manager.rotate(run.cluster.any_access(), pacing, run.live, cas) or run.held
        if cas.proceeds:
            await _after_rotation(run, "next")
    if run.key_manager:
        kinds = tuple(kind for kind in rotation.kinds if kind in run.cluster.keys.unfinished)
        keys = replace(rotation, kinds=kinds, waits_because=rotation.waits_because or run.held)
        run.held = await run.key_manager.rotate(run.cluster.any_access(), pacing, run.live, keys) or run.held
        if keys.proceeds:
            await _after_rotation(run, run.cluster.cas.mark)
    if rotation.proceeds:
        run.plan = run.work = run.cluster.plan(run.live, run.held)
        run.shown.require(run.cluster.desired, run.work, run.live)


async def _after_rotation(run: Run, mark: str) -> None:
    """Observes the cluster again. A preview only notes that it does not know the new secrets."""
    assert run.live
    if pulumi.runtime.is_dry_run():
        run.cluster = replace(run.cluster, cas=replace(run.cluster.cas, mark=mark, is_known=False))
    else:
        await probing.find_accepted_ca(run)
        run.observed(await probing.probe_again(run.cluster, set(run.live.machines)))


async def _recover_keys(run: Run) -> None:
    """Takes the keys from the control planes, if they were rotated after the backup or the state was saved."""
    if run.key_manager and run.live:
        await run.key_manager.recover(run.live)
        await run.key_manager.rotate(run.cluster.any_access(), run.cluster.pacing, run.live, Rotation())
        run.observed(run.live)


async def _finish(run: Run, rollout: Rollout, undone: list[str]) -> Outputs:
    """Declares the children that guard a destroy, and returns the outputs."""
    cluster = run.cluster
    error = await outcome.declare(cluster, undone)
    # A destroy deletes these in the opposite order.
    await protection.declare_checks(cluster)
    await run.guard.before_deletes(cluster, protection.without_workers(cluster))
    await protection.declare_lock(cluster)
    run.shown.conclude(run.to_show, cluster.saved)
    planning.require_consent(run.refused, run.losses)
    if error:
        raise error
    return await cluster.outputs(rollout.servers, rollout.credentials, run.status)

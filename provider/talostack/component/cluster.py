"""TalosCluster and WorkerPool: check, make the secrets and the network, look once, plan, then act."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pulumi

from talostack.backup.resources import recovery
from talostack.backup.steps.recovery import under_way
from talostack.certificates import resources as certificates_resources
from talostack.certificates.resources import Authorities
from talostack.component import (
    consent,
    outcome,
    outputs,
    planning,
    probing,
    protection,
    reporting,
    rescue,
    resource_options,
    staleness,
    targets,
    unknown_settings,
)
from talostack.component.creation import CreationState
from talostack.component.resolved import CaState, ResolvedCluster
from talostack.component.rollout import Rollout
from talostack.component.run_guard import RunGuard
from talostack.component.shown_plan import ShownPlan
from talostack.machineconfig.redact import is_distinctive, scrub
from talostack.nodes.reporting import require_confirmation
from talostack.nodes.session import Session
from talostack.plan import binding, fixed, losses
from talostack.plan.new_cluster import problems_of_a_new_cluster
from talostack.plan.observed import ObservedCluster
from talostack.preflight import checks
from talostack.resources import engine
from talostack.resources.saved_state import SavedState
from talostack.resources.tracked import TrackedComponent
from talostack.resources.values import Inputs, hidden, maybe, warn_or_refuse
from talostack.sources.interface import Review
from talostack.sources.table import Sources
from talostack.spec import versions
from talostack.spec.checks import TALOS_VERSION
from talostack.spec.nodes import declared_nodes
from talostack.spec.parse import Declaration, parse
from talostack.spec.problems import Problem
from talostack.spec.worker_pool import TOKEN, parse_pool

_CONTRACT = ("talos", "configContract")


async def build_cluster(
    cluster: TrackedComponent, name: str, given: Mapping[str, Any], depends_on: Sequence[pulumi.Resource]
) -> dict[str, Any]:
    inputs = await Inputs.resolve(given)
    declaration = parse(inputs.plain, name, inputs.unknown, inputs.secret)
    return await _build(cluster, name, declaration, [*depends_on, *inputs.dependencies], CaState())


async def build_pool(
    pool: TrackedComponent, name: str, given: Mapping[str, Any], depends_on: Sequence[pulumi.Resource]
) -> dict[str, Any]:
    inputs = await Inputs.resolve(given)
    given, unknown, pins = inputs.plain, inputs.unknown - {TOKEN}, CreationState(name, pool)
    if TOKEN not in inputs.unknown:
        declaration = parse_pool(given, name, unknown, inputs.secret)
        first = await pins.first_token(given["joinToken"])
    elif first := await pins.first_token(None):
        declaration = parse_pool(given | {"joinToken": first}, name, unknown, inputs.secret)
        declaration = replace(declaration, unknown=declaration.unknown | {TOKEN})
    else:
        pulumi.log.warn("This preview does not know joinToken, so it cannot list what the pool makes.", pool)
        (await ShownPlan.of(pool)).note(binding.Shown())
        return {"machineConfigs": hidden(None), "nodes": maybe(None), "waiting": maybe(None)}
    standing = certificates_resources.of_guest(declaration, first)
    return await _build(pool, name, declaration, [*depends_on, *inputs.dependencies], standing)


async def _build(
    cluster: TrackedComponent, name: str, declaration: Declaration, depends_on: list[pulumi.Resource], standing: CaState
) -> dict[str, Any]:
    spec, saved = declaration.spec, await SavedState.of(cluster, cluster.stack)
    sources, pins = Sources(cluster, declaration, saved), CreationState(name, cluster, under_way(spec.name), saved)
    recovery.require_whole(pins)
    if declaration.trusts(("name",), ("deletionProtection",)):
        await protection.lift(cluster, spec, saved)
    offline = await _check(cluster, declaration, pins, sources)
    assert offline.renderer

    in_use = (
        None if pins.sources_in_use is None or pins.recovery else pins.sources_in_use | sources.with_unsaved_machines()
    )
    by_source, fixed_for = sources.fixed_settings(), fixed.fixed_for(spec, in_use)
    _report(cluster, declaration, unknown_settings.problems(cluster, declaration, by_source, fixed_for))
    await pins.settings(fixed.fixed_settings(spec), by_source, fixed_for)

    async def refuse_a_twin() -> None:
        _report(cluster, declaration, await sources.twins())

    identity = await pins.identity(declaration, offline.renderer.contract, refuse_a_twin)
    if identity and identity.recovered and not pins.recovery:
        await recovery.end(pins)
    if identity and not pins.recovery:
        await staleness.require_cloud(sources.cloud, identity.cluster_id)
    lineages = [] if pins.recovery else await certificates_resources.declare(pins, declaration, identity)
    guard = RunGuard(pins, declaration, identity, lineages)
    await guard.before_the_cloud()
    # Children do not inherit these edges, and a destroy must not take the user's network from under them.
    options = pulumi.ResourceOptions(parent=cluster, depends_on=depends_on)
    placement = await sources.place(options, identity.cluster_id if identity else None)
    cluster.vital = placement.vital
    nodes = {node.name: node for node in declared_nodes(spec)}
    has_cni = all(config.cni != "none" for config in offline.configs.values())
    blueprint = ResolvedCluster(declaration, nodes, offline.renderer, sources, placement, identity, has_cni, standing)

    keeper = Authorities(cluster, blueprint, lineages) if lineages else None
    if blueprint.restoring:
        seen = probing.Look()
    elif keeper:
        seen = await probing.first_look(cluster, blueprint := await keeper.reaching())
    else:
        exists = spec.invitation or spec.adoption or not pins.newborn
        look = probing.first_look(cluster, blueprint) if exists else asyncio.sleep(0, probing.Look())
        seen, _ = await asyncio.gather(look, asyncio.to_thread(lambda: blueprint.goal))
    if seen.live:
        blueprint = _as_seen(blueprint, keeper, seen.live)
        seen = await probing.with_etcd_asked(cluster, blueprint, seen)
    live, shown = seen.live, await ShownPlan.of(cluster)
    if seen.rescue.goes and (live := await rescue.run(cluster, blueprint, seen.rescue, shown, guard)):
        blueprint = _as_seen(blueprint, keeper, live)
    if keeper and not live:
        blueprint = await keeper.as_last_noted()
    if identity and live and not pins.recovery:
        await staleness.require_cluster(saved, sources.cloud, identity.cluster_id, live)
    await guard.after_the_look(blueprint, live)
    if not (pulumi.runtime.is_dry_run() or pins.recovery or engine.only_reads_the_program()):
        await sources.revoke(live)
    held = planning.why_held(blueprint, live)
    plan = planning.plan_for(blueprint, live, held)
    work = recovery.idle_plan(blueprint, plan, live) if pins.recovery else plan
    lost = consent.declared(cluster, blueprint, work, live, saved) + await consent.look(cluster, blueprint, work, live)
    reporting.publish(cluster, blueprint, plan, live, lost, rescue=seen.rescue)
    _report(cluster, declaration, (each for each in work.problems if each.path != TOKEN or declaration.trusts(TOKEN)))
    shown.require(blueprint, work, live, rescued=seen.rescue.goes)
    to_show = binding.shown(blueprint.goal, work, live, knows_inputs=not declaration.unknown)
    to_show = replace(to_show, rescue=binding.of_rescue(seen.rescue))
    resource_options.require_deletable(cluster, saved, identity.cluster_id if identity else None, work)
    require_confirmation(work)
    if (refused := consent.announce(cluster, lost)) and live:
        blocked = {each.node for each in refused}
        work = plan = losses.held_back(plan, planning.plan_for(blueprint, live, losses.HELD), live, blocked)
        _report(cluster, declaration, (each for each in work.problems if not each.warning))
    session = Session(blueprint.any_access(), lambda _: None)
    review = Review(work, live, pins.newborn, offline.renderer.contract, session, offline.configs)
    _report(cluster, declaration, await sources.review(review))
    if findings := await sources.findings():
        reporting.publish(cluster, blueprint, plan, live, lost, findings, seen.rescue)
    planning.announce(cluster, blueprint, work, live, findings)
    if live and work.has_work:
        targets.require_an_update()
    await guard.before_the_work(has_work=(live is not None and work.has_work) or seen.rescue.goes)

    if keeper and live:
        held = await keeper.rotate(blueprint, live, plan) or held
        if plan.rotation.goes:
            blueprint, live = await _after_rotation(cluster, keeper, blueprint, live)
            work = plan = planning.plan_for(blueprint, live, held)
            shown.require(blueprint, work, live)

    graph = Rollout(cluster, pins.anchor, blueprint, live, work, held, depends_on, guard)
    admin = await graph.run()
    if pins.recovery:
        await recovery.end(pins)

    # The plan cannot tell a dead node from one whose server was deleted, which a refresh has the engine make anew.
    renewed = await graph.renewed_a_server()
    status: outputs.Status | None = (plan, live)
    left = planning.out_of_reach(blueprint, plan, live, held) if live else []
    if (plan.has_work or live is None or renewed or pins.newborn) and not pulumi.runtime.is_dry_run():
        status, left = await planning.after_the_work(cluster, blueprint, graph, saved)
        reporting.publish(cluster, blueprint, *status, findings=findings)
    elif plan.has_work or renewed or pins.newborn or declaration.unknown:
        status, left = None, []
    # In a preview, only a change makes `talostack converge` run the update.
    mends = seen.lacks_floating_ip or seen.rescue.goes
    left = ["bring the cluster back"] if mends and pulumi.runtime.is_dry_run() else left
    own_id = identity.cluster_id if identity else None
    error = await outcome.declare(cluster, spec.name, own_id, saved, [] if pins.recovery or refused else left)
    # A destroy meets these in the opposite order.
    await protection.declare_checks(cluster, blueprint, saved)
    await guard.before_the_deletes(blueprint, protection.without_workers(cluster, blueprint))
    await protection.declare_lock(cluster, blueprint, saved)
    shown.conclude(to_show, saved)
    consent.conclude(refused, lost)
    if error:
        raise error
    if spec.invitation:
        return outputs.pool_outputs(blueprint, graph.servers, status)
    return await outputs.cluster_outputs(blueprint, graph.servers, admin, status)


def _as_seen(blueprint: ResolvedCluster, keeper: Authorities | None, live: ObservedCluster) -> ResolvedCluster:
    """With the CAs that are in effect."""
    if keeper:
        return keeper.as_seen(live)
    if live.guest and live.rotating:
        return replace(blueprint, standing=blueprint.standing.midway(live.rotating, live))
    return blueprint


async def _after_rotation(
    cluster: pulumi.Resource, keeper: Authorities, before: ResolvedCluster, live: ObservedCluster
) -> tuple[ResolvedCluster, ObservedCluster]:
    if pulumi.runtime.is_dry_run():
        return replace(before, standing=replace(before.standing, mark="next", is_known=False)), live
    now = await probing.look_again(cluster, await keeper.reaching(), set(live.machines))
    return keeper.as_seen(now), now


async def _check(
    cluster: pulumi.Resource, declaration: Declaration, pins: CreationState, sources: Sources
) -> checks.Preflight:
    """Raises every problem at once, before anything is made in the cloud."""
    spec, problems = declaration.spec, list[Problem]()
    asked = checks.contract_for(spec)
    problems += recovery.objections(spec, pins.recovery) if pins.recovery else ()

    async def offline() -> checks.Preflight:
        # A contract is not pinned from a stand-in.
        contract = await pins.contract(asked) if declaration.trusts(TALOS_VERSION, _CONTRACT) else asked
        if spec.talos.config_contract not in (None, contract):
            cause = f"the cluster was created with {contract}, and another contract would change its defaults"
            problems.append(Problem(_CONTRACT, cause, "Put it back, or leave it out"))
        elif versions.series(contract) > versions.series(spec.talos_versions[0]) and not spec.talos.config_contract:
            cause = f"Talos {spec.talos_versions[0]} cannot read this cluster's configs, whose contract is {contract}"
            problems.append(Problem(TALOS_VERSION, cause, f"Use Talos {contract} or later in every pool"))
        return await asyncio.to_thread(checks.preflight, declaration, contract)

    result, elsewhere = await asyncio.gather(offline(), sources.check())
    if not (pins.recovery or pins.sources_in_use or sources.with_unsaved_machines()):
        # A renamed component finds no pins under its name, but its steps go by the cluster's.
        problems += () if pins.saved.may_have(f"{spec.name}-bootstrap") else problems_of_a_new_cluster(declaration)
    _report(cluster, declaration, [*result.problems, *sorted(declaration.sound([*problems, *elsewhere]), key=str)])
    return result


def _report(cluster: pulumi.Resource, declaration: Declaration, found: Iterable[Problem]) -> None:
    """With the fields as the user wrote them, and no secret."""
    if not (problems := list(map(declaration.as_written, found))):
        return
    secrets = list(filter(is_distinctive, checks.secret_values(declaration)))
    warn_or_refuse(cluster, [replace(each, cause=scrub(each.cause, secrets)) for each in problems])

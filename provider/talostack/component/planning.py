"""Checking and showing the plan before the work, and finding what is left undone after it."""

import os
from collections.abc import Sequence
from dataclasses import replace

import pulumi

from talostack import codec
from talostack.component import consent, outputs, probing, resource_options
from talostack.component.prepare import Run, report_problems
from talostack.component.resolved import ResolvedCluster
from talostack.component.rollout import Rollout
from talostack.errors import TalostackError
from talostack.nodes import reporting
from talostack.nodes.session import Session
from talostack.plan import binding, losses, undone, wording
from talostack.plan.losses import Loss
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan
from talostack.plan.rescue import Rescue
from talostack.resources import engine
from talostack.sources.interface import Review
from talostack.spec.problems import format_path
from talostack.spec.worker_pool import TOKEN


async def review(run: Run, found: Sequence[Loss]) -> None:
    """Shows the plan, and raises if it may not run. Work whose losses lack consent is taken out of it."""
    cluster, live, work = run.cluster, run.live, run.work
    component, declaration = cluster.component, cluster.declaration
    run.losses = found
    publish(run)
    report_problems(component, declaration, (p for p in work.problems if p.path != TOKEN or declaration.trusts(TOKEN)))
    run.shown.require(cluster.desired, work, live, rescued=run.rescue.proceeds)
    to_show = binding.shown(cluster.desired, work, live, knows_inputs=not declaration.unknown)
    run.to_show = replace(to_show, rescue=binding.of_rescue(run.rescue))
    resource_options.require_deletable(component, cluster.saved, cluster.id, work)
    reporting.require_confirmation(work)
    run.refused = consent.announce(component, found)
    if run.refused and live:
        blocked = {each.node for each in run.refused}
        run.plan = run.work = work = losses.held_back(run.plan, cluster.plan(live, losses.HELD), live, blocked)
        report_problems(component, declaration, (each for each in work.problems if not each.warning))

    session = Session(cluster.any_access(), lambda _: None)
    to_review = Review(work, live, run.creation.is_new, cluster.renderer.contract, session, cluster.trial_configs)
    report_problems(component, declaration, await cluster.sources.review(to_review))
    run.findings = await cluster.sources.findings()
    if run.findings:
        publish(run)
    for finding in run.findings:
        pulumi.log.warn(finding, component)
    if live:
        _log_plan(cluster, work, live)
    if live and work.has_work and engine.only_reads_the_program():
        raise TalostackError(
            f"The plan has work, which a {engine.command()} with --run-program leaves out. Nothing was changed. "
            "Run `pulumi up` first, or run without that flag."
        )


def _log_plan(cluster: ResolvedCluster, plan: Plan, live: ObservedCluster) -> None:
    if lines := [*wording.plan_lines(plan, live), *wording.diff_blocks(plan), *outputs.waiting(cluster, (plan, live))]:
        pulumi.log.info("\n".join(lines), cluster.component)
    if unknown := sorted(map(format_path, cluster.declaration.unknown)):
        message = f"This preview does not know {', '.join(unknown)}, so the update may change more configs."
        pulumi.log.warn(f"{message} It stops before a reboot or a removal that is not listed here.", cluster.component)
    for warning in wording.warnings(plan, live):
        pulumi.log.warn(warning, cluster.component)


def publish(run: Run, *, stops_for_restore: bool = False) -> None:
    """Logs the plan, or after the work the status, as data for the `talostack` command."""
    if not os.environ.get(reporting.WANTED):
        return
    cluster, (plan, live) = run.cluster, run.status or (run.plan, run.live)
    found, rescue = ((), Rescue()) if run.status else (run.losses, run.rescue)
    data = reporting.Report(
        summary=wording.summarise(cluster.desired, plan, live, found, rescue),
        settings=cluster.any_access().settings,
        addresses=cluster.addresses,
        factory=next(iter(cluster.renderer.boots.values())).factory,
        kubernetes=plan.versions.running,
        targets=list(filter(None, map(cluster.target, cluster.nodes))) if run.restores else None,
        findings=list(run.findings),
        sources={name: node.pool.source for name, node in cluster.nodes.items()},
        stops_for_restore=stops_for_restore,
    )
    pulumi.log.info(reporting.MARK + codec.encode(data), cluster.component, ephemeral=True)


async def check_result(run: Run, rollout: Rollout) -> list[str]:
    """Sets the run's status, with a new probe if anything may have changed. Returns what is left undone."""
    # The plan cannot tell a dead node from one whose deleted server the engine creates again after a refresh.
    has_changed = run.plan.has_work or run.creation.is_new or await rollout.replaced_a_server()
    if pulumi.runtime.is_dry_run():
        if has_changed or run.cluster.declaration.unknown:
            return []
    elif has_changed or not run.live:
        left = await _probe_result(run)
        publish(run)
        return left
    run.status = run.plan, run.live
    return _out_of_reach(run.cluster, run.plan, run.live, run.held) if run.live else []


async def _probe_result(run: Run) -> list[str]:
    cluster, nodes = run.cluster, run.work.nodes
    if run.live:
        expected = {name for name, node in nodes.items() if node.actions or not node.unreachable}
    else:
        expected = nodes.keys() - cluster.saved.children.keys()
    try:
        live = await probing.probe_again(cluster, expected)
    except probing.Unreachable as error:
        run.status = cluster.plan(None, run.held), None
        return [str(error)]
    plan = cluster.plan(live, run.held)
    run.status = plan, live
    # A run that adopts nodes holds all disruption back, but that hold ends with the run.
    held = cluster.why_held(live) if run.live and run.live.to_adopt else run.held
    rest = plan if held == run.held else cluster.plan(live, held)
    return [*_out_of_reach(cluster, rest, live, held), *undone.left_over(rest, live)]


def _out_of_reach(cluster: ResolvedCluster, plan: Plan, live: ObservedCluster, held: str | None) -> list[str]:
    return [] if cluster.is_locked else undone.out_of_reach(plan, live, cluster.desired.held_names, held)

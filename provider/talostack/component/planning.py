"""Checking and showing the plan, and finding what it would destroy for good, before any node is cordoned."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace

import pulumi

from talostack import codec
from talostack.component import outputs, resource_options
from talostack.component.prepare import Run
from talostack.component.resolved import ResolvedCluster
from talostack.errors import TalostackError
from talostack.nodes import consent, planned_files, reporting
from talostack.nodes.session import Session
from talostack.plan import binding, losses, wording
from talostack.plan.losses import Loss
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan
from talostack.plan.rescue import Rescue
from talostack.preflight import installer_input
from talostack.project import stops
from talostack.resources import engine
from talostack.resources.values import status_line
from talostack.sources.interface import Review
from talostack.spec.problems import format_path
from talostack.spec.worker_pool import TOKEN


async def review(run: Run) -> None:
    """Shows the plan, and raises if it may not run. Work whose losses lack consent is taken out of it."""
    cluster, live, work = run.cluster, run.live, run.work
    component, declaration = cluster.component, cluster.declaration
    # A restore ends before the engine deletes anything.
    run.losses = [] if run.restores else await _find_losses(cluster, work, live)
    publish(run)
    run.creation.report(p for p in work.problems if p.path != TOKEN or declaration.trusts(TOKEN))
    if live and (due := installer_input.to_validate(cluster.renderer.talosctl, cluster.desired.nodes, work, live)):
        run.creation.report(await asyncio.to_thread(installer_input.problems, cluster.renderer, cluster.nodes, due))
    run.shown.require(cluster.desired, work, live, rescued=run.rescue.proceeds)
    to_show = binding.shown(cluster.desired, work, live, knows_inputs=not declaration.unknown)
    run.to_show = replace(to_show, rescue=binding.of_rescue(run.rescue))
    resource_options.require_deletable(component, cluster.saved, cluster.id, work)
    reporting.require_confirmation(work)
    run.refused = _announce_losses(component, run.losses)
    if run.refused and live:
        blocked = {each.node for each in run.refused}
        run.plan = run.work = work = losses.held_back(run.plan, cluster.plan(live, losses.HELD), live, blocked)
        run.creation.report(each for each in work.problems if not each.warning)

    session = Session(cluster.any_access(), lambda _: None)
    to_review = Review(work, live, run.creation.is_new, cluster.renderer.contract, session, cluster.trial_configs)
    run.creation.report(await cluster.sources.review(to_review))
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
        is_declaration_saved=outputs.is_declaration_saved(cluster),
        stops=stops.of_program(cluster.spec) if cluster.owns_control_plane else None,
    )
    pulumi.log.info(reporting.MARK + codec.encode(data), cluster.component, ephemeral=True)


async def _find_losses(cluster: ResolvedCluster, plan: Plan, live: ObservedCluster | None) -> list[Loss]:
    """Returns what the declaration drops, and the pods and volumes that drains would lose. Only drains cost a call."""
    allowed = cluster.spec.rollout.allow_loss
    found = losses.declared_by(cluster.desired, plan, live) if live else []
    found += cluster.sources.losses(cluster.nodes.values())
    if live and (unused := losses.unused_consents(allowed, cluster.desired, live, found)):
        message = f"rollout.allowLoss has {', '.join(unused)}, which covers nothing now."
        pulumi.log.warn(f"{message} Take it out, or it will cover a later mistake.", cluster.component)
    return [*consent.judged(found, allowed), *await _lost_by_drains(cluster, plan, live)]


async def _lost_by_drains(cluster: ResolvedCluster, plan: Plan, live: ObservedCluster | None) -> list[Loss]:
    if live is None or not (drained := losses.drained_by(plan, live)):
        return []
    session = Session(cluster.any_access(), status_line(cluster.component))
    wiped, removed = drained & plan.data_losses.keys(), drained & set(plan.leaving)
    return await asyncio.to_thread(
        session.retry, "the pods and volumes", lambda: consent.find(session, live.nodes, drained, wiped, removed)
    )


def _announce_losses(component: pulumi.Resource, found: Sequence[Loss]) -> list[Loss]:
    """Logs the losses, and returns those that hold this update back. None holds a preview, which shows it all."""
    if found:
        pulumi.log.info("\n".join(each.in_plan for each in found), component)
    missing = consent.lacking(found)
    if not pulumi.runtime.is_dry_run():
        # A declaration that asks for such a loss may be wrong as a whole, so none of its work is done.
        _require_declared(found)
        return missing
    if (missing := [each for each in missing if not each.is_declared]) and not os.environ.get(reporting.WANTED):
        message = "The update will hold back the work that disrupts nodes, and end with an error."
        pulumi.log.warn(f"{message} {losses.refusal(missing)}", component)
    return []


def require_consent(missing: Sequence[Loss], found: Sequence[Loss]) -> None:
    """Raises if consent is missing, which also keeps the engine from deleting servers and volumes."""
    if missing:
        raise TalostackError(f"The work that disrupts nodes was held back. {losses.refusal(missing)}")
    if not pulumi.runtime.is_dry_run():
        # The engine deletes a volume without a step of ours before it.
        if any(each.name.startswith(losses.DATA_VOLUME) for each in found):
            planned_files.require_unchanged()
    elif not os.environ.get(reporting.WANTED):
        _require_declared(found)


def _require_declared(found: Sequence[Loss]) -> None:
    if missing := consent.lacking(each for each in found if each.is_declared):
        raise TalostackError(losses.declared_refusal(missing))

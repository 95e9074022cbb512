"""What the plan would destroy for good. It is found before any node is cordoned, and needs the user's consent."""

import asyncio
import os
from collections.abc import Sequence

import pulumi

from talostack.component.resolved import ResolvedCluster
from talostack.errors import TalostackError
from talostack.nodes import consent, planned_files, reporting
from talostack.nodes.session import Session
from talostack.plan import declared_losses, losses, summary
from talostack.plan.losses import Loss
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan
from talostack.resources.values import status_line


async def find_losses(cluster: ResolvedCluster, plan: Plan, live: ObservedCluster | None) -> list[Loss]:
    """Returns what the declaration drops, and the pods and volumes that drains would lose. Only drains cost a call."""
    allowed = cluster.spec.rollout.allow_loss
    found = declared_losses.of_plan(cluster.desired, plan, live) if live else []
    found += cluster.sources.losses(cluster.nodes.values())
    if live and (unused := declared_losses.unused(allowed, cluster.desired, live, found)):
        message = f"rollout.allowLoss has {', '.join(unused)}, which covers nothing now."
        pulumi.log.warn(f"{message} Take it out, or it will cover a later mistake.", cluster.component)
    return [*consent.judged(found, allowed), *await _lost_by_drains(cluster, plan, live)]


async def _lost_by_drains(cluster: ResolvedCluster, plan: Plan, live: ObservedCluster | None) -> list[Loss]:
    if live is None or not (drained := losses.drained_by(plan, live)):
        return []
    session = Session(cluster.any_access(), status_line(cluster.component))
    wiped, removed = drained & summary.losses(plan).keys(), drained & set(plan.leaving)
    return await asyncio.to_thread(
        session.retry, "the pods and volumes", lambda: consent.find(session, live.nodes, drained, wiped, removed)
    )


def announce(component: pulumi.Resource, found: Sequence[Loss]) -> list[Loss]:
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


def conclude(missing: Sequence[Loss], found: Sequence[Loss]) -> None:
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
        raise TalostackError(declared_losses.refusal(missing))

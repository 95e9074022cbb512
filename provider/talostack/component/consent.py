"""What the plan would end for good: found before any node is cordoned, shown, and held back without consent."""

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
from talostack.resources.saved_state import SavedState
from talostack.resources.values import status_line
from talostack.sources.openstack.resources.saved_volumes import saved_volumes


def declared(
    cluster: pulumi.Resource, blueprint: ResolvedCluster, plan: Plan, live: ObservedCluster | None, saved: SavedState
) -> list[Loss]:
    """It costs no call. A restore's run ends before the engine deletes anything."""
    if blueprint.restoring:
        return []
    entries = blueprint.spec.rollout.allow_loss
    found = declared_losses.of_plan(blueprint.goal, plan, live) if live else []
    found += declared_losses.of_volumes(blueprint.nodes.values(), saved_volumes(saved, blueprint.spec.name).values())
    if live and (unused := declared_losses.unused(entries, blueprint.goal, live, found)):
        words = f"rollout.allowLoss has {', '.join(unused)}, which covers nothing now."
        pulumi.log.warn(f"{words} Take it out, or it will cover a later mistake.", cluster)
    return consent.judged(found, entries)


async def look(
    cluster: pulumi.Resource, blueprint: ResolvedCluster, plan: Plan, live: ObservedCluster | None
) -> list[Loss]:
    """A plan that drains nothing costs no call."""
    if live is None or not (drained := losses.drained_by(plan, live)):
        return []
    session = Session(blueprint.any_access(), status_line(cluster))
    wiped, removed = drained & summary.losses(plan).keys(), drained & set(plan.leaving)
    return await asyncio.to_thread(
        session.persist, "the pods and volumes", lambda: consent.find(session, live.nodes, drained, wiped, removed)
    )


def announce(cluster: pulumi.Resource, found: Sequence[Loss]) -> list[Loss]:
    """Returns those that hold this update back. A preview shows the whole plan, as that is what consent is for."""
    if found:
        pulumi.log.info("\n".join(each.in_plan for each in found), cluster)
    missing = consent.lacking(found)
    if not pulumi.runtime.is_dry_run():
        # A declaration that asks for such a loss may be wrong as a whole, so none of its work is done.
        _require_declared(found)
        return missing
    if (missing := [each for each in missing if not each.is_declared]) and not os.environ.get(reporting.WANTED):
        words = "The update will hold back the work that disrupts nodes, and end with an error."
        pulumi.log.warn(f"{words} {losses.refusal(missing)}", cluster)
    return []


def conclude(missing: Sequence[Loss], found: Sequence[Loss]) -> None:
    """An error here also keeps the engine from deleting servers and volumes."""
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

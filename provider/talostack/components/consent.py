"""What the plan would end for good: found before any node is cordoned, shown, and held back without consent."""

import asyncio
import os
from collections.abc import Sequence

import pulumi

from talostack.components.blueprint import Blueprint
from talostack.components.values import status_line
from talostack.errors import TalostackError
from talostack.policy import losses, summary
from talostack.policy.live import Cluster
from talostack.policy.losses import Loss
from talostack.policy.plan import Plan
from talostack.steps import consent, reporting
from talostack.steps.session import Session


async def look(cluster: pulumi.Resource, blueprint: Blueprint, plan: Plan, live: Cluster | None) -> list[Loss]:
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
        return missing
    if missing and not os.environ.get(reporting.WANTED):
        words = "The update will hold back the work that disrupts nodes, and end with an error."
        pulumi.log.warn(f"{words} {losses.refusal(missing)}", cluster)
    return []


def conclude(missing: Sequence[Loss]) -> None:
    """The error also keeps the engine from deleting the servers of the nodes that stay."""
    if missing:
        raise TalostackError(f"The work that disrupts nodes was held back. {losses.refusal(missing)}")

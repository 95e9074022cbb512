"""Ending a run with an error after all else is done.

An error in Construct would keep the engine from its deletions, and the program from its outputs. So the child
NAME-outcome is replaced, and the `delete` of the old one, which the engine runs last, fails.
"""

import secrets
from collections.abc import Sequence

import pulumi

from talostack.component.resolved import ResolvedCluster
from talostack.errors import Incomplete, TalostackError
from talostack.nodes import tasks
from talostack.plan import undone
from talostack.resources import commands
from talostack.resources.values import known, maybe
from talostack.spec.children import Child, Verb


async def declare(cluster: ResolvedCluster, lines: Sequence[str]) -> TalostackError | None:
    """Reports the work that `lines` say is undone. Returns the error if no old step can, as in a first update."""
    parent, name = cluster.component, Child.OUTCOME.of(cluster.spec.name)
    if cluster.id:
        await parent.steps.require_included(parent)
    launcher, is_preview = commands.Launcher(parent, cluster.id), pulumi.runtime.is_dry_run()
    this_run = secrets.token_hex(4)
    options = pulumi.ResourceOptions(
        ignore_changes=None if lines else ["triggers"],
        delete_before_replace=False,
        retain_on_delete=False,
        protect=False,
    )
    triggers = [maybe(None if is_preview else this_run) if lines else ""]
    step = launcher.step(name, Verb.IDLE, tasks.Progress(), options, delete=Verb.REPORT_OUTCOME, triggers=triggers)
    is_new = await known(step.triggers) == [this_run]
    if not lines or is_preview:
        return None
    if not (is_new and name in cluster.saved.children):
        return Incomplete(undone.as_error(lines))
    launcher.fail_at_the_end(undone.as_error(lines))
    return None

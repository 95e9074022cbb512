"""Ending a run with an error after all else is done.

An error in Construct would keep the engine from its deletions, and the program from its outputs. So the child
NAME-outcome is replaced, and the `delete` of the old one, which the engine runs last, fails.
"""

import secrets
from collections.abc import Sequence

import pulumi

from talostack.errors import TalostackError
from talostack.nodes import outcome, tasks
from talostack.plan import undone
from talostack.resources import commands
from talostack.resources.saved_state import SavedState
from talostack.resources.tracked import TrackedComponent
from talostack.resources.values import known, maybe


async def declare(
    parent: TrackedComponent, cluster: str, cluster_id: str | None, saved: SavedState, lines: Sequence[str]
) -> TalostackError | None:
    """`lines` say what is left undone. Returns the error if there is no old step to report it, as in a first update."""
    if cluster_id:
        await parent.steps.require_included(parent)
    name, launcher, is_preview = f"{cluster}-{outcome.NAME}", commands.Launcher(cluster_id), pulumi.runtime.is_dry_run()
    this_run = secrets.token_hex(4)
    step = commands.step(
        name,
        tasks.IDLE,
        tasks.Progress(),
        parent=parent,
        launcher=launcher,
        triggers=[maybe(None if is_preview else this_run) if lines else ""],
        triggers_rest=not lines,
        undo=outcome.FAIL,
        undo_is_optional=True,
        overlaps=True,
        disposable=True,
    )
    is_new = await known(step.triggers) == [this_run]
    if not lines or is_preview:
        return None
    if not (is_new and name in saved.children):
        return TalostackError(undone.as_error(lines))
    launcher.leave_error(undone.as_error(lines))
    return None

"""Finding the work that a run leaves undone, and reporting it as an error after all else is done.

An error in Construct would keep the engine from its deletions, and the program from its outputs. So the child
NAME-outcome is replaced, and the `delete` of the old one, which the engine runs last, fails.
"""

import secrets
from collections.abc import Sequence

import pulumi

from talostack.component import planning, probing
from talostack.component.prepare import Run
from talostack.component.resolved import ResolvedCluster
from talostack.component.rollout import Rollout
from talostack.errors import Incomplete, TalostackError
from talostack.nodes import tasks
from talostack.plan import surge, wording
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan
from talostack.resources.values import known, maybe
from talostack.spec.children import Child, Verb


async def check_result(run: Run, rollout: Rollout) -> list[str]:
    """Sets the run's status, with a new probe if anything may have changed. Returns what is left undone."""
    # The plan cannot tell a dead node from one whose deleted server the engine creates again after a refresh.
    has_changed = run.plan.has_work or run.creation.is_new or await rollout.replaced_a_server()
    if pulumi.runtime.is_dry_run():
        if has_changed or run.cluster.declaration.unknown:
            return []
    elif has_changed or not run.live:
        left = await _probe_result(run, rollout.converged)
        planning.publish(run)
        return left
    run.status = run.plan, run.live
    return _out_of_reach(run.cluster, run.plan, run.live, run.held) if run.live else []


async def _probe_result(run: Run, joined: set[str]) -> list[str]:
    cluster, nodes = run.cluster, run.work.nodes
    if run.live:
        expected = {name for name, node in nodes.items() if node.actions or not node.unreachable}
    else:
        expected = nodes.keys() - cluster.saved.children.keys()
    # A hold may have come before a spare had joined.
    expected -= run.work.spares.names - joined
    try:
        live = await probing.probe_again(cluster, expected)
    except probing.Unreachable as error:
        run.status = cluster.plan(None, run.held), None
        return [str(error)]
    plan = surge.after_update(run.work, cluster.plan(live, run.held))
    run.status = plan, live
    # A run that adopts nodes holds all disruption back, but that hold ends with the run.
    held = cluster.why_held(live) if run.live and run.live.to_adopt else run.held
    rest = plan if held == run.held else cluster.plan(live, held)
    return [*_out_of_reach(cluster, rest, live, held), *wording.left_over(rest, live)]


def _out_of_reach(cluster: ResolvedCluster, plan: Plan, live: ObservedCluster, held: str | None) -> list[str]:
    return [] if cluster.is_locked else wording.out_of_reach(plan, live, cluster.desired.held_names, held)


async def declare(cluster: ResolvedCluster, lines: Sequence[str]) -> TalostackError | None:
    """Reports the work that `lines` say is undone. Returns the error if no old step can, as in a first update."""
    parent, name = cluster.component, Child.OUTCOME.of(cluster.spec.name)
    if cluster.id:
        await parent.steps.require_included(parent)
    launcher, is_preview = cluster.launcher, pulumi.runtime.is_dry_run()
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
        return Incomplete(wording.incomplete(lines))
    launcher.fail_at_the_end(wording.incomplete(lines))
    return None

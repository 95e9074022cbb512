"""The plan for what a look has seen: before the work, to show and run it, and after, to tell what is left."""

from dataclasses import replace

import pulumi

from talostack.adoption.rules import lock, patches
from talostack.component import outputs, probing
from talostack.component.resolved import ResolvedCluster
from talostack.component.rollout import Rollout
from talostack.nodes import pacing
from talostack.plan import holds, report, undone
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan, decide
from talostack.resources.saved_state import SavedState
from talostack.spec.problems import spell


def plan_for(blueprint: ResolvedCluster, live: ObservedCluster | None, held: str | None) -> Plan:
    plan, stance = decide(blueprint.goal, live, held), blueprint.stance
    if not (stance and live):
        return plan
    changing = {
        name: config for name, config in blueprint.configs.items() if plan.nodes[name].diff or plan.nodes[name].joins
    }
    running = {name: seen.config for name, seen in live.machines.items()}
    plan = replace(plan, problems=(*plan.problems, *patches.refusals(blueprint.spec, changing, running)))
    return lock.amend(plan, blueprint.wanted, live, stance)


def why_held(blueprint: ResolvedCluster, live: ObservedCluster | None) -> str | None:
    rollout = blueprint.spec.rollout
    if blueprint.stance and (reason := lock.why_held(live, blueprint.stance)):
        return reason
    return holds.why_held(rollout.paused, holds.windows_of(rollout), live.brake if live else None, pacing.now())


def announce(
    cluster: pulumi.Resource, blueprint: ResolvedCluster, plan: Plan, live: ObservedCluster | None, findings: list[str]
) -> None:
    for finding in findings:
        pulumi.log.warn(finding, cluster)
    if live is None:
        return
    if lines := [*report.plan_lines(plan, live), *report.diff_blocks(plan), *outputs.waiting(blueprint, (plan, live))]:
        pulumi.log.info("\n".join(lines), cluster)
    if unknown := sorted(map(spell, blueprint.declaration.unknown)):
        words = f"This preview does not know {', '.join(unknown)}, so the update may change more configs."
        words += " It stops before a reboot or a removal that is not listed here."
        pulumi.log.warn(words, cluster)
    for warning in report.warnings(plan, live):
        pulumi.log.warn(warning, cluster)


async def after_the_work(
    cluster: pulumi.Resource, blueprint: ResolvedCluster, graph: Rollout, saved: SavedState
) -> tuple[outputs.Status, list[str]]:
    """How the cluster stands after the work, and what is left undone."""
    if graph.live:
        served = {name for name, node in graph.plan.nodes.items() if node.does or not node.silent}
    else:
        served = graph.plan.nodes.keys() - saved.children.keys()
    try:
        live = await probing.look_again(cluster, blueprint, served)
    except probing.NoAnswer as silence:
        return (plan_for(blueprint, None, graph.held), None), [str(silence)]
    plan = plan_for(blueprint, live, graph.held)
    # That hold is Talostack's own, and ends with this run.
    held = why_held(blueprint, live) if graph.held == lock.TAKING_OVER else graph.held
    rest = plan if held == graph.held else plan_for(blueprint, live, held)
    return (plan, live), [*out_of_reach(blueprint, rest, live, held), *undone.left_over(rest, live)]


def out_of_reach(blueprint: ResolvedCluster, plan: Plan, live: ObservedCluster, held: str | None) -> list[str]:
    is_locked = blueprint.stance and blueprint.stance.locked
    return [] if is_locked else undone.out_of_reach(plan, live, blueprint.goal.held_names, held)

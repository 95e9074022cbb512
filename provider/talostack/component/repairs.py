"""Declares what a run needs for the dead nodes whose servers it replaces, or leaves for later."""

import pulumi

from talostack.component.prepare import Run
from talostack.errors import PlanExceeded
from talostack.nodes import tasks
from talostack.nodes.rebuild import DeadNode, StartTask
from talostack.plan.observed import Fate
from talostack.resources.one_off import OneOffSteps
from talostack.spec.children import Verb


async def start(run: Run, steps: OneOffSteps, access: tasks.Access | None) -> None:
    """Runs the step that comes before the plan's repairs, if it has any."""
    cluster, live = run.cluster, run.live
    due = {name: node.repair for name, node in run.work.nodes.items() if node.repair}
    if not (due and live):
        return
    if not pulumi.runtime.is_dry_run():
        # Somebody may have started a server during the backup, and its node would not answer yet.
        now = (await cluster.sources.probe(live)).dead_servers
        if changed := [name for name in due if now.get(name) != live.dead_servers[name]]:
            raise PlanExceeded(f"The server of {', '.join(changed)} has changed since the plan. Run the update again.")
    nodes = [
        DeadNode(target, repair.server, repair.why, repair.is_gone, is_fenced=live.dead_servers[name].fate is Fate.DOWN)
        for name, repair in due.items()
        if (target := cluster.target(name))
    ]
    task = StartTask(access, nodes, cluster.spec.repair is not None) if access and len(nodes) == len(due) else None
    await steps.run(Verb.START_REBUILD, task, f"before the rebuild of {', '.join(due)}")

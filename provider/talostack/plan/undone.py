"""Lists the declared work that a run leaves undone for another reason than a hold or a window."""

from collections.abc import Collection

from talostack.plan import wording
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan


def out_of_reach(plan: Plan, live: ObservedCluster, on_hold: Collection[str], held: str | None) -> list[str]:
    """Lists what no run can do at present. `on_hold` are the nodes that have a hold of their own."""
    unreachable = (node for node in plan.nodes.values() if node.unreachable and not (node.actions or node.deferred))
    lines = [
        f"{node.name} does not answer, so nothing was checked or changed on it. Bring it back, replace it by raising "
        "its generation in nodeOverrides, or give it a hold there."
        for node in unreachable
        if node.name not in on_hold
    ]
    reason = plan.rotation.waits_because
    if reason and not (held or lines or plan.has_work or live.names & set(on_hold)):
        lines.append(f"The run could not {wording.of_rotation(plan.rotation)}, as {reason}.")
    return lines


def left_over(plan: Plan, live: ObservedCluster) -> list[str]:
    """Lists the remaining work. `plan` is the one computed after the run."""
    lines = list(wording.plan_lines(plan, live))
    return [*lines, "Run `pulumi up` again to do that."] if lines else []


def as_error(lines: Collection[str]) -> str:
    return "\n  ".join(["The update did what it safely could, but the cluster does not match its declaration:", *lines])

"""The plan as plain data without secrets, for the `talostack` command."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from talostack.plan import report
from talostack.plan.losses import Loss
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import DesiredCluster, Plan
from talostack.plan.rescue import Rescue


@dataclass(frozen=True)
class NodeSummary:
    control_plane: bool
    talos: str | None
    """What it runs. None if it does not answer."""
    kubernetes: str | None
    wanted_talos: str
    does: str
    waits: str
    in_sync: bool


@dataclass(frozen=True)
class Summary:
    answers: bool
    nodes: dict[str, NodeSummary]
    work: list[str]
    diffs: list[str]
    waiting: list[str]
    losses: dict[str, str]
    """The nodes that lose their data, and how."""
    workload_losses: list[Loss] = field(default_factory=list)
    """All that needs a consent: pods, volumes, pools, control planes and downgrades."""
    problem: str = ""
    """Why it does not answer, if Talos can tell."""


def summarise(
    goal: DesiredCluster, plan: Plan, live: ObservedCluster | None, lost: Sequence[Loss], rescue: Rescue
) -> Summary:
    nodes = {}
    for wanted in goal.nodes:
        node, seen = plan.nodes[wanted.name], live and live.machines.get(wanted.name)
        nodes[node.name] = NodeSummary(
            control_plane=node.control_plane,
            talos=seen.version if seen else None,
            kubernetes=report.kubelet_version(live, node.name) if live else None,
            wanted_talos=wanted.software.version,
            does=node.words if node.does else "",
            waits=", ".join(node.waits),
            in_sync=bool(live and report.in_sync(plan, live, node.name, goal.kubernetes)),
        )
    if live is None:
        return Summary(False, nodes, rescue.work, rescue.diffs, [], {}, list(lost), rescue.cause)
    work, diffs = list(report.plan_lines(plan, live)), list(report.diff_blocks(plan))
    return Summary(True, nodes, work, diffs, report.waiting(plan, live, goal.kubernetes), losses(plan), list(lost))


def losses(plan: Plan) -> dict[str, str]:
    found = dict.fromkeys(plan.leaving, "remove")
    for node in plan.nodes.values():
        if node.rebuilds:
            found[node.name] = "rebuild"
        elif "ephemeral" in node.server_changes and not node.joins:
            found[node.name] = "wipe EPHEMERAL of"
    return found

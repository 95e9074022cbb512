"""What a preview has shown, and whether the update that follows stays within it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from talostack.plan.node_plan import DesiredNode, NodePlan
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import DesiredCluster, Plan
from talostack.plan.rescue import Rescue
from talostack.spec.digest import short_digest

MORE = "as it would do more than its plan showed"
HEADLINE = f"The update stopped before it changed a node, {MORE}"
_MOST_NAMED = 10


@dataclass(frozen=True)
class Shown:
    """The default is that of a preview that did not see the cluster."""

    saw_cluster: bool = False
    actions: list[str] = field(default_factory=list)
    """All that drains, reboots, wipes, adds or removes a node."""
    configs: dict[str, str] | None = None
    """A digest of each node's config diff. None if the preview did not know every config, and said so."""
    kept: list[str] = field(default_factory=list)
    """The component's children that it did not plan to delete."""
    rescue: dict[str, str] = field(default_factory=dict)
    """The work that brings Kubernetes back, each with a digest of its config."""


def shown(goal: DesiredCluster, plan: Plan, live: ObservedCluster | None, *, knows_inputs: bool) -> Shown:
    if live is None:
        return Shown()
    # The new CAs are made only by the update.
    knows_configs = knows_inputs and all(node.config for node in goal.nodes) and not plan.rotation.goes
    return Shown(True, sorted(actions(goal, plan)), _configs(plan) if knows_configs else None)


def beyond(before: Shown, goal: DesiredCluster, plan: Plan, live: ObservedCluster | None) -> list[str]:
    """What this plan does that was not shown. Less is no objection."""
    if live is None:
        return []
    if not before.saw_cluster:
        # It showed only what is made anew.
        new = {name for name, node in plan.nodes.items() if node.joins and name not in live.names}
        others = [f"{name}: {node.words}" for name, node in plan.nodes.items() if node.does and name not in new]
        return [*others, *_cluster_actions(plan), *[plan.manifests.words] * plan.manifests.goes]
    found = sorted(actions(goal, plan) - set(before.actions))
    if before.configs is not None:
        changed = (name for name, digest in _configs(plan).items() if before.configs.get(name) != digest)
        found += [f"{name}: take another config" for name in changed]
    return found


def of_rescue(rescue: Rescue) -> dict[str, str]:
    """Disarming etcd's alarm disrupts nothing, so it needs no showing."""
    return {rescue.words_for(name): config.digest() for name, config in rescue.configs.items()}


def rescue_beyond(before: Shown, rescue: Rescue) -> list[str]:
    return [words for words, digest in of_rescue(rescue).items() if before.rescue.get(words) != digest]


def actions(goal: DesiredCluster, plan: Plan) -> set[str]:
    of_nodes = (f"{node.name}: {each}" for node in goal.nodes for each in _node_actions(node, plan.nodes[node.name]))
    return {*of_nodes, *_cluster_actions(plan)}


def _node_actions(wanted: DesiredNode, plan: NodePlan) -> Iterator[str]:
    if plan.joins or plan.rebuilds:
        yield "join" if plan.joins else "rebuild"
    if plan.reboots and not (plan.only_joins or plan.rebuilds):
        yield "drain and reboot"
        yield from [f"install Talos {wanted.software.version}"] * plan.upgrades
        changes = () if plan.joins else plan.server_changes
        yield from (f"change its {name} to {getattr(wanted.shape, name)}" for name in changes)
        yield from (f"detach its volume {name}" for name in plan.detaches)


def _cluster_actions(plan: Plan) -> Iterator[str]:
    yield from (f"{name}: remove" for name in plan.leaving)
    for hop in (*plan.versions.before, *plan.versions.after):
        yield from (f"{name}: install Talos {version}" for name, version in hop.talos.items())
        if hop.kubernetes:
            yield f"move to Kubernetes {hop.kubernetes}"
    if plan.rotation.goes:
        yield f"{plan.rotation.words} ({plan.rotation.cost})"


def _configs(plan: Plan) -> dict[str, str]:
    changing = (node for node in plan.nodes.values() if node.diff and node.does and not node.rebuilds)
    return {node.name: short_digest("\n".join(node.diff)) for node in changing}


def refusal(before: Shown, found: Collection[str]) -> str:
    why = (
        "The cluster or the program has changed since then, a window has opened, or an input was not known yet."
        if before.saw_cluster
        else "That plan was made without sight of the cluster, and the way to it is open now."
    )
    return f"{HEADLINE}:{_listing(found)}\n{why} Run the update again to see the new plan."


def refusal_of_rescue(found: Collection[str]) -> str:
    why = "The cluster or the program has changed since then."
    return f"{HEADLINE}:{_listing(found)}\n{why} Run the update again to see the new plan."


def refusal_after_rescue(found: Collection[str]) -> str:
    return (
        f"Kubernetes is back. The update stopped there, {MORE}:{_listing(found)}\n"
        "Run the update again to see the new plan."
    )


def refusal_to_delete(names: Collection[str]) -> str:
    return (
        f"The update stopped before it deleted what its plan had kept:{_listing(names)}\n"
        "The program has changed since the preview. Run the update again to see the new plan."
    )


def _listing(lines: Collection[str]) -> str:
    more = [f"and {len(lines) - _MOST_NAMED} more"] * (len(lines) > _MOST_NAMED)
    return "".join(f"\n  - {line}" for line in [*list(lines)[:_MOST_NAMED], *more])

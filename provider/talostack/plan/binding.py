"""Records what a preview showed, and checks that the update does no more than that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from talostack.errors import PlanExceeded, TalostackError
from talostack.plan import losses, wording
from talostack.plan.actions import SpecChange
from talostack.plan.node_plan import DesiredNode, NodePlan
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import DesiredCluster, Plan
from talostack.plan.rescue import Rescue
from talostack.plan.role_bindings import Grant
from talostack.spec.digest import short_digest

_RUN_AGAIN = "Run the update again to see the new plan."
_MOST_NAMED = 10
# The key of a preview that did not know the roles of OIDC groups, and showed only that they may change.
_ANY_ROLES = "/roles"


@dataclass(frozen=True)
class Shown:
    """What a preview showed. The defaults describe a preview that could not reach the cluster."""

    saw_cluster: bool = False
    actions: list[str] = field(default_factory=list)
    """A key for each action that drains, reboots, wipes, adds or removes a node, or that changes a role."""
    configs: dict[str, str] | None = None
    """A digest of each node's config diff. None if the preview did not know every config, and said so."""
    kept: list[str] = field(default_factory=list)
    """The component's children that the preview did not plan to delete."""
    rescue: dict[str, str] = field(default_factory=dict)
    """The config digest of each control plane that a rescue changes."""


def shown(desired: DesiredCluster, plan: Plan, live: ObservedCluster | None, *, knows_inputs: bool) -> Shown:
    if live is None:
        return Shown()
    # Only the update creates the new CAs.
    knows_configs = knows_inputs and all(node.config for node in desired.nodes) and not plan.rotation.proceeds
    roles = [*_role_changes(plan), *map(_role_key, plan.grants.waiting)] if desired.grants else [_ANY_ROLES]
    return Shown(True, sorted([*_disruptions(desired, plan), *roles]), _configs(plan) if knows_configs else None)


def beyond(before: Shown, desired: DesiredCluster, plan: Plan, live: ObservedCluster | None) -> list[str]:
    """Describes what the plan does that the preview did not show. The plan may do less."""
    if live is None:
        return []
    if not before.saw_cluster:
        # That preview showed only the new nodes.
        new = {name for name, node in plan.nodes.items() if node.joins and name not in live.names}
        found = [f"{n.name}: {wording.of_node(n)}" for n in plan.nodes.values() if n.actions and n.name not in new]
        found += [*(text for _, text in _cluster_disruptions(plan)), *wording.of_grants(plan.grants)]
        return [*found, wording.of_manifests(plan.manifests)] if plan.manifests.proceeds else found
    found = sorted(text for key, text in _disruptions(desired, plan).items() if key not in before.actions)
    if _ANY_ROLES not in before.actions:
        found += [text for key, text in _role_changes(plan).items() if key not in before.actions]
    if before.configs is not None:
        changed = (name for name, digest in _configs(plan).items() if before.configs.get(name) != digest)
        found += [f"{name}: take another config" for name in changed]
    return found


def of_rescue(rescue: Rescue) -> dict[str, str]:
    """Returns the value of `Shown.rescue`. Disarming etcd's alarm disrupts nothing, so it is left out."""
    return {_rescue_key(rescue, name): config.digest() for name, config in rescue.configs.items()}


def rescue_beyond(before: Shown, rescue: Rescue) -> list[str]:
    return [
        wording.of_rescued_node(rescue, name)
        for name, config in rescue.configs.items()
        if before.rescue.get(_rescue_key(rescue, name)) != config.digest()
    ]


def _rescue_key(rescue: Rescue, name: str) -> str:
    return f"{name}/{'reboot' if rescue.frees_etcd else 'apply'}"


def _disruptions(desired: DesiredCluster, plan: Plan) -> dict[str, str]:
    """Maps a key for each disruption to its description. Only the keys are compared."""
    found = dict(_cluster_disruptions(plan))
    for node in desired.nodes:
        own = _node_disruptions(node, plan.nodes[node.name])
        found |= {f"{node.name}/{key}": f"{node.name}: {text}" for key, text in own}
    return found


def _node_disruptions(desired: DesiredNode, plan: NodePlan) -> Iterator[tuple[str, str]]:
    if plan.joins or plan.rebuilds:
        # A repair needs no confirmation, so a plan that showed one covers no other rebuild.
        key = "join" if plan.joins else "repair" if plan.repair else "rebuild"
        yield key, f"rebuild, as {plan.repair.why}" if plan.repair else key
    if not plan.reboots or plan.only_joins or plan.rebuilds:
        return
    yield "reboot", "drain and reboot"
    if plan.upgrades:
        yield f"talos/{desired.software.version}", f"install Talos {desired.software.version}"
    for change in (action for action in plan.actions if isinstance(action, SpecChange)):
        yield f"{change.key}/{change.new}", f"change its {change.key} to {change.new}"
    yield from ((f"detach/{name}", f"detach its volume {name}") for name in plan.detaches)


def _cluster_disruptions(plan: Plan) -> Iterator[tuple[str, str]]:
    yield from ((f"{name}/remove", f"{name}: remove") for name in plan.leaving)
    for step in plan.versions.steps:
        yield from ((f"{name}/talos/{to}", f"{name}: install Talos {to}") for name, to in step.talos.items())
        if step.kubernetes:
            yield f"/kubernetes/{step.kubernetes}", f"move to Kubernetes {step.kubernetes}"
    if (rotation := plan.rotation).proceeds:
        key = f"/rotate/{'+'.join(rotation.kinds)}/{rotation.reboots}"
        yield key, f"{wording.of_rotation(rotation)} ({wording.cost_of_rotation(rotation)})"


def _role_changes(plan: Plan) -> dict[str, str]:
    grants = plan.grants
    keys = [*(f"{_role_key(each)}/revoke" for each in grants.revoke), *map(_role_key, grants.grant)]
    return dict(zip(keys, wording.of_grants(grants), strict=True))


def _role_key(grant: Grant) -> str:
    """It is a digest, as the group's name may be secret."""
    return f"{_ANY_ROLES}/{short_digest(f'{grant.namespace}/{grant.role}/{grant.group}')}"


def _configs(plan: Plan) -> dict[str, str]:
    changing = (node for node in plan.nodes.values() if node.diff and node.actions and not node.rebuilds)
    return {node.name: short_digest("\n".join(node.diff)) for node in changing}


def refusal(found: Sequence[str], *, saw_cluster: bool = True, rescued: bool = False) -> PlanExceeded:
    """Returns the error for an update that would do `found`. If `rescued`, it has already brought Kubernetes back."""
    more = f"as it would do more than its plan showed:{_listing(found)}\n"
    if rescued:
        return PlanExceeded(f"Kubernetes is back. The update stopped there, {more}{_RUN_AGAIN}")
    why = "The cluster or the program has changed since then, a window has opened, or an input was not known yet."
    if not saw_cluster:
        why = "The cluster was unreachable during that preview, and is reachable now."
    return PlanExceeded(f"The update stopped before it changed a node, {more}{why} {_RUN_AGAIN}")


def refusal_to_delete(names: Sequence[str]) -> TalostackError:
    stopped = "The update stopped before it deleted what its plan had kept"
    return TalostackError(f"{stopped}:{_listing(names)}\nThe program has changed since the preview. {_RUN_AGAIN}")


def _listing(lines: Sequence[str]) -> str:
    more = len(lines) - _MOST_NAMED
    return losses.listing([*lines[:_MOST_NAMED], f"and {more} more"] if more > 0 else lines)

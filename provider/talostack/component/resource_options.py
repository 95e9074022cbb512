"""Pulumi's own options on a component: each is honoured, or refused before anything is declared."""

import copy
import re
from collections.abc import Collection, Iterator, Sequence

import pulumi

from talostack.plan.planner import Plan
from talostack.resources import stack_state
from talostack.resources.saved_state import SavedState
from talostack.resources.tracked import TrackedComponent
from talostack.resources.values import constant, created
from talostack.spec.children import Verb
from talostack.spec.digest import short_digest
from talostack.spec.problems import Problem, Refused

# Pulumi's refusal shows only the child's name, so the name mentions the option.
_PROTECT, _RETAIN = "kept-by-protect", "kept-by-retainOnDelete"
_RETAIN_OPTION = ("options", "retainOnDelete")
_FIRST_KEY = re.compile(r'\[?"?([^."\[\]]*)')


def refusals(options: pulumi.ResourceOptions, inputs: Collection[str], *, has_nodes: bool) -> Iterator[Problem]:
    """Yields a problem for each option that cannot be honoured. `inputs` are the names of the component's inputs."""

    def refusal(option: str, cause: str, instead: str) -> Problem:
        return Problem(("options", option), f"{cause}, so nothing was changed", f"Take the option off. {instead}")

    if ignored := _among(options.ignore_changes, inputs):
        hold = "set rollout.paused, or give a node a hold in nodeOverrides" if has_nodes else "set the cluster's brake"
        cause = f"Pulumi does not apply it to a component, and a change to {', '.join(ignored)} would be made"
        yield refusal("ignoreChanges", cause, f"To hold changes back, {hold}")
    rebuild = "To rebuild nodes, raise their generation in nodeOverrides"
    reinstall = "To reinstall the add-on, remove it in one update and add it in the next"
    replacing = {
        "replaceOnChanges": _among(options.replace_on_changes, inputs),
        "replaceWith": options.replace_with,
        "replacementTrigger": options.replacement_trigger is not None,
    }
    for option in (option for option, is_given in replacing.items() if is_given):
        yield refusal(option, "the component is never replaced as a whole", rebuild if has_nodes else reinstall)
    if options.deleted_with and has_nodes:
        cause = "it would leave machines running, and rebuild the cluster whenever that resource is replaced"
        yield refusal("deletedWith", cause, "Use dependsOn for the order, or retainOnDelete to keep the machines")
    if options.custom_timeouts:
        instead = "Use the input timeouts" if has_nodes else "A chart's add-on has the input timeout"
        yield refusal("customTimeouts", "it does not reach the component's steps", instead)


def _among(paths: Sequence[str] | None, inputs: Collection[str]) -> list[str]:
    """Returns the paths that name an input. A transform may give every resource a path such as `tags`."""
    return [path for path in paths or () if (key := _FIRST_KEY.match(path)) and key[1] in {"*", *inputs}]


async def register(
    token: str,
    name: str,
    options: pulumi.ResourceOptions,
    stack: stack_state.Resources | None,
    if_new: Problem | None,
) -> TrackedComponent:
    """Registers the component. `if_new` is raised if the engine creates it, as only the engine resolves aliases."""
    urn, refused = await urn_of(token, name, options), list[Refused]()
    if not (if_new or options.retain_on_delete):
        return TrackedComponent(token, name, options, stack)

    async def before_create(_: pulumi.ResourceHookArgs) -> None:
        # The engine would replace each child that is deleted with the component.
        is_replaced = options.retain_on_delete and urn in (await stack_state.read_once() or {})
        cause = "--replace would forget all that the component has, and make it a second time, so nothing was changed"
        if problem := Problem(_RETAIN_OPTION, cause, "Run without --replace") if is_replaced else if_new:
            refused.append(Refused([problem]))
            raise refused[0]

    # In a hook, because once the component is saved under its new URN, an alias that is added later has no effect.
    hook = pulumi.ResourceHook(
        f"{name}-{short_digest(urn)}", before_create, pulumi.ResourceHookOptions(on_dry_run=True)
    )
    options = copy.copy(options)
    options.hooks = hooks = copy.copy(options.hooks) or pulumi.ResourceHookBinding()
    hooks.before_create = [hook, *(hooks.before_create or ())]
    component = TrackedComponent(token, name, options, stack)
    await component.urn.future()
    if refused:  # Under --continue-on-error.
        raise refused[0]
    return component


async def urn_of(token: str, name: str, options: pulumi.ResourceOptions) -> str:
    return stack_state.urn_of(token, name, await options.parent.urn.future() if options.parent else None)


async def declare(component: TrackedComponent, stack: stack_state.Resources) -> None:
    """Declares the children that carry `protect` and `retainOnDelete`. Call it after every other child."""
    if component.is_retained:
        await created(
            pulumi.Stash(f"{component.name}-{_RETAIN}", input="", opts=pulumi.ResourceOptions(parent=component)).id
        )
    # The engine deletes no protected child, so this one stays when the option is taken off.
    if component.is_protected or stack_state.stash_urn(await component.urn.future() or "", _PROTECT) in stack:
        # Even without a preview, the engine spares all that it depends on, and cannot replace its input's sources.
        members = [child for _, child in component.members if component.is_protected]
        options = pulumi.ResourceOptions(
            parent=component, protect=component.is_protected, depends_on=members, replace_on_changes=["input"]
        )
        await created(
            pulumi.Stash(f"{component.name}-{_PROTECT}", input=constant("", component.vital), opts=options).id
        )


def require_deletable(component: TrackedComponent, saved: SavedState, cluster_id: str | None, plan: Plan) -> None:
    """Refuses to remove a node whose saved children inherited `retainOnDelete`, as in an earlier release."""
    if not component.is_retained or saved.may_have(f"{component.name}-{_RETAIN}"):
        return
    steps = {name: child.outputs for name, child in saved.of_type(":Command").items()}
    own = (name for name, step in steps.items() if cluster_id in (step.get("interpreter") or ()))
    nodes = (name for name in own if steps[name].get("delete") == Verb.LEAVE)
    if going := [name for name in nodes if name not in plan.nodes or plan.nodes[name].rebuilds]:
        names = ", ".join(sorted(going))
        cause = f"the state may tell Pulumi to leave the machines of {names} running, so none was touched"
        raise Refused([Problem(_RETAIN_OPTION, cause, "Run one update with the nodes as they were, then this one")])

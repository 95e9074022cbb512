"""Pulumi's own options on a component: each is honoured, or refused before anything is declared."""

import copy
from collections.abc import Collection

import pulumi

from talostack.plan import resource_options as policy
from talostack.plan.planner import Plan
from talostack.resources import stack_state
from talostack.resources.saved_state import SavedState
from talostack.resources.tracked import TrackedComponent
from talostack.resources.values import constant, made
from talostack.spec.digest import short_digest
from talostack.spec.problems import Problem, Refused

# Pulumi's refusal shows only the child's name, so that names the option.
_PROTECT, _RETAIN = "kept-by-protect", "kept-by-retainOnDelete"


def require_supported(options: pulumi.ResourceOptions, inputs: Collection[str], *, has_nodes: bool) -> None:
    given = policy.Options(
        ignore_changes=options.ignore_changes or (),
        replace_on_changes=options.replace_on_changes or (),
        replace_with=bool(options.replace_with),
        replacement_trigger=options.replacement_trigger is not None,
        deleted_with=options.deleted_with is not None,
        custom_timeouts=options.custom_timeouts is not None,
    )
    if problems := list(policy.refusals(given, inputs, has_nodes=has_nodes)):
        raise Refused(problems)


async def register(
    token: str,
    name: str,
    options: pulumi.ResourceOptions,
    stack: stack_state.Resources | None,
    if_new: Problem | None,
) -> TrackedComponent:
    """`if_new` refuses its creation. Only the engine knows whether an alias, also a parent's, leads to a saved one."""
    urn, refused = await urn_of(token, name, options), list[Refused]()
    if not (if_new or options.retain_on_delete):
        return TrackedComponent(token, name, options, stack)

    async def before_create(_: pulumi.ResourceHookArgs) -> None:
        # The engine would replace each child that is deleted with the component.
        is_replaced = options.retain_on_delete and urn in (await stack_state.read_once() or {})
        if problem := policy.REPLACED_WHILE_RETAINED if is_replaced else if_new:
            refused.append(Refused([problem]))
            raise refused[0]

    # A hook, as a component that was saved under its new URN would keep a later alias from taking effect.
    hook = pulumi.ResourceHook(
        f"{name}-{short_digest(urn)}", before_create, pulumi.ResourceHookOptions(on_dry_run=True)
    )
    options = copy.copy(options)
    options.hooks = hooks = copy.copy(options.hooks) or pulumi.ResourceHookBinding()
    hooks.before_create = [hook, *(hooks.before_create or ())]
    family = TrackedComponent(token, name, options, stack)
    await family.urn.future()
    if refused:  # Under --continue-on-error.
        raise refused[0]
    return family


async def urn_of(token: str, name: str, options: pulumi.ResourceOptions) -> str:
    return stack_state.urn_of(token, name, await options.parent.urn.future() if options.parent else None)


async def declare(family: TrackedComponent, stack: stack_state.Resources) -> None:
    """After every other child."""
    if family.is_retained:
        await made(pulumi.Stash(f"{family.name}-{_RETAIN}", input="", opts=pulumi.ResourceOptions(parent=family)).id)
    # The engine deletes no protected child, so this one stays when the option is taken off.
    if family.is_protected or stack_state.stash_urn(await family.urn.future() or "", _PROTECT) in stack:
        # Even without a preview, the engine spares all that it depends on, and cannot replace its input's sources.
        members = [child for _, child in family.members if family.is_protected]
        options = pulumi.ResourceOptions(
            parent=family, protect=family.is_protected, depends_on=members, replace_on_changes=["input"]
        )
        await made(pulumi.Stash(f"{family.name}-{_PROTECT}", input=constant("", family.vital), opts=options).id)


def require_deletable(family: TrackedComponent, saved: SavedState, cluster_id: str | None, plan: Plan) -> None:
    """An earlier release let each child inherit retainOnDelete, and a delete goes by the saved options."""
    if not family.is_retained or saved.may_have(f"{family.name}-{_RETAIN}"):
        return
    steps = {name: child.outputs for name, child in saved.of_type(":Command").items()}
    own = (name for name, step in steps.items() if cluster_id in (step.get("interpreter") or ()))
    nodes = (name for name in own if steps[name].get("delete") == "leave")
    if going := [name for name in nodes if name not in plan.nodes or plan.nodes[name].rebuilds]:
        raise Refused([policy.still_retained(going)])

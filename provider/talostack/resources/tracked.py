"""A component that knows its children, and decides which of its options they inherit."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field

import pulumi
from pulumi_command import local

from talostack.errors import TalostackError
from talostack.messages import first_few
from talostack.resources.stack_state import Resources
from talostack.resources.values import known

_MOST_NAMED = 5


class TrackedComponent(pulumi.ComponentResource):
    def __init__(self, token: str, name: str, options: pulumi.ResourceOptions, stack: Resources | None = None) -> None:
        self.token, self.name = token, name
        self.stack = stack
        """The state from before this was declared. None if the engine did not tell, and for an add-on."""
        self.members: list[tuple[str, pulumi.Resource]] = []
        """Each child that is declared so far, with its name."""
        self.vital: Sequence[pulumi.Resource] = ()
        """The children whose replacement would break the cluster."""
        self.steps = PlannedSteps()
        self.is_protected, self.is_retained = bool(options.protect), bool(options.retain_on_delete)
        options.transformations = [*(options.transformations or ()), self._adopt]
        super().__init__(token, name, None, options)

    def _adopt(self, args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        """Records a child, and keeps `protect` and `retainOnDelete` off it. They would keep a removed server."""
        if args.resource is self:
            return None
        self.members.append((args.name, args.resource))
        self.steps.record(args)
        options = copy.copy(args.opts)
        if self.is_protected and options.protect is None:
            options.protect = False
        if self.is_retained and options.retain_on_delete is None:
            options.retain_on_delete = False
            # The engine skips the delete only in a run that deletes the component too.
            options.deleted_with = options.deleted_with or self
        return pulumi.ResourceTransformationResult(args.props, options)


@dataclass
class PlannedSteps:
    """Finds the steps that --target or --exclude leaves out. The engine names no flag, but returns saved inputs."""

    _planned: list[tuple[str, local.Command, str]] = field(default_factory=list)

    def record(self, child: pulumi.ResourceTransformationArgs) -> None:
        if isinstance(child.resource, local.Command) and "environment" not in (child.opts.ignore_changes or ()):
            environment = child.props["environment"]
            assert isinstance(environment, dict)
            self._planned.append((child.name, child.resource, environment["PLAN"]))

    async def require_included(self, component: pulumi.Resource) -> None:
        if not (names := [name for name, step, plan in self._planned if await _is_left_out(step, plan)]):
            return
        listed = first_few(names, _MOST_NAMED)
        end = "Nothing was changed" if pulumi.runtime.is_dry_run() else "That work is not done"
        raise TalostackError(
            f"The plan needs {listed}, which this run leaves out, as --target, --exclude and --run-program do. "
            f"{end}. Run without them, or with `--target '{await component.urn.future()}' --target-dependents`. "
            "To change only other resources, take this component's edit back first."
        )


async def _is_left_out(step: local.Command, plan: str) -> bool:
    """A step that is not created has no id in an update, and in a preview does not even return its inputs."""
    if not pulumi.runtime.is_dry_run() and await known(step.id) is None:
        return True
    return (await known(step.environment) or {}).get("PLAN") != plan

"""A component that knows its children, and decides which of its options they inherit."""

import copy
from collections.abc import Sequence

import pulumi

from talostack.resources.stack_state import Resources
from talostack.resources.targets import PlannedSteps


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

"""Finds the steps that --target or --exclude leaves out. The engine names no flag, but returns saved inputs."""

from dataclasses import dataclass, field

import pulumi
from pulumi_command import local

from talostack.errors import TalostackError
from talostack.messages import first_few
from talostack.resources.values import known

_MOST_NAMED = 5


@dataclass
class PlannedSteps:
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

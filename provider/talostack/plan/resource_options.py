"""Refuses the Pulumi resource options that a component cannot honour, and names the alternatives."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from talostack.spec.problems import Problem

_FIRST_KEY = re.compile(r'\[?"?([^."\[\]]*)')
_REBUILD = "To rebuild nodes, raise their generation in nodeOverrides"


@dataclass(frozen=True)
class Options:
    """The resource options that may be refused."""

    ignore_changes: Sequence[str] = ()
    replace_on_changes: Sequence[str] = ()
    replace_with: bool = False
    replacement_trigger: bool = False
    deleted_with: bool = False
    custom_timeouts: bool = False


def refusals(options: Options, inputs: Collection[str], *, has_nodes: bool) -> Iterator[Problem]:
    """Yields a problem for each such option. `inputs` are the names of the component's inputs."""

    def refusal(option: str, cause: str, instead: str) -> Problem:
        return Problem(("options", option), f"{cause}, so nothing was changed", f"Take the option off. {instead}")

    if ignored := _among(options.ignore_changes, inputs):
        hold = "set rollout.paused, or give a node a hold in nodeOverrides" if has_nodes else "set the cluster's brake"
        cause = f"Pulumi does not apply it to a component, and a change to {', '.join(ignored)} would be made"
        yield refusal("ignoreChanges", cause, f"To hold changes back, {hold}")
    replacing = {
        "replaceOnChanges": _among(options.replace_on_changes, inputs),
        "replaceWith": options.replace_with,
        "replacementTrigger": options.replacement_trigger,
    }
    for option in (option for option, is_given in replacing.items() if is_given):
        instead = _REBUILD if has_nodes else "To reinstall the add-on, remove it in one update and add it in the next"
        yield refusal(option, "the component is never replaced as a whole", instead)
    if options.deleted_with and has_nodes:
        cause = "it would leave machines running, and rebuild the cluster whenever that resource is replaced"
        yield refusal("deletedWith", cause, "Use dependsOn for the order, or retainOnDelete to keep the machines")
    if options.custom_timeouts:
        instead = "Use the input timeouts" if has_nodes else "A chart's add-on has the input timeout"
        yield refusal("customTimeouts", "it does not reach the component's steps", instead)


def _among(paths: Sequence[str], inputs: Collection[str]) -> list[str]:
    """Returns the paths that name an input. A transform may give every resource a path such as `tags`."""
    return [path for path in paths if (key := _FIRST_KEY.match(path)) and key[1] in {"*", *inputs}]


def without_alias(name: str, old_urn: str) -> Problem:
    cause = f"the state has {name} under another resource name or parent, so nothing was changed"
    return Problem(("options", "aliases"), cause, f"Add the alias '{old_urn}'. For a second one, take another name")


REPLACED_WHILE_RETAINED = Problem(
    ("options", "retainOnDelete"),
    "--replace would forget all that the component has, and make it a second time, so nothing was changed",
    "Run without --replace",
)


def still_retained(nodes: Collection[str]) -> Problem:
    cause = (
        f"the state may tell Pulumi to leave the machines of {', '.join(sorted(nodes))} running, so none was touched"
    )
    return Problem(("options", "retainOnDelete"), cause, "Run one update with the nodes as they were, then this one")

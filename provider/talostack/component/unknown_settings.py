"""Holds a preview's unknown inputs against what the state has fixed."""

from collections.abc import Mapping, Set

from talostack.plan import unknown_settings
from talostack.resources import stack_state
from talostack.resources.tracked import TrackedComponent
from talostack.spec.parse import Declaration
from talostack.spec.problems import Problem


def problems(
    cluster: TrackedComponent, declaration: Declaration, by_source: Mapping[str, dict[str, str]], fixed_for: Set[str]
) -> list[Problem]:
    """`fixed_for` are the sources whose settings a machine depends on."""
    stack = cluster.stack if cluster.stack and declaration.unknown else {}
    return [
        problem
        for urn in stack_state.named(stack, cluster.token, declaration.spec.name)
        for kind in sorted(by_source.keys() & fixed_for)
        for problem in unknown_settings.refusals(
            stack_state.stashed(stack, urn, f"settings-{kind}"), by_source[kind], declaration.unknown
        )
    ]

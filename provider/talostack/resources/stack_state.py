"""The whole stack, as its backend has it. The engine tells each resource's type and outputs, but no options."""

from collections.abc import Iterator
from typing import Any

import pulumi

from talostack.spec.children import Child
from talostack.spec.documents import dig

Resources = dict[str, dict[str, Any]]
"""By URN, with their secrets in clear."""

_READ = "pulumi:pulumi:readStackResourceOutputs"
_latest: dict[str, Resources] = {}


def full_name() -> str:
    return f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"


async def read() -> Resources | None:
    """Returns the stack's resources, or None if the engine does not tell."""
    try:
        found = await pulumi.runtime.invoke_async(_READ, {"stackName": full_name()})
    except Exception:  # The SDK raises nothing narrower.
        return None
    _latest[full_name()] = found["outputs"]
    return _latest[full_name()]


async def read_once() -> Resources | None:
    """Like `read`, but reuses any earlier result of this run."""
    return _latest.get(full_name()) or await read()


def urn_of(token: str, name: str, parent: str | None) -> str:
    above = parent.split("::", 3)[2] if parent else ""
    types = token if above in ("", "pulumi:pulumi:Stack") else f"{above}${token}"
    return f"urn:pulumi:{pulumi.get_stack()}::{pulumi.get_project()}::{types}::{name}"


def stash_urn(component: str, suffix: str) -> str:
    stack, project, types, name = component.split("::", 3)
    return f"{stack}::{project}::{types}$pulumi:index:Stash::{name}-{suffix}"


def stashed(resources: Resources, component: str, suffix: str) -> dict[str, str]:
    return dig(resources, stash_urn(component, suffix), "outputs", "input") or {}


def named(resources: Resources, token: str, cluster: str) -> Iterator[str]:
    """Yields the URNs of the components that were created with this cluster name, whatever their resource names."""
    for urn, each in resources.items():
        if each["type"] == token and stashed(resources, urn, Child.SETTINGS).get("name") == cluster:
            yield urn

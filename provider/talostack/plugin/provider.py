"""Construct and the schema. The add-ons are loaded only for a program that has one."""

import asyncio
import functools
import json
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pulumi
import pulumi.provider
import pulumi_openstack  # noqa: F401  # Once imported, an explicit provider arrives with its settings.
from pydantic import BaseModel

from talostack.component import resource_options, run_guard
from talostack.component.runs import build_cluster, build_pool
from talostack.plan.resource_options import without_alias
from talostack.plugin import log
from talostack.resources import stack_state
from talostack.resources.values import Inputs
from talostack.spec import introspection, tokens
from talostack.spec.cluster import ClusterSpec
from talostack.spec.model import Secret
from talostack.spec.outputs import ClusterOutputs, PoolOutputs
from talostack.spec.parse import NAME, Declaration, parse
from talostack.spec.problems import Problem
from talostack.spec.worker_pool import TOKEN, WorkerPoolSpec, parse_pool

# Each registration in flight blocks a thread, and the default pool has only a few.
_THREADS = ThreadPoolExecutor(512)


@dataclass(frozen=True)
class _Kind:
    build: Callable[..., Awaitable[dict[str, Any]]]
    inputs: type[BaseModel]
    outputs: type[BaseModel]
    parse: Callable[..., Declaration] | None = None
    """Of those that have nodes."""


_KINDS = {
    tokens.CLUSTER_TYPE: _Kind(build_cluster, ClusterSpec, ClusterOutputs, parse),
    tokens.POOL_TYPE: _Kind(build_pool, WorkerPoolSpec, PoolOutputs, parse_pool),
}


def _addon(resource_type: str) -> _Kind | None:
    from talostack.addons.builtin import ADDONS
    from talostack.addons.resources.run import construct

    addon = ADDONS.get(resource_type)
    return _Kind(functools.partial(construct, addon), addon.inputs, addon.outputs) if addon else None


@dataclass(frozen=True)
class _Entry:
    """One output. Unlike a coroutine or a task, it makes no noise when a failure leaves it unread."""

    outputs: "asyncio.Future[dict[str, Any]]"
    key: str

    def __await__(self) -> Generator[Any, None, Any]:
        return (yield from self.outputs.__await__())[self.key]


class Provider(pulumi.provider.Provider):
    def __init__(self, version: str) -> None:
        self.version = version

    @functools.cached_property
    def schema(self) -> str:  # type: ignore[override]
        """Only YAML programs and SDK generators ask for it."""
        from talostack.plugin.schema import package_schema

        return json.dumps(package_schema(self.version or ""))

    def cancel(self) -> None:
        run_guard.warn_of_cordons()

    def construct(
        self, name: str, resource_type: str, inputs: pulumi.Inputs, options: pulumi.ResourceOptions | None = None
    ) -> pulumi.provider.ConstructResult:
        if not (kind := _KINDS.get(resource_type) or _addon(resource_type)):
            raise pulumi.RunError(f"Talostack {self.version} has no component {resource_type}. Update the provider.")
        log.make_safe()
        asyncio.get_running_loop().set_default_executor(_THREADS)
        task = asyncio.ensure_future(_construct(kind, resource_type, name, inputs, options or pulumi.ResourceOptions()))
        # Construct returns when its outputs resolve, so each has to wait for the whole build.
        state = {key: _Entry(task, key) for key in introspection.fields_of(kind.outputs)}
        return pulumi.provider.ConstructResult(_Entry(task, "urn"), state)


async def _construct(
    kind: _Kind, token: str, name: str, inputs: pulumi.Inputs, options: pulumi.ResourceOptions
) -> dict[str, Any]:
    resource_options.require_supported(options, introspection.fields_of(kind.inputs), has_nodes=bool(kind.parse))
    depends_on = options.depends_on if isinstance(options.depends_on, list) else []
    if kind.parse:
        stack, urn = await stack_state.read(), await resource_options.urn_of(token, name, options)
        if_new = await _moved(kind.parse, token, name, inputs, stack) if stack and urn not in stack else None
        family = await resource_options.register(token, name, options, stack, if_new)
        outputs = await kind.build(family, name, inputs, depends_on)
    else:
        family = await resource_options.register(token, name, options, None, None)
        outputs, stack = await asyncio.gather(kind.build(family, name, inputs, depends_on), stack_state.read_once())
    await resource_options.declare(family, stack or {})
    plain = {key for key, field in introspection.fields_of(kind.outputs).items() if Secret not in field.metadata}
    outputs |= {key: pulumi.Output.secret(outputs[key]) for key in plain & {*(options.additional_secret_outputs or ())}}
    family.register_outputs(outputs)
    return outputs | {"urn": family.urn}


async def _moved(
    read: Callable[..., Declaration], token: str, name: str, given: pulumi.Inputs, stack: stack_state.Resources
) -> Problem | None:
    """Whether the state has this very cluster or pool under another URN."""
    if not any(each["type"] == token for each in stack.values()):
        return None
    inputs = await Inputs.resolve(given)
    if TOKEN in inputs.unknown:
        return None
    declaration = read(inputs.plain, name, inputs.unknown, inputs.secret)
    old = next(stack_state.named(stack, token, declaration.spec.name), None) if declaration.trusts(NAME) else None
    return without_alias(declaration.spec.name, old) if old else None

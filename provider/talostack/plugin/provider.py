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
from pulumi.runtime import settings
from pydantic import BaseModel

from talostack import messages
from talostack.component import resource_options, run_guard
from talostack.component.runs import build_cluster, build_pool
from talostack.nodes import planned_files
from talostack.nodes.reporting import MARK
from talostack.resources import stack_state
from talostack.resources.values import Inputs
from talostack.spec import introspection, tokens
from talostack.spec.cluster import ClusterSpec
from talostack.spec.model import Secret
from talostack.spec.outputs import NO_IPV6, ClusterOutputs, PoolOutputs
from talostack.spec.parse import NAME, Declaration, parse
from talostack.spec.problems import Problem, Refused
from talostack.spec.worker_pool import TOKEN, WorkerPoolSpec, parse_pool

# Each registration in flight blocks a thread, and the default pool has only a few.
_THREADS = ThreadPoolExecutor(512)


@dataclass(frozen=True)
class _ComponentType:
    build: Callable[..., Awaitable[dict[str, Any]]]
    inputs: type[BaseModel]
    outputs: type[BaseModel]
    parse: Callable[..., Declaration] | None = None
    """None for an add-on, which has no nodes."""


_TYPES = {
    tokens.CLUSTER_TYPE: _ComponentType(build_cluster, ClusterSpec, ClusterOutputs, parse),
    tokens.POOL_TYPE: _ComponentType(build_pool, WorkerPoolSpec, PoolOutputs, parse_pool),
}


def _addon(resource_type: str) -> _ComponentType | None:
    from talostack.addons.builtin import ADDONS
    from talostack.addons.resources.run import construct

    addon = ADDONS.get(resource_type)
    return _ComponentType(functools.partial(construct, addon), addon.inputs, addon.outputs) if addon else None


@dataclass(frozen=True)
class _Output:
    """One output. Unlike a coroutine or a task, it logs no warning when a failure leaves it unread."""

    outputs: "asyncio.Future[dict[str, Any]]"
    key: str

    def __await__(self) -> Generator[Any, None, Any]:
        return (yield from self.outputs.__await__())[self.key]


class Provider(pulumi.provider.Provider):
    def __init__(self, version: str) -> None:
        self.version = version

    @functools.cached_property
    def schema(self) -> str:  # type: ignore[override]
        """Built on demand, as only YAML programs and SDK generators ask for it."""
        from talostack.plugin.schema import package_schema

        return json.dumps(package_schema(self.version or ""))

    def cancel(self) -> None:
        run_guard.warn_of_cordons()

    def construct(
        self, name: str, resource_type: str, inputs: pulumi.Inputs, options: pulumi.ResourceOptions | None = None
    ) -> pulumi.provider.ConstructResult:
        if not (kind := _TYPES.get(resource_type) or _addon(resource_type)):
            raise pulumi.RunError(f"Talostack {self.version} has no component {resource_type}. Update the provider.")
        _escape_logs()
        asyncio.get_running_loop().set_default_executor(_THREADS)
        task = asyncio.ensure_future(_construct(kind, resource_type, name, inputs, options or pulumi.ResourceOptions()))
        # Construct returns when its outputs resolve, so each has to wait for the whole build.
        state = {key: _Output(task, key) for key in introspection.fields_of(kind.outputs)}
        return pulumi.provider.ConstructResult(_Output(task, "urn"), state)


def _escape_logs() -> None:
    """Escapes all that this Construct logs, the SDK's messages too. Each Construct has a connection of its own."""
    if (engine := settings.get_engine()) is None:
        return
    send = engine.Log

    def log(request: Any) -> Any:
        # A report is JSON for the command, and hiding the end of a URL would remove its closing quote too.
        clean = messages.escaped if request.message.startswith(MARK) else messages.safe
        request.message = clean(request.message)
        return send(request)

    engine.Log = log


async def _construct(
    kind: _ComponentType, token: str, name: str, inputs: pulumi.Inputs, options: pulumi.ResourceOptions
) -> dict[str, Any]:
    if not pulumi.runtime.is_dry_run():
        # Only now is it certain which files the program was loaded from.
        planned_files.require_same_program()
    names = introspection.fields_of(kind.inputs)
    if problems := list(resource_options.refusals(options, names, has_nodes=bool(kind.parse))):
        raise Refused(problems)
    depends_on = options.depends_on if isinstance(options.depends_on, list) else []
    if kind.parse:
        stack, urn = await stack_state.read(), await resource_options.urn_of(token, name, options)
        if_new = await _missing_alias(kind.parse, token, name, inputs, stack) if stack and urn not in stack else None
        component = await resource_options.register(token, name, options, stack, if_new)
        outputs = await kind.build(component, name, inputs, depends_on)
    else:
        component = await resource_options.register(token, name, options, None, None)
        outputs, stack = await asyncio.gather(kind.build(component, name, inputs, depends_on), stack_state.read_once())
    await resource_options.declare(component, stack or {})
    plain = {key for key, field in introspection.fields_of(kind.outputs).items() if Secret not in field.metadata}
    outputs |= {key: pulumi.Output.secret(outputs[key]) for key in plain & {*(options.additional_secret_outputs or ())}}
    component.register_outputs({key: value for key, value in outputs.items() if value is not NO_IPV6})
    return outputs | {"urn": component.urn}


async def _missing_alias(
    read: Callable[..., Declaration], token: str, name: str, given: pulumi.Inputs, stack: stack_state.Resources
) -> Problem | None:
    """Returns a problem if the state has this very cluster or pool under another URN."""
    if not any(each["type"] == token for each in stack.values()):
        return None
    inputs = await Inputs.resolve(given)
    if TOKEN in inputs.unknown:
        return None
    declaration = read(inputs.plain, name, inputs.unknown, inputs.secret)
    if not (declaration.trusts(NAME) and (old := next(stack_state.named(stack, token, declaration.spec.name), None))):
        return None
    cause = f"the state has {declaration.spec.name} under another resource name or parent, so nothing was changed"
    return Problem(("options", "aliases"), cause, f"Add the alias '{old}'. For a second one, take another name")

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

from talostack.components import cordon_report
from talostack.components.cluster import build_cluster, build_pool
from talostack.components.family import Family
from talostack.errors import TalostackError
from talostack.plugin import log
from talostack.spec import shapes, tokens
from talostack.spec.outputs import ClusterOutputs, PoolOutputs

# Each registration in flight blocks a thread, and the default pool has only a few.
_THREADS = ThreadPoolExecutor(512)
# What builds a component, and the model of its outputs.
_Kind = tuple[Callable[..., Awaitable[dict[str, Any]]], type[BaseModel]]
_KINDS: dict[str, _Kind] = {
    tokens.CLUSTER_TYPE: (build_cluster, ClusterOutputs),
    tokens.POOL_TYPE: (build_pool, PoolOutputs),
}


def _addon(resource_type: str) -> _Kind | None:
    from talostack.components.addons.builders import BUILDERS
    from talostack.spec.schema import COMPONENTS

    return (BUILDERS[resource_type], COMPONENTS[resource_type][1]) if resource_type in BUILDERS else None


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
        from talostack.spec.schema import package_schema

        return json.dumps(package_schema(self.version or ""))

    def cancel(self) -> None:
        cordon_report.tell()

    def construct(
        self, name: str, resource_type: str, inputs: pulumi.Inputs, options: pulumi.ResourceOptions | None = None
    ) -> pulumi.provider.ConstructResult:
        if not (kind := _KINDS.get(resource_type) or _addon(resource_type)):
            raise pulumi.RunError(f"Talostack {self.version} has no component {resource_type}. Update the provider.")
        build, model = kind
        log.make_safe()
        asyncio.get_running_loop().set_default_executor(_THREADS)
        cluster = Family(resource_type, name, options)
        depends_on = options.depends_on if options and isinstance(options.depends_on, list) else []

        async def run() -> dict[str, Any]:
            try:
                outputs = await build(cluster, name, inputs, depends_on)
            except TalostackError as error:
                # Given paths, the engine would print each input's value, and a patch may hold a password.
                raise pulumi.InputPropertiesError(str(error), []) from None
            cluster.register_outputs(outputs)
            return outputs

        task = asyncio.ensure_future(run())

        # Construct returns when its outputs resolve, so each has to wait for the whole build.
        state = {key: _Entry(task, key) for key in shapes.fields_of(model)}
        return pulumi.provider.ConstructResult(cluster.urn, state)

"""Converts between Pulumi's Outputs and plain values."""

import asyncio
import contextvars
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pulumi
from pulumi.output import UNKNOWN, Unknown

from talostack.errors import TalostackError
from talostack.spec.problems import Path, Problem, Refused

T = TypeVar("T")


@dataclass
class Inputs:
    """The component's inputs as plain data, and what the Outputs among them said."""

    plain: dict[str, Any] = field(default_factory=dict, repr=False)
    unknown: set[Path] = field(default_factory=set)
    secret: set[Path] = field(default_factory=set)
    dependencies: set[pulumi.Resource] = field(default_factory=set)

    @classmethod
    async def resolve(cls, given: Mapping[str, Any]) -> "Inputs":
        inputs = cls()
        inputs.plain = await inputs._resolve(dict(given), ())
        return inputs

    async def _resolve(self, value: Any, path: Path) -> Any:
        if isinstance(value, pulumi.Output):
            self.dependencies |= await value.resources()
            if await value.is_secret():
                self.secret.add(path)
            inner = await value.future(with_unknowns=True)
            return await self._resolve(UNKNOWN if inner is None and not await value.is_known() else inner, path)
        if isinstance(value, dict):
            return {key: await self._resolve(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [await self._resolve(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, Unknown):
            self.unknown.add(path)
            return None
        return value


async def known(output: pulumi.Output[T]) -> T | None:
    """Returns the value, or None if it is unknown. An unknown id reads as empty, which must not pass for a value."""
    return await output.future() if await output.is_known() else None


def maybe(value: T | None) -> pulumi.Input[T]:
    """Returns the value, or an unknown Output in place of None."""
    if value is not None:
        return value
    loop = asyncio.get_running_loop()
    result, known = loop.create_future(), loop.create_future()
    result.set_result(UNKNOWN)
    known.set_result(False)
    return pulumi.Output(set(), result, known)


def constant(value: T, sources: Iterable[pulumi.Resource]) -> pulumi.Output[T]:
    """Returns an Output that is known in every preview, yet depends on `sources`."""
    loop = asyncio.get_running_loop()
    result, is_known = loop.create_future(), loop.create_future()
    result.set_result(value)
    is_known.set_result(True)
    return pulumi.Output(set(sources), result, is_known)


def hidden(value: T | None) -> pulumi.Input[T]:
    """Like `maybe`, but secret. An unknown stays plain, as a secret one would match no value in a saved plan."""
    return maybe(None) if value is None else pulumi.Output.secret(value)


async def created(*echoes: pulumi.Output[Any]) -> None:
    """Waits for these outputs. That orders the work without saving an edge, so a destroy stays parallel.

    Under --continue-on-error a failed resource comes back with even its inputs unknown. Raising here stops the
    rollout, and keeps the engine from its deletes.
    """
    values = await asyncio.gather(*(echo.future() for echo in echoes))
    if not pulumi.runtime.is_dry_run() and any(value in (None, "") for value in values):
        raise TalostackError(
            "A step failed or was left out, so the work stops here. "
            "Run `pulumi up` again, without --target or --exclude."
        )


def status_line(resource: pulumi.Resource) -> Callable[[str], None]:
    """Returns a function that shows a message on the resource's row, from any thread."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()

    def show(message: str) -> None:
        loop.call_soon_threadsafe(lambda: pulumi.log.info(message, resource, ephemeral=True), context=context)

    return show


def warn_or_refuse(resource: pulumi.Resource, problems: Sequence[Problem]) -> None:
    """Shows the warnings, and raises the errors."""
    for warning in (problem for problem in problems if problem.warning):
        pulumi.log.warn(str(warning), resource)
    if errors := [problem for problem in problems if not problem.warning]:
        raise Refused(errors)

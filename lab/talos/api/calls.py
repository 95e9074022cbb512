"""What a handler gets, and how its answer goes on the wire."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from grpclib.const import Status
from grpclib.exceptions import GRPCError

from lab.talos.api import protos
from lab.talos.config import Json
from lab.talos.system import System


@dataclass(frozen=True)
class Call:
    system: System
    requests: Sequence[Any]
    roles: frozenset[str]

    @property
    def request(self) -> Any:
        return self.requests[0]

    def require_control_plane(self, api: str) -> None:
        if not self.system.config.control_plane:
            raise GRPCError(Status.UNIMPLEMENTED, f"{api} is only available on control plane nodes")


@dataclass(frozen=True)
class Route:
    handler: Callable[[Call], Awaitable[Json] | AsyncIterator[Json]]
    roles: frozenset[str]


@contextlib.contextmanager
def failing_as(prefix: str = "") -> Iterator[None]:
    """Reports failures as Go does a plain error: with the code `Unknown`, prefixed by the action that failed."""
    try:
        yield
    except OSError as error:
        raise GRPCError(Status.UNKNOWN, f"{prefix}{error}") from error


async def answer(
    system: System, routes: Mapping[str, Route], path: str, requests: Sequence[bytes], roles: frozenset[str]
) -> AsyncGenerator[bytes]:
    route = routes.get(path)
    if route is None:
        raise GRPCError(Status.UNIMPLEMENTED, f"method {path.rpartition('/')[2]} not implemented")
    if not roles & route.roles:
        raise GRPCError(Status.PERMISSION_DENIED, "not authorized")
    method = protos.method(path)
    reply = method.output_type
    result = route.handler(Call(system, [protos.decode(method.input_type.full_name, each) for each in requests], roles))
    with failing_as():
        if isinstance(result, AsyncIterator):
            async for fields in result:
                yield protos.encode(reply.full_name, fields)
        else:
            fields = await result
            yield protos.encode(
                reply.full_name, {"messages": [fields]} if "messages" in reply.fields_by_name else fields
            )

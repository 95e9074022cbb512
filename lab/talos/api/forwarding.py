"""A control plane passes calls on to the nodes that `talosctl -n` names."""

import asyncio
import contextlib
import functools
import ssl
from collections.abc import AsyncGenerator, Sequence

from grpclib.const import Status
from grpclib.exceptions import GRPCError

from lab.talos import pki
from lab.talos.api import protos, transport
from lab.talos.system import System

PORT = 50000
IMPERSONATOR = "os:impersonator"
ROLE_KEY = "talos-role"


async def to_one(
    system: System, target: str, path: str, requests: Sequence[bytes], roles: frozenset[str]
) -> AsyncGenerator[bytes]:
    address = system.resolve(target)
    if address is None:
        raise GRPCError(Status.UNAVAILABLE, "name resolver error: produced zero addresses")
    tls = _tls(system.config.authority("machine.ca"), system.config.accepted_authorities("machine"))
    if (way := (address, target, tls)) not in system.apid_channels:
        system.apid_channels[way] = transport.Channel(system.host, address, PORT, target, tls)
    call = system.apid_channels[way].call(path, requests, [(ROLE_KEY, role) for role in roles])
    async with contextlib.aclosing(call):
        async for reply in call:
            yield reply


async def to_many(
    system: System, targets: Sequence[str], path: str, requests: Sequence[bytes], roles: frozenset[str]
) -> AsyncGenerator[bytes]:
    """Each reply names its node, and a node's failure is one more reply."""
    method = protos.method(path)
    replies: asyncio.Queue[bytes | None] = asyncio.Queue()

    async def ask(target: str) -> None:
        try:
            async for reply in to_one(system, target, path, requests, roles):
                replies.put_nowait(_labelled(reply, target, method.output_type.full_name, method.server_streaming))
        except GRPCError as error:
            replies.put_nowait(_failure(error, target, method.server_streaming))
        finally:
            replies.put_nowait(None)

    tasks = [asyncio.create_task(ask(target)) for target in targets]
    try:
        merged = b""
        for _ in tasks:
            while (reply := await replies.get()) is not None:
                if method.server_streaming:
                    yield reply
                else:
                    merged += reply
        if not method.server_streaming:
            yield merged
    finally:
        for task in tasks:
            task.cancel()


def describe(error: GRPCError) -> str:
    code = "Canceled" if error.status is Status.CANCELLED else error.status.name.title().replace("_", "")
    return f"rpc error: code = {code} desc = {error.message}"


@functools.lru_cache(maxsize=16)
def _tls(authority: pki.CertificateAuthority, accepted: bytes) -> ssl.SSLContext:
    return pki.client_context(accepted, authority.issue("apid", pki.CLIENT, groups=[IMPERSONATOR]), grpc=True)


def _labelled(reply: bytes, target: str, reply_type: str, streaming: bool) -> bytes:
    message = protos.decode(reply_type, reply)
    for part in [message] if streaming else message.messages:
        part.metadata.hostname = target
    return bytes(message.SerializeToString())


def _failure(error: GRPCError, target: str, streaming: bool) -> bytes:
    status = {"code": error.status.value, "message": error.message}
    empty = protos.encode(
        "common.Empty", {"metadata": {"hostname": target, "error": describe(error), "status": status}}
    )
    return empty if streaming else protos.wire_field(1, empty)

"""gRPC over a node's own sockets, in plain bytes. It is grpclib because grpcio cannot do Ed25519."""

import asyncio
import contextlib
import logging
import os
import socket
import ssl
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from typing import Any

from grpclib import client, server
from grpclib.const import Cardinality, Handler, Status
from grpclib.encoding.base import CodecBase
from grpclib.exceptions import GRPCError, StreamTerminatedError
from grpclib.protocol import H2Protocol

from lab.hardware import Host
from lab.talos.sockets import connect, host_and_port, listen

Stream = server.Stream[bytes, bytes]
Metadata = Sequence[tuple[str, str]]

_DIAL_SECONDS = 20
# The lab's nodes come back within seconds, so a connection that a power cut left behind must end as quickly.
_LIVENESS = (
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1),
    (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 5000),
)

# It logs every stream that a client ends.
logging.getLogger("grpclib").setLevel(logging.WARNING)


class _Bytes(CodecBase):
    __content_subtype__ = "proto"

    def encode(self, message: Any, message_type: Any) -> bytes:
        return bytes(message)

    def decode(self, data: bytes, message_type: Any) -> bytes:
        return bytes(data)


class Listener(server.Server):
    """Asks for its TLS context on each connection, so a new certificate needs no restart."""

    def __init__(self, paths: Iterable[str], handle: Callable[[str, Stream], Awaitable[None]]) -> None:
        super().__init__([], codec=_Bytes())
        self._handle = handle
        self._mapping.update({path: self._handler(path) for path in paths})
        self._calls: set[asyncio.Task[Any] | None] = set()
        self._connections: set[asyncio.BaseTransport] = set()

    async def serve(self, host: Host, port: int, tls: Callable[[], ssl.SSLContext]) -> None:
        try:
            with listen(host, port) as listener:
                async with asyncio.TaskGroup() as handshakes:
                    while True:
                        connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                        handshakes.create_task(self._accept(connection, tls()))
        finally:
            await self._hang_up()

    def _handler(self, path: str) -> Handler:
        async def handle(stream: Stream) -> None:
            self._calls.add(call := asyncio.current_task())
            try:
                await self._handle(path, stream)
            finally:
                self._calls.discard(call)

        return Handler(handle, Cardinality.STREAM_STREAM, bytes, bytes)

    async def _accept(self, connection: socket.socket, tls: ssl.SSLContext) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            loop = asyncio.get_running_loop()
            transport, _ = await loop.connect_accepted_socket(self._protocol_factory, connection, ssl=tls)
            self._connections = {transport, *(each for each in self._connections if not each.is_closing())}

    async def _hang_up(self) -> None:
        try:
            # The call that made the server stop still gets its answer.
            await asyncio.sleep(0.1)
        finally:
            for connection in self._connections:
                assert isinstance(connection, asyncio.Transport)
                connection.abort()
            for call in filter(None, self._calls):
                call.cancel()


class Channel(client.Channel):
    """A channel to another node, whose certificate must carry `name`. It connects on first use, and stays open."""

    def __init__(self, host: Host, address: str, port: int, name: str, tls: ssl.SSLContext) -> None:
        super().__init__(name, port, ssl=tls, codec=_Bytes())
        self._origin, self._destination = host, (address, port)

    async def call(self, path: str, requests: Sequence[bytes], metadata: Metadata) -> AsyncGenerator[bytes]:
        """Makes a call. Failures have the messages of Go's gRPC."""
        try:
            async with self.request(path, Cardinality.STREAM_STREAM, bytes, bytes, metadata=list(metadata)) as stream:
                await stream.send_request()
                for request in requests:
                    await stream.send_message(request)
                await stream.end()
                async for reply in stream:
                    yield reply
        except StreamTerminatedError as error:
            raise GRPCError(Status.UNAVAILABLE, "error reading from server: EOF") from error
        except OSError as error:
            problem = _describe(error, host_and_port(*self._destination), self._host)
            raise GRPCError(Status.UNAVAILABLE, f'connection error: desc = "transport: {problem}"') from error

    async def _create_connection(self) -> H2Protocol:
        async with asyncio.timeout(_DIAL_SECONDS):
            plain = await connect(self._origin, *self._destination)
            for option in _LIVENESS:
                plain.setsockopt(*option)
            _, protocol = await asyncio.get_running_loop().create_connection(
                self._protocol_factory, sock=plain, ssl=self._ssl, server_hostname=self._host
            )
        return protocol


def _describe(error: OSError, destination: str, name: str) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        mismatch = "mismatch" in error.verify_message
        reason = f"is valid for other names, not {name}" if mismatch else "signed by unknown authority"
        return f"authentication handshake failed: tls: failed to verify certificate: x509: certificate {reason}"
    if isinstance(error, TimeoutError):
        return f"Error while dialing: dial tcp {destination}: i/o timeout"
    if isinstance(error, ssl.SSLError) or error.errno is None:
        return "authentication handshake failed: EOF"
    return f"Error while dialing: dial tcp {destination}: connect: {os.strerror(error.errno).lower()}"

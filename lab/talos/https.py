"""A small HTTPS client that sticks to one of several servers until that one fails."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass

from lab.hardware import Host
from lab.talos.sockets import connect

_CONNECT_SECONDS = 3


@dataclass(frozen=True)
class Target:
    address: str
    port: int
    certified_name: str


@dataclass(frozen=True)
class _Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


class Unreachable(ConnectionError):
    """No server took the connection, so nothing was sent."""


class Https:
    def __init__(self, host: Host, targets: Callable[[], Sequence[Target]], tls: ssl.SSLContext) -> None:
        self._host, self._targets, self._tls = host, targets, tls
        self._current: Target | None = None
        self._failed: list[Target] = []
        self._open: set[_Connection] = set()
        self._idle: list[_Connection] = []

    async def request(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes, timeout: float
    ) -> tuple[int, bytes]:
        connection = await self._connection()
        try:
            async with asyncio.timeout(timeout):
                status, length = await _send(connection, method, path, headers, body)
                content = b"".join([chunk async for chunk in _content(connection.reader, length)])
        except (OSError, EOFError) as error:
            if connection in self._open:
                self.fail_over()
            raise ConnectionError(f"{method} {path}: {error!r}") from error
        except asyncio.CancelledError:
            self._drop(connection)
            raise
        self._idle.append(connection)
        return status, content

    async def lines(self, path: str, headers: Mapping[str, str]) -> AsyncIterator[bytes]:
        """Follows a response that never ends."""
        connection = await self._connection()
        try:
            _, length = await _send(connection, "GET", path, headers, b"")
            rest = b""
            async for chunk in _content(connection.reader, length):
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    yield line
        except EOFError as error:
            raise ConnectionError(f"GET {path}: connection closed") from error
        finally:
            self._drop(connection)

    def fail_over(self) -> None:
        """Drops every connection, and tries this server last from now on."""
        if self._current:
            self._shun(self._current)
        self.close()

    def close(self) -> None:
        self._current = None
        for connection in list(self._open):
            self._drop(connection)

    def _shun(self, target: Target) -> None:
        self._failed = [*(other for other in self._failed if other != target), target]

    def _drop(self, connection: _Connection) -> None:
        self._open.discard(connection)
        connection.writer.transport.abort()

    async def _connection(self) -> _Connection:
        while self._idle:
            connection = self._idle.pop()
            if connection in self._open and not (connection.reader.at_eof() or connection.writer.is_closing()):
                return connection
            self._drop(connection)
        known = self._targets()
        ordered = [each for each in known if each not in self._failed] + [f for f in self._failed if f in known]
        problems = []
        for target in sorted(ordered, key=lambda each: each != self._current):
            try:
                return await self._dial(target)
            except OSError as error:
                self._shun(target)
                problems.append(f"{target.address}:{target.port}: {error!r}")
        self.close()
        raise Unreachable("; ".join(problems) or "no endpoints are known")

    async def _dial(self, target: Target) -> _Connection:
        async with asyncio.timeout(_CONNECT_SECONDS):
            plain = await connect(self._host, target.address, target.port)
            streams = await asyncio.open_connection(sock=plain, ssl=self._tls, server_hostname=target.certified_name)
        if self._current != target:
            self.close()
        self._current, connection = target, _Connection(*streams)
        self._open.add(connection)
        return connection


async def _send(
    connection: _Connection, method: str, path: str, headers: Mapping[str, str], body: bytes
) -> tuple[int, int | None]:
    """Returns the status and the content's length, which is None if it comes in chunks."""
    fields = {"Host": "localhost", "Content-Length": len(body), **headers}
    head = f"{method} {path} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    connection.writer.write(head.encode() + b"\r\n" + body)
    status, *lines = (await connection.reader.readuntil(b"\r\n\r\n")).decode().lower().split("\r\n")
    length = next((int(line.partition(":")[2]) for line in lines if line.startswith("content-length:")), None)
    return int(status.split()[1]), length


async def _content(reader: asyncio.StreamReader, length: int | None) -> AsyncIterator[bytes]:
    if length is not None:
        yield await reader.readexactly(length)
        return
    while size := int(await reader.readuntil(b"\r\n"), 16):
        yield (await reader.readexactly(size + 2))[:-2]
    while await reader.readuntil(b"\r\n") != b"\r\n":
        pass

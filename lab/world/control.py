"""The control socket: one JSON line in, one out."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from pathlib import Path

from lab.network.fabric import Unplaceable
from lab.world.client import Refused, socket_path

Handlers = Mapping[str, Callable[..., Awaitable[object]]]


async def listen(run_dir: Path, handlers: Handlers) -> asyncio.Server:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            message = json.loads(await reader.readline())
            try:
                reply = {"result": await handlers[message["request"]](**message["arguments"])}
            except (Refused, Unplaceable) as refusal:
                reply = {"refused": str(refusal)}
            writer.write(json.dumps(reply).encode() + b"\n")

    with socket_path(run_dir) as path:
        return await asyncio.start_unix_server(answer, path)

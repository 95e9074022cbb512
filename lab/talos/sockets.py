"""TCP from inside a node's namespace, so that the lab's network rules apply."""

import asyncio
import socket

from lab.hardware import Host


async def connect(host: Host, address: str, port: int) -> socket.socket:
    connection = host.socket()
    try:
        connection.setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, (address, port))
    except BaseException:
        connection.close()
        raise
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def listen(host: Host, port: int) -> socket.socket:
    listener = host.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setblocking(False)
    listener.bind(("0.0.0.0", port))
    listener.listen(128)
    return listener

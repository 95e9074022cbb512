"""TCP from inside a node's namespace, so that the lab's network rules apply."""

import asyncio
import socket

from lab.hardware import Host
from lab.network.links import kernel_has_ipv6


def host_and_port(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


async def connect(host: Host, address: str, port: int) -> socket.socket:
    connection = host.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        connection.setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, (address, port))
    except BaseException:
        connection.close()
        raise
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def listen(host: Host, port: int) -> socket.socket:
    """Listens on every address of both families, as Go does."""
    listener = host.socket(socket.AF_INET6 if kernel_has_ipv6() else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setblocking(False)
    listener.bind(("", port))
    listener.listen(128)
    return listener

"""Hands sockets on the lab's internet to processes outside it, such as a test."""

import contextlib
import os
import socket
from collections.abc import Iterator

from lab.paths import State


@contextlib.contextmanager
def _address(state: State) -> Iterator[str]:
    # Through a descriptor, because the path of a unix socket is limited to 108 bytes.
    folder = os.open(state.run, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/doorway.sock"
    finally:
        os.close(folder)


class Server:
    def __init__(self, state: State) -> None:
        self._listener = socket.socket(socket.AF_UNIX)
        with _address(state) as address:
            self._listener.bind(address)
        self._listener.listen()

    def serve_forever(self) -> None:
        while True:
            client, _ = self._listener.accept()
            with client, socket.socket() as inside, contextlib.suppress(ConnectionError):
                socket.send_fds(client, [b"."], [inside.fileno()])


def new_socket(state: State) -> socket.socket:
    """An unconnected TCP socket in the supervisor's network namespace."""
    with socket.socket(socket.AF_UNIX) as broker, _address(state) as address:
        broker.connect(address)
        _, (descriptor,), _, _ = socket.recv_fds(broker, 1, 1)
    os.set_inheritable(descriptor, False)
    return socket.socket(fileno=descriptor)

"""The socket over which a provider serves values to its steps, by topic. Only the provider's user can open it.

Values go this way if they must not be in the state, or if they change during a run. `talostack recover` uses a socket
of the same kind to serve secrets to the provider.
"""

import atexit
import contextlib
import functools
import os
import platform
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence

from talostack.errors import TalostackError
from talostack.nodes import fork_client

# The variable that tells a client the folder of the socket.
FOLDER = "TALOSTACK_SOCKET_FOLDER"
_SOCKET = "values"
# A socket's whole path may have only 103 bytes on macOS, and 107 on Linux.
_LONGEST_FOLDER = 103 - len(f"/talostack-12345678/{_SOCKET}")
# A hardened container has a read-only /tmp.
_SPARE_FOLDERS = ("/tmp", "/dev/shm")
_TIMEOUT = 60

published: dict[str, str] = {}
"""What this process serves, if it is a provider."""


@contextlib.contextmanager
def serving(values: dict[str, str]) -> Iterator[str]:
    """Serves `values` until the block ends, and yields the folder of the socket."""
    folder, listener = _first_usable([tempfile.gettempdir(), *_SPARE_FOLDERS])
    threading.Thread(target=_serve, args=(listener, values), daemon=True).start()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        listener.close()


@functools.cache
def provider_folder() -> str:
    """Serves `published` and runs the fork server until this process ends. Returns the folder of both sockets."""
    atexit.register((lifetime := contextlib.ExitStack()).close)
    folder = lifetime.enter_context(serving(published))
    # macOS's own libraries can crash in a forked process, so there each step starts its own Python.
    if platform.system() != "Darwin":
        _start_fork_server(_listen(folder, fork_client.SOCKET))
    return folder


def ask(topic: str) -> str | None:
    """Returns the value, or None if there is none or nothing answers. Like `take` and `mark`, it works at both ends."""
    return published.get(topic) or _request("ask", topic)


def take(topic: str) -> str | None:
    """Removes the value and returns it. Of several callers, only one gets it."""
    remote = _request("take", topic)
    return published.pop(topic, remote)


def mark(topic: str) -> None:
    """Gives the topic a value, which is how a step reports to its provider."""
    published[topic] = "mark"
    _request("mark", topic)


def _request(operation: str, topic: str) -> str | None:
    with contextlib.suppress(KeyError, OSError), fork_client.connect(os.environ[FOLDER], _SOCKET) as connection:
        connection.sendall(f"{operation} {topic}".encode())
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as stream:
            # Without the last byte, the provider died while it was answering.
            if (answer := stream.read()).endswith(b"\0"):
                return answer[:-1].decode()
    return None


def _serve(listener: socket.socket, values: dict[str, str]) -> None:
    while listener.fileno() >= 0:
        with contextlib.suppress(OSError), listener.accept()[0] as client, client.makefile("rb") as request:
            client.settimeout(_TIMEOUT)
            operation, _, topic = request.read().decode(errors="replace").partition(" ")
            if operation == "mark":
                values[topic] = "mark"
            if text := values.pop(topic, None) if operation == "take" else values.get(topic):
                client.sendall(text.encode() + b"\0")


def _first_usable(parents: Sequence[str]) -> tuple[str, socket.socket]:
    failures = []
    for parent in dict.fromkeys(parents):
        try:
            if len(os.fsencode(parent)) > _LONGEST_FOLDER:
                raise OSError("its path is too long")
            folder = tempfile.mkdtemp(prefix="talostack-", dir=parent)
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            return folder, _listen(folder, _SOCKET)
        except OSError as error:
            failures.append(f"{parent}: {error.strerror or error}")
    fix = f"Point TMPDIR at a local folder that has room, and a path of at most {_LONGEST_FOLDER} bytes."
    raise TalostackError(f"No socket can be created in the temporary folder ({'; '.join(failures)}). {fix}")


def _listen(folder: str, name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(f"{folder}/{name}")
        listener.listen(socket.SOMAXCONN)
    except OSError:
        listener.close()
        raise
    return listener


def _start_fork_server(listener: socket.socket) -> None:
    with listener:
        argv = [sys.executable, "-P", "-m", "talostack.steps.fork_server", str(listener.fileno())]
        null = subprocess.DEVNULL
        server = subprocess.Popen(argv, pass_fds=[listener.fileno()], stdin=subprocess.PIPE, stdout=null, stderr=null)
    atexit.register(server.communicate)

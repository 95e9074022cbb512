"""The process that represents a forked step: `python -S fork_client.py FOLDER -m talostack.steps VERB`.

It has to start in a few milliseconds, so it imports nothing of ours. Without a server it becomes the step itself.
"""

import os
import socket
import sys

SOCKET = "steps"
STARTED = b"+"


def connect(folder: str, name: str) -> socket.socket:
    # A launcher outlives its run, and by then another user may have created a folder of that name.
    if os.lstat(folder).st_uid != os.geteuid():
        raise PermissionError(folder)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(f"{folder}/{name}")
    except OSError:
        connection.close()
        raise
    return connection


def _start(folder: str, verb: str) -> socket.socket:
    """Passes this process's streams to the server. That answers before it uses them, so an error leaves them intact."""
    connection, variables = connect(folder, SOCKET), (name + b"=" + value for name, value in os.environb.items())
    request = b"\0".join([verb.encode(), os.getcwdb(), *variables])  # noqa: PTH109
    socket.send_fds(connection, [len(request).to_bytes(4)], [0, 1, 2])
    connection.sendall(request)
    if connection.recv(1) != STARTED:
        raise ConnectionError
    return connection


def main() -> None:
    folder, *plain = sys.argv[1:]
    try:
        connection = _start(folder, plain[-1])
    except OSError:
        os.execv(sys.executable, [sys.executable, "-P", *plain])
    try:
        status = connection.recv(1)
    except KeyboardInterrupt:
        status = b""
    if not status:
        sys.exit("Interrupted. Run `pulumi up` again to go on from here.")
    os._exit(status[0])


if __name__ == "__main__":
    main()

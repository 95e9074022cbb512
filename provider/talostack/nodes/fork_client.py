"""Stands for a step that the fork server runs: `python -S fork_client.py FOLDER -m talostack.steps VERB`.

It has to start in a few milliseconds, so it imports nothing of ours. Without a server it becomes the step itself.
"""

import os
import socket
import sys

SOCKET = "steps"
STARTED = b"+"


def connect(folder: str, name: str) -> socket.socket:
    # A launcher outlives its run, and by then another user may have made a folder of that name.
    if os.lstat(folder).st_uid != os.geteuid():
        raise PermissionError(folder)
    line = socket.socket(socket.AF_UNIX)
    try:
        line.connect(f"{folder}/{name}")
    except OSError:
        line.close()
        raise
    return line


def _start(folder: str, verb: str) -> socket.socket:
    """The server answers before it touches the streams, so after an error they are still whole."""
    line, variables = connect(folder, SOCKET), (name + b"=" + value for name, value in os.environb.items())
    request = b"\0".join([verb.encode(), os.getcwdb(), *variables])  # noqa: PTH109
    socket.send_fds(line, [len(request).to_bytes(4)], [0, 1, 2])
    line.sendall(request)
    if line.recv(1) != STARTED:
        raise ConnectionError
    return line


def main() -> None:
    folder, *plain = sys.argv[1:]
    try:
        line = _start(folder, plain[-1])
    except OSError:
        os.execv(sys.executable, [sys.executable, "-P", *plain])
    try:
        status = line.recv(1)
    except KeyboardInterrupt:
        status = b""
    if not status:
        sys.exit("Interrupted. Run `pulumi up` again to go on from here.")
    os._exit(status[0])


if __name__ == "__main__":
    main()

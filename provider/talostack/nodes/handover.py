"""What the running provider gives its steps, over sockets that only its user can open.

A task with a machine config would stand in the state twice as a stdin, and the file backend writes the whole state at
each step. And a `delete` needs today's Talos credentials, as its saved stdin may be from before a CA rotation.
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
from collections.abc import Sequence

from talostack.errors import TalostackError
from talostack.nodes import fork_client
from talostack.spec.digest import short_digest

# The launcher sets this to the folder of the sockets.
FOLDER = "TALOSTACK_HANDOVER"
_SOCKET = "offers"
# A socket's whole path may have only 103 bytes on macOS, and 107 on Linux.
_LONGEST_FOLDER = 103 - len(f"/talostack-12345678/{_SOCKET}")
# A hardened container has a read-only /tmp.
_SPARE_FOLDERS = ("/tmp", "/dev/shm")
_PATIENCE = 60

_offers: dict[str, str] = {}


@functools.cache
def open_folder() -> str:
    """Starts to serve, until this process ends."""
    folder, offers = _first_usable([tempfile.gettempdir(), *_SPARE_FOLDERS])
    threading.Thread(target=_serve, args=(offers,), daemon=True).start()
    # macOS's own libraries can crash in a forked process, so there each step starts afresh.
    if platform.system() != "Darwin":
        _start_fork_server(_listen(folder, fork_client.SOCKET))
    return folder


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
    raise TalostackError(f"No socket can be made in the temporary folder ({'; '.join(failures)}). {fix}")


def _start_fork_server(steps: socket.socket) -> None:
    with steps:
        argv = [sys.executable, "-P", "-m", "talostack.steps.fork_server", str(steps.fileno())]
        quiet = subprocess.DEVNULL
        server = subprocess.Popen(argv, pass_fds=[steps.fileno()], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
    atexit.register(server.communicate)


def _listen(folder: str, name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(f"{folder}/{name}")
        listener.listen(socket.SOMAXCONN)
    except OSError:
        listener.close()
        raise
    return listener


def _serve(listener: socket.socket) -> None:
    while True:
        with contextlib.suppress(OSError), listener.accept()[0] as caller, caller.makefile("rb") as asked:
            caller.settimeout(_PATIENCE)
            if text := _offers.get(asked.read().decode(errors="replace")):
                caller.sendall(text.encode() + b"\0")


def offer(topic: str, text: str) -> str:
    """Returns a ticket for it, which changes when the text does."""
    _offers[topic] = text
    return f"{short_digest(text)} {topic}"


def ask(topic: str) -> str | None:
    with contextlib.suppress(KeyError, OSError), fork_client.connect(os.environ[FOLDER], _SOCKET) as line:
        line.sendall(topic.encode())
        line.shutdown(socket.SHUT_WR)
        with line.makefile("rb") as stream:
            # The last byte tells a whole text from one that the provider's death cut short.
            if (answer := stream.read()).endswith(b"\0"):
                return answer[:-1].decode()
    return None


def redeem(ticket: str) -> str:
    """Today's text, even for the ticket of an earlier run."""
    if (text := ask(ticket.partition(" ")[2])) is None:
        raise TalostackError("The provider did not hand this step its task. Run `pulumi up` again.")
    return text

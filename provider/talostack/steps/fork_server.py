"""Imports the steps' code once for a whole run, and forks for each step. The imports are most of a step's start.

A step gets its client's streams, folder and environment, and is killed when its client is. The server has no thread
and never sees a task. It ends with its stdin, which the provider holds.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
import threading
import typing
from collections.abc import Callable
from typing import NoReturn

from talostack.nodes.fork_client import STARTED


def _load() -> Callable[[str], int]:
    gc.disable()
    from talostack import codec
    from talostack.clients import install
    from talostack.nodes.context import Mode, RunContext
    from talostack.spec.children import Verb
    from talostack.steps import table
    from talostack.steps.__main__ import status_of

    for verb in (*table.CREATE, Verb.LEAVE, Verb.RELEASE):
        function = table.function_for(verb, Mode.UPDATE)
        if function and (task := typing.get_type_hints(function).get("task")):
            codec.adapter(task)
    codec.adapter(RunContext)
    next(install.installed_talosctls(), None)
    # The collector would write to every object, and so copy each page into each step.
    gc.freeze()
    gc.enable()
    return status_of


def _adopt_client(connection: socket.socket) -> str:
    """Takes over the client's streams, folder and environment, and returns its verb."""
    size, streams, _, _ = socket.recv_fds(connection, 4, 3)
    with connection.makefile("rb") as reader:
        verb, folder, *variables = map(os.fsdecode, reader.read(int.from_bytes(size)).split(b"\0"))
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(each.partition("=")[::2] for each in variables)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    return verb


def _die_with_client(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.recv(1)
    os.killpg(0, signal.SIGKILL)


def _become_step(connection: socket.socket, status_of: Callable[[str], int]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        verb = _adopt_client(connection)
        connection.sendall(STARTED)
        threading.Thread(target=_die_with_client, args=(connection,), daemon=True).start()
        status = status_of(verb)
        sys.stdout.flush()
        connection.sendall(bytes([status]))
    finally:
        os._exit(0)


def _reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def serve(listener: socket.socket) -> None:
    status_of = None
    while sys.stdin not in (ready := select.select([listener, sys.stdin], [], [], 1)[0]):
        _reap()
        if not ready:
            continue
        # Load only now, since many runs have no step to run.
        status_of = status_of or _load()
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.close()
                _become_step(connection, status_of)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)  # The provider waits for this, and tidying up takes time.

"""Runs the real talosctl 1.12.6. Every call of the stand-in imports this, so it loads little."""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from lab.talosctl.errors import Failure

BINARY = f"{sys.prefix}/bin/talosctl"
"""Linked there by `make lab`."""


def become(arguments: Sequence[str]) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os.execv(BINARY, [BINARY, *arguments])


def run(*arguments: str | bytes) -> str:
    return ask(*arguments)[0]


def ask(*arguments: str | bytes) -> tuple[str, str]:
    """Returns the output and the warnings. Bytes hold secrets, and are passed as a file in memory."""
    import subprocess

    files = {index: in_memory(each) for index, each in enumerate(arguments) if isinstance(each, bytes)}
    argv = [f"/dev/fd/{files[index]}" if index in files else each for index, each in enumerate(arguments)]
    try:
        done = subprocess.run([BINARY, *argv], pass_fds=[*files.values()], input="", capture_output=True, text=True)
    finally:
        for descriptor in files.values():
            os.close(descriptor)
    if done.returncode:
        raise Failure(done.stderr.removeprefix("generating PKI and tokens\n").removesuffix("\n"))
    return done.stdout, done.stderr


def in_memory(content: bytes) -> int:
    descriptor = os.memfd_create("talosctl")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(content)
    return descriptor


def read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return file.read()
    except OSError as error:
        raise Failure(f"open {path}: {str(error.strerror).lower()}") from None

"""Passes a secret to a program that needs a path, without writing the secret to disk."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def secret_descriptor(text: str) -> Iterator[int]:
    """Yields a descriptor from which the text can be read. Without memfd, as on macOS, it can be read only once."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("talostack")
        with open(descriptor, "wb", closefd=False) as file:
            file.write(text.encode())
    else:
        descriptor, writing = os.pipe()
        threading.Thread(target=_feed, args=(writing, text), daemon=True).start()
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _feed(descriptor: int, text: str) -> None:
    with contextlib.suppress(BrokenPipeError), open(descriptor, "wb") as pipe:
        pipe.write(text.encode())


def path_of(descriptor: int) -> str:
    return f"/dev/fd/{descriptor}"


@contextlib.contextmanager
def rereadable(text: str) -> Iterator[tuple[str, list[int]]]:
    """Yields a path that gives the text each time it is opened, and the descriptors that a child must inherit."""
    if hasattr(os, "memfd_create"):
        with secret_descriptor(text) as descriptor:
            yield path_of(descriptor), [descriptor]
        return
    with tempfile.TemporaryDirectory(prefix="talostack-") as folder:
        pipe, done = Path(folder, "pipe"), threading.Event()
        os.mkfifo(pipe, 0o600)
        server = threading.Thread(target=_serve, args=(pipe, text, done), daemon=True)
        server.start()
        try:
            yield str(pipe), []
        finally:
            done.set()
            while server.is_alive():  # It waits for a reader.
                with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)):
                    server.join(0.01)


def _serve(pipe: Path, text: str, done: threading.Event) -> None:
    """Serves each reader through a new named pipe, so that one does not read on into the next one's text."""
    following = pipe.with_suffix(".next")
    while not done.is_set():
        os.mkfifo(following, 0o600)
        descriptor = os.open(pipe, os.O_WRONLY)
        following.replace(pipe)
        threading.Thread(target=_feed, args=(descriptor, text), daemon=True).start()

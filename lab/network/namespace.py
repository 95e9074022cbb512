"""Network namespaces, held by file descriptor so that they end with the process and need no mounts."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


class Namespace:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    @classmethod
    def current(cls) -> Self:
        return cls(os.open("/proc/thread-self/ns/net", os.O_RDONLY))

    @classmethod
    def create(cls) -> Self:
        with _returning():
            _check(_libc.unshare(_CLONE_NEWNET))
            return cls.current()

    @property
    def path(self) -> str:
        """For `nsenter --net=`."""
        return f"/proc/{os.getpid()}/fd/{self.descriptor}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Moves the calling thread in. Never await inside: other tasks would run there too."""
        with _returning():
            _check(_libc.setns(self.descriptor, _CLONE_NEWNET))
            yield

    def close(self) -> None:
        os.close(self.descriptor)
        # The number will be reused, and must not lead a late caller into another namespace.
        self.descriptor = -1


@contextmanager
def _returning() -> Iterator[None]:
    home = Namespace.current()
    try:
        yield
    finally:
        _check(_libc.setns(home.descriptor, _CLONE_NEWNET))
        home.close()


def _check(result: int) -> None:
    if result != 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))

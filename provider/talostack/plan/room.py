"""The memory and the disk space that a control plane has for etcd."""

from dataclasses import dataclass

from talostack.spec.limits import GIB, MIB

# The copy may come out a little larger, and etcd's log keeps growing meanwhile.
_COPY = 1.2


@dataclass(frozen=True)
class Room:
    """In bytes. None stands for what the node did not tell."""

    memory: int | None = None
    free: int | None = None
    """On the file system that has etcd's data."""
    disk: int = 0
    """The size of that file system."""

    def why_no_copy(self, name: str, in_use: int) -> str | None:
        """Returns why the disk cannot take the copy that a defragmentation writes. A full disk would stop etcd."""
        if self.free is None or self.free >= in_use * _COPY:
            return None
        needed = size_text(int(in_use * _COPY))
        return f"{name} needs {needed} free on its disk, and has {size_text(self.free)}. Remove images or logs there."


def size_text(size: int) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{size / MIB:.0f} MiB"

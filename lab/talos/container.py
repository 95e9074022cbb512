"""What differs when Talos is a container: its mounts stand for partitions, and its config comes from a variable."""

import uuid
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from lab.hardware import Container, Hardware
from lab.talos.disk import Disk, Ephemeral, State
from lab.talos.drives import Drives
from lab.talos.rules.versions import minor

T = TypeVar("T")

_SHARED_MOUNTS = ("/var", "/etc/cni", "/run")
_contents: dict[str, Any] = {}


def container_disk(hardware: Hardware, container: Container, folder: Path) -> Disk:
    layer = folder / f"layer-{uuid.uuid4().hex[:8]}"
    state, data = (_folder_of(container, path, layer) for path in ("/system/state", "/var/lib/etcd"))
    return Disk(
        folder,
        hardware.image,
        Drives((), None, imaged=False),
        data,
        _kept_in(state, State),
        _kept_in(data, Ephemeral),
    )


def start_problem(container: Container, talos: str) -> str | None:
    if minor(talos) < 11 and container.environment.get("PLATFORM") != "container":
        return "failed to determine platform"
    if not container.privileged:
        return "error setting up the system: operation not permitted"
    if missing := [path for path in _SHARED_MOUNTS if path not in container.mounts]:
        return f"task setupSharedFilesystems failed: invalid argument ({missing[0]} is no mount point)"
    return None


def _folder_of(container: Container, path: str, layer: Path) -> Path:
    mounts = {"/": layer, **container.mounts}
    nearest = max((mount for mount in mounts if PurePosixPath(path).is_relative_to(mount)), key=len)
    return mounts[nearest].resolve() / PurePosixPath(path).relative_to(nearest)


def _kept_in(folder: Path, new: Callable[[], T]) -> T:
    """The contents stay in memory. A mark in the folder names them, so that they go when the folder goes."""
    mark = folder / "contents"
    if not mark.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        mark.write_text(uuid.uuid4().hex)
    kept: T = _contents.setdefault(mark.read_text(), new())
    return kept

"""etcd's snapshots and its data folder, through the Talos API.

A snapshot is only ever in a file without a name, which goes with the last process that holds it, even after a kill.
"""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path
from typing import IO

from talostack.clients.secret_files import path_of
from talostack.clients.talos.api import Talos
from talostack.clients.talos.talosctl import TalosError

# Seconds, for gigabytes over a slow link.
_TRANSFER = 3600
_DATABASE = "/var/lib/etcd/member/snap/db"
# Bytes. By this etcd tells whether a file ends with a checksum.
_SECTOR = 512


def save(talos: Talos, node: str, snapshot: IO[bytes]) -> None:
    """talosctl writes PATH.part and renames it, so that is a link to the open file."""
    # On macOS, talosctl shares the file's position, and does not empty it.
    snapshot.seek(0)
    snapshot.truncate()
    with tempfile.TemporaryDirectory(prefix="talostack-") as folder:
        Path(folder, "snapshot.part").symlink_to(path_of(snapshot.fileno()))
        talos.call(node, "etcd", "snapshot", f"{folder}/snapshot", timeout=_TRANSFER, lend=snapshot).checked()


def copy_database(talos: Talos, node: str, snapshot: IO[bytes]) -> None:
    """For an etcd that serves no client. A snapshot is that same file, followed by its SHA-256."""

    def copy() -> bytes:
        snapshot.seek(0)
        snapshot.truncate()
        talos.call(node, "read", _DATABASE, timeout=_TRANSFER, output=snapshot).checked()
        snapshot.seek(0, os.SEEK_END)  # It has moved, unknown to this process's buffer.
        snapshot.seek(0)
        digest = hashlib.sha256()
        while chunk := snapshot.read(1 << 20):
            digest.update(chunk)
        return digest.digest()

    # Nothing locks the file, and our own checksum would vouch for a torn copy too.
    first, second = copy(), copy()
    if first != second:
        raise TalosError("its database changed while it was copied")
    if not (size := snapshot.tell()) or size % _SECTOR:
        raise TalosError("the copy of its database is cut short")
    snapshot.write(second)
    snapshot.flush()


def bootstrap_from(talos: Talos, node: str, snapshot: IO[bytes]) -> None:
    """Only starts it. Talos answers before it has read the snapshot."""
    snapshot.seek(0)  # On macOS, talosctl shares this position.
    arguments = ("bootstrap", "--recover-from", path_of(snapshot.fileno()))
    talos.call(node, *arguments, timeout=_TRANSFER, lend=snapshot).checked()


def has_data(talos: Talos, node: str) -> bool:
    """It fails until EPHEMERAL is mounted. The service's state cannot tell: it also waits before it reads its data."""
    return "member" in talos.call(node, "list", "/var/lib/etcd").checked().split()


def is_blank(talos: Talos, node: str) -> bool:
    """Whether it holds nothing of any etcd, as before a bootstrap. It fails while that cannot be told."""
    if not talos.etcd_is_waiting(node):
        return False
    with contextlib.suppress(TalosError):
        return not has_data(talos, node)
    # The folder may come only with etcd's first start. The CRI starts once EPHEMERAL is mounted.
    is_mounted = any(each["running"] for each in talos.get(node, "service", "cri"))
    try:
        return not has_data(talos, node)
    except TalosError as error:
        if is_mounted and "no such file" in str(error):
            return True
        raise

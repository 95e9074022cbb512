"""Saves and restores etcd snapshots, and inspects etcd's data folder, through the Talos API.

A snapshot is kept only in an unnamed file, which disappears with the last process that holds it, even after a kill.
"""

import hashlib
import os
import tempfile
import threading
from pathlib import Path
from typing import IO

from talostack.clients.secret_files import path_of
from talostack.clients.talos.api import Talos
from talostack.clients.talos.talosctl import TalosError
from talostack.plan.services import CRI, ETCD, Service

# Seconds, for gigabytes over a slow link.
_TRANSFER = 3600
_DATABASE = "/var/lib/etcd/member/snap/db"
# etcd assumes that a file ends with a checksum if its size is not a multiple of this.
_SECTOR = 512
# Held while a snapshot is read. A defragmentation would block its member until that transfer has ended.
IN_PROGRESS = threading.Lock()


def save(talos: Talos, node: str, snapshot: IO[bytes]) -> None:
    """Saves a snapshot into the open file. talosctl writes to PATH.part, so that path is a link to the file."""
    # On macOS, talosctl shares the file's position, and does not empty it.
    snapshot.seek(0)
    snapshot.truncate()
    with IN_PROGRESS, tempfile.TemporaryDirectory(prefix="talostack-") as folder:
        Path(folder, "snapshot.part").symlink_to(path_of(snapshot.fileno()))
        talos.call(node, "etcd", "snapshot", f"{folder}/snapshot", timeout=_TRANSFER, lend=snapshot)


def copy_database(talos: Talos, node: str, snapshot: IO[bytes]) -> None:
    """Builds a snapshot from the database file of an etcd that serves no client: the file, then its SHA-256."""

    def copy() -> bytes:
        snapshot.seek(0)
        snapshot.truncate()
        talos.call(node, "read", _DATABASE, timeout=_TRANSFER, output=snapshot)
        snapshot.seek(0, os.SEEK_END)  # It has moved, unknown to this process's buffer.
        snapshot.seek(0)
        digest = hashlib.sha256()
        while chunk := snapshot.read(1 << 20):
            digest.update(chunk)
        return digest.digest()

    # Nothing locks the file, and our own checksum would also match a torn copy.
    first, second = copy(), copy()
    if first != second:
        raise TalosError("its database changed while it was copied")
    if not (size := snapshot.tell()) or size % _SECTOR:
        raise TalosError("the copy of its database is cut short")
    snapshot.write(second)
    snapshot.flush()


def bootstrap_from(talos: Talos, node: str, snapshot: IO[bytes]) -> None:
    """Starts a bootstrap from the snapshot. Talos replies before it has read the snapshot."""
    snapshot.seek(0)  # On macOS, talosctl shares this position.
    arguments = ("bootstrap", "--recover-from", path_of(snapshot.fileno()))
    talos.call(node, *arguments, timeout=_TRANSFER, lend=snapshot)


def has_data(talos: Talos, node: str) -> bool:
    """Returns whether etcd's data folder has a member. Fails until EPHEMERAL is mounted.

    The service's state cannot tell this, because the service also waits before it reads its data.
    """
    return "member" in talos.call(node, "list", "/var/lib/etcd").split()


def is_blank(talos: Talos, node: str) -> bool:
    """Returns whether the node has no etcd data, as before a bootstrap. Fails while that is unknown."""
    services = talos.services(node)
    if services.get(ETCD, Service()).runs:
        return False
    try:
        if has_data(talos, node):
            return False
    except TalosError as error:
        # The folder may come only with etcd's first start. The CRI runs only while EPHEMERAL is mounted.
        if not (services.get(CRI, Service()).runs and "no such file" in str(error)):
            raise
    # The folder is also empty until a partition of its own is mounted on it. Talos loads the service after that.
    if ETCD not in services:
        raise TalosError("its volumes are not all mounted yet")
    return True

"""A backup: a tar archive inside an age file, so that `age --decrypt FILE | tar x` opens it too.

Every later release reads format 1. A new field of the manifest needs a default.
"""

import dataclasses
import hashlib
import io
import json
import os
import tarfile
from dataclasses import dataclass, field
from typing import IO, Any

from talostack.backup.client import age
from talostack.backup.client.age import Unreadable

FORMAT = 1
_MANIFEST, _BUNDLE, _DECLARATION, _SNAPSHOT = "manifest.json", "secrets.yaml", "declaration.json", "etcd.snapshot"
_FOREIGN = "it is not a backup of Talostack's"
_LONGEST_TEXT = 64 << 20
_DIGEST_SIZE = hashlib.sha256().digest_size


@dataclass(frozen=True)
class Manifest:
    """No secrets. Times are in seconds since the epoch."""

    name: str
    cluster_id: str
    created: float
    """When the cluster was."""
    contract: str
    generations: dict[str, int] = field(default_factory=dict)
    """Of the bundle's CAs, by kind. One that is not named is the first."""
    taken: float = 0
    kubernetes: str = ""
    """The version that the control plane ran."""
    talos: dict[str, str] = field(default_factory=dict)
    """The version that each control plane ran."""


@dataclass(frozen=True, repr=False)
class Contents:
    """All but the snapshot."""

    manifest: Manifest
    bundle: str
    declaration: dict[str, Any]
    """The component's inputs, spelt as in cluster.yaml, with the secret ones in clear."""


def write(sealed: IO[bytes], lock: age.Lock, contents: Contents, snapshot: IO[bytes]) -> None:
    texts = {
        _MANIFEST: json.dumps({"format": FORMAT, **dataclasses.asdict(contents.manifest)}, indent=2),
        _BUNDLE: contents.bundle,
        _DECLARATION: json.dumps(contents.declaration, indent=2),
    }
    files: dict[str, IO[bytes]] = {name: io.BytesIO(text.encode()) for name, text in texts.items()}

    def archive(plain: IO[bytes]) -> None:
        with tarfile.open(fileobj=plain, mode="w|") as tar:
            for name, file in (files | {_SNAPSHOT: snapshot}).items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode, entry.mtime = file.seek(0, os.SEEK_END), 0o600, int(contents.manifest.taken)
                file.seek(0)
                tar.addfile(entry, file)

    age.encrypt(archive, sealed, lock)
    sealed.flush()


def read(sealed: IO[bytes], keys: age.Keys, snapshot: IO[bytes] | None = None) -> Contents:
    """Checks every byte, or raises Unreadable. `snapshot` gets etcd's."""
    sealed.seek(0)
    with age.decrypted(sealed, keys) as plain:
        try:
            with tarfile.open(fileobj=plain, mode="r|") as tar:
                manifest = _manifest(json.loads(_text(tar, _MANIFEST)))
                contents = Contents(manifest, _text(tar, _BUNDLE), json.loads(_text(tar, _DECLARATION)))
                _copy_snapshot(*_next(tar, _SNAPSHOT), snapshot)
        except (tarfile.TarError, ValueError, KeyError, TypeError):
            raise Unreadable(_FOREIGN) from None
    return contents


def _manifest(data: dict[str, Any]) -> Manifest:
    if data["format"] > FORMAT:
        raise Unreadable(f"it has format {data['format']}, which takes a newer Talostack")
    return Manifest(**{each.name: data[each.name] for each in dataclasses.fields(Manifest) if each.name in data})


def _next(tar: tarfile.TarFile, name: str) -> tuple[IO[bytes], int]:
    entry = tar.next()
    if not (entry and entry.name == name and entry.isfile() and (file := tar.extractfile(entry))):
        raise Unreadable(_FOREIGN)
    return file, entry.size


def _text(tar: tarfile.TarFile, name: str) -> str:
    file, size = _next(tar, name)
    if size > _LONGEST_TEXT:
        raise Unreadable(_FOREIGN)
    return file.read().decode()


def _copy_snapshot(source: IO[bytes], size: int, target: IO[bytes] | None) -> None:
    """etcd ends a snapshot with the SHA-256 of the rest, and so vouches for it all the way from its own disk."""
    digest, left = hashlib.sha256(), size - _DIGEST_SIZE
    while left > 0 and (chunk := source.read(min(left, 1 << 20))):
        left -= len(chunk)
        digest.update(chunk)
        if target:
            target.write(chunk)
    if size <= _DIGEST_SIZE or source.read() != digest.digest():
        raise Unreadable("its etcd snapshot does not match etcd's own checksum")
    if target:
        target.write(digest.digest())
        target.flush()

"""Writes and reads a backup: a tar archive in an age file, which `age --decrypt FILE

tar x` also opens.
"""

import hashlib
import io
import json
import os
import tarfile
from dataclasses import replace
from typing import IO

from talostack import codec
from talostack.backup.client import age
from talostack.backup.client.age import Unreadable
from talostack.backup.stored import BUNDLE, DECLARATION, KEYS, MANIFEST, SNAPSHOT, Contents, Keys, Manifest

_NOT_A_BACKUP = "it is not a backup of Talostack's"
_LONGEST_TEXT = 64 << 20
_DIGEST_SIZE = hashlib.sha256().digest_size


def write(encrypted: IO[bytes], encryption: age.Encryption, contents: Contents, snapshot: IO[bytes]) -> None:
    texts = {
        MANIFEST: codec.encode(contents.manifest, sort_keys=False, indent=2),
        BUNDLE: contents.bundle,
        DECLARATION: json.dumps(contents.declaration, indent=2),
    }
    files: dict[str, IO[bytes]] = {name: io.BytesIO(text.encode()) for name, text in texts.items()}
    files[SNAPSHOT] = snapshot
    if contents.keys:
        files[KEYS] = io.BytesIO(codec.encode(Keys(contents.keys), indent=2).encode())

    def pack(plain: IO[bytes]) -> None:
        with tarfile.open(fileobj=plain, mode="w|") as tar:
            for name, file in files.items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode, entry.mtime = file.seek(0, os.SEEK_END), 0o600, int(contents.manifest.taken)
                file.seek(0)
                tar.addfile(entry, file)

    age.encrypt(pack, encrypted, encryption)
    encrypted.flush()


def read(encrypted: IO[bytes], keys: age.Keys, snapshot: IO[bytes] | None = None) -> Contents:
    """Reads a backup and checks every byte, or raises Unreadable. Writes etcd's snapshot to `snapshot`."""
    encrypted.seek(0)
    with age.decrypted(encrypted, keys) as plain:
        try:
            with tarfile.open(fileobj=plain, mode="r|") as tar:
                manifest = codec.decode(Manifest, _text(tar, MANIFEST))
                contents = Contents(manifest, _text(tar, BUNDLE), json.loads(_text(tar, DECLARATION)))
                _copy_snapshot(*_open(tar, tar.next(), SNAPSHOT), snapshot)
                if (last := tar.next()) and last.name == KEYS:
                    contents = replace(contents, keys=codec.decode(Keys, _text(tar, KEYS, last)).keys)
        except codec.NewerFormat as newer:
            raise Unreadable(f"it has format {newer.number}, which takes a newer Talostack") from None
        except (tarfile.TarError, ValueError, codec.BadRecord):
            raise Unreadable(_NOT_A_BACKUP) from None
    return contents


def _open(tar: tarfile.TarFile, entry: tarfile.TarInfo | None, name: str) -> tuple[IO[bytes], int]:
    if not (entry and entry.name == name and entry.isfile() and (file := tar.extractfile(entry))):
        raise Unreadable(_NOT_A_BACKUP)
    return file, entry.size


def _text(tar: tarfile.TarFile, name: str, entry: tarfile.TarInfo | None = None) -> str:
    file, size = _open(tar, entry or tar.next(), name)
    if size > _LONGEST_TEXT:
        raise Unreadable(_NOT_A_BACKUP)
    return file.read().decode()


def _copy_snapshot(source: IO[bytes], size: int, target: IO[bytes] | None) -> None:
    """Copies the snapshot, and verifies the SHA-256 that etcd appended, which covers the whole way from its disk."""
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

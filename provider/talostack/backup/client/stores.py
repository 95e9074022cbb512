"""Where backups are kept: a folder, or an S3 bucket."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from talostack.errors import TalostackError
from talostack.spec import backup_places

# The command's backups go here unless backup.to is set. It is outside .talostack/, so that it outlives a lost state.
OWN_FOLDER = ".talostack-backups"
_IGNORE_ALL = "# Talostack keeps the cluster's backups here.\n*\n"
_DRAFT = ".talostack-partial"
# No run takes this long, so an older draft was left by a killed run.
_ABANDONED = 24 * 3600


class Store(Protocol):
    def location(self, name: str) -> str: ...

    def names(self) -> list[str]: ...

    def drafting(self, name: str) -> contextlib.AbstractContextManager[IO[bytes]]:
        """Yields an empty file, which gets that name only if the block ends without an error."""

    def reading(self, name: str) -> contextlib.AbstractContextManager[IO[bytes]]: ...

    def delete(self, name: str) -> None: ...


def at(place: str) -> Store:
    if bucket := backup_places.bucket(place):
        from talostack.backup.client import s3  # boto3 is slow to import, and every step imports this module.

        return s3.Bucket(bucket)
    return Folder(Path(os.path.expanduser(place)))  # noqa: PTH111 (Path's own raises for an unknown user)


def reading(location: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    place, name = backup_places.split(location)
    return at(place).reading(name)


@dataclass(frozen=True)
class Folder:
    path: Path

    def location(self, name: str) -> str:
        return str(self.path / name)

    def names(self) -> list[str]:
        with _explained(f"{self.path} cannot be listed"):
            return [each.name for each in self.path.iterdir()] if self.path.exists() else []

    @contextlib.contextmanager
    def drafting(self, name: str) -> Iterator[IO[bytes]]:
        with _explained(f"No backup can be written to {self.path}"):
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.path.name == OWN_FOLDER:
                (self.path / ".gitignore").write_text(_IGNORE_ALL)
            self._sweep()
            descriptor, draft = tempfile.mkstemp(_DRAFT, ".", self.path)
            try:
                with os.fdopen(descriptor, "w+b") as file:
                    yield file
                    os.fsync(file)
                Path(draft).rename(self.path / name)
            finally:
                Path(draft).unlink(missing_ok=True)
        # Some network file systems cannot sync a folder.
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, folder := os.open(self.path, os.O_RDONLY))
            os.fsync(folder)

    def _sweep(self) -> None:
        for draft in self.path.glob(f".*{_DRAFT}"):
            with contextlib.suppress(OSError):
                if draft.stat().st_mtime < time.time() - _ABANDONED:
                    draft.unlink()

    def reading(self, name: str) -> IO[bytes]:
        with _explained(f"{self.location(name)} cannot be read"):
            return (self.path / name).open("rb")

    def delete(self, name: str) -> None:
        with _explained(f"{self.location(name)} cannot be deleted"):
            (self.path / name).unlink(missing_ok=True)


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TalostackError(f"{what}: {error.strerror or error}.") from None

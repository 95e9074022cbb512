"""Reads a stack's files in Pulumi's file backend, and keeps an intact copy of the state beside them.

On a full disk, Pulumi renames a truncated file over the state. It retries for half a minute, and its next write copies
that file over the `.bak` too. It never writes in place, so a hard link to an intact state stays intact.
"""

import contextlib
import fcntl
import gzip
import json
import os
import shutil
import threading
import uuid
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import yaml
import zstandard

from talostack.errors import BadInput
from talostack.spec.documents import dig

_SCHEME = "file://"
_ENDINGS = (".json", ".json.gz", ".json.zst")
_PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml", "Pulumi.json")
# This is well within the half minute for which the `.bak` outlasts the state.
_PAUSE = 2


def pulumi_home(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("PULUMI_HOME") or Path(environment.get("HOME") or Path.home(), ".pulumi"))


def project_in(folders: Sequence[Path]) -> Any:
    """Returns the content of the first Pulumi project file in these folders."""
    files = (folder / name for folder in folders for name in _PROJECT_FILES)
    for file in filter(os.path.isfile, files):
        try:
            return yaml.safe_load(file.read_bytes())
        except yaml.YAMLError:
            raise BadInput(f"{file} is not valid YAML. `pulumi preview` shows where.") from None
    return None


def backend_url(environment: Mapping[str, str], project: Any) -> str:
    """Returns the URL of the backend that Pulumi would use."""
    url = environment.get("PULUMI_BACKEND_URL") or dig(project, "backend", "url")
    if not url:
        logins = Path(environment.get("PULUMI_CREDENTIALS_PATH") or pulumi_home(environment), "credentials.json")
        url = dig(read(logins), "current")
    return str(url or "")


def backend_folder(environment: Mapping[str, str], project: Any) -> Path | None:
    """Returns the folder of a file backend, which may be relative, or None for any other backend."""
    if not (url := backend_url(environment, project)).startswith(_SCHEME):
        return None
    return Path(unquote(url.removeprefix(_SCHEME).partition("?")[0])).expanduser()


def read(file: Path) -> Any:
    """Returns a file's JSON, or None if the file is missing or truncated."""
    try:
        data = file.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        elif data.startswith(zstandard.FRAME_HEADER):
            data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
        return json.loads(data)
    except (FileNotFoundError, ValueError, EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError):
        return None


@dataclass(frozen=True)
class Backend:
    folder: Path
    project: str

    def below(self, kind: str) -> Path:
        """Returns the project's folder for this kind of file. An old backend has no folders for projects."""
        root = self.folder / ".pulumi"
        meta = yaml.safe_load((root / "meta.yaml").read_bytes()) if (root / "meta.yaml").exists() else None
        if not dig(meta, "version"):
            return root / kind
        return root / kind / ("organization" if kind == "locks" else "") / self.project

    def stacks(self) -> list[str]:
        files = ((file, ending) for ending in _ENDINGS for file in self.below("stacks").glob(f"*{ending}"))
        return sorted({file.name.removesuffix(ending) for file, ending in files})

    def state(self, stack: str) -> "StateFile | None":
        name = stack.rpartition("/")[2]
        found = [file for ending in _ENDINGS if (file := self.below("stacks") / f"{name}{ending}").exists()]
        if not found:
            return None
        return StateFile(max(found, key=lambda file: file.stat().st_mtime), self.below("backups") / name)

    def locks(self, stack: str) -> list[Path]:
        """Returns the stack's lock files. Pulumi treats even a truncated one as a lock."""
        files = (self.below("locks") / stack.rpartition("/")[2]).glob("*")
        return sorted(file for file in files if file.is_file() and file.suffix != ".attrs")

    def is_damaged(self, stack: str) -> bool:
        return bool((state := self.state(stack)) and state.is_cut) or None in map(read, self.locks(stack))


@dataclass(frozen=True)
class StateFile:
    path: Path
    backups: Path
    """Pulumi's folder, with a copy from the end of each update."""

    def _beside(self, ending: str) -> Path:
        return self.path.with_name(self.path.name + ending)

    @property
    def copy(self) -> Path:
        return self._beside(".whole")

    @property
    def remnant(self) -> Path:
        """Returns the marker that exists from a repair until the cloud has been searched for what the state lacks."""
        return self._beside(".cut")

    @property
    def is_cut(self) -> bool:
        attributes = self._beside(".attrs")
        return read(self.path) is None or (attributes.exists() and read(attributes) is None)

    def keep(self) -> Any:
        """Saves the newest intact state as the copy, flushed to disk, and returns its content."""
        for source in (self.path, self._beside(".bak")):
            # It is read through the link, as Pulumi may replace the source at any moment.
            with contextlib.suppress(FileNotFoundError), self._draft() as draft:
                try:
                    os.link(source, draft)
                except OSError:  # Some file systems have no links.
                    shutil.copy2(source, draft)
                if (content := read(draft)) and (source == self.path or _age(draft) >= _age(self.copy)):
                    settle(draft, self.copy)
                    return content
        return read(self.copy)

    @contextlib.contextmanager
    def keeping_a_copy(self) -> Iterator[None]:
        """Keeps the copy current during the block. A provider does too, but none runs in a destroy or a refresh."""
        ended = threading.Event()
        keeper = threading.Thread(target=self.keep_until, args=(ended,), daemon=True)
        keeper.start()
        try:
            yield
        finally:
            ended.set()
            keeper.join()

    def keep_until(self, ended: threading.Event) -> None:
        seen = None
        while True:
            is_last = ended.is_set()
            # The update writes to the same disk, and reports such an error itself.
            with contextlib.suppress(OSError):
                if (now := self.path.stat().st_mtime_ns) != seen:
                    self.keep()
                    seen = now
            if is_last:
                return
            ended.wait(_PAUSE)

    def repair(self) -> bool:
        """Restores the newest intact state, or returns False if there is none. No run may be in progress."""
        with self.path.open("r+b") as cut:
            # Of two commands, the second must not undo what the first has written since its repair.
            fcntl.flock(cut, fcntl.LOCK_EX)
            if not os.path.samestat(os.fstat(cut.fileno()), self.path.stat()):
                return True
            if read(self.path) is None:
                ended = (file for file in sorted(self.backups.glob("*"), reverse=True) if dig(read(file), "checkpoint"))
                intact = [file for file in (self.copy, self._beside(".bak"), next(ended, None)) if file and read(file)]
                if not intact:
                    return False
                with self._draft() as draft:
                    shutil.copyfile(max(intact, key=_age), draft)
                    draft.chmod(self.path.stat().st_mode)
                    self.remnant.touch()
                    self._beside(".attrs").unlink(missing_ok=True)
                    settle(draft, self.path)
            else:
                self._beside(".attrs").unlink(missing_ok=True)
        return True

    @contextlib.contextmanager
    def _draft(self) -> Iterator[Path]:
        draft = self._beside(f".{uuid.uuid4().hex}.draft")
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)


def _age(file: Path) -> tuple[float, float]:
    """Returns a sort key, greater for a newer state. The time inside comes first, as copying changes a file's."""
    if not (content := read(file)):
        return 0, 0
    changed, written = file.stat().st_mtime, dig(content, "checkpoint", "latest", "manifest", "time")
    return datetime.fromisoformat(written).timestamp() if written else changed, changed


def settle(draft: Path, final: Path) -> None:
    """Renames the draft and flushes it to disk. Pulumi does not flush, so a power cut could lose its writes."""
    _flush(draft)
    draft.replace(final)
    with contextlib.suppress(OSError):  # Some file systems cannot flush a folder.
        _flush(final.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

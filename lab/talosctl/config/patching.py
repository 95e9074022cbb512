"""Merges patches into a config. The real talosctl merges the fields that it knows, all in one call."""

from collections.abc import Sequence
from typing import Any

from lab.talosctl import real
from lab.talosctl.config import documents, fields, kinds, parts
from lab.talosctl.config.documents import Identity, Json
from lab.talosctl.errors import Failure, NotSimulated

Path = list[str | Json]
"""Keys, and last perhaps the field and value that pick an item of a list."""

_DELETE = {"$patch": "delete"}


def patch(config: bytes, patches: Sequence[bytes], minor: int) -> list[Json]:
    merger = _Merger(parts.load(config, minor), minor)
    for text in patches:
        merger.add(text)
    return merger.result()


class _Merger:
    def __init__(self, config: list[parts.Parts], minor: int) -> None:
        self.minor = minor
        self.new = {each.identity: each.new for each in config}
        """The new part of every document, in the config's order."""
        self.old = [each.old for each in config if each.old is not None]
        self.old_patches: list[bytes] = []

    def add(self, text: bytes) -> None:
        if text.lstrip().startswith((b"[", b"- ")):
            if len(self.new) > 1:
                raise Failure("JSON6902 patches are not supported for multi-document machine configuration")
            self.old_patches.append(text)
            return
        if not (loaded := documents.load(text)):
            raise Failure("config not found")
        if self.minor < 14:
            parts.refuse_duplicates(loaded)
        for document in loaded:
            identity, paths = documents.identity(document), list[Path]()
            is_spent = _take_deletions(document, [], paths)
            for path in paths:
                self._delete(identity, path)
            if not is_spent and set(document) != {"version"}:
                self._merge(parts.split(document, self.minor))

    def _merge(self, right: parts.Parts) -> None:
        struct = parts.type_of(right.identity[0], self.minor)
        self.new[right.identity] = fields.merge(self.new.get(right.identity), right.new, struct)
        if right.old is not None:
            self.old_patches.append(documents.dump([right.old]))

    def _delete(self, identity: Identity, path: Path) -> None:
        kind = identity[0]
        if identity not in self.new:
            if self.minor < 14:
                raise NotSimulated(f"deleting from a {kind} that is absent, after which 1.13 writes a broken config")
            return
        struct, new = parts.type_of(kind, self.minor), self.new[identity]
        is_new_kind = kinds.new_kind(kind, self.minor) is not None
        dotted = ".".join(step if isinstance(step, str) else "[0]" for step in path)
        owner = next((key for key, _, _ in fields.members(struct) if f"{dotted}.".startswith(f"{key}.")), None)
        if not path:
            del self.new[identity]
        elif owner or is_new_kind:
            try:
                fields.delete(new, struct, [owner, *path[owner.count(".") + 1 :]] if owner else path)
            except fields.LookupFailed:
                where = f"patch delete: path '{dotted}' in document 'v1alpha1/{kind}'"
                raise Failure(f"{where}: failed to delete path '{dotted}': lookup failed") from None
        else:
            self.new[identity] = {key: value for key, value in new.items() if not key.startswith(f"{dotted}.")}
        if not is_new_kind and not owner:
            self.old_patches.append(documents.dump([_deletion(identity, path)]))

    def result(self) -> list[Json]:
        # 1.12.6 wants a document to patch, and writes its input back unread unless it has a patch.
        base = documents.dump(self.old or [{"version": "v1alpha1"}])
        patches = self.old_patches or [b"machine:\n"]
        printed = real.run("machineconfig", "patch", base, *(each for text in patches for each in ("--patch", text)))
        old = {documents.identity(document): document for document in documents.load(printed)}
        return [parts.join(parts.Parts(each, old.get(each), new), self.minor) for each, new in self.new.items()]


def _take_deletions(value: Any, path: Path, found: list[Path]) -> bool:
    """Moves the `$patch: delete` entries to `found`. Returns whether nothing of the value is left to merge."""
    if isinstance(value, dict) and value.get("$patch") == "delete":
        found.append(path)
        return True
    if isinstance(value, dict) and value:
        for key in [key for key, item in value.items() if _take_deletions(item, [*path, key], found)]:
            del value[key]
        return not value
    if isinstance(value, list) and value:
        for item in list(value):
            inner: list[Path] = []
            if _take_deletions(item, [], inner) and inner == [[]] and len(item) > 1:
                found.append([*path, next({key: each} for key, each in item.items() if key != "$patch")])
                value.remove(item)
            elif inner:
                raise Failure(f"error processing patch delete statements: cannot delete an inner key in {path}")
        return not value
    return False


def _deletion(identity: Identity, path: Path) -> Json:
    """The patch that deletes one thing."""
    value: Any = _DELETE
    for step in reversed(path):
        value = {step: value} if isinstance(step, str) else [step | value]
    kind, name = identity
    header = {"apiVersion": "v1alpha1", "kind": kind} if kind else {}
    return {**header, **({"name": name} if name else {}), **value}

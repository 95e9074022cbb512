"""What differs between two machine configs, and how to show it."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from talostack import messages
from talostack.machineconfig import redact
from talostack.machineconfig.config import MachineConfig
from talostack.spec.layouts import lookup, v1_14
from talostack.spec.layouts.layout import Group

_MAX_SHOWN = 100


class Change(NamedTuple):
    path: str
    old: str | None
    new: str | None

    def is_in(self, group: Group) -> bool:
        return lookup.is_in(self.path, group)

    def is_kubelet_setting(self, key: str) -> bool:
        return lookup.original(self.path) == f"machine.kubelet.extraConfig.{key}"


def changes(old: MachineConfig, new: MachineConfig) -> tuple[Change, ...]:
    before, after = old.flatten(), new.flatten()
    every = (Change(path, before.get(path), after.get(path)) for path in sorted(before.keys() | after.keys()))
    return tuple(change for change in (*every, _order_of_authorizers(old, new)) if change.old != change.new)


def _order_of_authorizers(old: MachineConfig, new: MachineConfig) -> Change:
    """These are the only documents whose order counts: the API server asks each in turn."""
    before, after = ([str(each.get("name")) for each in config.of_kind(v1_14.AUTHORIZER)] for config in (old, new))
    kept = [name for name in before if name in after], [name for name in after if name in before]
    return Change(v1_14.AUTHORIZER, *map(", ".join, kept))


def touches(found: Iterable[Change], *groups: Group) -> bool:
    """Returns whether any of the changes is in any of the groups."""
    return any(change.is_in(group) for change in found for group in groups)


def mark(path: str) -> str:
    """Returns a short digest of the path. It ignores list indexes, which shift as items come and go."""
    return hashlib.sha256(re.sub(r"\[\d+\]", "[]", path).encode()).hexdigest()[:6]


def secret_marks(config: MachineConfig, secrets: Collection[str]) -> list[str]:
    """Returns the marks of the paths that hold the user's secret values.

    A Node stores them, so that a later diff can hide a value that is no longer declared.
    """
    is_secret = redact.matcher(secrets)
    return sorted({mark(path) for path, value in config.flatten().items() if is_secret(value)})


def describe(found: Iterable[Change], hidden: Collection[str] | None) -> list[str]:
    """Returns a line for each change. `hidden` has the marks of secret values, and None hides every value."""

    def show(path: str, value: str) -> str:
        if hidden is None or mark(path) in hidden:
            return messages.REDACTED
        if "\n" in value or len(value) > _MAX_SHOWN * 2:
            return f"({len(value.splitlines())} lines, {len(value)} characters)"
        seen = redact.shown(path, value)
        return seen if seen == messages.REDACTED else json.dumps(seen, ensure_ascii=False)

    lines = []
    for path, old, new in found:
        values = " -> ".join(show(path, value) for value in (old, new) if value is not None)
        lines.append(messages.one_line(f"{'+' if old is None else '-' if new is None else '~'} {path}: {values}"))
    return lines if len(lines) <= _MAX_SHOWN else [*lines[:_MAX_SHOWN], f"and {len(lines) - _MAX_SHOWN} more"]


def blocks(diffs: Mapping[str, Sequence[str]]) -> list[str]:
    """Returns each distinct diff once, with the nodes that share it. `diffs` has each node's lines."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, lines in diffs.items():
        groups.setdefault(tuple(lines), []).append(name)
    return ["\n    ".join([f"Config of {', '.join(names)}:", *lines]) for lines, names in groups.items()]

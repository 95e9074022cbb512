"""What differs between two machine configs, and how to show it."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from talostack import messages
from talostack.machineconfig import machine, redact
from talostack.machineconfig.machine import Config

_MAX_SHOWN = 100


class Change(NamedTuple):
    path: str
    old: str | None
    new: str | None


def changes(old: Config, new: Config) -> tuple[Change, ...]:
    before, after = machine.flatten(old), machine.flatten(new)
    every = (Change(path, before.get(path), after.get(path)) for path in sorted(before.keys() | after.keys()))
    return tuple(change for change in every if change.old != change.new)


def mark(path: str) -> str:
    """Stands for a path and the other items of its lists, which shift as items come and go."""
    return hashlib.sha256(re.sub(r"\[\d+\]", "[]", path).encode()).hexdigest()[:6]


def secret_marks(config: Config, secrets: Collection[str]) -> list[str]:
    """Where the user's secret values stand. A node keeps these, to hide a value that is on its way out."""
    is_secret = redact.recogniser(secrets)
    return sorted({mark(path) for path, value in machine.flatten(config).items() if is_secret(value)})


def describe(found: Iterable[Change], hidden: Collection[str] | None) -> list[str]:
    """`hidden` holds the marks of secret values. None means that they are not known, so no value shows."""

    def show(path: str, value: str) -> str:
        if hidden is None or mark(path) in hidden:
            return redact.REDACTED
        if "\n" in value or len(value) > _MAX_SHOWN * 2:
            return f"({len(value.splitlines())} lines, {len(value)} characters)"
        seen = redact.shown(path, value)
        return seen if seen == redact.REDACTED else json.dumps(seen, ensure_ascii=False)

    lines = []
    for path, old, new in found:
        values = " -> ".join(show(path, value) for value in (old, new) if value is not None)
        lines.append(messages.one_line(f"{'+' if old is None else '-' if new is None else '~'} {path}: {values}"))
    return lines if len(lines) <= _MAX_SHOWN else [*lines[:_MAX_SHOWN], f"and {len(lines) - _MAX_SHOWN} more"]


def blocks(groups: Mapping[tuple[str, ...], Sequence[str]]) -> list[str]:
    """`groups` has the nodes that share each diff."""
    return ["\n    ".join([f"Config of {', '.join(names)}:", *lines]) for lines, names in groups.items()]

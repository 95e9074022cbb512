"""Moving a state to another backend: the names of what is set aside, and which stacks may be written over."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

Resources = Sequence[Mapping[str, Any]]
# No cluster's name has an underscore, so no cluster.yaml leads to such a stack.
_ASIDE = re.compile(r"(moved-\d{8}T\d{6}Z_)(.+)")


def new_prefix(now: datetime) -> str:
    return f"moved-{now:%Y%m%dT%H%M%SZ}_"


def last_prefix(stack: str, names: Iterable[str]) -> str | None:
    """Of the last move that set the stack aside."""
    return max((found[1] for name in names if (found := _ASIDE.fullmatch(name)) and found[2] == stack), default=None)


def original(name: str) -> str:
    return found[2] if (found := _ASIDE.fullmatch(name)) else name


def family(cluster: str, names: Iterable[str], prefix: str = "") -> list[str]:
    """The cluster's stack, and then its add-ons', among those that have the prefix and without it."""
    bare = (name.removeprefix(prefix) for name in names if name.startswith(prefix))
    return sorted(name for name in bare if name.partition(".")[0] == cluster)


def fingerprint(resources: Resources) -> str:
    """It is the same in any backend, tells nothing of a secret, and changes with any resource that a run changes."""
    facts = [[each.get(key) for key in ("urn", "id", "created", "modified")] for each in resources]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def may_replace(there: Resources, ours: Resources, copied: Collection[str]) -> bool:
    """Only what is empty, the same, or an earlier copy from this folder that no run has changed."""
    return not there or fingerprint(there) in (fingerprint(ours), *copied)

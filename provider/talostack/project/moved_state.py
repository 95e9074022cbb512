"""The rules of a move to another backend: how the old stacks are renamed, and which stacks may be overwritten."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from talostack.errors import BadInput

Resources = Sequence[Mapping[str, Any]]
# A cluster's name cannot have an underscore, so no cluster.yaml leads to a stack with this prefix.
_ASIDE = re.compile(r"(moved-\d{8}T\d{6}Z_)(.+)")


def new_prefix(now: datetime) -> str:
    return f"moved-{now:%Y%m%dT%H%M%SZ}_"


def last_prefix(stack: str, names: Iterable[str]) -> str | None:
    """Returns the prefix of the last move that set the stack aside, if any did."""
    return max((found[1] for name in names if (found := _ASIDE.fullmatch(name)) and found[2] == stack), default=None)


def original(name: str) -> str:
    """Returns the stack's name without the prefix of a move."""
    return found[2] if (found := _ASIDE.fullmatch(name)) else name


def stacks_of(cluster: str, names: Iterable[str], prefix: str = "") -> list[str]:
    """Returns the cluster's stack and then its add-ons', among the names with that prefix. The prefix is removed."""
    bare = (name.removeprefix(prefix) for name in names if name.startswith(prefix))
    return sorted(name for name in bare if name.partition(".")[0] == cluster)


def fingerprint(resources: Resources) -> str:
    """Returns a digest that is the same in any backend, reveals no secret, and changes when a run changes anything."""
    facts = [[each.get(key) for key in ("urn", "id", "created", "modified")] for each in resources]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def may_replace(there: Resources, ours: Resources, copied: Collection[str]) -> bool:
    """Whether the target's stack is empty, the same as ours, or an unchanged earlier copy from this folder."""
    return not there or fingerprint(there) in (fingerprint(ours), *copied)


def refuse_if_moved(stack: str, names: Iterable[str]) -> None:
    """Raises if a stack is missing from a backend's `names` because a move has set it aside."""
    if prefix := last_prefix(stack, names):
        raise BadInput(
            f"The state of {stack} has moved to another backend, and is set aside here as {prefix}{stack}. Nothing was "
            "changed. Get the new state.backend from whoever moved it, as with `git pull`. If the move was "
            "interrupted, run it again. If the new backend is lost, run `talostack move-state --take-back`."
        )

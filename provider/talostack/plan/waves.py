"""Splits nodes into waves: control planes one at a time, and workers in batches that their limits allow."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

Waves = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Turn:
    """A node that is to be disrupted."""

    name: str
    control_plane: bool
    pool: str = ""
    is_early: bool = False
    """Whether it goes before a canary, as it serves nothing that a canary would protect."""


@dataclass(frozen=True)
class MaxUnavailable:
    """How many workers may be out of service at once."""

    shared: int = 1
    own: Mapping[str, int] = field(default_factory=dict)
    """The pools that are counted apart, by name. The others share one limit."""

    def group(self, pool: str) -> str:
        """Returns a key that is equal for pools that are counted together."""
        return pool if pool in self.own else ""

    def of(self, pool: str) -> int:
        return self.own.get(pool, self.shared)

    def beside(self, dead: Iterable[str]) -> "MaxUnavailable":
        """Returns what is left beside workers that stay down. `dead` has the pool of each."""
        taken = Counter(map(self.group, dead))
        own = {pool: max(1, limit - taken[pool]) for pool, limit in self.own.items()}
        return MaxUnavailable(max(1, self.shared - taken[""]), own)


def in_turn(turns: Sequence[Turn], limits: MaxUnavailable, canaries: Collection[str] = (), first: str = "") -> Waves:
    """Returns the waves. Each canary has its own, before the rest of its role. The canary `first` precedes any role."""

    def batches(turns: Iterable[Turn]) -> Waves:
        groups = defaultdict[str, list[Turn]](list)
        for turn in turns:
            groups[limits.group(turn.pool)].append(turn)
        sizes = ((group, 1 if group[0].control_plane else limits.of(key)) for key, group in groups.items())
        return tuple(
            tuple(turn.name for turn in group[start : start + size])
            for group, size in sizes
            for start in range(0, len(group), size)
        )

    roles = [[turn for turn in turns if turn.control_plane is role] for role in (True, False)]
    waves: Waves = ()
    if leader := next((turn for turn in turns if turn.name == first), None):
        early = [t for t in turns if t.is_early and t.control_plane is leader.control_plane and not leader.is_early]
        waves = (*batches(early), (first,))
        roles = [[turn for turn in role if turn not in (*early, leader)] for role in roles]
    for role in roles:
        if alone := [turn for turn in role if turn.name in canaries]:
            waves += batches(turn for turn in role if turn.is_early and turn not in alone)
            waves += tuple((turn.name,) for turn in alone)
        waves += batches(turn for turn in role if not (alone and (turn.is_early or turn in alone)))
    return waves

"""What a team does wrong between two updates. No I/O: the same seed always gives the same mistakes."""

import copy
from dataclasses import dataclass, field

from chaos import edits
from chaos.desired import DesiredCluster

LOGINS = ("tight", "admin")
CUTS = ("at any line", "before a section", "before the workers")
# The quick ones weigh most, as these edits only give a mistake something to go wrong with.
_EDITS = {
    edits.scale: 8,
    edits.change_live: 8,
    edits.move_kubernetes: 1,
    edits.change_with_reboot: 1,
    edits.upgrade: 1,
    edits.rebuild: 1,
}
_OLDEST = 4


@dataclass(frozen=True)
class Mistake:
    after: DesiredCluster = field(repr=False)
    """The cluster, once the team has got over it."""

    @property
    def nodes(self):
        """Returns every node that the mistake may add to the cluster."""
        return self.after.nodes


@dataclass(frozen=True)
class OldState(Mistake):
    """A colleague runs an update in a copy that was made some changes ago."""

    kind = "old-state"
    edit: str | None
    """The original makes this change first."""
    age: int
    """How many changes the copy has missed, if there were that many."""
    pulled: bool
    """Whether it has today's declaration, or that of its own day."""
    recovers: bool


@dataclass(frozen=True)
class WrongLogin(Mistake):
    """Someone runs an edit with another project's login, and then takes the edit back."""

    kind = "wrong-login"
    edited: DesiredCluster = field(repr=False)
    edit: str
    login: str
    refresh: str | None
    """Either "with the update", or "alone", which only plain Pulumi offers."""


@dataclass(frozen=True)
class CutFile(Mistake):
    """The declaration is truncated, and then restored."""

    kind = "cut-file"
    aim: str
    where: float
    """From 0 to 1, among the lines that it aims at."""
    seconds: int | None
    """How long it lasts under `watch`. Otherwise it lasts for one update."""


@dataclass(frozen=True)
class TwoCopies(Mistake):
    """The original runs the edit that leads to `after`, while a fresh copy runs its own."""

    kind = "two-copies"
    other: DesiredCluster = field(repr=False)
    edits: tuple[str, str]
    head_start: float
    """The original's, in seconds. If it is negative, the copy has it."""

    @property
    def nodes(self):
        return [*self.after.nodes, *self.other.nodes]


KINDS = (OldState, WrongLogin, CutFile, TwoCopies)


def drawn(rng, desired, *, command, has_changed=False):
    """Yields mistakes forever. The kinds take turns, so that a short campaign has each equally often."""
    makers = {OldState: _old_state, WrongLogin: _wrong_login, CutFile: _cut_file, TwoCopies: _two_copies}
    kinds = [kind for kind in KINDS if not (desired.metal and kind is WrongLogin)]
    while True:
        for kind in rng.sample(kinds, len(kinds)):
            yield (mistake := makers[kind](rng, desired, command, has_changed))
            desired, has_changed = mistake.after, has_changed or mistake.after != desired


def _old_state(rng, desired, command, has_changed):
    after, edit = _edited(rng, desired) if not has_changed or rng.random() < 0.3 else (desired, None)
    return OldState(after, edit, rng.randint(1, _OLDEST), rng.random() < 0.6, rng.random() < 0.4)


def _wrong_login(rng, desired, command, has_changed):
    refresh = rng.choice((None, "with the update") if command else (None, "with the update", "alone"))
    return WrongLogin(desired, *_edited(rng, desired), rng.choice(LOGINS), refresh)


def _cut_file(rng, desired, command, has_changed):
    seconds = rng.randint(2, 4) if command and rng.random() < 0.6 else None
    return CutFile(desired, rng.choice(CUTS), round(rng.random(), 2), seconds)


def _two_copies(rng, desired, command, has_changed):
    after, edit = _edited(rng, desired)
    # If the copy wins, its edit is taken back, and these two can be.
    other, its = (after, edit) if rng.random() < 0.5 else _edited(rng, desired, (edits.scale, edits.change_live))
    return TwoCopies(after, other, (edit, its), rng.choice((0, 0, 0, 0.5, -0.5, 2, -2)))


def _edited(rng, before, among=tuple(_EDITS)):
    (edit,) = rng.choices(among, [_EDITS[each] for each in among])
    desired = copy.deepcopy(before)
    # A lone control plane can be neither rebuilt nor rebooted without an outage.
    made = edit(desired, rng.choice(desired.pools) if edit is edits.change_live else desired.workers, rng)
    return desired, str(made)

"""What a team does wrong between two updates. No I/O: the same dice always give the same mistakes."""

import copy
from dataclasses import dataclass, field

from chaos import edits
from chaos.wanted import Wanted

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
    after: Wanted = field(repr=False)
    """The cluster, once the team has got over it."""

    @property
    def nodes(self):
        """All that it may bring into the cluster."""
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
    edited: Wanted = field(repr=False)
    edit: str
    login: str
    refresh: str | None
    """Either "with the update", or "alone", which only plain Pulumi offers."""


@dataclass(frozen=True)
class CutFile(Mistake):
    """The declaration loses its end, and is put back."""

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
    other: Wanted = field(repr=False)
    edits: tuple[str, str]
    head_start: float
    """The original's, in seconds. If it is negative, the copy has it."""

    @property
    def nodes(self):
        return [*self.after.nodes, *self.other.nodes]


KINDS = (OldState, WrongLogin, CutFile, TwoCopies)


def drawn(dice, wanted, *, command, has_changed=False):
    """Without end. The kinds take turns, so that a short campaign has each equally often."""
    makers = {OldState: _old_state, WrongLogin: _wrong_login, CutFile: _cut_file, TwoCopies: _two_copies}
    kinds = [kind for kind in KINDS if not (wanted.metal and kind is WrongLogin)]
    while True:
        for kind in dice.sample(kinds, len(kinds)):
            yield (mistake := makers[kind](dice, wanted, command, has_changed))
            wanted, has_changed = mistake.after, has_changed or mistake.after != wanted


def _old_state(dice, wanted, command, has_changed):
    after, edit = _edited(dice, wanted) if not has_changed or dice.random() < 0.3 else (wanted, None)
    return OldState(after, edit, dice.randint(1, _OLDEST), dice.random() < 0.6, dice.random() < 0.4)


def _wrong_login(dice, wanted, command, has_changed):
    refresh = dice.choice((None, "with the update") if command else (None, "with the update", "alone"))
    return WrongLogin(wanted, *_edited(dice, wanted), dice.choice(LOGINS), refresh)


def _cut_file(dice, wanted, command, has_changed):
    seconds = dice.randint(2, 4) if command and dice.random() < 0.6 else None
    return CutFile(wanted, dice.choice(CUTS), round(dice.random(), 2), seconds)


def _two_copies(dice, wanted, command, has_changed):
    after, edit = _edited(dice, wanted)
    # If the copy wins, its edit is taken back, and these two can be.
    other, its = (after, edit) if dice.random() < 0.5 else _edited(dice, wanted, (edits.scale, edits.change_live))
    return TwoCopies(after, other, (edit, its), dice.choice((0, 0, 0, 0.5, -0.5, 2, -2)))


def _edited(dice, before, among=tuple(_EDITS)):
    (edit,) = dice.choices(among, [_EDITS[each] for each in among])
    wanted = copy.deepcopy(before)
    # A lone control plane can be neither rebuilt nor rebooted without an outage.
    made = edit(wanted, dice.choice(wanted.pools) if edit is edits.change_live else wanted.workers, dice)
    return wanted, str(made)

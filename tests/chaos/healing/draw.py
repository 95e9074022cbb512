"""What a seed plays. Each case has its own random numbers, so it is the same whichever others are chosen."""

import random
from dataclasses import dataclass

from chaos.healing.cluster import CONTROL_PLANES, WORKERS

# The moments at which watch may be killed in each case: an event in the journal, or a text in its output.
_NOTICED, _PLANNED = "repair: due", "Plan for"
MOMENTS = {
    "hung-worker": (_NOTICED, "hard-reboot its server", "power", "up"),
    "dead-worker": ("power", "stop its server", "out-of-service", _PLANNED, "delete", "boot", "up"),
    "deleted-worker": (_NOTICED, _PLANNED, "boot", "up"),
    "deleted-control-plane": (_NOTICED, _PLANNED, "etcd-leave", "boot", "up"),
    "half-partitioned": ("fault", _NOTICED, "cleared"),
    "cut-off": ("fault", "cleared", "power"),
    "stopped-by-hand": ("fault", _NOTICED, "cleared"),
    "full-etcd": ("fault", "defragment-start", "defragment-end", "disarm"),
    "surge": (_PLANNED, "boot", "up", "cordon", "upgrade", "uncordon", "delete"),
}
CASES = tuple(MOMENTS)
CUTS = (("nodes",), ("nodes", "cloud"), ("talos",), ("cloud",))
_LONGEST_DELAY = 3


@dataclass(frozen=True)
class Kill:
    moment: str
    delay: float
    """Seconds after that moment."""
    alone: bool
    """Whether Pulumi and the steps live on, as after an out-of-memory kill. Otherwise all die, as in a container."""

    def __str__(self):
        return f"{'watch' if self.alone else 'watch and its children'} {self.delay} s after '{self.moment}'"


@dataclass(frozen=True)
class Case:
    kind: str
    worker: str
    control_plane: str
    cuts: tuple[str, ...]
    kills: tuple[Kill, ...]


def cases(seed, kinds=CASES, kills=1):
    order = random.Random(f"healing {seed}").sample(CASES, len(CASES))
    return [_case(seed, kind, kills) for kind in order if kind in kinds]


def _case(seed, kind, kills):
    rng = random.Random(f"healing {seed} {kind}")
    control_plane, cuts = rng.choice(CONTROL_PLANES), CUTS[(seed - 1) % len(CUTS)]
    moments = rng.sample(MOMENTS[kind], min(kills, len(MOMENTS[kind])))
    drawn = tuple(Kill(each, round(rng.random() ** 2 * _LONGEST_DELAY, 1), rng.random() < 0.5) for each in moments)
    # They take turns, because watch gives up on a node that dies for the fourth time in an hour.
    worker = WORKERS[(seed + CASES.index(kind)) % len(WORKERS)]
    return Case(kind, worker, control_plane, cuts, drawn)

"""The rounds of a seed. No I/O: the same seed always gives the same edits and faults."""

import copy
import itertools
import random
from dataclasses import dataclass, replace

from chaos import edits, mistakes
from chaos.desired import CONTROL_PLANE, RELEASES, DesiredCluster, Pool, is_control_plane
from chaos.edits import Edit
from chaos.mistakes import Mistake

REFUSALS = ("answers-409", "answers-429", "answers-503")
_PASSING = {"partition": 4, "node-dies": 4, "etcd-leader-lost": 3}
_FINAL = {"cli-killed": 3, "step-killed": 3, "disk-full": 2, "ctrl-c": 1}
# How long a fault lasts: from a second to longer than any step waits under faults.
_SECONDS = (1, 1, 2, 2, 4, 4, 8, 15, 45)


@dataclass(frozen=True)
class Size:
    runs: int = 3
    """In each round, after its targeted fault."""
    strikes: int = 5
    """On nodes in each run, give or take two."""
    mistakes: int = 2
    """After each round."""


USUAL = Size()


@dataclass(frozen=True)
class Strike:
    kind: str
    target: str = ""
    """A node or a service. Without one, a fault of a node strikes the one that is being worked on."""
    after: int = 0
    """How many signs of progress it lets pass, since the strike before."""
    seconds: float = 0
    """How long it lasts, unless the `up` ends first."""


@dataclass(frozen=True)
class Run:
    """One `up` under faults."""

    strikes: tuple[Strike, ...]
    since: str | None = None
    """The strikes begin once the round has brought this journal event."""
    trap: Strike | None = None
    """Laid before the `up` starts."""
    refusals: tuple[Strike, ...] = ()
    """Each waits for its service's next request, once the `up` has begun to make changes."""
    repeats_bootstrap: bool = False
    """The bootstrap's step runs again, as it would if the state had lost it."""


@dataclass(frozen=True)
class Round:
    before: DesiredCluster | None
    desired: DesiredCluster
    edits: tuple[Edit, ...]
    runs: tuple[Run, ...]
    targeted_fault: str | None = None
    """The first runs aim at the moment at which these edits are most dangerous. This says how."""
    mistakes: tuple[Mistake, ...] = ()
    """They are made once the cluster matches its declaration."""


def rounds(seed, size=USUAL):
    """Yields a seed's rounds. The first creates the cluster: on metal if the seed is odd, otherwise on OpenStack.

    The seed's thousands choose the Talos minor.
    """
    rng, desired = random.Random(seed), DesiredCluster(metal=seed % 2 == 1)
    for pool in desired.pools:
        pool.talos = RELEASES[seed // 1000 % len(RELEASES)][0]
    round_ = _round(rng, None, desired, [edits.create(desired)], size)
    while True:
        drawn = mistakes.drawn(rng, round_.desired, command=False, has_changed=bool(round_.before))
        made = tuple(itertools.islice(drawn, size.mistakes))
        yield replace(round_, mistakes=made)
        round_ = change(rng, made[-1].after if made else round_.desired, size)


def only_mistakes(seed):
    """Returns a small cluster, whether the `talostack` command drives it (for odd seeds), and its mistakes."""
    desired, command = DesiredCluster(metal=False, control_plane=Pool(CONTROL_PLANE, [1])), seed % 2 == 1
    return desired, command, mistakes.drawn(random.Random(seed), desired, command=command)


def change(rng, before, size):
    """A round that edits a cluster."""
    desired = copy.deepcopy(before)
    chosen = rng.sample(edits.possible(desired), 2)
    # If both edits change the set of nodes, one could name a node that the other adds.
    if {edits.rebuild, edits.retire, edits.scale} >= set(chosen) or rng.random() < 0.3:
        chosen.pop()
    return _round(rng, before, desired, [edit(desired, rng.choice(desired.pools), rng) for edit in chosen], size)


def _round(rng, before, desired, made, size):
    runs = size.runs
    targeted_faults = _targeted_faults(rng, before, desired, made)
    targeted_fault = rng.choice(sorted(targeted_faults)) if targeted_faults and rng.random() < 0.8 else None
    moments = [None, *made[0].events]
    uses_cloud = not desired.metal and any(edit.builds or edit.kind == "shrink" for edit in made)
    drawn = []
    for left, moment in zip(range(runs, 0, -1), sorted(rng.choices(range(len(moments)), k=runs)), strict=True):
        passing = _passing(rng, desired, size.strikes + rng.randint(-2, 2))
        strikes = [*passing, Strike(_one_of(rng, _FINAL), after=rng.randint(0, 2))]
        if left == 1 and before and rng.random() < 0.25:
            strikes.insert(0, _lasting_death(rng, before, desired))
        refusals = _refusals(rng) if uses_cloud and rng.random() < 0.7 else ()
        repeats = bool(before) and rng.random() < 0.1
        drawn.append(Run(tuple(strikes), moments[moment], refusals=refusals, repeats_bootstrap=repeats))
    return Round(before, desired, tuple(made), (*targeted_faults.get(targeted_fault, ()), *drawn), targeted_fault)


def _one_of(rng, weighted):
    return rng.choices(list(weighted), weighted.values())[0]


def _passing(rng, desired, count):
    kinds, targets = (_one_of(rng, _PASSING) for _ in range(count)), ["", "", "", *desired.nodes]
    return tuple(Strike(kind, rng.choice(targets), rng.randint(0, 2), rng.choice(_SECONDS)) for kind in kinds)


def _refusals(rng):
    services = ("nova", "nova", "neutron", "neutron")
    return tuple(Strike(rng.choice(REFUSALS), service, seconds=rng.choice((0.2, 1, 4))) for service in services)


def _lasting_death(rng, before, desired):
    """Returns a fault that kills a node for good.

    It picks no control plane while etcd's members change, because that could lose quorum, which only a restore repairs.
    """
    steady = before.control_plane.numbers == desired.control_plane.numbers and before.generations == desired.generations
    nodes = [node for node in desired.nodes if node in before.nodes and (steady or not is_control_plane(node))]
    return Strike("node-dies-for-good", rng.choice(nodes))


def _targeted_faults(rng, before, desired, made):
    def trap(kind, target=""):
        return {kind: [Run((), trap=Strike(kind, target))]}

    found, (first, *_, last) = {}, (before or desired).control_plane.nodes
    for edit in made:
        if workers := [node for node in edit.drains if node in before.workers.nodes]:
            found |= trap("drain-blocked", rng.choice(workers))
        if edit.kind == "upgrade":
            found |= trap("rolled-back")
        if edit.kind == "move-kubernetes":
            found |= trap("kubelet-image-blocked", rng.choice([node for node in desired.nodes if node in before.nodes]))
        if edit.kind in ("upgrade", "move-kubernetes"):
            found |= trap("images-slow")
        if edit.drains and "down" in edit.events and edit.kind != "resize":
            found |= trap("reboots-slowly", rng.choice(edit.drains))
        if edit.drains:
            found["etcd-full"] = [Run((Strike("etcd-full", after=rng.randint(0, 2)),), "cordon")]
        if edit.builds and not desired.metal:
            found |= trap("server-in-error")
        if "etcd-leave" in edit.events:
            found |= trap("etcd-leave-fails", edit.subject)
        if {first, last} <= set(edit.drains):
            # Its Node stays Ready for half a minute, so only etcd can tell that the first must wait.
            found["another control plane is down"] = [Run((Strike(rng.choice(("node-dies", "partition")), last),))]
        if (edit.kind, edit.subject) == ("rebuild", first):
            # Elections keep the blank node out of etcd, so that Talos would let it start another.
            wiped, configured = ("reset", "apply") if desired.metal else ("delete", "boot")
            elections = Run((Strike("etcd-leader-lost"),) * 4, configured, repeats_bootstrap=True)
            found["the first control plane is blank"] = [Run((Strike("cli-killed"),), wiped), elections]
    return found

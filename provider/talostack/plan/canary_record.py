"""What the cluster remembers of its canaries, so that no kill and no later run forgets a soak."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from talostack.plan.stored import CANARIES, read_annotation


class Stage(enum.StrEnum):
    CHOSEN = "chosen"
    """It is about to take its change, or has just taken it."""
    SOAKING = "soaking"
    FAILED = "failed"


@dataclass(frozen=True)
class Canary:
    node: str
    step: str
    """The upgrade step that it tries, such as `Talos v1.11.6`. Empty for the work of the node's own step."""
    goal: str
    """A digest of what was declared for it."""
    stage: Stage = Stage.CHOSEN
    soaked: float = 0
    """The seconds for which a run has watched it stay healthy."""
    boot: str = ""
    ready_since: float = 0
    """These two change if it reboots or stops being Ready, even while no run looks."""
    failure: str = ""


@dataclass(frozen=True)
class Passed:
    node: str
    change: str
    """A digest of all that its soak has tried."""


@dataclass(frozen=True)
class Canaries:
    pending: Canary | None = None
    """The one that has not passed. There is never a second, because all other nodes wait for it."""
    passed: dict[str, Passed] = field(default_factory=dict)
    """The last of each pool."""


def key(owner: str) -> str:
    """Returns the annotation of a cluster, or of the WorkerPool with this id."""
    return f"{CANARIES}-{owner}" if owner else CANARIES


def decode(annotations: Mapping[str, str], owner: str = "") -> Canaries:
    text = annotations.get(key(owner))
    return read_annotation(Canaries, key(owner), text, "namespace kube-system") if text else Canaries()

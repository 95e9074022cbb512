"""A canary is the node of a pool that takes a change first. This has the rules and the soaks that steps are given."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from talostack.machineconfig.labels import POOL
from talostack.plan import safety
from talostack.plan.canary_record import Canary, Passed, Stage
from talostack.plan.node_plan import DesiredNode
from talostack.plan.observed import KubeNode, ObservedCluster
from talostack.plan.version_plan import UpgradeStep
from talostack.plan.waves import Turn
from talostack.spec.digest import short_digest
from talostack.spec.problems import Path, format_path

if TYPE_CHECKING:  # Steps import this module, and the model would double their start-up time.
    from talostack.spec.cluster import ClusterSpec
    from talostack.spec.nodes import Node


@dataclass(frozen=True, repr=False)
class Rules:
    """A pool's `rollout.canary`."""

    seconds: int
    checks: list[tuple[str, str]] = field(default_factory=list)
    """Where each is declared, and its script."""
    others: str = ""
    """A digest of the pool's inputs that can disrupt another node without a change to the canary's config."""


@dataclass(frozen=True, repr=False)
class Soak:
    node: str
    pool: str
    step: str
    goal: str
    """See Canary for these two."""
    rules: Rules
    goes_first: bool = False
    """Whether an earlier run chose it. It then precedes even the control planes."""

    @property
    def passed(self) -> Passed:
        return Passed(self.node, short_digest(f"{self.step}/{self.goal}/{self.rules.others}"))


@dataclass(frozen=True)
class CanaryPlan:
    resumed: Soak | None = None
    """The soak of an earlier run's canary. It comes before any disruption."""
    soaks: tuple[Soak, ...] = ()
    first: str = ""
    """An earlier run's canary that takes a change again, before any other node."""
    forgets: str = ""
    """An earlier run's canary that needs no soak any more."""

    @property
    def proceeds(self) -> bool:
        return bool(self.resumed or self.forgets)


def rules_of(spec: "ClusterSpec", nodes: Sequence["Node"]) -> dict[Path, Rules]:
    """Returns the rules of the pools that have a canary."""
    found = {}
    for path, pool in spec.pools_by_path().items():
        if not (rollout := spec.rollout_of(pool)).soak:
            continue
        shared = len(spec.rollout.canary.checks) if spec.rollout.canary else 0
        places: list[Path] = [("rollout", "canary", "checks", index) for index in range(shared)]
        places += [(*path, "rollout", "canary", "checks", index) for index in range(len(rollout.canary_checks))]
        checks = [(format_path(place), check) for place, check in zip(places, rollout.canary_checks, strict=False)]
        single = {"generation", "config_patches", "config"}
        overrides = {
            n.name: n.override.model_dump(include=single, exclude_defaults=True) for n in nodes if n.pool is pool
        }
        others = [pool.zones, sorted(pool.data_volumes), {name: each for name, each in overrides.items() if each}]
        found[path] = Rules(rollout.soak, checks, short_digest(json.dumps(others, sort_keys=True, default=str)))
    return found


def step_name(step: UpgradeStep | None, node: str) -> str | None:
    """Returns what the step gives the node, or None if it leaves it out. No step stands for the node's own."""
    if step is None or step.kubernetes:
        return f"kubelet {step.kubernetes}" if step else ""
    return f"Talos {step.talos[node]}" if node in step.talos else None


def in_step(soaks: Sequence[Soak], step: UpgradeStep | None) -> list[Soak]:
    return [soak for soak in soaks if soak.step == step_name(step, soak.node)]


def turn(name: str, control_plane: bool, nodes: Mapping[str, KubeNode], pool: str = "") -> Turn:
    """A Node counts in the pool that its label names, as that is all that a step knows of the other nodes."""
    if (node := nodes.get(name)) is None:
        return Turn(name, control_plane, pool, is_early=True)
    serves = safety.serving(node, bool(node.ready) or safety.expects_ready(nodes.values(), has_cni=False))
    return Turn(name, control_plane, node.labels.get(POOL, pool), is_early=bool(node.maintenance) or not serves)


def turn_of(node: DesiredNode, live: ObservedCluster) -> Turn:
    found = turn(node.name, node.control_plane, live.nodes, pool_of(node))
    return replace(found, is_early=found.is_early or node.spare)


def pool_of(node: DesiredNode) -> str:
    return node.labels.get(POOL, "")


def why_waiting(canary: Canary) -> str:
    return f"the canary {canary.node} has {'failed' if canary.stage is Stage.FAILED else 'not passed yet'}"


def why_unhealthy(canary: Canary, boot: str, ready_since: float) -> str | None:
    """Compares a node that serves now with how it was when its soak began."""
    if boot != canary.boot:
        return "it has rebooted"
    return "it was not Ready for a while" if ready_since != canary.ready_since else None

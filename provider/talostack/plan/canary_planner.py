"""Decides which node of a pool takes a change first, and what waits until it has soaked.

A run rolls the nodes once for each upgrade step, and once for their own steps. Each of these rolls has its canaries.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from talostack import codec
from talostack.plan import holds
from talostack.plan.actions import Simple
from talostack.plan.canaries import CanaryPlan, Rules, Soak, step_name, turn_of, why_waiting
from talostack.plan.canary_record import Canary, Passed, Stage
from talostack.plan.node_plan import DesiredNode, NodePlan, plan_node, running_talos
from talostack.plan.observed import ObservedCluster
from talostack.plan.version_plan import UpgradeStep, VersionPlan, find_path
from talostack.plan.waves import MaxUnavailable, Turn, in_turn
from talostack.spec.digest import short_digest
from talostack.spec.problems import Invalid, Path, format_path

_SENDS = {Simple.APPLY_CONFIG, Simple.STAGE_CONFIG}


@dataclass(frozen=True, repr=False)
class CanaryPlanner:
    rules: Mapping[Path, Rules]
    nodes: Mapping[str, DesiredNode]
    kubernetes: str
    live: ObservedCluster

    @property
    def pending(self) -> Canary | None:
        """The canary that has not passed, unless it has left the declaration or its pool has no canaries any more."""
        canary = self.live.canaries.pending
        return canary if canary and self._may_be_canary(canary.node) else None

    def why_others_wait(self, upgrade: VersionPlan, plans: Mapping[str, NodePlan]) -> str | None:
        """Returns why this run may disrupt no node but the pending canary, or None."""
        if not (canary := self.pending):
            return None
        if self.nodes[canary.node].hold:
            return f"{why_waiting(canary)}, and has a hold in nodeOverrides"
        # The other nodes' upgrade steps would come before the canary's own step, which has the correction.
        is_overtaken = self._is_edited(canary) and upgrade.before and plans[canary.node].disrupts
        return f"the canary {canary.node} takes the edit first" if is_overtaken else None

    def alone(
        self, upgrade: VersionPlan, plans: Mapping[str, NodePlan], apply_mode: str, reason: str
    ) -> tuple[VersionPlan, dict[str, NodePlan]]:
        """Returns the plans in which only the pending canary moves, as far as today's Kubernetes allows."""
        assert self.pending
        canary, kubernetes = self.nodes[self.pending.node], upgrade.running
        path, talos_waits = list[UpgradeStep](), None
        if not canary.hold and (running := running_talos(canary, self.live)):
            try:
                path = find_path({canary.name: running}, {canary.name: canary.software.version}, kubernetes, kubernetes)
            except Invalid:
                talos_waits = "it needs a newer Kubernetes, which waits for its soak"
        # New and dead nodes have nothing to lose.
        serving = (p.name for p in plans.values() if not ((p.joins and not p.serves) or (p.unreachable and p.rebuilds)))
        limited = {name: plan_node(self.nodes[name], self.live, apply_mode, reason, None) for name in serving}
        limited[canary.name] = plan_node(canary, self.live, apply_mode, None, talos_waits)
        kubernetes_waits = reason if upgrade.kubernetes_steps else upgrade.kubernetes_waits
        return VersionPlan(kubernetes, tuple(path[:-1]), (), kubernetes_waits, reason), {**plans, **limited}

    def untouched(self, plans: Mapping[str, NodePlan]) -> dict[str, NodePlan]:
        """Keeps back the configs that a hold allows, where they are part of a change that the canary is trying."""

        def kept_back(plan: NodePlan) -> NodePlan:
            if not (canary and plan.name != canary.node and _waits(plan) and _SENDS.intersection(plan.actions)):
                return plan
            return replace(plan, actions=(), deferred=(*plan.deferred, *plan.actions), reconfigures=False)

        canary = self.pending
        return {name: kept_back(plan) for name, plan in plans.items()}

    def plan(
        self, upgrade: VersionPlan, plans: Mapping[str, NodePlan], disruptive: Sequence[str], held: str | None
    ) -> CanaryPlan:
        """`disruptive` are the nodes whose own steps disrupt them while they serve, in order."""
        canary, recorded = self.pending, self.live.canaries.pending
        if not (self.rules or recorded) or (held and not holds.is_window(held)):
            return CanaryPlan()
        every = ((step, self._due(step, plans, disruptive)) for step in (*upgrade.before, None, *upgrade.after))
        rolls = [(step, due) for step, due in every if due]
        more = bool(upgrade.kubernetes_waits) or any(map(_waits, plans.values()))
        if not canary:
            soaks = self._soaks(rolls, None, "", more=more)
            return CanaryPlan(soaks=soaks, forgets=recorded.node if recorded else "")
        # Nobody knows what a silent node has yet to take.
        more = more or any(each.unreachable and not each.actions for each in plans.values() if each.name != canary.node)
        if not (rolls or more):
            return CanaryPlan(forgets=canary.node)
        is_due = rolls and canary.node in rolls[0][1]
        if is_due and (self._is_edited(canary) or canary.step == step_name(rolls[0][0], canary.node)):
            soaks = self._soaks(rolls, None, canary.node, more=more)
            return CanaryPlan(None, soaks, canary.node, "" if soaks else canary.node)
        # A soak disrupts nothing, so it needs no window, as long as the canary has what it is to try.
        if self.nodes[canary.node].hold or (held and (canary.stage is Stage.CHOSEN or self._is_edited(canary))):
            return CanaryPlan()
        resumed = self._soak(canary.node, canary.step)
        return CanaryPlan(resumed, self._soaks(rolls, resumed, "", more=more))

    def _soaks(
        self, rolls: Sequence[tuple[UpgradeStep | None, list[str]]], resumed: Soak | None, first: str, *, more: bool
    ) -> tuple[Soak, ...]:
        """`more` tells that work is left for a later run. Without any, nothing follows the last node."""
        passed = self.live.canaries.passed | ({resumed.pool: resumed.passed} if resumed else {})
        soaks: list[Soak] = []
        for index, (step, due) in enumerate(rolls):
            turns = [turn_of(self.nodes[name], self.live) for name in due]
            # After the first roll, every node that a roll reaches is in service.
            turns = [replace(each, is_early=False) for each in turns] if index else turns
            leader = "" if index else first
            chosen = list(self._choose(step, turns, passed, leader))
            passed |= {soak.pool: soak.passed for soak in chosen}
            if index == len(rolls) - 1 and not more:
                (last,) = in_turn(turns, MaxUnavailable(), [soak.node for soak in chosen], leader)[-1]
                chosen = [soak for soak in chosen if soak.node != last]
            soaks += chosen
        return tuple(soaks)

    def _choose(
        self, step: UpgradeStep | None, turns: Sequence[Turn], passed: Mapping[str, Passed], first: str
    ) -> Iterator[Soak]:
        for path in self.rules:
            pool = [each for each in turns if self.nodes[each.name].pool == path]
            names, before = [each.name for each in pool], passed.get(format_path(path))
            if first in names:
                yield replace(self._soak(first, step_name(step, first) or ""), goes_first=True)
            elif name := next((each.name for each in pool if not each.is_early), None):
                soak = self._soak(name, step_name(step, name) or "")
                stands = before and self._may_be_canary(before.node) and before.node not in names
                if not (before and stands and self._soak(before.node, soak.step).passed == before):
                    yield soak

    def _due(self, step: UpgradeStep | None, plans: Mapping[str, NodePlan], disruptive: Sequence[str]) -> list[str]:
        if step is None:
            names = [name for name in disruptive if not plans[name].joins]
        elif version := step.kubernetes:
            live = self.live
            present = (name for name in plans if name in live.nodes and (name in live.machines or plans[name].actions))
            names = [name for name in present if {live.kubelet_version(name), live.nodes[name].kubelet} != {version}]
        else:
            names = [name for name in plans if name in step.talos]
        return [name for name in names if not (self.nodes[name].spare or self.nodes[name].hold)]

    def _may_be_canary(self, name: str) -> bool:
        return name in self.nodes and self.nodes[name].pool in self.rules

    def _soak(self, name: str, step: str) -> Soak:
        pool = self.nodes[name].pool
        return Soak(name, format_path(pool), step, self._goal(name), self.rules[pool])

    def _goal(self, name: str) -> str:
        """Returns a digest of what is declared for the node, which is empty if this preview does not know that."""
        node = self.nodes[name]
        if node.config is None:
            return ""
        parts = {"talos": node.software.version, "installer": node.software.installer, "kubelet": self.kubernetes}
        return short_digest(codec.encode(parts | {"machine": node.machine_spec, "config": node.config.digest()}))

    def _is_edited(self, canary: Canary) -> bool:
        return self._goal(canary.node) not in ("", canary.goal)


def _waits(plan: NodePlan) -> bool:
    """Returns whether a later run is to disrupt the node."""
    return bool(set(plan.deferred) - {Simple.TAKE_STAGED_CONFIG})

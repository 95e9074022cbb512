"""The maintenance task by which `talostack watch` repairs dead nodes."""

from collections.abc import Iterator
from dataclasses import dataclass

from talostack.codec import BadRecord
from talostack.nodes import events
from talostack.plan import repairs
from talostack.plan.findings import Finding, Kind
from talostack.plan.observation import Observation
from talostack.project import leasing
from talostack.project.folder import Project
from talostack.project.watched import Watched
from talostack.repair.commands.repairer import Repairer
from talostack.repair.rules import guards, ladder, turns
from talostack.repair.rules.ladder import Case, Step, Verb
from talostack.spec.cluster import ClusterSpec

# Seconds between two questions to the cloud about nodes that are only reported. They may stay dead for weeks.
_SLOW_PACE = 60


def findings(seen: Observation, spec: ClusterSpec) -> Iterator[Finding]:
    try:
        yield from guards.findings(seen, spec, repairs.decode(seen.annotations))
    except BadRecord as error:
        yield Finding(Kind.REPAIR_STOPPED, "", f"No node is repaired. {error}")


@dataclass
class Repairs:
    """Its memory only saves work and repeated messages. All that a repair needs is in the cluster."""

    _last_run: float = 0
    _stopped: str = ""

    def due(self, seen: Observation, spec: ClusterSpec) -> str | None:
        if guards.why_blind(seen, spec) or seen.etcd.alarms:
            return None
        try:
            records = repairs.decode(seen.annotations)
        except BadRecord:
            return None
        if names := [*turns.outdated(seen, spec), *turns.wrongly_tainted(seen)]:
            return f"the repair of {names[0]} has ended"
        if (stopped := _why_stopped(seen, spec)) != self._stopped:
            return stopped or "repairs may go on"
        is_slow = spec.repair and abs(seen.time - self._last_run) < min(_SLOW_PACE, spec.repair.seconds)
        reported = {name for name, record in records.items() if is_slow and (record.waits or record.failed)}
        return next(
            (f"{each.name} is dead" for each in turns.candidates(seen, spec) if each.name not in reported), None
        )

    def run(self, project: Project, watched: Watched, seen: Observation) -> bool:
        repairer = Repairer(watched, project.log)
        if not self._first_look(repairer, seen):
            return False
        with leasing.held(project, watched.deployed):
            seen = watched.look(seen)
            if not (chosen := _choose(repairer, seen, has_lease=True)):
                return False
            return repairer.advance(seen, *chosen).verb is Verb.REBUILD

    def during_round(self, project: Project, watched: Watched, seen: Observation) -> None:
        """Reboots under the round's lease, as the round may be waiting for that node. The rest follows the round."""
        repairer, stages = Repairer(watched, project.log), repairs.decode(seen.annotations).values()
        if any(each.stage in (repairs.FENCING, repairs.TO_REBUILD) and not each.failed for each in stages):
            return
        chosen = self._first_look(repairer, seen) if repairer.holds_lease() else None
        if chosen and chosen[1].verb not in (Verb.STOP, Verb.REBUILD):
            chosen = _choose(repairer, watched.look(seen), has_lease=True)
            if chosen and chosen[1].verb not in (Verb.STOP, Verb.REBUILD):
                repairer.take(*chosen)

    def _first_look(self, repairer: Repairer, seen: Observation) -> tuple[Case, Step] | None:
        """Does what needs no lease, and returns the step that seems to be next."""
        self._last_run = seen.time
        repairer.tidy_up(seen)
        before, self._stopped = self._stopped, _why_stopped(seen, repairer.watched.spec)
        if self._stopped not in ("", before):
            repairer.log(message := f"No node is repaired, as {self._stopped}.")
            events.record(repairer.session, "RepairStopped", message, warning=True)
        return _choose(repairer, seen)


def _why_stopped(seen: Observation, spec: ClusterSpec) -> str:
    has_dead = spec.repair and guards.dead(seen, spec, spec.repair, repairs.decode(seen.annotations))
    return (spec.repair and has_dead and turns.why_stopped(seen, spec, spec.repair)) or ""


def _choose(repairer: Repairer, seen: Observation, *, has_lease: bool = False) -> tuple[Case, Step] | None:
    """Records why each dead node waits, and returns the one step to take under the lease."""
    names = [node.name for node in turns.candidates(seen, repairer.watched.spec)]
    decided = {name: repairer.decide(seen, name, last_check=has_lease) for name in names}
    # Another run may be half-way through that stage, or know the node's server better than this state does.
    left = [name for name, each in decided.items() if not has_lease and ladder.changes_stage(*each)]
    for case, step in decided.values():
        if not (step.verb.acts or case.node.name in left):
            repairer.take(case, step)
    name = turns.whose_turn({name: step for name, (_, step) in decided.items()}) or next(iter(left), None)
    return decided[name] if name else None

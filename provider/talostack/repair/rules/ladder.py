"""Decides the next step in the repair of one dead node, from its record and from what is true now.

One try goes from the mildest step to the harshest: restart the kubelet and then reboot, while Talos answers;
hard-reboot once it is silent; then stop, taint and rebuild. The record is written before each step, and the source's
list of orders shows whether that step was taken. So a repair goes on from wherever it was cut off.
"""

import enum
from dataclasses import dataclass, replace

from talostack.plan import rebuilds
from talostack.plan.findings import span
from talostack.plan.observation import ObservedNode
from talostack.plan.power import MachineState, Power
from talostack.plan.repairs import FENCING, REBOOTED, RESTARTED, TO_REBUILD, TOLD_TO_REBOOT, RepairRecord

MOST_TRIES = 3
# Seconds. A node that has been Ready for so long starts with no tries.
FORGOTTEN_AFTER = 3600
# Seconds between the record of a stop and the stop itself, with some room for two clocks.
_SENT_WITHIN = 30
_LONGEST_PAUSE = 3600


class Verb(enum.Enum):
    WAIT = enum.auto()
    """The repair is under way, so other nodes wait too."""
    BACK_OFF = enum.auto()
    REPORT = enum.auto()
    GIVE_UP = enum.auto()
    RESTART_KUBELET = enum.auto()
    REBOOT = enum.auto()
    HARD_REBOOT = enum.auto()
    STOP = enum.auto()
    REBUILD = enum.auto()
    """Record that the server is to be replaced, and start an update."""

    @property
    def acts(self) -> bool:
        return self not in (Verb.WAIT, Verb.BACK_OFF, Verb.REPORT, Verb.GIVE_UP)


@dataclass(frozen=True)
class Case:
    node: ObservedNode
    server: str
    """The id of its present machine."""
    machine: MachineState
    record: RepairRecord | None
    now: float
    after: int
    patience: int
    """The seconds that a machine gets to boot, or to stop."""
    rebuilds: bool = False
    by_hand: bool = False
    why_not_reboot: str = ""
    why_not_rebuild: str = ""
    shares_volumes: bool = False
    """Whether it has volumes that a new server or another node would mount."""


@dataclass(frozen=True)
class Step:
    verb: Verb
    why: str
    record: RepairRecord
    """What the record is to be, before anything is done."""
    repeats: bool = False
    """Whether it was announced before."""


def next_step(case: Case) -> Step:
    record = _current(case)
    if record.stage == TO_REBUILD:
        return _await_rebuild(case, record)
    if record.stage == FENCING:
        return _finish_fencing(case, record)
    power, kube = case.machine.power, case.node.kube
    if power is Power.GONE or (power is Power.DELETED and case.rebuilds):
        # Nothing is left to lose of a server that is gone, and the update has its own checks.
        if power is Power.DELETED and (reason := _why_no_rebuild(case)):
            return _report(record, f"{case.machine.fact}, and {reason}")
        return _too_early(case, record) or _new_try(case, record, Verb.REBUILD, TO_REBUILD)
    if not (case.by_hand or _has_joined(case)):
        return _report(record, "it has not joined the cluster, which is for an update to finish")
    if _is_left_alone(case, record):
        return _report(record, f"{case.machine.fact}. {case.machine.fix}")
    if record.stage and _was_sent(case, record) and not _is_overdue(case, record):
        return Step(Verb.WAIT, "it has time to come back", record)
    if step := _too_early(case, record):
        return step
    if case.node.answers and kube and kube.maintenance:
        return _report(record, "an update took it out of service, and its Talos answers")
    return _through_talos(case, record) if case.node.answers else _through_source(case, record)


def is_fenced(case: Case, record: RepairRecord) -> bool:
    """Whether its pods and volumes may go to other nodes at once. A deleted server may still run on a lost host."""
    return record.condemns(case.server) and case.machine.power is Power.OFF


def changes_stage(case: Case, step: Step) -> bool:
    old, new = case.record, step.record
    return old is not None and (new.stage, new.server) != (old.stage, old.server)


def after_outage(case: Case, problem: str) -> Step:
    """Returns the step for a source that could not be asked, or that refused an order."""
    return _report(replace(case.record or RepairRecord(case.server), outage=int(case.now)), problem)


def when_healthy(record: RepairRecord, node: ObservedNode, now: float, patience: int) -> RepairRecord | None:
    """Returns what remains of the record of a node that is Ready."""
    # Kubernetes has not yet noticed our stop, which must not come to look like somebody else's.
    if record.stage == FENCING and now - record.at < patience:
        return record
    if node.kube and now - max(node.kube.ready_changed, record.at) >= FORGOTTEN_AFTER:
        return None
    return _at_rest(record) if record.tries or record.rebuilds else None


def _at_rest(record: RepairRecord) -> RepairRecord:
    return replace(record, stage="", why="", waits="", failed="", mark="", sent=False, rounds=0)


def _current(case: Case) -> RepairRecord:
    """Returns the record without what is no longer true."""
    record, kube = case.record or RepairRecord(case.server), case.node.kube
    if (
        kube
        and case.now - (case.node.down_for or 0) - max(record.at, record.outage, record.rebuilt_at) >= FORGOTTEN_AFTER
    ):
        return RepairRecord(case.server)
    record = replace(record, waits="")
    if record.server != case.server:
        is_unfinished = record.stage == TO_REBUILD and not (_has_joined(case) or case.by_hand)
        return record if is_unfinished else replace(_at_rest(record), server=case.server)
    # A reboot that brought it back is no reason to rebuild it, although nobody saw it Ready.
    came_back = record.stage == REBOOTED and kube and record.at < kube.ready_changed and _is_overdue(case, record)
    return _at_rest(record) if came_back or _is_overtaken(case, record) else record


def _is_overtaken(case: Case, record: RepairRecord) -> bool:
    """Whether somebody else has stopped, started or locked the machine since we began to fence it."""
    power, later = case.machine.power, case.machine.orders_after(record.mark)
    if record.stage not in (FENCING, TO_REBUILD) or power in (Power.GONE, Power.DELETED):
        return False
    if len(later) > 1 or power is Power.SET_ASIDE:
        return True
    if record.stage == TO_REBUILD:
        return power is Power.ON or bool(case.node.answers)
    if not later:
        return not record.sent and (power not in (Power.ON, Power.FAILED) or bool(case.node.answers))
    [order] = later
    is_ours = record.sent or (order.is_own_user and abs(order.time - record.at) <= _SENT_WITHIN)
    return not (order.stops and is_ours)


def _has_joined(case: Case) -> bool:
    """Whether a step has seen this machine serve. Somebody may have deleted its Node since."""
    kube = case.node.kube
    return kube.record is not None and kube.record.server == case.server if kube else case.node.server == case.server


def _is_left_alone(case: Case, record: RepairRecord) -> bool:
    power, orders = case.machine.power, case.machine.orders
    if power is Power.REBOOTING:
        return record.stage != REBOOTED or len(case.machine.orders_after(record.mark)) > 1
    if power is Power.FAILED:
        return bool(orders and orders[-1].stops)
    return not (power is Power.ON or (power is Power.UNKNOWN and case.node.answers))


def _is_overdue(case: Case, record: RepairRecord) -> bool:
    return case.now - record.at >= case.patience


def _too_early(case: Case, record: RepairRecord) -> Step | None:
    if case.by_hand:
        return None
    if (case.node.down_for or 0) < case.after or case.node.in_maintenance:
        return Step(Verb.BACK_OFF, "it does not count as dead yet", record)
    if case.now - record.outage < case.after:
        # A cloud that refuses every order still answers questions, and must not seem well in between.
        waits = case.record.waits if case.record else ""
        return Step(Verb.BACK_OFF, "the cloud has only just failed", replace(record, waits=waits))
    # Kubernetes's clock runs on while a server that somebody has just started boots.
    if case.now - case.machine.changed < min(case.patience, case.node.down_for or 0):
        return Step(Verb.BACK_OFF, "its machine has only just been started or moved", record)
    return None


def _was_sent(case: Case, record: RepairRecord) -> bool:
    by_source = record.stage in (REBOOTED, FENCING)
    return not by_source or record.sent or any(each.is_own_user for each in case.machine.orders_after(record.mark))


def _through_talos(case: Case, record: RepairRecord) -> Step:
    if case.node.stage != "running":
        return _report(record, f"its Talos is {case.node.stage}. `talosctl dmesg` tells more")
    if record.stage != RESTARTED:
        return _new_try(case, record, Verb.RESTART_KUBELET, RESTARTED)
    if case.why_not_reboot:
        return _report(record, case.why_not_reboot)
    return _begin(case, record, Verb.REBOOT, TOLD_TO_REBOOT, "a restart of its kubelet did not help")


def _through_source(case: Case, record: RepairRecord) -> Step:
    was_rebooted = record.stage == REBOOTED and _was_sent(case, record)
    reason = _why_no_rebuild(case) if was_rebooted and case.rebuilds else ""
    if was_rebooted and case.rebuilds and not reason:
        if case.machine.power is Power.REBOOTING:
            return _without_fence(case, record)
        why = "a hard reboot did not bring it back"
        return _begin(case, replace(record, why=why), Verb.STOP, FENCING, why)
    if case.why_not_reboot:
        return _report(record, case.why_not_reboot)
    if record.stage in (RESTARTED, TOLD_TO_REBOOT) or (record.stage == REBOOTED and not was_rebooted):
        step = _begin(case, record, Verb.HARD_REBOOT, REBOOTED, _symptoms(case))
        return replace(step, repeats=record.stage == REBOOTED)
    step = _new_try(case, record, Verb.HARD_REBOOT, REBOOTED)
    if reason and step.verb is Verb.BACK_OFF:
        return _report(record, f"a hard reboot did not help, and {reason}")
    return _give_up(record, f"{step.why}, and {reason}") if reason and step.verb is Verb.GIVE_UP else step


def _why_no_rebuild(case: Case) -> str:
    # Otherwise a change that ruins nodes would go on to cost each of them its disks.
    if case.node.kube and case.node.kube.maintenance and not case.by_hand:
        return "it is not rebuilt, because the update that took it out of service may be the cause"
    return case.why_not_rebuild and f"it cannot be rebuilt, because {case.why_not_rebuild}"


def _finish_fencing(case: Case, record: RepairRecord) -> Step:
    if case.machine.power in (Power.OFF, Power.GONE, Power.DELETED):
        return _condemn(case, record, f"{record.why}, and its server is off now")
    if not _was_sent(case, record):
        if not case.rebuilds or _why_no_rebuild(case) or _too_early(case, record):
            return next_step(replace(case, record=_at_rest(record)))
        return replace(_begin(case, record, Verb.STOP, FENCING, record.why), repeats=True)
    if not _is_overdue(case, record):
        return Step(Verb.WAIT, "its server is stopping", replace(record, sent=True))
    if case.machine.power is Power.ON:  # The stop has failed.
        return next_step(replace(case, record=_at_rest(record)))
    return _without_fence(case, record)


def _without_fence(case: Case, record: RepairRecord) -> Step:
    """For a server that cannot be stopped, as when its host is down. It may still run where nobody can reach it."""
    if case.shares_volumes:
        return _give_up(record, f"{case.machine.fact}, so it may still write to its volumes. Make sure that it is off")
    return _condemn(case, record, f"{case.machine.fact}. It is not known to be off, so its Node gets no taint")


def _condemn(case: Case, record: RepairRecord, why: str) -> Step:
    return Step(Verb.REBUILD, why, replace(record, stage=TO_REBUILD, at=int(case.now), failed="", rounds=1))


def _await_rebuild(case: Case, record: RepairRecord) -> Step:
    """Between two rounds, a rebuild that has not ended has failed or was cut off.

    The rounds never end, as the old server is off, and a cloud may lack capacity for hours.
    """
    undone = "the update has not rebuilt it" if record.server == case.server else "its new server has not joined"
    # The second round starts at once, as the first may never have begun.
    pause = min(case.after * (2 ** min(max(record.rounds - 1, 0), 20) - 1), max(case.after, _LONGEST_PAUSE))
    is_held_back = record.rebuilds > 1 and rebuilds.why_not_yet(record, case.after, case.now)
    if case.now - record.at >= pause and not is_held_back:
        return Step(Verb.REBUILD, undone, replace(record, at=int(case.now), rounds=record.rounds + 1), repeats=True)
    why = f"{undone}. The log of the last round says why"
    return _give_up(record, record.failed or why) if record.rounds >= MOST_TRIES else _report(record, why)


def _new_try(case: Case, record: RepairRecord, verb: Verb, stage: str) -> Step:
    if record.tries >= (1 if case.by_hand else MOST_TRIES):
        tried = f"{record.tries} tries" if record.tries > 1 else "one try"
        return _give_up(record, f"it is still dead after {tried}" if record.stage else f"it died again after {tried}")
    if record.tries and (left := record.at + case.after * 2**record.tries - case.now) > 0:
        return Step(Verb.BACK_OFF, f"the next try is in {span(left)}", record)
    why = _symptoms(case)
    step = _begin(case, replace(record, tries=record.tries + 1, why=why), verb, stage, why)
    return replace(step, record=replace(step.record, rounds=1)) if verb is Verb.REBUILD else step


def _begin(case: Case, record: RepairRecord, verb: Verb, stage: str, why: str) -> Step:
    begun = replace(record, stage=stage, at=int(case.now), failed="", mark=case.machine.mark, sent=False)
    return Step(verb, why, replace(begun, tries=max(record.tries, 1)))


def _report(record: RepairRecord, why: str) -> Step:
    return Step(Verb.REPORT, why, replace(record, waits=why))


def _give_up(record: RepairRecord, why: str) -> Step:
    return Step(Verb.GIVE_UP, why, replace(record, failed=why))


def _symptoms(case: Case) -> str:
    node = case.node
    down = f"it has not been Ready for {span(node.down_for or 0)}" if node.kube else "it has no Node"
    if node.answers:
        return f"{down}, although its Talos answers"
    return f"{down}, its Talos is silent, and {case.machine.fact}"

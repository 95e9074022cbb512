"""`talostack repair NODE`: one try at a node's repair, now."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from talostack.errors import BadInput, TalostackError
from talostack.plan import repairs
from talostack.plan.findings import span
from talostack.plan.observation import Observation
from talostack.plan.power import Power
from talostack.plan.repairs import RepairRecord
from talostack.plan.stored import REPAIRS
from talostack.project import leasing
from talostack.project.folder import Project
from talostack.project.reporter import Reporter
from talostack.project.watched import Watched
from talostack.repair.commands.repairer import WORDS, Repairer
from talostack.repair.rules import guards, ladder, turns
from talostack.repair.rules.ladder import Case, Step, Verb
from talostack.spec.problems import suggest
from talostack.spec.repair import Repair

# Seconds. Kubernetes takes up to 50 to miss a kubelet.
_TO_NOTICE, _POLL_INTERVAL = 90, 3
_LOSS = "which loses all on its disks but its dataVolumes. That update also makes any other declared change"


def repair(project: Project, reporter: Reporter, name: str, update: Callable[[], object], *, dry_run: bool) -> None:
    """Takes the steps that watch would, without its delays and its limits. `update` runs the cluster's update."""
    repairer, seen = _open(project, reporter, name)
    watched = repairer.watched
    seen = _once_noticed(watched, reporter, seen, name)
    if guards.is_healthy(seen.nodes[name]):
        if not dry_run:
            repairer.tidy_up(seen)
        reporter.write(f"{name} is Ready, so there is nothing to repair.")
        return
    _require_allowed(watched, seen, name)
    if reason := guards.why_too_many(seen, watched.spec.repair or Repair()):
        project.log(f"warning: watch would repair nothing, as {reason}.")
    lines = list(_plan(repairer, seen, name))
    reporter.write("\n  ".join([f"Plan for {name}:", *lines]))
    if dry_run:
        return
    reporter.confirm(lines)
    with leasing.held(project, watched.deployed):
        _require_allowed(watched, seen := watched.look(seen), name)
        if record := repairs.decode(seen.annotations).get(name):
            repairer.write(name, record, _anew(record))
        seen = _follow(repairer, _with_new_record(seen, name), name)
    if not guards.is_healthy(seen.nodes[name]):
        update()
        repairer = replace(repairer, watched=Watched.of(project, project.deployed()))
        if not guards.is_healthy((seen := repairer.watched.look()).nodes[name]):
            raise TalostackError(f"The update has not brought {name} back. `talostack plan` shows what is left.")
    repairer.tidy_up(seen)


def clear(project: Project, reporter: Reporter, name: str, *, dry_run: bool) -> None:
    """Forgets the node's tries and failure, and calls off its rebuild."""
    repairer, seen = _open(project, reporter, name)
    record, is_tainted = repairs.decode(seen.annotations).get(name), turns.has_taint(seen.nodes[name].kube)
    if not (record or is_tainted):
        reporter.write(f"{name} has no repair to clear.")
        return
    is_condemned = record and record.stage in (repairs.FENCING, repairs.TO_REBUILD)
    calls_off = ", and call off its rebuild. A server that was stopped stays off" if is_condemned else ""
    reporter.write(line := f"{name}: forget its repair{calls_off}")
    if not dry_run:
        reporter.confirm([line])
        with leasing.held(project, repairer.watched.deployed):
            repairer.write(name, record, None)
            if is_tainted:
                repairer.lift_taint(name)
        repairer.announce(name, "RepairCleared", "its repair is forgotten, as a person asked for that")


def _open(project: Project, reporter: Reporter, name: str) -> tuple[Repairer, Observation]:
    watched = Watched.of(project, project.deployed())
    if watched.deployed.is_adoption_locked:
        raise BadInput("adoption.locked: it forbids any change to a node. Set it to false, and run an update.")
    with reporter.waiting("Looking at the cluster"):
        seen = watched.look()
    if name not in seen.nodes:
        raise BadInput(f"No node is named '{name}'. {suggest(name, seen.nodes)}")
    if reason := guards.why_blind(seen, watched.spec):
        fix = "`talostack doctor` names the broken link. If the control planes hang, reboot their machines yourself"
        raise TalostackError(f"Nothing was done, as {reason}. {fix}.")
    return Repairer(watched, reporter.write, by_hand=True), seen


def _once_noticed(watched: Watched, reporter: Reporter, seen: Observation, name: str) -> Observation:
    deadline = time.monotonic() + _TO_NOTICE
    while guards.is_healthy(seen.nodes[name]) and seen.nodes[name].answers is False:
        if time.monotonic() > deadline:
            raise TalostackError(f"{name} is Ready, and only its Talos API is silent. Nothing was done to it.")
        with reporter.waiting(f"{name} is silent: waiting for Kubernetes to miss it too"):
            time.sleep(_POLL_INTERVAL)
            seen = watched.look(seen)
    return seen


def _require_allowed(watched: Watched, seen: Observation, name: str) -> None:
    node, spec, records = seen.nodes[name], watched.spec, repairs.decode(seen.annotations)
    down = (each for each in records if each != name and each in seen.nodes and not guards.is_healthy(seen.nodes[each]))
    busy = [each for each in down if records[each].stage and seen.time - records[each].at < turns.patience(spec)]
    reason = guards.why_blind(seen, spec) or guards.why_not_ours(node, spec) or guards.why_held(seen, spec)
    if not reason and node.held:
        reason = "its nodeOverrides entry has hold"
    if not reason and guards.dead_gateway(seen, spec) not in (None, name):
        reason = f"no Talos API can be reached while {guards.dead_gateway(seen, spec)} is dead"
    if not reason and busy:
        reason = f"the repair of {busy[0]} is under way, and repairs go one at a time"
    if reason:
        raise TalostackError(f"{name} is not repaired, as {reason}.")


def _anew(record: RepairRecord) -> RepairRecord:
    return replace(record, tries=0, waits="", failed="", outage=0, rounds=0, rebuilds=0)


def _with_new_record(seen: Observation, name: str) -> Observation:
    records = {key: _anew(each) if key == name else each for key, each in repairs.decode(seen.annotations).items()}
    return replace(seen, annotations={**seen.annotations, REPAIRS: repairs.encode(records) or ""})


def _plan(repairer: Repairer, seen: Observation, name: str) -> Iterator[str]:
    """Yields the first step, and those that follow if it does not help."""
    case, step = repairer.decide(_with_new_record(seen, name), name)
    if step.verb is Verb.GIVE_UP and ladder.next_step(replace(case, shares_volumes=False)).verb is Verb.REBUILD:
        repairer.accepts_unfenced = True
        yield f"{name}: rebuild it, {_LOSS}"
        yield f"{name}: risk its volumes, as {case.machine.fact}, and may still write to them"
        return
    _raise_if_stuck(name, step)
    if step.verb is Verb.WAIT:
        yield f"{name}: wait for the repair that is under way"
    else:
        loss = f", {_LOSS}" if step.verb in (Verb.STOP, Verb.REBUILD) else ""
        yield f"{name}: {WORDS[step.verb][1]}, as {step.why}{loss}"
    yield from _later_steps(repairer, seen, case, step)


def _later_steps(repairer: Repairer, seen: Observation, case: Case, step: Step) -> Iterator[str]:
    name, stage, then = case.node.name, step.record.stage, f"if it is not Ready {span(case.patience)} later"
    if stage == repairs.RESTARTED:
        yield f"{name}: {then}, {WORDS[Verb.REBOOT][1]}"
    if case.machine.power is Power.UNKNOWN or step.verb in (Verb.STOP, Verb.REBUILD):
        return
    if stage in (repairs.RESTARTED, repairs.TOLD_TO_REBOOT):
        yield f"{name}: if its Talos falls silent, {WORDS[Verb.HARD_REBOOT][1]}"
    if case.rebuilds and (reason := repairer.with_cost_of_rebuild(seen, case).why_not_rebuild):
        repairer.session.log(f"warning: {name} cannot be rebuilt, because {reason}.")
    elif case.rebuilds:
        yield f"{name}: if it is still silent {span(case.patience)} after a hard reboot, rebuild it, {_LOSS}"


def _follow(repairer: Repairer, seen: Observation, name: str) -> Observation:
    """Takes steps until the node is Ready, or is to be rebuilt."""
    watched, last_sight = repairer.watched, time.monotonic()
    while not guards.is_healthy(seen.nodes[name]):
        if not (blind := guards.why_blind(seen, watched.spec)):
            step = repairer.advance(seen, *repairer.decide(seen, name, last_check=True))
            _raise_if_stuck(name, step)
            if step.verb is Verb.REBUILD:
                break
            last_sight = time.monotonic()
        elif time.monotonic() - last_sight > turns.patience(watched.spec):
            raise TalostackError(f"The repair of {name} cannot go on, as {blind}.")
        time.sleep(_POLL_INTERVAL)
        seen = watched.look(seen)
    return seen


def _raise_if_stuck(name: str, step: Step) -> None:
    if step.verb in (Verb.REPORT, Verb.GIVE_UP):
        raise TalostackError(f"{name} is not repaired, as {step.why}.")

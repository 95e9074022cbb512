"""Defragments etcd, and cures a full one: as a task of `talostack watch`, and as `talostack defrag`."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from talostack.backup.commands import backup
from talostack.errors import TalostackError
from talostack.nodes import defragment, rescue
from talostack.plan import defragmenting, etcd, holds, wording
from talostack.plan.etcd import EtcdMember
from talostack.plan.full_etcd import Rules
from talostack.plan.observation import Observation
from talostack.plan.rescue import Rescue
from talostack.project import leasing
from talostack.project.folder import Project
from talostack.project.reporter import Reporter
from talostack.project.watched import Watched
from talostack.spec.cluster import ClusterSpec

# Seconds between two members, in which the clients of the first catch up.
PAUSE = 30
_FORCE = "To go on nonetheless, give --force."


def due(seen: Observation, spec: ClusterSpec) -> str | None:
    if seen.etcd.alarms == (etcd.NO_SPACE,):
        return None if _why_stopped(seen, spec) else "etcd is full"
    names = ", ".join(each.name for each in _wasteful(seen, spec))
    return f"much of etcd's file is unused on {names}" if names else None


def run(project: Project, watched: Watched, seen: Observation) -> bool:
    """Returns whether a round is needed, as it is when the last ones could not write."""
    with leasing.held(project, watched.deployed) as require_lease:
        seen = watched.look(seen)
        if not due(seen, watched.spec):
            return False
        if seen.etcd.is_full:
            plan = _plan_cure(watched, seen)
            _cure(project, watched, plan, lambda: _require_not_stopped(watched.spec, plan, require_lease))
            return True
        why = "much of its file was unused"
        for name in _in_turn(project, watched, lambda: _wasteful(watched.look(), watched.spec), require_lease, why):
            if any(each.name == name for each in _wasteful(watched.look(), watched.spec)):
                raise TalostackError(f"etcd on {name} is no smaller after its defragmentation.")
    return False


def by_hand(project: Project, reporter: Reporter, *, force: bool, dry_run: bool) -> None:
    """Defragments every member, or cures a full etcd. It waits for no window."""
    watched = Watched.of(project, project.deployed())
    if watched.deployed.is_adoption_locked:
        raise TalostackError("adoption.locked is set, so no node is changed.")

    def members() -> list[EtcdMember]:
        seen = watched.look()
        if reason := defragmenting.why_not(seen.etcd):
            raise TalostackError(etcd.advice(seen.etcd) or f"No member is defragmented while {reason}.")
        if not force and (reason := _why_stopped(seen, watched.spec) or _unknown_brake(seen)):
            raise TalostackError(f"No member is defragmented while {reason}. {_FORCE}")
        return defragmenting.in_order(seen.etcd, () if force else _held(watched.spec))

    with contextlib.nullcontext(lambda: None) if dry_run else leasing.held(project, watched.deployed) as require_lease:
        if (seen := watched.look()).etcd.is_full:
            plan = _plan_cure(watched, seen, force=force)
            if dry_run:
                reporter.write("\n".join([plan.cause, *wording.of_rescue(plan)]))
                return
            if plan.configs:
                reporter.confirm([f"reboot {name} without a drain, to raise etcd's quota" for name in plan.configs])
            _cure(project, watched, plan, require_lease)
            reporter.write("etcd takes writes again.")
            return
        chosen = [each.name for each in members()]
        for name in (each.name for each in seen.etcd.members if each.name not in chosen):
            reporter.write(f"{name}: left alone, as it has a hold")
        done = chosen if dry_run else _in_turn(project, watched, members, require_lease, "`talostack defrag` asked")
        for name in done:
            reporter.write(f"{name}: {'would be ' if dry_run else ''}defragmented")


def _held(spec: ClusterSpec) -> list[str]:
    return [name for name, each in spec.node_overrides.items() if each.hold]


def _require_not_stopped(spec: ClusterSpec, plan: Rescue, require_lease: Callable[[], None]) -> None:
    """Raises for a pause or a hold that has come into the files since the plan. A full etcd takes no new brake."""
    require_lease()
    if spec.rollout.paused or {*plan.defragments, *plan.configs} & set(_held(spec)):
        raise TalostackError("The cure of the full etcd stops here, as the files now have a pause or a hold.")


def _why_stopped(seen: Observation, spec: ClusterSpec, windows: Sequence[holds.Window] = ()) -> str | None:
    return holds.why_held(spec.rollout.paused, windows, seen.brake, datetime.fromtimestamp(seen.time, UTC))


def _unknown_brake(seen: Observation) -> str | None:
    return "Kubernetes does not tell whether the brake is on" if seen.kubernetes_problem else None


def _wasteful(seen: Observation, spec: ClusterSpec) -> list[EtcdMember]:
    """Returns the members that the schedule may defragment now."""
    is_rolling = any(each.control_plane and each.in_maintenance for each in seen.nodes.values())
    if not spec.etcd.defragment or is_rolling or _unknown_brake(seen) or defragmenting.why_not(seen.etcd):
        return []
    return [] if _why_stopped(seen, spec, holds.windows_of(spec.rollout)) else defragmenting.due(seen.etcd, _held(spec))


def _in_turn(
    project: Project,
    watched: Watched,
    choose: Callable[[], list[EtcdMember]],
    require_lease: Callable[[], None],
    why: str,
) -> list[str]:
    """Defragments one member after the other. It chooses anew before each, as the leader or the brake may change."""
    session, done = watched.session(project.log), list[str]()

    def following() -> EtcdMember | None:
        return next((each for each in choose() if each.name not in done), None)

    while member := following():
        if done:
            time.sleep(PAUSE)
            if not (member := following()):
                break
        require_lease()
        defragment.member(session, member.name, member.address).record(session, why)
        done.append(member.name)
    return done


def _plan_cure(watched: Watched, seen: Observation, *, force: bool = False) -> Rescue:
    spec, session = watched.spec, watched.session()
    rules = Rules.of(spec, braked=None if seen.kubernetes_problem else seen.brake is not None)
    rules = replace(rules, paused=False, braked=False) if force else rules
    rescue.await_members(session)
    plan = rescue.observe(session, (), rules, () if force else _held(spec))
    if not plan.frees_etcd:
        raise TalostackError(plan.cause or "etcd has changed meanwhile, or has no quorum. `talostack status` tells.")
    return plan


def _cure(project: Project, watched: Watched, plan: Rescue, before_each: Callable[[], object]) -> None:
    session = watched.session(project.log)
    for line in (plan.cause, *wording.of_rescue(plan)):
        project.log(line)
    if plan.changes_members and watched.spec.rollout.backup is not False:
        backup.before_rescue(project, watched.deployed)
    rebooted = rescue.free_etcd(session, plan, watched.spec.control_plane.source, before_each)
    rescue.wait_for_kubernetes(session, rebooted)

"""Marks a canary, and watches it through its soak. Each stage is recorded in the cluster before the next begins."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from talostack import codec
from talostack.clients.parallel import in_parallel
from talostack.errors import TalostackError
from talostack.nodes import events, giving_way, health, maintenance, pacing, restart
from talostack.nodes.session import Session
from talostack.nodes.tasks import CanaryTask, Pacing, Progress, Target
from talostack.nodes.waiting import NotYet
from talostack.plan import canaries, canary_record, canary_wording, holds, safety
from talostack.plan.canaries import Soak
from talostack.plan.canary_record import Canaries, Canary, Stage

# Seconds between two looks. A short soak still gets a few.
_PERIOD, _FEWEST_LOOKS = 15, 5


class Failed(pacing.Held):
    """The rest of the roll is held back, and the run ends with `error`."""

    def __init__(self, canary: Canary, error: str) -> None:
        super().__init__(canaries.why_waiting(canary))
        self.error = error


class _Unhealthy(Exception):
    def __init__(self, why: str, output: str = "") -> None:
        """A check's `output` is for the error alone, since anyone in the cluster may read a record or an Event."""
        super().__init__(why)
        self.why, self.output = why, output


def stopped(reason: pacing.Held, progress: Progress) -> Progress:
    return replace(progress, held=str(reason), failure=reason.error if isinstance(reason, Failed) else "")


def choose_step(session: Session, task: CanaryTask) -> None:
    """The step before a canary's own. Without a soak, it forgets the pending canary instead."""
    if task.soak:
        _choose(session, task.soak)
    else:
        _record(session, None)


def soak_step(session: Session, task: CanaryTask) -> Progress:
    assert task.soak and task.target
    try:
        _soak(session, task.soak, task.target)
    except pacing.Held as reason:
        return stopped(reason, Progress())
    return Progress()


def disrupt_in_turn(
    session: Session, rules: Pacing, targets: Sequence[Target], work: Callable[[Target], None], soaks: Sequence[Soak]
) -> None:
    """As `pacing.disrupt_in_turn`, but the canaries go first, and each has to pass before another node starts."""
    by_node = {soak.node: soak for soak in soaks}
    for wave in pacing.waves(session, targets, soaks):
        pacing.before_disrupting(session, rules, [target.name for target in wave])
        if soak := by_node.get(wave[0].name):
            _choose(session, soak)
        in_parallel(work, wave, len(wave))
        if soak:
            _soak(session, soak, wave[0])


def read(session: Session) -> Canaries:
    annotations = session.retry("the Kubernetes API", lambda: session.kubernetes.cluster_annotations())
    return canary_record.decode(annotations, session.endpoints.owner)


def _record(session: Session, pending: Canary | None, passed: Soak | None = None) -> None:
    owner = session.endpoints.owner

    def edit(annotations: dict[str, str]) -> str | None:
        earlier = canary_record.decode(annotations, owner).passed
        now = Canaries(pending, earlier | ({passed.pool: passed.passed} if passed else {}))
        return codec.encode(now) if now.pending or now.passed else None

    session.require_lease()
    session.retry(
        "the Kubernetes API", lambda: session.kubernetes.edit_cluster_annotation(canary_record.key(owner), edit)
    )


def _choose(session: Session, soak: Soak) -> None:
    _record(session, Canary(soak.node, soak.step, soak.goal))
    why = f"It takes {canary_wording.of_change(soak)} first, and the other nodes wait until it has passed its soak."
    events.record(session, "CanaryChosen", why, node=soak.node)


def _soak(session: Session, soak: Soak, target: Target) -> None:
    canary, chosen = read(session).pending, Canary(soak.node, soak.step, soak.goal)
    if not canary or Canary(canary.node, canary.step, canary.goal) != chosen:
        canary = chosen
    try:
        if canary.stage is Stage.SOAKING:
            _look(session, soak, target, canary)
        else:
            canary = _begin(session, soak, target, may_settle=canary.stage is Stage.CHOSEN)
        _watch(session, soak, target, canary)
    except _Unhealthy as found:
        _record(session, failed := replace(chosen, stage=Stage.FAILED, failure=found.why))
        why = f"It failed its soak with {canary_wording.of_change(soak)}, as {found.why}. No further node is started."
        events.record(session, "CanaryFailed", why, node=soak.node, warning=True)
        raise Failed(failed, canary_wording.of_failure(failed, found.output)) from None
    _record(session, None, passed=soak)
    why = (
        f"It stayed healthy for {canary_wording.of_seconds(soak.rules.seconds)} with {canary_wording.of_change(soak)}."
    )
    events.record(session, "CanaryPassed", f"{why} The roll goes on.", node=soak.node)


def _begin(session: Session, soak: Soak, target: Target, *, may_settle: bool) -> Canary:
    """Starts the soak at the first healthy look. After a change, the canary has until `timeouts.check` for that."""
    if (node := session.node(target.name)) and node.maintenance:  # A killed run left it cordoned.
        health.wait_until_serving(session, target)
        maintenance.uncordon(session, target)
    deadline, logged = time.monotonic() + (session.deadlines.check if may_settle else 0), ""
    while True:
        try:
            boot, ready_since = _look(session, soak, target, None)
            break
        except _Unhealthy as found:
            if time.monotonic() >= deadline:
                raise
            if found.why != logged:
                session.log(f"waiting for the canary {target.name} to be healthy: {(logged := found.why)}")
        time.sleep(min(_period(soak), max(0, deadline - time.monotonic())))
    canary = Canary(soak.node, soak.step, soak.goal, Stage.SOAKING, boot=boot, ready_since=ready_since)
    _record(session, canary)
    return canary


def _watch(session: Session, soak: Soak, target: Target, canary: Canary) -> None:
    """Counts only the time between two healthy looks of this run, so no kill and no wrong clock shortens the soak."""
    began, before, logged = time.monotonic(), canary.soaked, ""
    while (left := soak.rules.seconds - canary.soaked) > 0:
        if canary.soaked > before and giving_way.gives_way(canary.soaked - before):
            raise pacing.Held(f"the canary {soak.node} has {canary_wording.of_seconds(left)} left to soak")
        if (message := f"soaking {soak.node}: {-(-left // 60):.0f} min left") != logged:
            session.log(logged := message)
        time.sleep(min(_period(soak), left))
        soaked = before + time.monotonic() - began
        _look(session, soak, target, canary)
        _record(session, canary := replace(canary, soaked=soaked))


def _period(soak: Soak) -> float:
    return min(_PERIOD, soak.rules.seconds / _FEWEST_LOOKS)


def _look(session: Session, soak: Soak, target: Target, canary: Canary | None) -> tuple[str, float]:
    """Returns the node's boot and since when it is Ready, or raises. A soak needs no window, but heeds the brake."""
    if reason := holds.why_held(False, (), session.brake(), pacing.now()):
        raise pacing.Held(reason)
    try:
        marks = session.retry(f"the canary {target.name}", lambda: _marks(session, target))
    except TalostackError as error:
        # If no control plane answers either, the fault may be this machine's, and this raises it.
        session.ask_control_plane(session.talos.status)
        raise _Unhealthy("it does not answer", str(error)) from None
    if canary and (why := canaries.why_unhealthy(canary, *marks)):
        raise _Unhealthy(why)
    for place, command in soak.rules.checks:
        try:
            pacing.run_check(session, command, [target.name])
        except NotYet as failure:
            result, _, output = failure.state.removeprefix("it ").partition(": ")
            raise _Unhealthy(f"{place} {result}", output) from None
    return marks


def _marks(session: Session, target: Target) -> tuple[str, float]:
    if (node := session.kubernetes.node(target.name)) is None:
        raise _Unhealthy("it has no Node")
    has_cni = session.limits.has_cni
    if not (node.ready or safety.serving(node, has_cni or safety.expects_ready(session.staying_nodes(), has_cni))):
        raise _Unhealthy("it is not Ready", node.not_ready_because)
    if (stage := session.talos.status(target.address).stage) != "running":
        raise _Unhealthy(f"it is {stage}")
    if target.control_plane and not session.talos.healthy_voters([target.address]):
        raise NotYet("it does not vote in etcd")
    return restart.boot_mark(session, target), node.ready_changed

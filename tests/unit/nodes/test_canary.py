"""A canary's soak, on a clock that only its own waits move."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from talostack.clients.talos.talosctl import TalosError
from talostack.machineconfig.labels import POOL, ROLE
from talostack.nodes import canary, giving_way, pacing, tasks, waiting
from talostack.nodes.session import Session
from talostack.nodes.waiting import NotYet
from talostack.plan.canaries import Rules, Soak
from talostack.plan.canary_record import Stage
from talostack.plan.observed import KubeNode
from talostack.plan.stored import BRAKE
from talostack.spec.bundle import KeyPair
from unit.sessions import session_settings

TARGETS = [tasks.Target(name, name, control_plane=False) for name in ("w1", "w2", "w3")]
SOAK = Soak("w1", "workers.general", "", "goal", Rules(600, [("rollout.canary.checks[0]", "a script")]))
SETTLES_WITHIN = 100


class Killed(BaseException):
    pass


class Cluster:
    """It stands for Kubernetes, Talos, the user's check and the clock."""

    def __init__(self):
        self.all = {each.name: KubeNode(each.name, labels={ROLE: "worker", POOL: "general"}) for each in TARGETS}
        self.annotations, self.events, self.due = {}, [], {}
        self.now, self.boot, self.passes, self.silent = 0, "first", True, ()
        access = tasks.Access("prod", KeyPair("", ""), session_settings(SETTLES_WITHIN, control_planes=["cp"]))
        self.session = Session(access, print)

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        for moment in [each for each in self.due if each <= self.now]:
            self.due.pop(moment)(self)

    def check(self, _session, _script, names):
        assert names == ["w1"]
        if not self.passes:
            raise NotYet("it exits with 3: a line of output")

    def nodes(self):
        return self.all

    def node(self, name):
        return self.all.get(name)

    def cluster_annotations(self):
        return self.annotations

    def edit_cluster_annotation(self, key, edit):
        self.annotations[key] = edit(self.annotations)

    def status(self, address):
        if address in self.silent:
            raise TalosError("no route")
        return SimpleNamespace(stage="running")

    def boot_id(self, _address):
        return self.boot

    def change(self, **fields):
        self.all["w1"] = replace(self.all["w1"], **fields)

    def soak(self, soak=SOAK):
        return canary.soak_step(self.session, tasks.CanaryTask(self.session.access, soak, TARGETS[0]))

    @property
    def record(self):
        return canary.read(self.session)


@pytest.fixture
def cluster(monkeypatch):
    fake = Cluster()
    for name in ("kubernetes", "talos"):
        monkeypatch.setattr(Session, name, fake)
    monkeypatch.setattr(Session, "require_lease", lambda _: None)
    monkeypatch.setattr(canary, "time", fake)
    monkeypatch.setattr(waiting, "time", fake)
    monkeypatch.setattr(pacing, "run_check", fake.check)
    monkeypatch.setattr(canary.events, "record", lambda _, reason, why, **__: fake.events.append((reason, why)))
    monkeypatch.delenv(giving_way.VARIABLE, raising=False)
    return fake


def setting(**values):
    return lambda cluster: vars(cluster).update(values)


def kill(_cluster):
    raise Killed


def killed_at(cluster, moment):
    cluster.due[moment] = kill
    with pytest.raises(Killed):
        cluster.soak()


def test_a_healthy_canary_passes_after_its_whole_soak(cluster):
    assert cluster.soak() == tasks.Progress()
    assert (cluster.now, cluster.record.pending, cluster.record.passed) == (600, None, {SOAK.pool: SOAK.passed})
    assert cluster.events == [("CanaryPassed", "It stayed healthy for 10m with its pool's change. The roll goes on.")]


FAULTS = {
    "rollout.canary.checks[0] exits with 3": setting(passes=False),
    "it is not Ready": lambda cluster: cluster.change(ready=None),
    "it was not Ready for a while": lambda cluster: cluster.change(ready_changed=7),
    "it has rebooted": setting(boot="second"),
    "it has no Node": lambda cluster: cluster.all.clear(),
    "it does not answer": setting(silent=["w1"]),
}


@pytest.mark.parametrize("why", FAULTS)
def test_a_fault_in_the_last_second_fails_it(cluster, why):
    cluster.due[599] = FAULTS[why]
    progress = cluster.soak()
    assert progress.held == "the canary w1 has failed"
    assert f"The canary w1 failed its soak, as {why}" in progress.failure
    assert (cluster.record.pending.stage, cluster.record.pending.failure) == (Stage.FAILED, why)
    assert [reason for reason, _ in cluster.events] == ["CanaryFailed"]


def test_a_runner_that_is_cut_off_from_talos_does_not_blame_the_canary(cluster):
    cluster.due[300] = setting(silent=["w1", "cp"])
    with pytest.raises(TalosError):
        cluster.soak()
    assert (cluster.record.pending.stage, cluster.record.pending.soaked, cluster.events) == (Stage.SOAKING, 285, [])


def test_a_checks_output_is_in_the_error_and_nowhere_in_the_cluster(cluster):
    cluster.passes = False
    assert "a line of output" in cluster.soak().failure
    assert "a line of output" not in repr([cluster.annotations, cluster.events])


def test_the_checks_have_time_to_pass_after_a_change_and_that_time_does_not_count(cluster):
    cluster.passes, cluster.due[90] = False, setting(passes=True)
    assert (cluster.soak(), cluster.now) == (tasks.Progress(), 690)


def test_a_canary_that_has_failed_fails_again_at_once_or_else_soaks_from_the_start(cluster):
    cluster.due[300] = setting(passes=False)
    assert cluster.soak().failure
    assert (bool(cluster.soak().failure), cluster.now) == (True, 300)
    cluster.passes = True
    assert (cluster.soak(), cluster.now) == (tasks.Progress(), 900)


def test_a_kill_keeps_the_time_that_was_watched_and_counts_no_other(cluster):
    killed_at(cluster, 300)
    cluster.now = 10_000
    assert (cluster.soak(), cluster.now) == (tasks.Progress(), 10_315)


def test_a_reboot_while_no_run_looks_fails_it(cluster):
    killed_at(cluster, 300)
    cluster.boot = "second"
    assert "it has rebooted" in cluster.soak().failure


def test_an_edit_starts_the_soak_again(cluster):
    killed_at(cluster, 300)
    assert (cluster.soak(replace(SOAK, goal="another")), cluster.now) == (tasks.Progress(), 900)


def test_the_brake_stops_a_soak_which_keeps_its_time(cluster):
    cluster.due[300] = lambda cluster: cluster.annotations.update({BRAKE: "on"})
    progress = cluster.soak()
    assert ("the brake is on" in progress.held, progress.failure) == (True, "")
    assert (cluster.record.pending.stage, cluster.record.pending.soaked) == (Stage.SOAKING, 285)


def test_in_a_step_of_many_nodes_the_canary_is_recorded_first_and_the_others_wait(cluster):
    done = []

    def roll():
        def work(target):
            done.append((target.name, cluster.record.pending and cluster.record.pending.stage))

        canary.disrupt_in_turn(cluster.session, tasks.Pacing([], []), TARGETS[::-1], work, [SOAK])

    cluster.due[300] = setting(passes=False)
    with pytest.raises(canary.Failed):
        roll()
    assert done == [("w1", Stage.CHOSEN)]
    cluster.passes = True
    roll()
    assert done[2:] == [("w3", None), ("w2", None)]


def test_under_watch_a_long_soak_ends_each_round_after_a_while_and_goes_on_in_the_next(cluster, monkeypatch):
    long, rounds = replace(SOAK, rules=Rules(40 * 60)), []
    for _ in range(3):
        with giving_way.when(lambda: False, 60) as this:
            monkeypatch.setenv(giving_way.VARIABLE, this.variables[giving_way.VARIABLE])
            held = cluster.soak(long).held
        rounds.append((held, this.gave_way))
    assert rounds == [
        ("the canary w1 has 25m left to soak", True),
        ("the canary w1 has 10m left to soak", True),
        (None, False),
    ]


def test_a_soak_gives_way_once_watch_has_other_work_or_is_gone(monkeypatch):
    needed, before = threading.Event(), set(threading.enumerate())
    with giving_way.when(needed.is_set, 0.001) as this:
        monkeypatch.setenv(giving_way.VARIABLE, this.variables[giving_way.VARIABLE])
        assert not giving_way.gives_way(60)
        started = set(threading.enumerate()) - before
        needed.set()
        for thread in started:
            thread.join()
        assert not giving_way.gives_way(59)
        assert giving_way.gives_way(60)
    assert this.gave_way
    assert giving_way.gives_way(60)

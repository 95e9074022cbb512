"""Taking, keeping and losing a lease, against an API server that is a few variables, and a clock that tests move."""

import itertools
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from support.hand_built import eventually
from talostack.clients.http import HttpError
from talostack.clients.kubernetes import KubernetesError
from talostack.clients.this_machine import LeaseRecords
from talostack.nodes import lease, tasks
from talostack.nodes.lease import Lease, Unavailable
from talostack.plan import lease as policy
from talostack.plan import serial
from talostack.plan.lease import Held, Holder
from talostack.spec.bundle import KeyPair
from unit.sessions import session_settings

ACCESS = tasks.Access("prod", KeyPair("", ""), session_settings(0))
STRANGER = Holder("stranger", "ann@laptop (pid 7)", "1999-01-01T00:00:00.000000Z", version="0")
HOLDS = """
import pathlib, sys
from talostack.clients.this_machine import LeaseRecords
records = LeaseRecords(pathlib.Path(sys.argv[1]))
records.add("stranger")
print(flush=True)
sys.stdin.read()
"""


class Api:
    """It is the clock too: time passes only in a sleep, and then `meanwhile` happens."""

    def __init__(self):
        self.holder, self.answers, self.is_full, self.now = None, True, False, 0.0
        self.meanwhile, self._versions = lambda: None, map(str, itertools.count(1))

    def lease(self, _):
        if not self.answers:
            raise HttpError("connection refused")
        return self.holder

    def write_lease(self, name, holder, over):
        if self.is_full:
            raise KubernetesError(500, "etcdserver: mvcc: database space exceeded")
        if self.lease(name) != over:
            raise KubernetesError(409, "conflict")
        self.holder = replace(holder, version=next(self._versions))

    def delete_lease(self, _, found):
        assert found == self.holder
        self.holder = None

    def renew(self):
        self.holder = replace(self.holder, version=next(self._versions))

    def monotonic(self):
        return self.now

    time = monotonic

    def sleep(self, seconds):
        self.now += seconds
        self.meanwhile()


@pytest.fixture
def api(monkeypatch, tmp_path):
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path))
    monkeypatch.setattr(lease, "time", api := Api())
    return api


@pytest.fixture
def ours(api):
    yield (made := Lease("id", lambda: api, print, pid=1))
    made.release()


def in_a_step(api):
    lease.require(ACCESS, lambda: api)


def test_it_is_renewed_until_it_is_released_and_leaves_nothing(api, ours, monkeypatch, tmp_path):
    monkeypatch.setattr(policy, "RENEWAL", 0.01)
    ours.take()
    first = api.holder
    ours.keep(ACCESS)
    eventually(lambda: api.holder.version != first.version, 20)
    ours.release()
    assert (api.holder, list(tmp_path.glob("*/*"))) == (None, [])


def test_a_holder_that_renews_is_named_however_old_its_clock_makes_it_look(api, ours):
    api.holder, api.meanwhile = STRANGER, api.renew
    with pytest.raises(Held, match=r"ann@laptop \(pid 7\), since 1999-01-01T00:00:00Z"):
        ours.take()
    assert api.holder.token == "stranger"


def test_one_that_is_not_renewed_is_taken_after_its_whole_duration(api, ours):
    api.holder = STRANGER
    ours.take()
    assert api.holder.token != "stranger"
    assert api.now == STRANGER.seconds


def test_the_time_in_which_the_api_is_down_does_not_count_against_the_holder(api, ours):
    def outage():
        api.answers = not 30 < api.now < 70
        if api.now > 75:
            api.renew()

    api.holder, api.meanwhile = STRANGER, outage
    with pytest.raises(Held):
        ours.take()


def test_a_cluster_that_becomes_unreachable_under_a_holder_is_not_taken_for_a_free_one(api, ours):
    api.holder, api.meanwhile = STRANGER, lambda: setattr(api, "answers", False)
    with pytest.raises(Held):
        ours.take()


def test_of_two_that_find_it_free_the_second_writer_is_refused(api, ours):
    write = api.write_lease

    def overtaken(*arguments):
        api.holder, api.meanwhile = STRANGER, api.renew
        write(*arguments)

    api.write_lease = overtaken
    with pytest.raises(Held):
        ours.take()


def test_a_killed_run_of_this_machine_is_not_waited_for_and_a_copy_of_its_record_proves_nothing(api, ours, tmp_path):
    with subprocess.Popen([sys.executable, "-c", HOLDS, tmp_path], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        assert not LeaseRecords(tmp_path).has_ended("stranger")
        shutil.copytree(tmp_path / "talostack-runs", tmp_path / "copy/talostack-runs")
        assert not LeaseRecords(tmp_path / "copy").has_ended("stranger")
        holder.kill()
    api.holder = STRANGER
    ours.take()
    assert (ours.is_held, api.now) == (True, 0)
    assert not LeaseRecords(tmp_path).has_ended(f"../{os.devnull}")


def test_a_run_outlasts_an_outage_that_is_longer_than_its_lease(api, ours):
    ours.take()
    ours.keep(ACCESS)
    for api.answers in (False, True):
        api.now += 600
        ours.require()
        in_a_step(api)


@pytest.mark.parametrize("successor", [STRANGER, None], ids=["still there", "already gone"])
def test_a_run_that_wakes_up_without_its_lease_stops_and_leaves_the_other_alone(api, ours, successor):
    ours.take()
    ours.keep(ACCESS)
    api.holder, api.now = successor, 600
    for check in (lambda: in_a_step(api), ours.require):
        with pytest.raises(Held, match="stops before its next change"):
            check()
    ours.release()
    assert api.holder == successor


def test_a_cluster_that_takes_no_writes_can_be_repaired_past_a_dead_lease_but_not_past_a_new_one(api, ours):
    api.holder, api.is_full = STRANGER, True
    with pytest.raises(Unavailable, match="space exceeded"):
        ours.take()
    ours.keep(ACCESS)
    in_a_step(api)
    api.holder = replace(STRANGER, token="new")
    with pytest.raises(Held):
        in_a_step(api)


def test_a_dead_lease_that_a_full_etcd_keeps_is_waited_for_only_once(api, ours):
    api.holder, api.is_full = STRANGER, True
    for _ in range(2):
        with pytest.raises(Unavailable):
            ours.take()
    assert api.now == STRANGER.seconds


def test_an_unreachable_cluster_that_comes_back_newer_than_the_state_stops_the_run(api, monkeypatch):
    monkeypatch.setattr(policy, "RENEWAL", 0.01)
    late = Lease("id", lambda: api, print, pid=1, check=lambda _: serial.require_current(serial.Serial(), newer))
    newer, api.answers = serial.Serial().raised("a"), False
    late.keep(ACCESS)
    in_a_step(api)
    api.answers = True

    def stops():
        try:
            in_a_step(api)
        except Held as error:
            return serial.OLDER in str(error)

    eventually(stops, 20)
    late.release()
    assert api.holder is None


def test_a_lease_that_came_back_with_a_backup_is_not_waited_for(api, ours):
    api.holder = STRANGER
    ours.take(by_force=True)
    assert (ours.is_held, api.now) == (True, 0)


def test_a_held_lease_and_an_older_state_have_their_exit_codes():
    assert (policy.refusal(STRANGER).exit_code, serial.unknown_cas().exit_code) == (4, 2)

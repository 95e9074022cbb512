"""Every wait says what it waits for, has a deadline, and ends with the likely cause."""

import pytest

from talostack.clients.http import HttpError
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.nodes import waiting
from talostack.nodes.waiting import NotYet
from talostack.plan.diagnosis import Contact


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(waiting, "time", Clock())
    return waiting.time


def raising(*errors):
    remaining = list(errors)

    def attempt():
        if remaining:
            raise remaining.pop(0)
        return "done"

    return attempt


def test_each_new_state_is_said_once_and_a_passing_failure_is_tried_again(clock):
    said = []
    attempt = raising(NotYet("booting"), NotYet("booting"), TalosError("code = Unavailable desc = connection refused"))
    assert waiting.until(said.append, "the node", 60, attempt) == "done"
    assert said == [
        "waiting for the node: booting",
        "waiting for the node: code = Unavailable desc = connection refused",
    ]


@pytest.mark.parametrize(("within", "deadline"), [(None, 600), (30, 30)])
def test_it_gives_up_at_the_nearer_deadline_with_the_cause(clock, within, deadline):
    with pytest.raises(TalostackError, match=r"waiting for the node: silent\.\nCheck the allowlist\."):
        waiting.until(print, "the node", 600, raising(*[NotYet("silent", "Check the allowlist.", within=within)] * 999))
    assert deadline <= clock.now < deadline + 5


@pytest.mark.parametrize("earlier", [NotYet("it is upgrading"), NotYet("no answer", within=400)])
def test_a_shorter_deadline_counts_from_when_its_state_began(clock, earlier):
    def attempt():
        if clock.now < 200:
            raise earlier
        raise NotYet("silent", within=180)

    with pytest.raises(TalostackError, match="silent"):
        waiting.until(print, "the node", 600, attempt)
    assert 375 <= clock.now < 385


def test_a_state_that_comes_and_goes_still_meets_its_shorter_deadline(clock):
    def attempt():
        raise NotYet("it keeps exiting", within=60) if clock.now % 30 < 25 else NotYet("it has only just started")

    with pytest.raises(TalostackError, match="keeps exiting"):
        waiting.until(print, "the API server", 600, attempt)
    assert clock.now < 100


def test_a_refusal_that_no_retry_can_cure_ends_the_wait_at_once(clock):
    with pytest.raises(TalostackError, match="Talos refused"):
        waiting.until(print, "the node", 600, raising(TalosError("rpc error: code = PermissionDenied desc = no")))
    assert clock.now == 0


def test_what_a_long_step_says_stays_within_its_ration():
    said = []
    log = waiting.limited(said.append, 100)
    for number in range(1000):
        log(f"applying the config of w{number}")
    assert said == [
        *(f"applying the config of w{number}" for number in range(3)),
        "still working, but further messages are left out",
    ]


def test_how_a_call_failed_is_read_from_the_clients_error_and_not_from_a_message_around_it():
    wrapped = TalostackError("connection refused")
    assert waiting.contact_of(wrapped) is waiting.contact_of(None) is Contact.ANSWERED
    wrapped.__cause__ = HttpError("reworded", contact=Contact.UNTRUSTED)
    assert waiting.contact_of(wrapped) is Contact.UNTRUSTED

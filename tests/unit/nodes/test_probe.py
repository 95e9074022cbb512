"""How long a look waits for the Kubernetes API, by a clock of the test's own."""

from types import SimpleNamespace

import pytest

from talostack.clients.http import HttpError
from talostack.clients.talos.talosctl import TalosError
from talostack.nodes import probe


def look(monkeypatch, healthy, back_after):
    """What it saw, and when it ended. Without `healthy` members, Talos is silent too."""
    pauses = []

    def once(*_):
        if sum(pauses) < back_after:
            raise HttpError("it timed out")
        return "the cluster"

    def etcd():
        if healthy is None:
            raise TalosError("no answer")
        return "abc", set(healthy)

    monkeypatch.setattr(probe, "time", SimpleNamespace(monotonic=lambda: sum(pauses), sleep=pauses.append))
    monkeypatch.setattr(probe, "probe", once)
    try:
        return probe.probe_with_retries(SimpleNamespace(etcd=etcd, log=print), {}), sum(pauses)
    except (HttpError, probe.OnlyTalosAnswers) as error:
        assert isinstance(error, probe.OnlyTalosAnswers) == bool(healthy)
        return None, sum(pauses)


def test_it_outlasts_a_dead_holders_lease_but_has_an_end(monkeypatch):
    assert look(monkeypatch, "ab", back_after=65) == ("the cluster", 65)
    assert look(monkeypatch, "ab", back_after=600) == (None, 76)


@pytest.mark.parametrize("healthy", ["abc", "", None], ids=["no member is lost", "no leader", "Talos is silent"])
def test_it_is_short_where_no_address_is_about_to_move(monkeypatch, healthy):
    assert look(monkeypatch, healthy, back_after=65) == (None, 16)

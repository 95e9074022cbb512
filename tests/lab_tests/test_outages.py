"""The cloud's faults, which a campaign counts by the journal."""

import io

import pytest

from lab import addresses, journal
from lab.outages import Outages
from lab.rate_limits import Limiter, RateLimit


def ask(gateway, method="GET", caller="198.51.100.7"):
    """The status, and whether it says when to come back."""
    seen = []
    request = {"REQUEST_METHOD": method, "PATH_INFO": "/", "REMOTE_ADDR": caller, "wsgi.input": io.BytesIO()}
    gateway(request, lambda status, headers: seen.append((int(status[:3]), "Retry-After" in dict(headers))))
    return seen[0]


def content(_, start):
    start("200 OK", [])


@pytest.mark.parametrize(
    ("kind", "statuses"),
    [
        ("answers-404", [404, 404]),
        ("answers-409", [200, 409]),
        ("answers-429", [429, 429]),
        ("answers-503", [503, 503]),
    ],
)
def test_a_service_refuses_until_it_is_cleared_and_each_refusal_is_in_the_journal(tmp_path, kind, statuses):
    (tmp_path / "cloud").mkdir()
    nova, neutron = (Outages(tmp_path / "cloud", name) for name in ("nova", "neutron"))

    def answers(service):
        return [ask(service.before(content), method)[0] for method in ("GET", "POST")]

    nova.set(kind)
    assert (answers(nova), answers(neutron)) == (statuses, [200, 200])
    nova.set("clear")
    assert answers(nova) == [200, 200]
    assert [each["event"] for each in journal.read(tmp_path / "journal.jsonl")] == [kind] * (2 - statuses.count(200))


def test_a_limiter_counts_only_what_it_admits_in_a_sliding_window():
    times = iter([0, 4, 5, 9, 10, 11, 14])
    limiter = Limiter(RateLimit(2, 10, tells_when=True), lambda: next(times))
    assert [limiter.admit() for _ in range(7)] == [0, 0, 5, 1, 0, 3, 0]


@pytest.mark.parametrize("tells_when", [True, False])
def test_a_gateway_refuses_what_is_over_its_limit_but_not_the_test_that_looks_on(tmp_path, tells_when):
    gateway = Outages(tmp_path / "cloud", "nova").before(content, RateLimit(2, 3600, tells_when))
    assert [ask(gateway) for _ in range(3)] == [(200, False), (200, False), (429, tells_when)]
    assert ask(gateway, caller=addresses.CLOUD) == (200, False)
    assert [each["event"] for each in journal.read(tmp_path / "journal.jsonl")] == ["rate-limited"]

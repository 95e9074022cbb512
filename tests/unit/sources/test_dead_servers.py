"""What has become of a node's server, and how one that is off stays off."""

import itertools

import pytest

from talostack.plan.observed import Fate
from talostack.sources.openstack.rules import dead_servers, power
from talostack.sources.openstack.rules.dead_servers import Traces
from talostack.sources.openstack.rules.servers import Flavor, NovaServer

SERVED, REFRESHED = Traces("old", "old", "old"), Traces(None, "old", "old")
RETRIED = Traces("new", "old", "old", was_attempted=True)


def server(key="old", status="ACTIVE", **more):
    return NovaServer(key, "node", Flavor("", 0, 0), status, **more)


FAILED = server("new", "ERROR", has_started=False)
CASES = {
    "running": (SERVED, [server()], [], None),
    "stopped": (SERVED, [server(status="SHUTOFF")], [], ("old", Fate.DOWN)),
    "being started": (SERVED, [server(status="SHUTOFF", task="powering-on")], [], None),
    "failed": (SERVED, [server(status="ERROR")], [], ("old", Fate.DOWN)),
    "on a dead host": (SERVED, [server(task="powering-off")], [], ("old", Fate.DOWN)),
    "migrating": (SERVED, [server(status="MIGRATING", task="migrating")], [], None),
    "stopped, and not the state's": (Traces(None, None, "old"), [server(status="SHUTOFF")], [], None),
    "deleted": (SERVED, [], [], ("old", Fate.DELETED)),
    "deleted and refreshed": (REFRESHED, [], [], ("old", Fate.DELETED)),
    "deleted with its Node": (Traces(None, "old"), [], [], ("old", Fate.DELETED)),
    "deleted again": (Traces("new", "old", "old"), [], [], ("new", Fate.DELETED)),
    "without its tags": (SERVED, [], [server()], None),
    "soft-deleted": (SERVED, [], [server(status="SOFT_DELETED")], ("old", Fate.DOWN)),
    "a new node": (Traces(), [], [], None),
    "a new node that failed": (Traces("new"), [FAILED], [], None),
    "a declared rebuild, interrupted": (Traces("old", "old", is_outdated=True), [], [], None),
    "a declared rebuild that failed": (Traces("new", "old"), [FAILED], [], None),
    "a repair that failed": (Traces("new", "old", "old"), [FAILED], [], ("new", Fate.NOT_BUILT)),
    "the same without its Node": (Traces("new", "old", was_attempted=True), [FAILED], [], ("new", Fate.NOT_BUILT)),
    "a new server in ERROR": (RETRIED, [server("new", "ERROR")], [], ("new", Fate.FAILED)),
    "a new server that was stopped": (RETRIED, [server("new", "SHUTOFF")], [], ("new", Fate.DOWN)),
    "in ERROR after it joined": (
        Traces("new", "new", "new", False, True),
        [server("new", "ERROR")],
        [],
        ("new", Fate.DOWN),
    ),
    "a repair, interrupted": (SERVED, [server("new", "BUILD", has_started=False)], [], ("new", Fate.REPLACED)),
    "a Node that a restore rewound": (Traces("new", "new", "old"), [server("new")], [], None),
}


@pytest.mark.parametrize(("traces", "listed", "unlisted", "expected"), CASES.values(), ids=CASES)
def test_the_fate_of_a_server(traces, listed, unlisted, expected):
    found = dead_servers.fate(traces, listed, {each.id: each for each in (*listed, *unlisted)}.get)
    assert (found and (found.id, found.fate)) == expected


INPUTS, UNCHANGED = ("active", "shutoff", "paused", "shelved_offloaded"), ("error", "migrating")


@pytest.mark.parametrize("refreshes", [True, False])
def test_the_provider_accepts_its_input_and_starts_or_stops_nothing(refreshes):
    for saved, status in itertools.product((*INPUTS, *UNCHANGED), repeat=2):
        declared, in_engine = power.unchanged(saved, status.upper()), status if refreshes else saved
        given = in_engine if declared.is_ignored else declared.value or "active"
        assert given in INPUTS, (saved, status)
        assert given == in_engine or in_engine in UNCHANGED, (saved, status)


@pytest.mark.parametrize("saved", [*INPUTS, *UNCHANGED, "build"])
def test_no_power_state_is_guessed_if_nova_does_not_tell(saved):
    """The engine's refresh may have found the server running again, and the provider would then stop it."""
    assert power.unchanged(saved, None) == power.Power(is_ignored=True)


def test_a_running_server_is_declared_as_ever_unless_nova_does_not_tell():
    assert (power.unchanged("active", "ACTIVE"), power.unchanged("active", None)) == ((False, None), (True, None))


@pytest.mark.parametrize(
    ("present", "statuses", "holder"),
    [
        (None, {}, "cp1"),
        ("cp1", {"cp1": "ACTIVE", "cp2": "ACTIVE"}, "cp1"),
        ("cp1", {"cp2": "ERROR", "cp3": "ACTIVE"}, "cp3"),
        ("cp1", {"cp1": "SHUTOFF", "cp2": "ACTIVE"}, "cp2"),
        ("cp2", {"cp1": "ACTIVE", "cp2": "ACTIVE"}, "cp2"),
        ("cp2", {}, "cp2"),
        ("retired", {"retired": "ACTIVE", "cp1": "ACTIVE"}, "cp1"),
    ],
)
def test_the_only_floating_ip_moves_only_away_from_a_dead_server(present, statuses, holder):
    listed = [NovaServer(name, name, Flavor("", 0, 0), status) for name, status in statuses.items()]
    assert dead_servers.holder_of_floating_ip(["cp1", "cp2", "cp3"], present, listed) == holder

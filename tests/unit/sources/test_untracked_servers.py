"""Which server that the state lacks is imported, which is deleted, and which stops the run."""

import asyncio
from types import SimpleNamespace

import pytest

from talostack.clients.http import HttpError
from talostack.errors import TalostackError
from talostack.resources.saved_state import SavedChild, SavedState
from talostack.sources.openstack.resources.access import Access
from talostack.sources.openstack.resources.observations import UntrackedServers
from talostack.sources.openstack.rules.servers import Flavor, NovaServer

NODE = SimpleNamespace(name="a", is_control_plane=True)


def fate(*, has_started=True, has_port=True, groups=("nodes",), children=None):
    servers = {"lost": NovaServer("lost", "a", Flavor("", 1, 1, 1), has_started=has_started)}

    def find(key):
        assert key != "neighbour"
        return servers.get(key)

    neighbour = NovaServer("neighbour", "b", Flavor("", 1, 1, 1))
    api = SimpleNamespace(find_server=find, delete=lambda _, key: servers.pop(key))
    api.servers = lambda *_, name: [neighbour, *servers.values()]
    api.soft_deleted_servers = lambda _: []
    api.ports = lambda _: [{"device_id": "lost"}] * has_port
    survey = SimpleNamespace(api=api, stack_tags=[], spec=SimpleNamespace(name="prod"))
    own = {"nodes": {"id": "nodes", "name": "prod-nodes", "tags": ["talostack:id=ours"]}}
    access = Access(survey, SavedState(children or {}), own, {"a": {"device_id": "lost", "security_groups": groups}})
    lost = UntrackedServers(access, SimpleNamespace(named=lambda _: servers.values()), "ours")
    if asyncio.run(lost.to_import(NODE)):
        return "imported"
    try:
        lost.remove_leftovers(NODE)
    except TalostackError as error:
        assert "delete" not in str(error)
    return "kept" if servers else "deleted"


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({}, "imported"),
        ({"has_started": False}, "deleted"),
        ({"groups": ()}, "deleted"),
        ({"has_port": False}, "kept"),
        ({"children": {"a-server": SavedChild("Instance", {"id": "old"})}}, "kept"),
        ({"groups": (), "children": {"a": SavedChild("Command", {"triggers": ["lost"]})}}, "kept"),
    ],
)
def test_only_a_server_that_cannot_have_served_is_deleted(case, expected):
    assert fate(**case) == expected


def refuse(*_, **__):
    raise HttpError("It answers 503", 503)


def test_a_listing_that_fails_does_not_show_that_the_state_has_every_server():
    port = {"name": "a", "device_id": "lost", "tags": ["talostack:id=ours"]}
    api = SimpleNamespace(owned=lambda _: [], ports=refuse, servers=refuse)
    survey = SimpleNamespace(api=api, stack_tags=[], problems=[])
    access = Access(survey, SavedState({}))
    asyncio.run(access.probe())
    assert [each.warning for each in survey.problems] == [False]

    api.ports = lambda _: [port]
    asyncio.run(access.probe())
    with pytest.raises(HttpError):
        asyncio.run(access.unsaved_servers("ours"))
    with pytest.raises(HttpError):
        UntrackedServers(access, None, "ours").remove_leftovers(NODE)

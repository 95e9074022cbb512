"""What a destroy removes beside the state, and when it refuses instead."""

import pytest

from talostack.sources.openstack.rules import untracked
from talostack.sources.openstack.rules.ownership import Kind
from talostack.sources.openstack.rules.servers import Flavor, NovaServer
from unit.sources.test_ownership import OURS, Project, ids

INTERFACE = {"device_owner": "network:router_interface"}


@pytest.fixture
def project():
    return Project()


def recorded(project, *begun, servers=("prod-a",), **more):
    return untracked.Recorded(frozenset(project.saved), frozenset(servers), frozenset(begun), **more)


def add_server(project, name, **data):
    project.port("its port", "10.0.0.6", name=name, tags=OURS, device_id="stray")
    project.add(Kind.SERVER, "stray", name=name, tags=OURS, **{"status": "ACTIVE"} | data)


def refusal(project, saved, consent="", *, confirms=True):
    doomed = untracked.to_destroy(project.own, saved, ())
    return untracked.destroy_refusal(project.own, saved, doomed, consent, takes_killed_runs=confirms)


def test_an_idle_port_goes_without_a_question_and_a_foreign_one_does_not_go(project):
    project.port("stray", "10.0.0.6", tags=OURS)
    project.port("theirs", "10.0.0.7", name="prod-a")
    assert ids(untracked.to_destroy(project.own, recorded(project), ())) == ["stray"]
    assert refusal(project, recorded(project), confirms=False) is None


@pytest.mark.parametrize("name", ["prod-a", "prod-b"])
def test_a_server_of_another_copy_takes_a_consent_that_names_it(project, name):
    add_server(project, name)
    for consent in ("", "1", "*", "prod-c"):
        words = refusal(project, recorded(project), consent)
        assert all(each in words for each in ("older than the cluster", "(stray)", f"{untracked.CONSENT}={name}."))
    assert refusal(project, recorded(project), f"prod-c, {name}") is None


def test_a_killed_runs_server_goes_in_a_confirmed_list_and_is_not_called_an_old_state(project):
    add_server(project, "prod-b")
    killed = [recorded(project, (Kind.SERVER, "prod-b")), recorded(project, is_repaired=True)]
    project.saved.add("its port")
    for saved in (*killed, recorded(project)):
        assert refusal(project, saved) is None
        assert refusal(project, saved, confirms=False).startswith("An interrupted run left")
    assert "older" in refusal(project, recorded(project, servers=["prod-b"]))


def test_a_server_that_never_started_needs_no_consent(project):
    add_server(project, "prod-b", status="ERROR", **{"OS-SRV-USG:launched_at": None})
    assert refusal(project, recorded(project), confirms=False) is None


def test_a_state_that_lacks_everything_has_it_removed_in_an_order_that_works(project):
    project.add(Kind.ROUTER, "router", tags=OURS)
    project.port("interface", "10.0.0.1", device_id="router", **INTERFACE)
    project.add(Kind.SERVER_GROUP, "spread", name="prod-controlplane-soft", members=["server"])
    project.saved = set()
    found = ids(untracked.to_destroy(project.own, recorded(project), ()))
    assert found == ["server", "port", "interface", "router", "subnet", "group", "spread"]


def test_a_foreign_router_is_refused_and_not_taken_off(project):
    project.port("interface", "10.0.0.2", device_id="theirs", **INTERFACE)
    assert untracked.to_destroy(project.own, recorded(project), ()) == []
    assert "router remove port theirs interface" in untracked.foreign_routers_refusal(project.own, recorded(project))
    project.saved.add("interface")
    assert untracked.foreign_routers_refusal(project.own, recorded(project)) is None


@pytest.mark.parametrize(("supplied", "goes"), [((), True), (["192.0.2.9"], False), (None, False)])
def test_a_floating_ip_that_the_declaration_may_name_stays(project, supplied, goes):
    address = {"description": "prod-api", "floating_ip_address": "192.0.2.9", "port_id": "port"}
    project.add(Kind.FLOATING_IP, "address", tags=OURS, **address)
    assert ids(untracked.to_destroy(project.own, recorded(project), supplied)) == ["address"] * goes


def test_only_servers_that_run_count_as_duplicates():
    def server(identifier, name, *facts, **more):
        return NovaServer(identifier, name, Flavor("medium", 2, 4096, 40), *facts, **more)

    servers = [server("1", "a"), server("2", "a"), server("3", "b"), server("4", "b", "DELETED")]
    (finding,) = untracked.duplicate_names([*servers, server("5", "b", "ERROR", has_started=False)], {"2"})
    assert "name a, and act as one Node: 1 (not in this state) and 2 (in this state)" in finding

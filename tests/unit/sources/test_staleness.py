"""What tells an old state from a killed run's own, and from a restored cluster."""

import asyncio
import re
from dataclasses import replace

import pytest

from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.plan.observed import KubeNode, Machine, ObservedCluster
from talostack.plan.staleness import records_of, refusal
from talostack.plan.stored import MachineSpec, Record
from talostack.resources.saved_state import SavedChild, SavedState
from talostack.sources.openstack.rules import staleness
from talostack.sources.openstack.rules.servers import Flavor, NovaServer
from talostack.sources.openstack.rules.staleness import Known
from talostack.sources.table import Sources
from talostack.spec.nodes import NodeSet
from unit.declarations import declare

KNOWN = Known({"net", "a-port", "a-server", "b-port"}, {"a": "a-server"}, {"a": "a-server"})


def port(name, server="", **more):
    data = {"id": f"{name}-port", "name": name, "device_id": server, "network_id": "net"}
    return data | {"fixed_ips": [{"ip_address": f"address of {name}"}]} | more


def server(name, id_=None, **more):
    return NovaServer(id_ or f"{name}-server", name, Flavor("", 1, 1, 1), **more)


A = port("a", "a-server")
SHARING = A | {"allowed_address_pairs": [{"ip_address": "address of ingress"}]}


@pytest.mark.parametrize(
    ("ports", "servers", "lacking"),
    [
        pytest.param([A, port("c")], [], [], id="a killed run's port"),
        pytest.param([A, port("b", "b-server")], [server("b")], [], id="a killed run's server"),
        pytest.param([A, port("a", "twin", id="other")], [server("a", "twin")], [], id="a second of one name"),
        pytest.param([A, port("c", "c-server")], [server("c")], ["the server c"], id="another copy's server"),
        pytest.param([A, port("c", "c-server")], [], ["the port c"], id="without Nova's word"),
        pytest.param([SHARING, port("ingress")], [], ["the port ingress"], id="a shared address"),
        pytest.param([port("c", network_id="other")], [], ["the network prod"], id="a network with a port"),
    ],
)
def test_only_what_was_built_on_counts_as_lacking(ports, servers, lacking):
    assert staleness.lacking_in_cloud(KNOWN, ports, servers, "prod") == lacking


def test_a_network_of_the_users_is_in_no_state():
    assert staleness.lacking_in_cloud(KNOWN, [A | {"network_id": "theirs"}], [], "") == []


def test_a_server_replaces_the_states_only_if_that_is_gone_and_it_was_built():
    new, ports = server("a", "new"), [port("a", "new")]
    assert staleness.replaced(KNOWN, ports, [new, server("b")]) == [new]
    assert staleness.replaced(KNOWN, [A, *ports], [new]) == []
    assert staleness.replaced(KNOWN, ports, [replace(new, status="ERROR", has_started=False)]) == []


def test_a_node_is_removed_if_its_port_is_gone_too_and_that_matters_only_if_it_is_declared():
    assert staleness.removed(KNOWN, [port("api")], ["a", "b"]) == ["a"]
    assert staleness.removed(KNOWN, [], ["a"]) == []
    assert staleness.removed(KNOWN, [port("a")], ["a"]) == []
    assert staleness.removed(KNOWN, [port("api")], ["b"]) == []


def sources_over(children):
    declaration = declare()
    return Sources(None, declaration, NodeSet.declared(declaration.spec), SavedState(children), is_recovering=False)


def cluster(name, source, generation="1", *, answers=True, **more):
    node = KubeNode(
        name, record=Record(f"{name}-server", "", MachineSpec(source=source, generation=generation)), **more
    )
    return ObservedCluster({name: node}, (), {name: Machine("", None, MachineConfig([]))} if answers else {})


@pytest.mark.parametrize(
    ("live", "unsaved", "lacking"),
    [
        pytest.param(cluster("b", "openstack", answers=False), ["b-server"], ["the server b"], id="a noted server"),
        pytest.param(cluster("b", "openstack"), ["later"], [], id="a restored record of a server"),
        pytest.param(cluster("n", "metal"), [], ["the node n"], id="a machine"),
        pytest.param(cluster("n", "pods"), [], ["the node n"], id="a pod"),
        pytest.param(cluster("n", "metal", answers=False), [], [], id="a restored record of a machine"),
        pytest.param(cluster("n", "metal", foreign=True), [], [], id="a pool's machine"),
        pytest.param(replace(cluster("n", "metal"), to_adopt={"n": False}), [], [], id="one to be adopted"),
        pytest.param(cluster("m", "metal", "2"), [], ["generation 2 of m"], id="a rebuilt machine"),
        pytest.param(cluster("m", "metal", "0"), [], [], id="a restored generation"),
    ],
)
def test_a_record_counts_only_while_its_machine_is_there(live, unsaved, lacking):
    found = staleness.lacking_servers(KNOWN, records_of(live, "openstack"), unsaved)
    claim = SavedChild("Command", {"interpreter": ["ours"], "delete": "release", "triggers": ["1"]})
    try:
        asyncio.run(sources_over({"m-claim": claim}).require_tracked_nodes("ours", live))
    except TalostackError as error:
        found += re.findall(r"it lacks ([^.]+)", str(error))
    assert found == lacking


def test_a_sweep_is_offered_only_where_a_killed_run_explains_all():
    assert refusal([], []) is None
    assert "talostack sweep" in refusal([], [], ["a"])
    assert "talostack sweep" not in refusal(["the server c"], [], ["a"])

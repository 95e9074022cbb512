"""doctor's advice on a cluster of which only the first control plane's Talos answers."""

from types import SimpleNamespace

import pytest

from talostack.clients import http
from talostack.clients.talos.api import Status
from talostack.clients.talos.talosctl import TalosError
from talostack.operations import doctor
from talostack.project.deployed import Deployed
from talostack.sources.commands import Link
from talostack.sources.openstack.commands import cloud, hooks
from talostack.sources.openstack.rules.offer import Offer
from talostack.sources.openstack.rules.project import CloudProject

SERVERS = {"openstack": "openstack:compute/instance:Instance", "pods": "kubernetes:apps/v1:StatefulSet"}


def advice(monkeypatch, is_full=False, failure="timed out", **sources):
    def status(address):
        if address != "head":
            raise TalosError("no answer within 10 s")
        return Status("running", {})

    def check_ready():
        with http.failing_as("the Kubernetes API at https://timeout.example"):
            raise OSError(failure)

    talos = SimpleNamespace(status=status, through=lambda _: talos)
    endpoints = SimpleNamespace(talos=["head"], control_planes=["head"], tailnet=None)
    kubernetes = SimpleNamespace(check_ready=check_ready)
    session = SimpleNamespace(talos=talos, endpoints=endpoints, kubernetes=kubernetes, etcd=lambda: ((), set()))
    monkeypatch.setattr(Deployed, "session", lambda *_, **__: session)
    monkeypatch.setattr(Deployed, "is_complete", True)
    monkeypatch.setattr(Deployed, "cloud_provider", "openstack" in sources.values())
    monkeypatch.setattr(cloud, "sign_in", lambda *_: cloud.Login(CloudProject("id", "One", "demo"), None))
    monkeypatch.setattr(hooks, "read_offer", lambda _: Offer())
    monkeypatch.setattr(doctor, "etcd_is_full", lambda _: is_full)
    monkeypatch.setattr(doctor, "_plan", lambda _, name: (Link(name, True, ""), None))
    component = SimpleNamespace(outputs={"nodes": {name: {"address": name} for name in sources}})
    servers = [
        SimpleNamespace(name=f"{n}-server", type=SERVERS[kind]) for n, kind in sources.items() if kind in SERVERS
    ]
    project = SimpleNamespace(files=None, find=lambda: Deployed(component, servers, None))
    return {link.name: link.detail for link in doctor._links(project) if isinstance(link, Link)}


def test_each_node_gets_the_advice_for_its_own_source(monkeypatch):
    mixed = advice(monkeypatch, head="openstack", server="openstack", machine="metal")
    assert "openstack console log show server" in mixed["server"]
    assert "the machine's console" in mixed["machine"]
    assert "kubectl describe pod worker-0" in advice(monkeypatch, head="pods", worker="pods")["worker"]


def test_a_full_etcd_is_named_with_the_way_out(monkeypatch):
    logged = advice(monkeypatch, is_full=True, head="metal")["etcd"]
    assert "NOSPACE" in logged
    assert "talostack defrag" in logged


@pytest.mark.parametrize(
    ("source", "message"),
    [("openstack", "openstack.allow.kubernetes"), ("pods", "controlPlane.pods.allow"), ("metal", "port 6443")],
)
def test_the_advice_for_the_api_goes_by_the_control_planes(monkeypatch, source, message):
    assert message in advice(monkeypatch, head=source, worker="openstack")["Kubernetes API"]


def test_the_advice_for_the_api_goes_by_the_failure_and_not_by_the_address(monkeypatch):
    assert "is not serving" in advice(monkeypatch, failure="Connection closed", head="metal")["Kubernetes API"]

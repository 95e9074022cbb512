"""Moments at which a fault once did harm, each without a lab."""

from types import SimpleNamespace

import pytest

from talostack.clients.talos.api import Status
from talostack.clients.talos.snapshots import is_blank
from talostack.clients.talos.talosctl import TalosError, failure_message
from talostack.errors import TalostackError
from talostack.nodes import bootstrap, restart, waiting
from talostack.nodes.tasks import Target
from talostack.plan.first_contact import Expected, Ours, Unreachable, Waiting
from talostack.plan.observed import KubeNode, Member
from talostack.plan.services import Service
from talostack.sources.metal import steps as metal_steps

MEMBERS = tuple(Member(f"id-{n}", f"cp-{n}", f"10.0.0.{n}", learner=False) for n in (1, 2, 3))
FIRST = Target("cp-1", "10.0.0.1", control_plane=True)


def session(**parts):
    def until(what, attempt, *_):
        return waiting.until(print, what, 0.3, attempt)

    parts["require_lease"] = lambda: None
    return SimpleNamespace(log=print, until=until, retry=until, deadlines=SimpleNamespace(safe=1), **parts)


def test_a_member_that_fails_while_a_drained_node_is_out_of_reach_stops_its_reboot():
    healthy, done = {member.id for member in MEMBERS}, []

    def boot_id(_):
        if "id-3" in healthy:
            healthy.remove("id-3")
            raise TalosError("no answer within 10 s")
        return "first boot"

    talos = SimpleNamespace(boot_id=boot_id, healthy_voters=lambda _: {}, reboot=done.append)
    cluster = session(talos=talos, etcd=lambda: (MEMBERS, healthy), edit_node=lambda *_: done.append("given back"))
    with pytest.raises(TalostackError, match="cp-3 is not healthy, so quorum is at risk"):
        restart.restart_drained(cluster, FIRST, None)
    assert done == ["given back"]


def test_a_node_that_loses_power_just_after_its_reboot_is_still_found_to_serve(monkeypatch):
    boots = iter(["first", "second"])
    talos = SimpleNamespace(
        boot_id=lambda _: next(boots, "third"), reboot=lambda _: None, status=lambda _: Status("running", {})
    )
    kubernetes = SimpleNamespace(node=lambda name: KubeNode(name, ready=True, boot_id="third"))
    monkeypatch.setattr(restart, "read_machine", lambda *_: "its config")
    cluster = session(talos=talos, kubernetes=kubernetes, limits=SimpleNamespace(has_cni=True))
    assert restart.restart_drained(cluster, Target("worker", "10.0.0.5", control_plane=False), None) == "its config"


@pytest.mark.parametrize(
    "stderr",
    [
        'failed to open config file "/dev/fd/3": EOF',
        "10.0.0.1: error getting server version: rpc error: code = Unavailable desc = connection refused",
        "unknown flag: --legacy\n\nUsage:\n  talosctl upgrade [flags]\n      --timeout duration",
    ],
)
def test_an_order_that_never_left_talosctl_is_not_waited_for(stderr):
    with pytest.raises(TalostackError, match=r"^cp-1 "), waiting.going_down("cp-1", "upgrade"):
        raise TalosError(failure_message(stderr, ()))


def test_an_unreachable_machine_is_given_up_only_if_no_node_is_to_join_at_its_address(monkeypatch, capsys):
    monkeypatch.setattr(metal_steps, "identify_machine", lambda *_: Unreachable("no answer"))
    task = SimpleNamespace(expected=Expected("worker", "10.0.0.5", "v1.12", "1.34.3"), control_plane=False)

    def release(*reused):
        metal_steps.release(session(talos=None, run=SimpleNamespace(reused=reused, destroying=False)), task)

    with pytest.raises(TalostackError, match="worker cannot be wiped while it does not answer"):
        release("10.0.0.5")
    release("10.0.0.6")
    assert "so it is not reset" in capsys.readouterr().out


class Stopped:
    """Control planes whose etcd does not run. `folders` is what each one's data folder lists, if it has one."""

    def __init__(self, *folders, mounted=True):
        self.folders = {member.address: folder for member, folder in zip(MEMBERS, folders, strict=False)}
        self.mounted, self.bootstrapped = mounted, []
        self.bootstrap = self.bootstrapped.append

    def services(self, _):
        return {"cri": Service("Running"), "etcd": Service("Preparing")} if self.mounted else {}

    def data_partitions(self, _):
        return ["ETCD", "LOG"]

    def call(self, node, *_):
        missing = self.folders[node] is None
        if missing:
            raise TalosError("lstat: no such file or directory")
        return self.folders[node] or ""


@pytest.mark.parametrize(
    ("folders", "starts"), [((".", ".", None), True), ((".", ". member", ". member"), False)], ids=["new", "restarting"]
)
def test_etcd_is_bootstrapped_only_if_no_control_plane_has_its_data(monkeypatch, folders, starts):
    for wait in ("wait_for_tailnet_name", "wait_until_reachable", "wait_for_clock"):
        monkeypatch.setattr(bootstrap.health, wait, lambda *_: None)
    for part in ("_has_served", "_wait_for_services"):
        monkeypatch.setattr(bootstrap, part, lambda *_: None)
    monkeypatch.setattr(bootstrap.health, "wait_for_api", lambda *_: None)
    monkeypatch.setattr(bootstrap, "send_early_configs", lambda *_: None)
    monkeypatch.setattr(bootstrap.manifests, "record_first", lambda *_: None)
    talos, targets = Stopped(*folders), [Target(each.name, each.address, control_plane=True) for each in MEMBERS]
    task = SimpleNamespace(control_planes=targets, config="", other_configs=["", ""])
    bootstrap.bootstrap(session(talos=talos, members=lambda: MEMBERS), task)
    assert talos.bootstrapped == [FIRST.address] * starts


@pytest.mark.parametrize("folder", [None, "."], ids=["EPHEMERAL", "ETCD"])
def test_a_control_plane_whose_volume_is_not_mounted_yet_is_not_taken_for_blank(folder):
    with pytest.raises(TalosError):
        is_blank(Stopped(folder, mounted=False), FIRST.address)


def test_a_voter_whose_etcd_is_restarting_leaves_before_its_reset(monkeypatch):
    talos, done = Stopped(), []
    talos.folders, talos.through = {"cp-1": ". member"}, lambda _: talos
    talos.reset = lambda _, *volumes: done.append(volumes)
    for name in ("identify", "identify_machine"):
        monkeypatch.setattr(metal_steps, name, lambda *_: Waiting("uuid", None, ()) if done else Ours("cp-1"))
    monkeypatch.setattr(metal_steps.leave, "remove", lambda *_: done.append("leave"))
    task = SimpleNamespace(expected=Expected("cp-1", FIRST.address, "v1.12", "1.34.3"), control_plane=True)
    metal_steps.release(
        session(talos=talos, members=lambda: MEMBERS, node=lambda _: None, run=SimpleNamespace(destroying=False)),
        task,
    )
    assert done == ["leave", ("STATE", "EPHEMERAL", "ETCD", "LOG")]

"""A machine that installs from an UnattendedInstallConfig answers as a booting node does, long before it is one."""

from types import SimpleNamespace

import pytest

from talostack.errors import TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import installing, waiting
from talostack.nodes.tasks import Target

TARGET = Target("a", "192.0.2.11", control_plane=True, source="metal")


def config(image):
    return MachineConfig([{"machine": {}}, {"kind": "UnattendedInstallConfig", "installer": {"image": image}}])


def wait(monkeypatch, statuses, declared, running, stage="booting", seconds=60):
    """Returns the configs that were sent. Each look at the node takes the next status off the list."""
    sent = []
    talos = SimpleNamespace(
        status=lambda _: SimpleNamespace(stage=stage),
        get=lambda *_: statuses.pop(0),
        config=lambda _: sent[-1] if sent else running,
    )
    session = SimpleNamespace(talos=talos, until=lambda what, attempt: waiting.until(print, what, seconds, attempt))
    monkeypatch.setattr(waiting.time, "sleep", lambda _: None)
    monkeypatch.setattr(installing, "send_config", lambda *arguments: sent.append(arguments[2]))
    installing.wait_until_installed(session, TARGET, declared.dump())
    return sent


def test_the_wait_lasts_until_the_machine_has_booted_from_its_disk(monkeypatch):
    statuses = [[], *([{"phase": phase}] for phase in ("installing", "waiting-for-reboot", "installed"))]
    assert wait(monkeypatch, statuses, config("a"), config("a")) == []
    assert statuses == []


def test_a_failed_installation_gets_the_corrected_config_once(monkeypatch):
    statuses = [[{"phase": phase}] for phase in ("failed", "failed", "installed")]
    assert wait(monkeypatch, statuses, config("right"), config("wrong")) == [config("right")]


def test_a_node_that_has_not_reported_yet_gets_no_config(monkeypatch):
    assert wait(monkeypatch, [[], [{"phase": "installed"}]], config("new"), config("old")) == []


def test_the_error_is_the_installers(monkeypatch):
    with pytest.raises(TalostackError, match="to install Talos: no disk matched the selector"):
        wait(
            monkeypatch,
            [[{"phase": "pending", "error": "no disk matched the selector"}]],
            config("a"),
            config("a"),
            seconds=0,
        )


def test_other_nodes_are_not_waited_for(monkeypatch):
    old = MachineConfig([{"machine": {"install": {"image": "a"}}}])
    assert wait(monkeypatch, [], old, old) == []
    assert wait(monkeypatch, [], config("a"), config("b"), stage="running") == []
    assert wait(monkeypatch, [], config("a"), old) == []

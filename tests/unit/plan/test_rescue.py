"""What a run may do through Talos alone."""

import pytest

from talostack.machineconfig import diff
from talostack.machineconfig.config import NAME, RESTORING, MachineConfig
from talostack.plan import binding, rescue, wording
from talostack.plan.binding import Shown
from talostack.plan.observed import Machine
from talostack.plan.rescue import ControlPlane

FLAG = "cluster.apiServer.extraArgs.flag"


def config(flag="bad", sysctl="1", udev="1", ca="first", api="1.34.3", notes=None):
    """A change of `udev` takes a reboot."""
    authority = {"ca": {"crt": ca, "key": ca}}
    node = {"type": "controlplane", "sysctls": {"a": sysctl}, "udev": {"rules": [udev]}, "nodeAnnotations": notes or {}}
    cluster = {"apiServer": {"image": f"api:v{api}", "extraArgs": {"flag": flag}}}
    return MachineConfig([{"machine": node | authority, "cluster": cluster | authority}])


def seen(**settings):
    return Machine("v1.12.6", None, config(**settings))


def down(wanted, name="cp1", **running):
    return ControlPlane(name, seen(**running), wanted, api_server_is_ready=False)


def paths(node, found):
    return [change.path for change in diff.changes(node.machine.config, found.configs[node.name])]


def test_only_a_control_plane_whose_api_server_is_down_gets_the_config():
    wanted = config("good")
    serving = ControlPlane("cp2", seen(), wanted)
    found = rescue.of_api_servers([down(wanted), serving, down(wanted, "cp3")])
    assert (list(found.configs), found.cause) == (["cp1", "cp3"], "The API server is down on cp1, cp3.")
    assert rescue.of_api_servers([serving]).cause == ""


@pytest.mark.parametrize(
    ("wanted", "sent"),
    [
        (config("good", sysctl="2"), [FLAG, "machine.sysctls.a"]),
        (config("good", sysctl="2", udev="2"), [FLAG]),
        (config("good", sysctl="2", notes={NAME: "cp1"}), [FLAG]),
        (config("good", ca="retired"), [FLAG]),
        (config("good", api="1.35.0"), [FLAG]),
    ],
    ids=["all", "no reboot", "an adopted node", "no other CA", "no upgrade"],
)
def test_what_it_gets(wanted, sent):
    node = down(wanted)
    assert paths(node, rescue.of_api_servers([node])) == sent


@pytest.mark.parametrize("wanted", [config(), config(udev="2"), None], ids=["the same", "needs a reboot", "not ours"])
def test_without_a_correction_the_cause_is_named_and_nothing_is_sent(wanted):
    found = rescue.of_api_servers([down(wanted)])
    assert not found.proceeds
    assert "If a patch broke it, correct that" in found.cause


def test_a_restore_under_way_is_left_alone():
    assert not rescue.of_api_servers([down(config("good"), notes={RESTORING: "mark"})]).proceeds


def test_the_diff_shows_no_value():
    [block] = rescue.of_api_servers([down(config("new-secret"), flag="old-secret")]).diffs
    assert FLAG in block
    assert "-secret" not in block


def test_an_update_sends_only_what_its_preview_showed():
    def planned(flag, *names):
        return rescue.of_api_servers([down(config(flag), name) for name in names])

    shown = Shown(rescue=binding.of_rescue(planned("good", "cp1", "cp2")))
    assert binding.rescue_beyond(shown, planned("good", "cp2")) == []
    assert binding.rescue_beyond(shown, planned("good", "cp2", "cp3")) == wording.of_rescue(planned("good", "cp3"))
    assert binding.rescue_beyond(shown, planned("other", "cp1")) == wording.of_rescue(planned("other", "cp1"))

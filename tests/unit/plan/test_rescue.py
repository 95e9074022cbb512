"""What a run may do through Talos alone."""

import pytest

from talostack.machineconfig import diff
from talostack.machineconfig.config import NAME, RESTORING, MachineConfig
from talostack.plan import binding, rescue, wording
from talostack.plan.binding import Shown
from talostack.plan.observed import Machine
from talostack.plan.rescue import ControlPlane

GIB = 2**30
QUOTA, FLAG = "cluster.etcd.extraArgs.quota-backend-bytes", "cluster.apiServer.extraArgs.flag"


def config(flag="bad", quota=None, sysctl="1", udev="1", ca="first", api="1.34.3", notes=None, role="controlplane"):
    """A change of `udev` or `quota` takes a reboot."""
    authority = {"ca": {"crt": ca, "key": ca}}
    node = {"type": role, "sysctls": {"a": sysctl}, "udev": {"rules": [udev]}, "nodeAnnotations": notes or {}}
    cluster = {"apiServer": {"image": f"api:v{api}", "extraArgs": {"flag": flag}}}
    cluster |= {"etcd": {"extraArgs": {"quota-backend-bytes": str(quota)}}} if quota else {}
    return MachineConfig([{"machine": node | authority, "cluster": cluster | authority}])


def seen(**settings):
    return Machine("v1.12.6", None, config(**settings))


def down(wanted, name="cp1", **running):
    return ControlPlane(name, seen(**running), wanted, api_server_is_ready=False)


def full(wanted, name="cp1", size=2 * GIB, in_use=2 * GIB, hold=False, **running):
    return ControlPlane(name, seen(**running), wanted, True, size, in_use, hold)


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


def test_a_full_member_gets_the_quota_alone_and_one_that_has_it_is_not_rebooted_again():
    wanted = config("other", 4 * GIB, udev="2")
    nodes = [full(wanted, quota=4 * GIB), full(wanted, "cp2")]
    found = rescue.of_etcd(nodes, [], None, "auto")
    assert wording.of_rescue(found) == ["cp2: stage etcd's new quota (reboot without a drain)", "Disarm etcd's alarm"]
    assert paths(nodes[1], found) == [QUOTA]


@pytest.mark.parametrize("quota", [None, 2 * GIB + 1000, "4Gi", "04294967296"])
def test_a_quota_that_leaves_no_room_or_is_no_number_reboots_nothing(quota):
    found = rescue.of_etcd([full(config(quota=quota))], [], None, "auto")
    assert not found.proceeds
    assert f'set {QUOTA} to "4294967296"' in found.cause
    assert "defrag" not in found.cause


def test_the_advice_keeps_to_8_gib_and_names_a_defragmentation_that_would_do():
    found = rescue.of_etcd([full(None, size=6 * GIB, in_use=GIB, quota=6 * GIB)], [], None, "auto")
    assert f'"{8 * GIB}"' in found.cause
    assert "talosctl etcd defrag" in found.cause


@pytest.mark.parametrize(
    ("lacking", "held", "mode", "hold", "reason"),
    [
        (["cp2"], None, "auto", False, "cp2 is not healthy"),
        ([], "rollout.paused is set", "auto", False, "rollout.paused"),
        ([], None, "noReboot", False, "applyMode is noReboot"),
        ([], None, "staged", False, "applyMode is staged"),
        ([], None, "auto", True, "cp1 has a hold"),
    ],
)
def test_what_keeps_the_reboots_back_does_not_keep_the_alarm_armed(lacking, held, mode, hold, reason):
    wanted = config(quota=4 * GIB)
    found = rescue.of_etcd([full(wanted, hold=hold)], lacking, held, mode)
    assert not found.proceeds
    assert reason in found.cause
    assert wording.of_rescue(rescue.of_etcd([full(wanted, hold=hold, quota=4 * GIB)], lacking, held, mode)) == [
        "Disarm etcd's alarm"
    ]


def test_only_a_control_planes_other_quota_counts_as_a_change():
    assert rescue.changes_quota({"cp1": config(quota=4 * GIB)}, {"cp1": seen()})
    assert not rescue.changes_quota({"cp1": config("other", 4 * GIB)}, {"cp1": seen(quota=4 * GIB)})
    assert not rescue.changes_quota({"w1": config(quota=4 * GIB, role="worker")}, {"w1": seen()})
    assert not rescue.changes_quota({"new": config(quota=4 * GIB)}, {})


def test_an_update_sends_only_what_its_preview_showed():
    def planned(flag, *names):
        return rescue.of_api_servers([down(config(flag), name) for name in names])

    shown = Shown(rescue=binding.of_rescue(planned("good", "cp1", "cp2")))
    assert binding.rescue_beyond(shown, planned("good", "cp2")) == []
    assert binding.rescue_beyond(shown, planned("good", "cp2", "cp3")) == wording.of_rescue(planned("good", "cp3"))
    assert binding.rescue_beyond(shown, planned("other", "cp1")) == wording.of_rescue(planned("other", "cp1"))


def test_a_disarming_needs_no_showing_but_a_reboot_does():
    wanted = config(quota=4 * GIB)
    assert binding.rescue_beyond(Shown(), rescue.of_etcd([full(wanted, quota=4 * GIB)], [], None, "auto")) == []
    assert binding.rescue_beyond(Shown(), rescue.of_etcd([full(wanted)], [], None, "auto"))

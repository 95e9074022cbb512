"""`talostack watch` keeps etcd small, and cures a full one. The sizes and the alarms are those of real writes."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from support.command import Folder
from support.etcd import SMALL, quota_patch
from support.hand_built import eventually
from support.rack import machines_of, metal_declaration, rack
from support.scenarios import continues
from support.watching import watching

pytestmark = pytest.mark.thorough
CLOUD = False
MEMBERS = [f"tidy-controlplane-{n}" for n in (1, 2, 3)]


def window(hours_from_now):
    opening = datetime.now(UTC) + timedelta(hours=hours_from_now)
    return [{"cron": f"0 {opening.hour} * * *", "duration": "4h"}]


@pytest.fixture(scope="module")
def folder(lab, tmp_path_factory):
    spec = metal_declaration("tidy", workers=0) | {"name": "tidy", "workers": {}, "rollout": {"windows": window(12)}}
    spec["controlPlane"]["configPatches"] = [quota_patch()]
    rack(lab, machines_of(spec))
    folder = Folder.declaring(lab, tmp_path_factory.mktemp("tidy"), spec)
    folder.run("converge")
    (folder.path / "kubeconfig").write_text(folder.run("kubeconfig").stdout)
    return folder


def kubectl(folder, *arguments):
    return folder.tool("kubectl", "--kubeconfig", "kubeconfig", *arguments)


def events(folder, reason):
    listed = kubectl(folder, "get", "events", "--field-selector", f"source=talostack,reason={reason}", "-o", "json")
    return json.loads(listed)["items"]


def journal_from_now(lab):
    began = len(lab.journal())
    return lambda event: [each for each in lab.journal()[began:] if each["event"] == event]


def assert_takes_no_writes(folder):
    with pytest.raises(AssertionError, match="database space exceeded"):
        kubectl(folder, "create", "configmap", "refused")


def assert_leader_was_last(started):
    assert sorted(each["node"] for each in started) == MEMBERS
    assert [each["leader"] for each in started] == [False, False, True]


def test_a_fragmented_etcd_is_defragmented_only_in_a_window_and_the_leader_last(lab, folder):
    since = journal_from_now(lab)
    lab.fault(MEMBERS[0], "etcd-fragments")
    with watching(folder, interval="15s") as watch:

        def sizes(metric):
            return [watch.value(f"etcd_{metric}_bytes", member=name) or 0 for name in MEMBERS]

        watch.until(lambda: min(sizes("size")) > SMALL / 2 > 2 * max(sizes("in_use")))
        watch.wait_for("round: success", since=len(watch.said()))
        assert since("defragment-start") == []

        with folder.editing() as spec:
            spec["rollout"]["windows"] = window(-1)
        watch.until(lambda: since("defragment-end"), 300)
        watch.restart()
        watch.until(lambda: len(since("defragment-end")) == 3, 400)
        watch.until(lambda: 0 < max(sizes("size")) < SMALL / 4)
        watch.stop()
    assert_leader_was_last(since("defragment-start"))
    assert "much of its file was unused" in events(folder, "EtcdDefragmented")[-1]["message"]
    with folder.editing() as spec:
        spec["rollout"]["windows"] = window(12)
    folder.run("converge")


def test_a_full_etcd_is_backed_up_and_defragmented_outside_any_window(lab, folder):
    since = journal_from_now(lab)
    with watching(folder, interval="1h") as watch:
        watch.wait_for("round: success")
        lab.fault(MEMBERS[0], "etcd-fills-with-waste")
        watch.until(lambda: since("disarm"), 300)
        watch.until(lambda: events(folder, "EtcdAlarmDisarmed"))
        watch.stop()
    kubectl(folder, "create", "configmap", "after-defragmenting")
    assert_leader_was_last(since("defragment-start"))
    assert since("down") == []
    assert len(list(folder.path.glob(".talostack-backups/*-update-*"))) == 1


def test_the_brake_stops_the_cure_and_the_command_is_the_way_out(lab, folder):
    kubectl(folder, "annotate", "namespace", "kube-system", "talostack.io/brake=on")
    since = journal_from_now(lab)
    lab.fault(MEMBERS[0], "etcd-fills-with-waste")
    with watching(folder, interval="1h") as watch:
        assert "`talostack defrag --force`" in watch.wait_for("round: failure")
        assert "TalostackEtcdAlarm" in watch.alerts()
    assert "`talostack defrag --force`" in folder.run("defrag", status=1).stderr
    assert since("defragment-start") == []
    assert_takes_no_writes(folder)
    assert "etcd takes writes again" in folder.run("defrag", "--force", "--no-backup").stdout
    kubectl(folder, "annotate", "namespace", "kube-system", "talostack.io/brake-")


def test_an_etcd_full_of_history_gets_a_larger_quota_although_watch_is_killed(lab, folder):
    since = journal_from_now(lab)
    lab.fault(MEMBERS[0], "etcd-fills")
    assert_takes_no_writes(folder)
    with watching(folder, interval="1h") as watch:
        watch.until(lambda: len(since("down")) == 2, 400)
        watch.restart()
        watch.until(lambda: since("disarm"))
        watch.wait_for("round: success", since=len(watch.said()))
        assert [watch.value("etcd_quota_bytes", member=name) for name in MEMBERS] == [2 * SMALL] * 3
        watch.stop()
    kubectl(folder, "create", "configmap", "after-raising")
    assert [each["node"] for each in since("down")] == MEMBERS
    assert events(folder, "EtcdQuotaRaised")
    plan = folder.run("plan").stdout
    assert ("cluster: unchanged" in plan, "waits" in plan) == (True, False), plan


@continues(test_an_etcd_full_of_history_gets_a_larger_quota_although_watch_is_killed)
def test_declaring_the_raised_quota_reboots_nothing(lab, folder):
    since = journal_from_now(lab)
    with folder.editing() as spec:
        spec["controlPlane"]["configPatches"] = [quota_patch(2 * SMALL)]
    assert "apply the config (no reboot)" in folder.run("converge").stdout
    assert since("down") == []


def test_a_corrupt_etcd_is_left_alone(lab, folder):
    since = journal_from_now(lab)
    lab.fault(MEMBERS[0], "etcd-fills-with-waste")
    lab.fault(MEMBERS[1], "etcd-corrupt")
    with watching(folder, interval="1h") as watch:
        assert "CORRUPT, which Talostack leaves alone" in watch.wait_for("round: failure")
        eventually(lambda: watch.value("etcd_alarm", alarm="CORRUPT"))
    assert "CORRUPT, which Talostack leaves alone" in folder.run("defrag", "--force", "--yes", status=1).stderr
    assert since("defragment-start") == since("disarm") == since("down") == []

"""promtool runs each shipped alert: it fires when it should, not a step earlier, and not for what only looks alike."""

import pytest
import yaml

from support import prometheus

RULES = {
    rule["alert"]: rule for group in yaml.safe_load(prometheus.ALERTS.read_text())["groups"] for rule in group["rules"]
}
HOUR, DAY = 60, 24 * 60


def problem(kind, minutes, *, per_subject=True):
    """It fires after so many minutes, and never for shorter spells or for another kind."""
    series = f'problem{{kind="{kind}",subject="w"}}'
    spells = {series: "1 " * minutes + "stale " + "1 " * minutes + "stale", 'problem{kind="other",subject="w"}': "1x20"}
    return {series: "stale 1x20"}, 1 + minutes, {"subject": "w"} if per_subject else {}, spells


# For each alert: series by the step, the step at which it fires, its labels, and series for which it must not fire.
CASES = {
    "WatchIsGone": (
        {'start_timestamp_seconds{pod="a"}': "1 stale"},
        6,
        {},
        {'start_timestamp_seconds{pod="a"}': "1 stale", 'start_timestamp_seconds{pod="b"}': "_x3 2x9"},
    ),
    "MonitorIsStuck": problem("monitor-stuck", 1, per_subject=False),
    "ClusterIsSilent": problem("talos-silent", 5, per_subject=False),
    "NodeIsDown": problem("node-down", 2),
    "HeldNodeIsDown": problem("held-node-down", 2),
    "NodeIsUnreachable": problem("node-unreachable", 5),
    "EtcdHasNoQuorum": problem("etcd-no-quorum", 2, per_subject=False),
    "EtcdMemberIsDown": problem("etcd-member-down", 3),
    "EtcdAlarm": problem("etcd-alarm", 1),
    "EtcdIsNearlyFull": problem("etcd-nearly-full", 5),
    "BackupIsLate": problem("backup-stale", 3, per_subject=False),
    "RepairFailed": problem("repair-failed", 0),
    "RepairStopped": problem("repair-stopped", 1, per_subject=False),
    "CanaryFailed": problem("canary-failed", 0),
    "TaskFails": problem("task-failed", 5),
    "NodeStaysOutOfService": (
        {'node_state{node="w",state="maintenance"}': "1x130"},
        2 * HOUR,
        {"node": "w"},
        {'node_state{node="w",state="maintenance"}': "1x100 stale", 'node_state{node="x",state="ready"}': "1x130"},
    ),
    "IsNotConverging": (
        {"last_success_timestamp_seconds{}": "0x250", "start_timestamp_seconds{}": "0x250"},
        4 * HOUR + 1,
        {},
        {"last_success_timestamp_seconds{}": "0x250", "start_timestamp_seconds{}": "0x99 6000x150"},
    ),
    "RoundsFail": (
        {'rounds_total{result="failure"}': "0x9 1x9 2x9", 'rounds_total{result="success"}': "5x30"},
        20,
        {"result": "failure"},
        {'rounds_total{result="failure"}': "0x9 1x9 2x9", 'rounds_total{result="success"}': "5x14 6x14"},
    ),
    "NodeIsOutOfSync": (
        {'node_in_sync{node="w"}': "0x250", "waiting{}": "0x250"},
        4 * HOUR,
        {"node": "w"},
        {'node_in_sync{node="w"}': "0x250", "waiting{}": "1x250"},
    ),
    "DriftStays": (
        {'drift{part="cluster"}': "1x12000"},
        8 * DAY,
        {"part": "cluster"},
        {'drift{part="cluster"}': "1x10080 0x60 1x2000"},
    ),
    "AddonFails": (
        {'addon_failed{addon="flux"}': "1x70"},
        HOUR,
        {"addon": "flux"},
        {'addon_failed{addon="flux"}': "0x70"},
    ),
    "CertificateExpires": (
        {'certificate_expiry_timestamp_seconds{certificate="Talos CA"}': f"{21 * 86400 + 270}x9"},
        5,
        {"certificate": "Talos CA"},
        {'certificate_expiry_timestamp_seconds{certificate="Talos CA"}': f"{22 * 86400}x9"},
    ),
}


def test_every_alert_has_a_case():
    assert {f"Talostack{name}" for name in CASES} == RULES.keys()


@pytest.mark.parametrize(("name", "case"), CASES.items(), ids=CASES)
def test_alert(name, case):
    firing, minute, labels, quiet = case
    rule, labels = RULES[f"Talostack{name}"], labels | {"cluster": "prod"}
    summary = rule["annotations"]["summary"]
    for key, text in labels.items():
        summary = summary.replace(f"{{{{ $labels.{key} }}}}", text)

    def with_series(series, expected):
        named = {"talostack_" + each.replace("{", '{cluster="prod",'): values for each, values in series.items()}
        return {
            "interval": "1m",
            "input_series": [{"series": each, "values": values} for each, values in named.items()],
            "alert_rule_test": [
                {"alertname": rule["alert"], "eval_time": f"{at}m", "exp_alerts": alerts} for at, alerts in expected
            ],
        }

    alert = {"exp_labels": labels | rule["labels"], "exp_annotations": {"summary": summary}}
    fires = with_series(firing, [(minute - 1, []), (minute, [alert])])
    stays_quiet = with_series(quiet, [(at, []) for at in range(max(0, minute - 9), minute + 4)])
    result = prometheus.run_tests([fires, stays_quiet], step="1h" if minute > DAY else "1m")
    assert result.returncode == 0, result.stdout + result.stderr

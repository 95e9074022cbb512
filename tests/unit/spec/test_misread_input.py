"""What could mean two things is refused, with the form that means one."""

from datetime import UTC, datetime, timedelta

import pytest

from talostack.addons.gitops.inputs import ArgoApps
from talostack.addons.inputs import HelmSettings, parse_addon
from talostack.plan import holds
from talostack.spec import documents
from talostack.spec.problems import Refused, format_path
from unit.declarations import declare, patched

NUMBERS = {
    "kubernetes.version": {"kubernetes": {"version": 1.30}},
    "talos.version": {"talos": {"version": 1.10}},
    "talos.configContract": {"talos": {"configContract": 1.11}},
    "workers.a.talosVersion": {"workers": {"a": {"flavor": "large", "talosVersion": 1.10}}},
    "labels.release": {"labels": {"release": 1.30}},
    "labels.version": {"labels": {"version": 2.0}},
    "labels.serial": {"labels": {"serial": 12345678901234567890.0}},
    "controlPlane.flavor": {"controlPlane": {"flavor": 2.10}},
    "talos.configPatches[0]": patched({"cluster": {"apiServer": {"extraArgs": {"emulated-version": 1.30}}}}),
}


@pytest.mark.parametrize(("field", "change"), NUMBERS.items(), ids=NUMBERS)
def test_text_that_a_program_sent_as_a_number_is_refused(field, change):
    [problem] = declare(change).problems
    assert (format_path(problem.path), problem.warning) == (field, False)
    assert ("as a number" in problem.cause, problem.fix.startswith("Put it in quotes")) == (True, True)


def test_one_message_says_both_to_quote_a_version_and_to_give_all_of_it():
    assert "three numbers" in declare(NUMBERS["kubernetes.version"]).problems[0].fix


def test_a_file_keeps_its_digits_and_a_patch_its_true_numbers():
    text = "{talos: {configContract: 1.10, configPatches: {machine: {nodeLabels: {a: 1.30}}}}, labels: {version: 1.30}}"
    declaration = declare(text)
    assert (declaration.problems, declaration.spec.labels) == ((), {"version": "1.30"})
    numbers = {"kubelet": {"extraConfig": {"memoryThrottlingFactor": 0.8}}, "sysctls": {"a": 10.0}}
    assert declare(patched({"machine": numbers})).problems == ()


@pytest.mark.parametrize(
    ("model", "given"),
    [
        (HelmSettings, {"chart": {"version": 1.18}}),
        (HelmSettings, {"values": {"image": {"tag": 1.20}}}),
        (HelmSettings, {"values": "upgradeCompatibility: 1.10"}),
        (HelmSettings, documents.load("values: {kubeVersion: 1.30}")[0]),
        (ArgoApps, {"path": "apps", "revision": 1.30}),
        (ArgoApps, {"path": "apps", "revision": 2.0}),
    ],
)
def test_so_is_an_addons_version(model, given):
    with pytest.raises(Refused, match=r"as a number.*Put it in quotes"):
        parse_addon(model, given)


def test_values_that_lose_nothing_stay_numbers():
    values = parse_addon(HelmSettings, {"values": "{tag: 1.5, ratio: 0.50, version: 2, b: {tag: '1.30'}}"}).values
    assert values == {"tag": 1.5, "ratio": 0.5, "version": 2, "b": {"tag": "1.30"}}


def window(cron):
    return declare({"rollout": {"windows": [{"cron": cron, "duration": "1h"}]}})


@pytest.mark.parametrize("cron", ["0 18 1-7,15-21 * TUE", "0 18 1 * 0", "0 18 */2 * sat", "0 18 L * */2"])
def test_a_window_with_both_kinds_of_day_is_refused(cron):
    [problem] = window(cron).problems
    assert (format_path(problem.path), "TUE#1" in problem.fix) == ("rollout.windows[0].cron", True)


@pytest.mark.parametrize(
    ("cron", "days"), [("0 18 * * TUE#1,TUE#3", [2, 16]), ("0 18 * * sun#1", [7]), ("0 18 1,15 * *", [1, 15])]
)
def test_the_advised_forms_open_on_those_days_alone(cron, days):
    [schedule] = holds.windows_of(window(cron).spec.rollout)
    march = (datetime(2027, 3, 1, 18, 30, tzinfo=UTC) + timedelta(days=n) for n in range(31))
    assert [evening.day for evening in march if schedule.is_open(evening)] == days

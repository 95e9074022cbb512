"""The rules of check, watch and prune-images."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from talostack.machineconfig.config import MachineConfig
from talostack.nodes import image_age
from talostack.operations import health, watch
from talostack.plan import condition
from talostack.plan.observed import KubeNode, Machine, ObservedCluster
from talostack.plan.stored import CORDONED

ALERTS = Path(__file__).parents[3] / "deploy/alerts.yaml"


def verdict(web, monkeypatch, talos, kubernetes):
    monkeypatch.setenv("TALOSTACK_KUBERNETES_RELEASES", web.url)
    config = MachineConfig(
        [{"machine": {"type": "controlplane"}, "cluster": {"apiServer": {"image": f"api:v{kubernetes}"}}}]
    )
    health.check_releases(
        found := health.Verdict(), ObservedCluster({}, (), {"a": Machine(talos, None, config)}), web.url
    )
    return [each["message"] for each in found.findings], found.warnings


def test_newer_releases_come_with_a_path_of_supported_pairs(web, monkeypatch):
    web.pages = {
        "/versions": b'["v1.12.6", "v1.12.10", "v1.13.0-beta.1", "v9.0.0", "odd"]',
        "/stable.txt": b"v1.37.0\n",
        "/stable-1.35.txt": b"v1.35.5\n",
    }
    (message,), warnings = verdict(web, monkeypatch, "v1.10.5", "1.33.1")
    assert message.endswith("Talos v1.11.6, then Talos v1.12.10, then Kubernetes 1.34.1, then Kubernetes 1.35.5.")
    assert (warnings, verdict(web, monkeypatch, "v1.12.10", "1.35.6")) == ([], ([], []))


def test_a_source_that_does_not_answer_is_only_a_warning(web, monkeypatch):
    web.pages = {"/stable.txt": b"<html>Sign in"}
    findings, warnings = verdict(web, monkeypatch, "v1.10.5", "1.33.1")
    assert (findings, len(warnings)) == ([], 2)


def test_a_cordon_says_whose_it_is():
    nodes = {"a": KubeNode("a", unschedulable=True, maintenance=CORDONED), "b": KubeNode("b", unschedulable=True)}
    ours, theirs = condition.cordons(ObservedCluster(nodes | {"c": KubeNode("c")}, (), {}))
    assert ("next one lifts" in ours, "kubectl uncordon b" in theirs) == (True, True)


def test_a_certificate_counts_once_its_end_is_within_the_margin():
    now = datetime(2030, 1, 1, tzinfo=UTC)
    ends = {str(days): now + timedelta(days) for days in (-1, 29, 31)}
    assert list(condition.expiring(ends, now, timedelta(30))) == ["-1", "29"]


def test_watch_backs_off_up_to_an_hour_but_never_below_its_interval():
    assert [watch.pause(300, failures) for failures in (0, 1, 2, 10_000)] == [300, 600, 1200, 3600]
    assert watch.pause(7200, 3) == 7200


@pytest.mark.parametrize("settings", [{}, {"extraConfig": {"imageMaximumGCAge": "60s", "maxPods": "9"}}])
def test_the_declared_age_limit_comes_back_exactly(settings):
    config = MachineConfig([{"machine": {"kubelet": {"image": "kubelet", **settings}}}])
    lowered = image_age.with_limits(config, image_age.LOWERED)
    assert image_age.limits_of(lowered) == image_age.LOWERED
    assert image_age.with_limits(lowered, image_age.limits_of(config)) == config

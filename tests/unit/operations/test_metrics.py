"""The metrics and /readyz, and that the shipped alerts and dashboard fit them."""

import subprocess

from lab.install import servers
from support import prometheus
from talostack.nodes.reporting import Report
from talostack.operations.converge import Outcome
from talostack.operations.metrics import Metrics
from talostack.plan.summary import NodeSummary, Summary
from talostack.project.reporter import StackResult


def test_the_metrics_follow_the_rounds():
    metrics, node = Metrics("prod"), NodeSummary(True, "v1.12.5", "1.34.3", "v1.12.6", "", "upgrade", False)
    report = Report(Summary(True, {"a": node}, [], [], ["a: upgrade: waits"], {}), None, {}, "")
    results = [StackResult("cluster", "unchanged", report=report), StackResult("flux", "updated")]
    metrics.record_round("success", Outcome(results, None))
    text = metrics.page("/metrics")[1].decode()
    assert [prometheus.value(text, "drift", part=part) for part in ("cluster", "flux")] == [1, 0]
    subprocess.run([servers.promtool(), "check", "metrics"], input=text, text=True, check=True)
    assert prometheus.firing(text) == {}
    assert list(prometheus.firing(text + 'talostack_problem{cluster="a",kind="node-down",subject="b"} 1\n')) == [
        "TalostackNodeIsDown"
    ]

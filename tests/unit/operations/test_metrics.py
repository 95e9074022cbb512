"""The metrics and /readyz, and that the shipped alerts and dashboard fit them."""

import json
import re
import subprocess

import pytest
import yaml

from lab.install import servers
from support import prometheus
from support.manual import PAGES
from talostack.nodes.reporting import Report
from talostack.operations.converge import Outcome
from talostack.operations.metrics import Metrics
from talostack.operations.tasks import Task
from talostack.plan import repairs
from talostack.plan.findings import Kind
from talostack.plan.stored import REPAIRS
from talostack.plan.summary import NodeSummary, Summary
from talostack.project.reporter import StackResult
from unit.observations import DEAD, look, member, node, observation

PANELS = json.loads((prometheus.DEPLOY / "dashboard.json").read_text())["panels"]
TARGETS = [target for panel in PANELS for target in panel.get("targets", ())]
RULES = [rule for group in yaml.safe_load(prometheus.ALERTS.read_text())["groups"] for rule in group["rules"]]


def after_a_round(seen, **how):
    """The round has succeeded, and left work for a window."""
    metrics, summary = Metrics("prod"), NodeSummary(False, "v1.12.6", "1.34.3", "v1.12.6", "", "", True)
    report = Report(Summary(True, {"w": summary}, [], [], ["a: upgrade: waits"], {}), None, {}, "")
    results = [StackResult("cluster", "unchanged", report=report), StackResult("flux", "updated")]
    metrics.record_round("success", Outcome(results, None))
    metrics.monitor.latest = look(seen, **how)
    return metrics


def scraped(metrics):
    return metrics.page("/metrics")[1].decode()


@pytest.fixture(scope="module")
def everything():
    """A scrape that has a series of every metric."""
    records = {REPAIRS: repairs.encode({"w": repairs.RepairRecord("id", repairs.REBOOTED, tries=1)})}
    metrics = after_a_round(observation(node("w", **DEAD), annotations=records))
    metrics.backups.interval, metrics.certificates, metrics.tasks.tasks = 3600, {"Talos CA": 1}, [Task("t", None, None)]
    return scraped(metrics)


def test_the_metrics_follow_the_rounds():
    metrics = after_a_round(observation(node("w")))
    text, before = scraped(metrics), metrics.last_success
    assert [prometheus.value(text, "drift", part=part) for part in ("cluster", "flux")] == [1, 0]
    assert [prometheus.value(text, name) for name in ("nodes", "nodes_in_sync", "reachable", "waiting")] == [1] * 4
    assert (metrics.page("/readyz"), prometheus.firing(text, minutes=30)) == ((200, b"ok\n"), {})
    metrics.record_round("failure", None)
    assert (metrics.page("/readyz"), metrics.last_success) == ((503, b"failure\n"), before)


def test_it_is_not_ready_before_both_a_round_and_a_look():
    metrics = after_a_round(observation())
    metrics.monitor.latest = None
    assert metrics.page("/readyz") == Metrics("prod").page("/readyz") == (503, b"starting\n")


def test_a_dead_worker_shows_though_the_round_succeeded_and_work_waits_for_a_window():
    metrics = after_a_round(observation(node("w", **DEAD)))
    assert (metrics.page("/readyz"), metrics.page("/healthz")[0]) == ((503, b"node-down w\n"), 200)
    text = scraped(metrics)
    assert [prometheus.value(text, name, node="w") for name in ("node_in_sync", "node_down_seconds")] == [0, 400]
    assert list(prometheus.firing(text, minutes=2)) == ["TalostackNodeIsDown"]


def test_neither_a_held_node_nor_one_in_maintenance_nor_a_large_etcd_makes_it_unready():
    nodes = node("w", **DEAD, held=True), node("x", **DEAD, in_maintenance=True)
    metrics = after_a_round(observation(*nodes, members=[member("a", size=900)]))
    assert metrics.page("/readyz")[0] == 200
    assert "critical" not in str(prometheus.firing(scraped(metrics), minutes=14))


def test_a_stuck_monitor_serves_no_old_good_news():
    metrics = after_a_round(observation(node("w")), age=1000)
    text = scraped(metrics)
    names = {each.name.removeprefix("talostack_") for each in prometheus.samples(text)}
    assert [name for name in names if re.match("etcd_|node_|nodes_|reachable", name)] == []
    assert metrics.page("/readyz") == (503, b"monitor-stuck\n")
    assert list(prometheus.firing(text)) == ["TalostackMonitorIsStuck"]


def test_a_damaged_repair_record_does_not_break_the_scrape():
    assert prometheus.value(scraped(after_a_round(observation(annotations={REPAIRS: "{"}))), "reachable") == 1


def test_promtool_accepts_the_metrics_and_the_manual_lists_each(everything):
    subprocess.run([servers.promtool(), "check", "metrics"], input=everything, text=True, check=True)
    exported = re.findall(r"# TYPE talostack_(\w+)", everything)
    assert {f"talostack_{name}" for name in exported} == {each.name for each in prometheus.samples(everything)}
    page = PAGES["monitoring.md"].read_text()
    assert [name for name in exported if not re.search(f"`{name}[`{{]", page)] == []
    assert [name for name in (*Kind, *(rule["alert"][9:] for rule in RULES)) if f"`{name}`" not in page] == []


def test_the_alerts_and_the_dashboard_name_only_real_metrics_and_labels(everything):
    labels = {each.name: each.labels.keys() for each in prometheus.samples(everything)}
    for query, legend in [(each["expr"], each.get("legendFormat", "")) for each in (*RULES, *TARGETS)]:
        names = set(re.findall(r"talostack_\w+", query))
        assert names, query
        assert names <= labels.keys(), query
        grouped = re.findall(r"\w+", " ".join(re.findall(r"\b(?:by|on) \((.*?)\)", query)))
        used = {*re.findall(r'(\w+)(?:=|!=|=~|!~)"', query), *re.findall(r"{{(\w+)}}", legend), *grouped}
        assert used <= {label for name in names for label in labels[name]}, query


def test_every_kind_of_problem_has_an_alert():
    matched = re.findall(r'kind=~?"(.*?)"', " ".join(rule["expr"] for rule in RULES))
    assert sorted("|".join(matched).split("|")) == sorted(Kind)


def test_promtool_parses_each_query_of_the_dashboard(tmp_path):
    queries = [each["expr"].replace("$__range", "1h").replace("$__rate_interval", "5m") for each in TARGETS]
    assert [query for query in queries if query.count("talostack_") != query.count('cluster="$cluster"')] == []
    rules = [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(queries)]
    (file := tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    said = subprocess.run([servers.promtool(), "check", "rules", file], capture_output=True, text=True, check=True)
    assert f"{len(queries)} rules found" in said.stdout


def test_no_two_panels_overlap():
    places = [panel["gridPos"] for panel in PANELS]
    cells = [(at["x"] + x, at["y"] + y) for at in places for x in range(at["w"]) for y in range(at["h"])]
    assert (len(set(cells)), max(x for x, _ in cells)) == (len(cells), 23)

"""Reads metrics, and has promtool evaluate the shipped alert rules."""

import re
import subprocess
import tempfile
import time
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from lab.install import servers

DEPLOY = Path(__file__).parents[2] / "deploy"
ALERTS = DEPLOY / "alerts.yaml"


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def value(text, metric, **labels):
    """The value of `talostack_METRIC` with those labels, or None. Only one series may match."""
    found = [e.value for e in samples(text) if e.name == f"talostack_{metric}" and labels.items() <= e.labels.items()]
    assert len(found) < 2, f"{metric} has {len(found)} series with {labels}"
    return found[0] if found else None


def run_tests(tests, step="1m"):
    """Runs promtool's unit tests against the shipped rules."""
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.safe_dump({"rule_files": [str(ALERTS)], "evaluation_interval": step, "tests": tests}, file)
        return subprocess.run([servers.promtool(), "test", "rules", file.name], capture_output=True, text=True)


def firing(text, minutes=5):
    """The alerts that fire once these metrics have stayed the same for so long, each with the labels of each series."""
    # promtool's clock starts at 0.
    shift = minutes * 60 - time.time()
    series = [
        {
            "series": f"{each.name}{{{', '.join(f'{key}={text!r}' for key, text in each.labels.items())}}}",
            "values": f"{each.value + shift * each.name.endswith('_timestamp_seconds'):.3f}+0x{minutes}",
        }
        for each in samples(text)
    ]
    # promtool has no way to list alerts but to complain of them.
    question = {"expr": 'ALERTS{alertstate="firing"}', "eval_time": f"{minutes}m", "exp_samples": []}
    result = run_tests([{"interval": "1m", "input_series": series, "promql_expr_test": [question]}])
    found = {}
    for pairs in re.findall(r'\{__name__="ALERTS",([^}]*)\}', result.stdout + result.stderr):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', pairs))
        found.setdefault(labels.pop("alertname"), []).append(labels)
    assert bool(found) == bool(result.returncode), result.stdout + result.stderr
    return found

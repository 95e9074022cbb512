"""The health endpoints and the Prometheus metrics that `talostack watch` serves."""

import contextlib
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from talostack.backup.commands.backup import ScheduleStatus
from talostack.certificates.commands import certificate_ends
from talostack.errors import BadInput
from talostack.operations import health
from talostack.operations.converge import Outcome
from talostack.project.deployed import Deployed
from talostack.project.reporter import CLUSTER, StackResult

RESULTS = ("success", "failure", "locked")


@dataclass(repr=False, eq=False)
class Metrics(Collector):
    """The latest results of the rounds. Each field is replaced, never edited, because another thread reads it."""

    cluster: str
    rounds: Counter[str] = field(default_factory=Counter)
    last_result: str | None = None
    last_success: float = 0
    stacks: dict[str, StackResult] = field(default_factory=dict)
    certificates: dict[str, float] = field(default_factory=dict)
    started: float = field(default_factory=time.time)
    backups: ScheduleStatus = field(default_factory=ScheduleStatus)
    _planned: set[str] = field(default_factory=set)

    def record_plan(self, result: StackResult) -> None:
        """Records a plan at once, so that drift shows even if its repair fails or takes hours."""
        self.stacks = self.stacks | {result.name: result}
        self._planned.add(result.name)

    def record_certificates(self, deployed: Deployed | None) -> None:
        if deployed and deployed.is_complete:
            self.certificates = {name: end.timestamp() for name, end in certificate_ends(deployed).items()}

    def record_round(self, result: str, outcome: Outcome | None) -> None:
        if outcome:
            self.stacks = {each.name: each for each in outcome.results}
            self.record_certificates(outcome.deployed)
        else:
            # The results of earlier rounds may be out of date.
            self.stacks = {name: each for name, each in self.stacks.items() if name in self._planned}
        self._planned = set()
        self.rounds[result] += 1
        self.last_result, self.last_success = result, time.time() if result == "success" else self.last_success

    def collect(self) -> Iterator[Metric]:
        rounds = {result: self.rounds[result] for result in RESULTS}
        yield self._metric("rounds", "Rounds, by how they ended.", rounds, "result", CounterMetricFamily)
        stacks = self.stacks
        yield self._metric("start_timestamp_seconds", "When watch started.", self.started)
        yield self._metric("last_success_timestamp_seconds", "When a round last succeeded, or 0.", self.last_success)
        yield self._metric("certificate_expiry_timestamp_seconds", "When it ends.", self.certificates, "certificate")
        if self.backups.interval:
            yield self._metric("backup_interval_seconds", "The time between scheduled backups.", self.backups.interval)
            yield self._metric("last_backup_timestamp_seconds", "The newest scheduled backup, or 0.", self.backups.last)
            failures = self.backups.failures
            yield self._metric("backup_failures", "Of scheduled backups.", failures, kind=CounterMetricFamily)
        drift = {name: float(len(_drift(result))) for name, result in stacks.items()}
        yield self._metric("drift", "Differences from the declaration, with those that wait.", drift, "part")
        failed = {name: float(result.error is not None) for name, result in stacks.items() if name != CLUSTER}
        yield self._metric("addon_failed", "Whether its last run failed or was skipped.", failed, "addon")
        if CLUSTER in stacks and (summary := stacks[CLUSTER].summary):
            in_sync = {name: float(node.in_sync) for name, node in summary.nodes.items()}
            yield self._metric("reachable", "Whether the cluster answers.", summary.reachable)
            yield self._metric("nodes", "Declared nodes.", len(in_sync))
            yield self._metric("nodes_in_sync", "Nodes that answer and match the declaration.", sum(in_sync.values()))
            yield self._metric("node_in_sync", "Whether it answers and matches the declaration.", in_sync, "node")
            yield self._metric("waiting", "Pieces of work that a window or a hold keeps back.", len(summary.waiting))

    def _metric(
        self, name: str, meaning: str, values: float | Mapping[str, float], by: str = "", kind: Any = GaugeMetricFamily
    ) -> Any:
        """Returns a metric with one value, or with one for each value of the label `by`."""
        family = kind(f"talostack_{name}", meaning, labels=["cluster", by] if by else ["cluster"])
        for key, value in values.items() if isinstance(values, Mapping) else [(None, values)]:
            family.add_metric([self.cluster, key] if by else [self.cluster], value)
        return family

    def page(self, path: str) -> tuple[int, bytes]:
        """Returns the HTTP status and the body for a path."""
        if path == "/metrics":
            return 200, generate_latest(self)
        if path == "/readyz" and self.last_result != "success":
            return 503, f"{self.last_result or 'starting'}\n".encode()
        return (200, b"ok\n") if path in ("/healthz", "/readyz") else (404, b"See /metrics, /healthz and /readyz.\n")


def _drift(result: StackResult) -> list[str]:
    """Returns the drift that is left. The changes of an updated stack are done, so they do not count."""
    settled = result.state in ("updated", "removed")
    return health.drift(StackResult(result.name, result.state, report=result.report) if settled else result)


@contextlib.contextmanager
def serving(metrics: Metrics, address: str) -> Iterator[str]:
    """Serves the metrics during the block, and yields the server's URL."""
    host, _, port = address.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 2**16):
        raise BadInput(f"--listen: '{address}' has no port. Write it like 127.0.0.1:9843.")
    host = host or "127.0.0.1"

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, body = metrics.page(self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host.strip("[]"), int(port)), Handler)
    except OSError as error:
        raise BadInput(f"--listen: {address}: {error.strerror}. Give another address or port.") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{host}:{server.server_port}"
        finally:
            server.shutdown()

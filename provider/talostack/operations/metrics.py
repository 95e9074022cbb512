"""The health endpoints and the Prometheus metrics that `talostack watch` serves."""

import contextlib
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from talostack.backup.commands.backup import ScheduleStatus
from talostack.certificates.commands import certificate_ends
from talostack.errors import BadInput, TalostackError
from talostack.operations import health
from talostack.operations.converge import Outcome
from talostack.operations.monitor import Look, Monitor
from talostack.operations.task_runs import TaskRuns
from talostack.plan import findings, repairs
from talostack.plan.etcd import NO_SPACE, Etcd
from talostack.plan.findings import Finding
from talostack.plan.summary import Summary
from talostack.project.deployed import Deployed
from talostack.project.reporter import CLUSTER, StackResult

RESULTS = ("success", "failure", "locked")


@dataclass(repr=False, eq=False)
class Metrics(Collector):
    """What the rounds and the monitor found. Each field is replaced, never edited, because another thread reads it."""

    cluster: str
    rounds: Counter[str] = field(default_factory=Counter)
    last_result: str | None = None
    last_success: float = 0
    stacks: dict[str, StackResult] = field(default_factory=dict)
    certificates: dict[str, float] = field(default_factory=dict)
    started: float = field(default_factory=time.time)
    round_began: float = 0
    """0 between rounds."""
    monitor: Monitor = field(default_factory=Monitor)
    tasks: TaskRuns = field(init=False)
    _planned: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.tasks = TaskRuns(self.monitor)

    @property
    def backups(self) -> ScheduleStatus:
        return self.monitor.backups

    def findings(self) -> list[Finding]:
        return [*self.monitor.findings(), *self.tasks.findings()]

    def record_plan(self, result: StackResult) -> None:
        """Records a plan at once, so that drift shows even if its repair fails or takes hours."""
        self.stacks = self.stacks | {result.name: result}
        self._planned.add(result.name)
        if result.name == CLUSTER and result.report:
            self.monitor.planned = result.report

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
        self._planned, self.round_began = set(), 0
        self.rounds[result] += 1
        self.last_result, self.last_success = result, time.time() if result == "success" else self.last_success

    def collect(self) -> Iterator[Metric]:
        rounds = {result: self.rounds[result] for result in RESULTS}
        yield self._metric("rounds", "Rounds, by how they ended.", rounds, "result", CounterMetricFamily)
        stacks = self.stacks
        yield self._metric("start_timestamp_seconds", "When watch started.", self.started)
        yield self._metric("round_start_timestamp_seconds", "When the running round began, or 0.", self.round_began)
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
        runs = {(task.name, each): self.tasks.counts[task.name, each] for task in self.tasks.tasks for each in RESULTS}
        yield self._metric("task_runs", "Runs of a task, by how they ended.", runs, "task result", CounterMetricFamily)
        problems = {(each.kind.value, each.subject): 1 for each in self.findings()}
        yield self._metric("problem", "Something that needs attention now.", problems, "kind subject")
        yield self._metric("problems", "How many things need attention now.", len(problems))
        latest, look = self.monitor.latest, self.monitor.current
        ended = latest.ended_at if latest else 0
        yield self._metric("last_look_timestamp_seconds", "When the monitor last looked, or 0.", ended)
        summary = stacks[CLUSTER].summary if CLUSTER in stacks else None
        if summary:
            yield self._metric("nodes", "Declared nodes.", len(summary.nodes))
            yield self._metric("waiting", "Pieces of work that a window or a hold keeps back.", len(summary.waiting))
        # Without a recent look, nothing may say that all is well.
        if look or not latest:
            yield from self._of_contact(summary, look)
        if look:
            yield from (*self._of_nodes(look), *self._of_etcd(look.seen.etcd))

    def _of_contact(self, summary: Summary | None, look: Look | None) -> Iterator[Metric]:
        if look or summary:
            reachable = not look.seen.is_blind if look else bool(summary and summary.reachable)
            yield self._metric("reachable", "Whether the cluster answers.", reachable)
        if summary:
            silent = {name for name, node in look.seen.nodes.items() if not node.answers} if look else ()
            in_sync = {name: node.in_sync and name not in silent for name, node in summary.nodes.items()}
            yield self._metric("nodes_in_sync", "Nodes that answer and match the declaration.", sum(in_sync.values()))
            yield self._metric("node_in_sync", "Whether it answers and matches the declaration.", in_sync, "node")

    def _of_nodes(self, look: Look) -> Iterator[Metric]:
        seen = look.seen
        states = {(name, node.pool, findings.state_of(seen, node)): 1 for name, node in seen.nodes.items()}
        yield self._metric("look_duration_seconds", "How long the last look took.", look.seconds)
        yield self._metric("node_state", "The state that the node is in.", states, "node pool state")
        if not seen.kubernetes_problem:
            down = {name: node.down_for or 0 for name, node in seen.nodes.items()}
            yield self._metric("node_down_seconds", "For how long it has not been Ready, or 0.", down, "node")
            yield self._metric("brake", "Whether the brake is on.", seen.brake is not None)
        with contextlib.suppress(TalostackError):  # A damaged record is a finding.
            records = repairs.decode(seen.annotations).items()
            tries = {(name, record.stage or "none"): record.tries for name, record in records}
            yield self._metric("repair_tries", "Recent tries to repair it, by the present stage.", tries, "node stage")

    def _of_etcd(self, etcd: Etcd) -> Iterator[Metric]:
        answering = [each for each in etcd.members if each.answers]
        by_member: Iterable[tuple[str, str, Mapping[str, float]]] = (
            ("member_healthy", "Whether it counts towards quorum.", {each.name: each.votes for each in etcd.members}),
            ("leader", "Whether it is the leader.", {each.name: each.is_leader for each in etcd.members}),
            ("size_bytes", "The size of its database file.", {each.name: each.size for each in answering}),
            ("in_use_bytes", "The part of that file that has data.", {each.name: each.in_use for each in answering}),
            (
                "quota_bytes",
                "The size at which it is full.",
                {each.name: each.quota for each in answering if each.quota},
            ),
        )
        yield from (self._metric(f"etcd_{name}", meaning, values, "member") for name, meaning, values in by_member)
        alarms = {name: name in etcd.alarms for name in (NO_SPACE, "CORRUPT", *etcd.alarms) if answering}
        yield self._metric("etcd_alarm", "Whether the alarm is raised.", alarms, "alarm")

    def _metric(
        self, name: str, meaning: str, values: float | Mapping[Any, float], by: str = "", kind: Any = GaugeMetricFamily
    ) -> Any:
        """Returns a metric with one value, or with one for each value of the labels in `by`."""
        family = kind(f"talostack_{name}", meaning, labels=["cluster", *by.split()])
        for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
            family.add_metric([self.cluster, *(key if isinstance(key, tuple) else [key])], value)
        return family

    def page(self, path: str) -> tuple[int, bytes]:
        """Returns the HTTP status and the body for a path."""
        if path == "/metrics":
            return 200, generate_latest(self)
        if path == "/readyz" and (reasons := self._why_not_ready()):
            return 503, "".join(f"{each}\n" for each in reasons).encode()
        return (200, b"ok\n") if path in ("/healthz", "/readyz") else (404, b"See /metrics, /healthz and /readyz.\n")

    def _why_not_ready(self) -> list[str]:
        """Names the faults without their messages, as anyone may ask and those quote the cluster's errors."""
        result = self.last_result if self.monitor.latest or self.monitor.is_idle else None
        faults = (f"{each.kind} {each.subject}".strip() for each in self.findings() if each.is_fault)
        return [*([] if result == "success" else [result or "starting"]), *faults]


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

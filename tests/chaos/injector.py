"""Runs one `up`, and injects faults as it makes progress."""

import contextlib
import json
import math
import os
import re
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from chaos import faults
from chaos.desired import is_control_plane
from chaos.draw import Strike
from lab.referee.rules import SECOND_BOOTSTRAP

_WORK = re.compile(r"(?:command|openstack):\S+ (\S+) (?:creating|updating|deleting|replacing)")
# An `up` that waits shows no progress, so each such stretch counts as a sign too.
_QUIET_SECONDS = 4
# Events that no fault brings by itself.
_PROGRESS = {"apply", "bootstrap", "cordon", "uncordon", "upgrade", "reset", "delete", "etcd-join", "etcd-leave"}
_TARGET_WAIT_SECONDS = 4
_LONGEST_UP = 400


@dataclass
class _Fault:
    strike: Strike
    context: contextlib.ExitStack
    evidence: Callable[[], object]
    ends: float = math.inf
    hit: str | None = None


class FaultInjector:
    def __init__(self, harness, nodes, round_began):
        """`nodes` are those that the round may touch, and `round_began` is the journal's length at its start."""
        self.harness, self.lab, self.process = harness, harness.lab, None
        self.entries, self.lines, self._log, self.faulty = [], [], [], set()
        self.struck = []
        """Each fault that took effect while the `up` ran: its kind, and what it hit."""
        self._nodes, self._round_began = nodes, round_began
        self._faults, self._refusals, self._descendants, self._journal_read = [], [], set(), 0

    def run_up(self, run, flags):
        """Runs the `up`, and returns its exit status.

        By then every fault has ended, except a node's permanent death.
        """
        stack = self.harness.stack
        argv = ["pulumi", "up", "--yes", "--skip-preview", "--stack", stack.name, "--non-interactive", *flags]
        try:
            if run.trap:
                self._begin(run.trap)
            with stack.spawn(*argv) as self.process:
                streams = (self.process.stdout, self.process.stderr)
                readers = [threading.Thread(target=self._listen, args=[each], daemon=True) for each in streams]
                for reader in readers:
                    reader.start()
                try:
                    self._strike(run)
                    self._wait(self._is_split)
                    assert self.process.poll() is not None or self._is_split(), f"it still ran after {_LONGEST_UP} s"
                finally:
                    self._kill_descendants()
                    for reader in readers:
                        reader.join(10)
        finally:
            self.harness.sample_temporary_files()
            # The trap is the last to go, as clearing it may take the cluster's API.
            for fault in self._faults[::-1]:
                self._end(fault)
            stack.transcript.append("".join(self._log))
        return self.process.returncode

    def _strike(self, run):
        self._wait(self._work)
        self._refusals = list(run.refusals)
        self._wait(lambda: run.since in (None, *(each["event"] for each in self._of_round())))
        for strike in run.strikes:
            for _ in range(strike.after):
                self._wait(self._progress_from_now(), _QUIET_SECONDS)
            self._wait(lambda strike=strike: self._try(strike), _TARGET_WAIT_SECONDS * (1 if strike.seconds else 10))

    def _try(self, strike):
        try:
            self._begin(strike)
        except faults.NotNow:
            time.sleep(0.2)
            return False
        self.descendants()
        self.harness.sample_temporary_files()
        return True

    def _begin(self, strike):
        context = contextlib.ExitStack()
        self._faults.append(_Fault(strike, context, context.enter_context(faults.KINDS[strike.kind](self, strike))))
        self._record(f"{strike} begins")

    def _end(self, fault):
        if hit := fault.hit or fault.evidence():
            self.struck.append({"kind": fault.strike.kind, "hit": hit})
        self._record(f"{fault.strike.kind} ends, and has hit {hit or 'nothing'}")
        self._faults.remove(fault)
        fault.context.close()

    def _record(self, message):
        self._log.append(f"{time.time():.1f} {message}\n")

    def _wait(self, condition, seconds=_LONGEST_UP):
        """Waits for the condition, and meanwhile ends each fault that has been in effect for its duration."""
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < deadline:
            self.read_journal()
            for fault in list(self._faults):
                if fault.strike.seconds and not fault.hit and (hit := fault.evidence()):
                    fault.hit, fault.ends = hit, time.monotonic() + fault.strike.seconds
                if time.monotonic() > fault.ends:
                    self._end(fault)
            for refusal in list(self._refusals):
                if all(fault.strike.target != refusal.target for fault in self._faults):
                    self._refusals.remove(refusal)
                    self._begin(refusal)
            if condition():
                return
            time.sleep(0.1)

    def _listen(self, stream):
        for line in stream:
            self.lines.append(line)
            self._record(line.rstrip())

    def _kill_descendants(self):
        """Kills every process of the `up`, as a CI runner does when a job ends."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        for process in self._descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def _is_split(self):
        """Returns whether etcd was bootstrapped a second time, after which no `up` can succeed."""
        return any(each.get("rule") == SECOND_BOOTSTRAP for each in self._of_round())

    def _work(self):
        return set(_WORK.findall("".join(self.lines)))

    def _progress_from_now(self):
        def signs():
            return len(self._work()) + sum(each["event"] in _PROGRESS for each in self._of_round())

        before = signs()
        return lambda: signs() > before

    def _of_round(self):
        return [entry for entry in self.entries[self._round_began :] if entry["node"] in self._nodes]

    def read_journal(self):
        with self.lab.state.journal.open("rb") as file:
            file.seek(self._journal_read)
            *lines, _unfinished = file.read().split(b"\n")
        self._journal_read += sum(len(line) + 1 for line in lines)
        self.entries += map(json.loads, lines)

    def has_printed(self, message):
        return any(message in line for line in self.lines)

    def descendants(self):
        """Returns the arguments of each process under the `up`, and keeps them for the search for secrets."""
        found = {}
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self.process.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    found[process] = process.cmdline()
                    self.harness.samples[f"the arguments of {process.pid}"] = " ".join(found[process])
        self._descendants |= found.keys()
        return found

    def living_nodes(self):
        """Returns the booted nodes that have no fault."""
        last = {entry["node"]: entry["event"] for entry in self.entries if entry["event"] in ("boot", "delete")}
        return [
            node for node in self._nodes if last.get(node) == "boot" and node not in self.faulty | self.harness.dead
        ]

    def busy_node(self):
        return next((entry["node"] for entry in reversed(self._of_round())), None)

    def exposed_control_plane(self):
        """Returns a control plane that is cordoned and may go down at any moment, or None."""
        exposed = None
        for entry in self._of_round():
            node, event = entry["node"], entry.get("cause", entry["event"])
            if event == "cordon" and is_control_plane(node):
                exposed = node
            elif node == exposed and event in ("reboot", "upgrade", "uncordon", "etcd-leave", "reset", "delete"):
                exposed = None
        return exposed

"""Starts the Pulumi CLI for the Automation API: with an exact environment, and with signals that leave no lock."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping

from pulumi import automation
from pulumi.automation.errors import create_command_error
from semver import Version

from talostack.project.interrupts import Interrupts
from talostack.project.locks import Records

_LONG = {"up", "refresh", "destroy"}
_LOCKING = {*_LONG, "init", "rm", "import", "delete"}
# Pulumi prints this once it has the stack's lock.
_BANNER = re.compile(rb"^(Updating|Refreshing|Destroying) \(", re.MULTILINE)


class PulumiProcess(automation.PulumiCommand):
    def __init__(
        self, binary: str, version: str, environment: Mapping[str, str], records: Records, interrupts: Interrupts
    ) -> None:
        self._records, self._interrupts = records, interrupts
        self.command, self.version, self.environment = binary, Version.parse(version), dict(environment)
        self.engine_runs = False
        """Whether Pulumi handles signals yet. It takes its lock earlier, so a signal before then leaves the lock."""

    def run(
        self, args: list[str], cwd: str, additional_env: Mapping[str, str], *_: object, **__: object
    ) -> automation.CommandResult:
        """Runs the CLI. It ignores the callbacks for output, because the command reads the engine's events."""
        verbs = set(args[:2])
        with self._interrupts.deferred(), contextlib.ExitStack() as stack:
            # Files, not pipes: if we are killed, a broken pipe must not kill an update. Its output has no secret.
            files = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(2) if verbs & _LONG]
            record = stack.enter_context(self._records.new()) if args[0] in _LONG else None
            argv = [self.command, "--non-interactive", *args]
            process = subprocess.Popen(
                record.command(argv) if record else argv,
                cwd=cwd,
                env={**self.environment, **additional_env, "PULUMI_AUTOMATION_API": "true"},
                stdin=subprocess.DEVNULL,
                stdout=files[0] if files else subprocess.PIPE,
                stderr=files[1] if files else subprocess.PIPE,
                start_new_session=True,
                pass_fds=[record.descendants.fileno()] if record else [],
            )

            def record_lock() -> None:
                if record and not record.has_locked and _BANNER.search(os.pread(files[0].fileno(), 4096, 0)):
                    record.record_lock(process.pid, os.fstat(files[0].fileno()).st_mtime)

            streams = list(self._wait(process, record_lock, locks=bool(verbs & _LOCKING)))
            if record:
                record_lock()
                record.close(process.pid, process.returncode)
            for index, file in enumerate(files):
                file.seek(0)
                streams[index] = file.read()
        stdout, stderr = (stream.decode(errors="replace") for stream in streams)
        result = automation.CommandResult(stdout, stderr, process.returncode)
        if process.returncode:
            raise create_command_error(result)
        return result

    def _wait(
        self, process: subprocess.Popen[bytes], record_lock: Callable[[], None], *, locks: bool
    ) -> tuple[bytes, bytes]:
        """Waits, and passes each signal on once. Pulumi winds down on the first, and stops at once on a second."""
        passed = 0
        while True:
            try:
                return process.communicate(timeout=0.1)
            except subprocess.TimeoutExpired:
                record_lock()
                pending = len(self._interrupts.received) - passed
                if pending > 1 or (pending and (self.engine_runs or not locks)):
                    process.send_signal(signal.SIGINT)
                    passed += 1

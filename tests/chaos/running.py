"""A command that runs while the campaign does something else."""

import contextlib
import os
import signal
import threading

_LONGEST = 900


class Running:
    def __init__(self, process, title, transcript):
        self.process, self.title, self._transcript, self._lines = process, title, transcript, []
        streams = (process.stdout, process.stderr)
        self._readers = [threading.Thread(target=self._listen, args=[each], daemon=True) for each in streams]
        process.stdin.close()
        for reader in self._readers:
            reader.start()

    def _listen(self, stream):
        with stream:
            for line in stream:
                self._lines.append(line)

    @property
    def output(self):
        """Returns the output so far."""
        return "".join(self._lines)

    @property
    def succeeded(self):
        return self.process.returncode == 0

    def wait(self):
        try:
            self.process.wait(_LONGEST)
        finally:
            if self.process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self.process.pid, signal.SIGKILL)
            for reader in self._readers:
                reader.join(10)
            self._transcript.append(str(self))
        return self

    def must_succeed(self):
        assert self.succeeded, str(self)
        return self

    def __str__(self):
        return f"{self.title}\n{self.output}(`{self.title}` ended with {self.process.returncode})"

"""Where a test's commands run: in the lab, or on the caller's own cloud or machines."""

import contextlib
import os
import shlex
import signal
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

Argv = Sequence[str | Path]
Variables = Mapping[str, str | None]
"""Added to the site's environment. None removes a variable."""


class Site(ABC):
    """A test that needs no more than this may be marked `anywhere`."""

    inputs: Mapping[str, Any]
    """The part of a declaration that depends on the cloud."""
    slowness = 1
    wind_down = 0
    """The seconds that an abandoned command gets to end by itself."""

    @abstractmethod
    def spawn(
        self, argv: Argv, *, cwd: Path | None = None, env: Variables | None = None, caller: str = "default"
    ) -> subprocess.Popen[str]:
        """Starts a command with pipes, in a process group of its own."""

    @abstractmethod
    def openstack(self) -> Any:
        """An openstacksdk connection."""

    def settle(self) -> None:  # noqa: B027
        """Waits until whatever watches the site has seen all that happened."""

    @contextlib.contextmanager
    def harmed_on_purpose(self) -> Iterator[None]:
        """Marks what the block does to the nodes as intended by the test, so that it is no violation."""
        yield

    def run(
        self,
        argv: Argv,
        *,
        cwd: Path | None = None,
        env: Variables | None = None,
        caller: str = "default",
        stdin: str = "",
        timeout: float = 600,
        check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        shown, timeout = shlex.join(map(str, argv)), timeout * self.slowness
        with self.spawn(argv, cwd=cwd, env=env, caller=caller) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout)
            except subprocess.TimeoutExpired as late:
                output = b"".join(filter(None, [late.stdout, late.stderr])).decode(errors="replace")
                raise AssertionError(f"`{shown}` took more than {timeout} s:\n{output}") from None
            finally:
                if process.returncode is None:
                    self._end(process)
        if check and process.returncode:
            raise AssertionError(f"`{shown}` ended with status {process.returncode}:\n{stdout}{stderr}")
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def _end(self, process: subprocess.Popen[str]) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self.wind_down:
                os.killpg(process.pid, signal.SIGINT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=self.wind_down)
            os.killpg(process.pid, signal.SIGKILL)


def start(argv: Argv, cwd: Path | None, variables: Variables) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [str(word) for word in argv],
        cwd=cwd,
        env={name: value for name, value in variables.items() if value is not None},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )

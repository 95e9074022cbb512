"""A folder in which an operator runs the `talostack` command, in the lab."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import termios
import threading
import time

import yaml

from lab import control, environment

# An operator who has never used Pulumi has neither.
WITHOUT_PULUMI = {"PULUMI_BACKEND_URL": None, "PULUMI_CONFIG_PASSPHRASE": None}


def plain(screen):
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", screen)


class Folder:
    def __init__(self, lab, path, **env):
        self.lab, self.path, self.transcript = lab, path, []
        # Nothing listens there.
        self.env = WITHOUT_PULUMI | {"TALOSTACK_KUBERNETES_RELEASES": "http://127.0.0.1:9"} | env
        path.mkdir(parents=True, exist_ok=True)

    @classmethod
    def declaring(cls, lab, path, spec):
        folder = cls(lab, path)
        (path / "cluster.yaml").write_text(yaml.safe_dump(spec))
        (path / "secrets.yaml").write_text(yaml.safe_dump({"state": {"passphrase": "a long passphrase"}}))
        (path / "secrets.yaml").chmod(0o600)
        return folder

    def run(self, *arguments, status=0):
        """Runs the command with its output in a pipe."""
        result = self.lab.run(["talostack", *arguments, "-C", self.path], env=self.env, check=False)
        self.transcript.append(result.stdout + result.stderr)
        assert result.returncode == status, self.transcript[-1]
        assert "\x1b" not in self.transcript[-1]
        assert "Traceback" not in self.transcript[-1], self.transcript[-1]
        return result

    def data(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "-o", "json", status=status).stdout)

    def tool(self, *argv):
        return self.lab.run(argv, cwd=self.path, env=self.env).stdout

    def in_terminal(self, *arguments, answer=None, status=0, columns=120):
        """Runs the command in a terminal, and returns all that it wrote. `answer` is typed at the question."""
        with self.lab.held_to_its_output(["talostack", *arguments], lambda: plain(self.transcript[-1])):
            return self._in_terminal(arguments, answer, status, columns)

    def _in_terminal(self, arguments, answer, status, columns):
        ours, its = pty.openpty()
        fcntl.ioctl(its, termios.TIOCSWINSZ, struct.pack("HHHH", 40, columns, 0, 0))
        variables = environment.for_caller(self.lab.state, "default") | self.env
        variables |= {"TERM": "xterm-256color", "COLUMNS": None, "LINES": None, "NO_COLOR": None}
        process = subprocess.Popen(
            control.command_line(self.lab.state, "default", ["talostack", *arguments]),
            cwd=self.path,
            env={name: value for name, value in variables.items() if value is not None},
            stdin=its,
            stdout=its,
            stderr=its,
            start_new_session=True,
        )
        os.close(its)
        screen, deadline = b"", time.monotonic() + 600
        try:
            with contextlib.suppress(OSError):  # How a terminal says that its last writer has gone.
                while select.select([ours], [], [], max(0, deadline - time.monotonic()))[0]:
                    screen += os.read(ours, 65536)
                    if answer is not None and b"[y/N]" in screen:
                        os.write(ours, f"{answer}\n".encode())
                        answer = None
            process.wait(10)
        finally:
            process.kill()
            os.close(ours)
        self.transcript.append(screen.decode())
        assert (process.returncode, answer) == (status, None), plain(screen.decode())[-4000:]
        return screen.decode()

    @contextlib.contextmanager
    def started(self, *arguments):
        """Starts the command. The process gets `said`, a function that returns its output so far."""
        lines = []
        argv = ["talostack", *arguments]
        with (
            self.lab.held_to_its_output(argv, lambda: "".join(lines)),
            self.lab.spawn(argv, cwd=self.path, env=self.env) as process,
        ):
            readers = [
                threading.Thread(target=lambda stream=stream: [lines.append(line) for line in stream], daemon=True)
                for stream in (process.stdout, process.stderr)
            ]
            for reader in readers:
                reader.start()
            process.said = lambda: "".join(lines)
            try:
                yield process
            finally:
                process.kill()
                for reader in readers:
                    reader.join(10)
                self.transcript.append(process.said())
                print(process.said())

    @contextlib.contextmanager
    def editing(self, name="cluster.yaml"):
        file = self.path / name
        content = yaml.safe_load(file.read_text())
        yield content
        draft = file.with_suffix(".draft")
        draft.touch(file.stat().st_mode & 0o777)
        draft.write_text(yaml.safe_dump(content))
        draft.replace(file)

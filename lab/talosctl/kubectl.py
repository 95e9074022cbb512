"""The stand-in's Kubernetes client, which is the real kubectl."""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lab.talosctl import real
from lab.talosctl.config.documents import Json
from lab.talosctl.errors import Failure


@dataclass(frozen=True, repr=False)
class Kubectl:
    kubeconfig: bytes
    endpoint: str
    """Empty for the kubeconfig's own."""

    def run(self, *arguments: str, objects: Sequence[Json] = ()) -> str:
        descriptor = real.in_memory(self.kubeconfig)
        argv = [str(Path(real.BINARY).resolve().with_name("kubectl")), f"--kubeconfig=/dev/fd/{descriptor}"]
        argv += [f"--server={self._url}"] if self.endpoint else []
        argv += ["--cache-dir=", *arguments, *(["--filename=-"] if objects else [])]
        text = "\n".join(map(json.dumps, objects))
        try:
            done = subprocess.run(argv, pass_fds=[descriptor], input=text, capture_output=True, text=True)
        finally:
            os.close(descriptor)
        if done.returncode:
            raise Failure(done.stderr.strip())
        return done.stdout

    def items(self, *arguments: str, objects: Sequence[Json] = ()) -> list[Json]:
        printed = json.loads(self.run(*arguments, "--request-timeout=10s", "--output=json", objects=objects) or "{}")
        return list(printed.get("items", [printed] if printed else []))

    @property
    def _url(self) -> str:
        address = self.endpoint.removeprefix("https://")
        return f"https://{address}" if ":" in address.rpartition("]")[2] else f"https://{address}:6443"

"""The stand-in's Kubernetes client, which is the real kubectl."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lab.talosctl import real
from lab.talosctl.config.documents import Json
from lab.talosctl.errors import Failure


def json_objects(printed: str) -> list[Json]:
    """kubectl and talosctl print one indented object after another."""
    return [json.loads(text) for text in re.findall(r"(?ms)^\{$.*?^\}$", printed)]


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
        printed = self.run(*arguments, "--request-timeout=10s", "--output=json", objects=objects)
        return [item for each in json_objects(printed) for item in each.get("items", [each])]

    @property
    def _url(self) -> str:
        address = self.endpoint.removeprefix("https://")
        return f"https://{address}" if ":" in address.rpartition("]")[2] else f"https://{address}:6443"

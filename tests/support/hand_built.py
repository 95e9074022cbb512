"""A cluster on the lab's bare metal, built and driven with nothing but talosctl and kubectl."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from lab import addresses
from lab.talos.rules.versions import minor
from lab.talosctl import cache
from support.lab import Lab
from talostack.machineconfig.boot import Schematic

Json = dict[str, Any]


def eventually(check: Callable[[], Any], seconds: float = 120) -> Any:
    """Retries until `check` returns something true. A failed assertion counts as not yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {seconds} s"
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)
        else:
            return result


def installer(talos: str) -> str:
    """From 1.14, only the Image Factory publishes one."""
    if minor(talos) < 14:
        return f"ghcr.io/siderolabs/installer:{talos}"
    return f"{addresses.FACTORY}/metal-installer/{Schematic().id}:{talos}"


def document(kind: str, **content: Any) -> Json:
    return {"apiVersion": "v1alpha1", "kind": kind, **content}


class HandBuilt:
    def __init__(
        self, lab: Lab, folder: Path, endpoint: str, *, talos: str, kubernetes: str, caller: str = "default"
    ) -> None:
        self.lab, self.folder, self.version = lab, folder, talos
        self._caller = caller
        self.addresses: dict[str, str] = {}
        self._generate = [
            "gen",
            "config",
            "byhand",
            f"https://{endpoint}:6443",
            "--with-secrets=secrets.yaml",
        ]
        self._generate += [f"--talos-version={talos}", f"--kubernetes-version={kubernetes}"]
        self._generate += [f"--install-image={installer(talos)}"]
        self._generate += ["--with-docs=false", "--with-examples=false", "--force"]
        if not (folder / "secrets.yaml").exists():
            self.run("talosctl", "gen", "secrets")
        self.run("talosctl", *self._generate, "-t", "talosconfig", "-o", "talosconfig")

    def run(self, *argv: str, check: bool = True, stdin: str = "") -> subprocess.CompletedProcess[str]:
        if argv[0] == "talosctl" and self.version in cache.VERSIONS:
            argv = (str(cache.binary(self.lab.state.run / "cache", self.version)), *argv[1:])
        files = {
            "TALOSCONFIG": str(self.folder / "talosconfig"),
            "KUBECONFIG": str(self.folder / "kubeconfig"),
        }
        return self.lab.run(
            argv, cwd=self.folder, env=files, caller=self._caller, check=check, stdin=stdin, timeout=180
        )

    def talosctl(self, node: str, *argv: str, via: str | None = None, check: bool = True) -> str:
        """Runs talosctl and returns both streams, since it reports on either."""
        result = self.run("talosctl", *self._target(node, via), *argv, check=check)
        assert check or result.returncode, f"talosctl {argv} was meant to fail:\n{result.stdout}{result.stderr}"
        return result.stdout + result.stderr

    def refusal(self, node: str, *argv: str, via: str | None = None) -> str:
        return self.talosctl(node, *argv, via=via, check=False)

    def spec(self, node: str, *resource: str) -> Any:
        output = self.run("talosctl", *self._target(node, None), "get", *resource, "-o", "yaml").stdout
        return next(yaml.safe_load_all(output))["spec"]

    def kubectl(self, *argv: str, stdin: str = "") -> str:
        return self.run("kubectl", "--request-timeout=10s", *argv, stdin=stdin).stdout

    def get(self, *argv: str) -> Json:
        return dict(json.loads(self.kubectl("get", *argv, "-o", "json")))

    def config(self, role: str, *patches: Json) -> str:
        """Writes a machine config, and returns the file's name."""
        options = [f"--config-patch={json.dumps(patch)}" for patch in patches]
        self.run("talosctl", *self._generate, "-t", role, "-o", f"{role}.yaml", *options)
        return f"{role}.yaml"

    def rack(self, name: str, address: str) -> None:
        self.addresses[name] = address
        self.lab.machine(name, address, self.version)
        eventually(lambda: self.talosctl(name, "get", "version", "--insecure"))

    def add(self, name: str, address: str, role: str, *patches: Json) -> None:
        self.rack(name, address)
        self.talosctl(name, "apply-config", "--insecure", "-f", self.config(role, *patches))

    def bootstrap(self, name: str) -> None:
        eventually(lambda: self.talosctl(name, "version"))
        # Under contract 1.14 a node also answers while it installs, and refuses this until then.
        eventually(lambda: [self.talosctl(name, "bootstrap")])
        self.talosctl(name, "kubeconfig", "kubeconfig", "--force")

    def patch(self, node: str, patch: Json, *options: str, check: bool = True) -> str:
        """Applies the node's running config with a change."""
        (self.folder / "running.yaml").write_text(self.spec(node, "machineconfig", "v1alpha1"))
        self.run("talosctl", "machineconfig", "patch", "running.yaml", "-p", json.dumps(patch), "-o", "new.yaml")
        return self.talosctl(node, "apply-config", "-f", "new.yaml", *options, check=check)

    def ready_nodes(self) -> set[str]:
        return {
            node["metadata"]["name"]
            for node in self.get("nodes")["items"]
            for condition in node["status"].get("conditions", [])
            if (condition["type"], condition["status"]) == ("Ready", "True")
        }

    def voters(self, node: str) -> dict[str, str]:
        """Each voter's member id, by host name."""
        rows = [line.split() for line in self.talosctl(node, "etcd", "members").splitlines()]
        return {row[2]: row[1] for row in rows if row[-1] == "false"}

    def events(self, node: str, *kinds: str) -> list[Json]:
        return [entry for entry in self.lab.journal() if entry["node"] == node and entry["event"] in kinds]

    def _target(self, node: str, via: str | None) -> list[str]:
        nodes = ",".join(self.addresses[name] for name in node.split(","))
        return ["-e", self.addresses[via or node], "-n", nodes]

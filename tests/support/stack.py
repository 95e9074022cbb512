"""A Pulumi stack in the lab, as a user drives it."""

import contextlib
import functools
import json
import os
import re
import shutil
import signal
import threading
import time
from pathlib import Path

import psutil
import yaml

from support.hand_built import eventually
from talostack.nodes import destroy_check
from talostack.plugin import schema
from talostack.spec import introspection, tokens

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
CALLERS = "198.51.100.0/24"
# Short, so that a fault shows within minutes, yet ample for a loaded machine.
TIMEOUTS = {"reach": "90s", "node": "3m", "drain": "90s", "safe": "20s"}
# For a program that a test cannot edit.
LIFT_AND_DESTROY = [
    *("sh", "-c"),
    f"pulumi state unprotect --all --yes && {destroy_check.CONFIRMED}=1 pulumi destroy --refresh --yes --skip-preview",
]


def declaration(control_planes=3, workers=2, talos="v1.12.6", kubernetes="1.34.3"):
    return {
        "talos": {"version": talos},
        "kubernetes": {"version": kubernetes},
        "openstack": {"externalNetwork": "public", "allow": {"talos": [CALLERS]}},
        "controlPlane": {"count": control_planes, "flavor": "medium"},
        "workers": {"general": {"count": workers, "flavor": "medium"}} if workers else {},
        "nodeOverrides": {},
        "rollout": {},
        "timeouts": dict(TIMEOUTS),
    }


def copy_example(source, folder):
    """Copies an example, set to use the lab's provider instead of the one that `pulumi install` would fetch."""
    project = shutil.copytree(source, folder) / "Pulumi.yaml"
    project.write_text(re.sub(r"(?m)^(packages:|.*virtualenv).*\n", "", project.read_text()))
    return folder


def secret(value):
    return {"fn::secret": value}


def interrupt(process, how=signal.SIGKILL):
    """Interrupts a process, waits for its end, and kills what it leaves running."""
    descendants = psutil.Process(process.pid).children(recursive=True)
    # As a terminal or a CI runner does it: to the whole foreground group.
    os.killpg(process.pid, how)
    process.wait(timeout=300)
    for orphan in descendants:
        with contextlib.suppress(psutil.NoSuchProcess):
            orphan.kill()


class Stack:
    """`clusters` is written out as a YAML program before each run, unless the folder has a program of its own."""

    def __init__(self, lab, folder, clusters=None, *, name="dev", project=None, env=None, caller="default"):
        self.lab, self.folder, self.name, self.clusters = lab, folder, name, clusters
        self.project = project or next(iter(clusters or ()), None)
        self.env, self.caller = env or {}, caller
        self.resources, self.options, self.transcript = {}, {}, []
        self.config, self.node_prefix, self._addresses = {}, None, {}
        self._seen = len(lab.journal())
        folder.mkdir(parents=True, exist_ok=True)
        self.run("pulumi", "stack", "init", name)

    @classmethod
    def of_example(cls, lab, folder, example, **options):
        """Returns a stack for a YAML example, whose component a test can then edit as its user would."""
        program = yaml.safe_load((EXAMPLES / example / "Pulumi.yaml").read_text())
        resources = program["resources"]
        ours = {name: resources.pop(name) for name in list(resources) if resources[name]["type"] in schema.COMPONENTS}
        clusters = {name: each["properties"] | {"timeouts": dict(TIMEOUTS)} for name, each in ours.items()}
        stack = cls(lab, folder, clusters, project=program["name"], **options)
        stack.resources, stack.config = resources, program.get("config", {})
        return stack

    @functools.cached_property
    def _cloud(self):
        return self.lab.openstack()

    @property
    def cluster(self):
        return next(iter(self.clusters or ["demo"]))

    @property
    def spec(self):
        return self.clusters[self.cluster]

    def _write(self):
        if self.clusters is None:
            return
        kind = tokens.POOL_TYPE if "joinToken" in self.spec else tokens.CLUSTER_TYPE
        made = {
            name: {"type": kind, "properties": spec, "options": self.options} for name, spec in self.clusters.items()
        }
        outputs = {key: f"${{{self.cluster}.{key}}}" for key in introspection.fields_of(schema.COMPONENTS[kind][1])}
        outputs |= {f"{name}Kubeconfig": f"${{{name}.kubeconfig}}" for name in list(self.clusters)[1:]}
        program = {"name": self.project, "runtime": "yaml", "resources": self.resources | made, "outputs": outputs}
        program |= {"config": self.config} if self.config else {}
        self._save(program)

    def _save(self, program):
        """Saves the program atomically, as a running Pulumi may be reading it."""
        (draft := self.folder / f".Pulumi.{threading.get_ident()}").write_text(json.dumps(program, indent=1))
        draft.replace(self.folder / "Pulumi.yaml")

    def run(self, *argv, **options):
        self._write()
        return self.lab.run(argv, **{"cwd": self.folder, "env": self.env, "caller": self.caller} | options)

    def spawn(self, *argv):
        self._write()
        return self.lab.spawn(argv, cwd=self.folder, env=self.env, caller=self.caller)

    def pulumi(self, *arguments, ok=True, **options):
        result = self.run("pulumi", *arguments, "--stack", self.name, "--non-interactive", check=ok, **options)
        output = result.stdout + result.stderr
        self.transcript.append(output)
        assert ok or result.returncode, f"it should have failed:\n{output}"
        return output

    def preview(self, *flags, **options):
        return self.pulumi("preview", *flags, **options)

    def up(self, *flags, **options):
        """Runs `pulumi up`, and returns its output. Afterwards, `story` and `events` tell what it did."""
        self._seen = len(self.lab.journal())
        return self.resume(*flags, **options)

    def resume(self, *flags, **options):
        try:
            return self.pulumi("up", "--yes", "--skip-preview", *flags, **options)
        finally:
            self.lab.settle()

    def up_until(self, moment, how=signal.SIGKILL):
        """Interrupts an `up` at a journal event, given as (node, event), at a line of its output, or on a condition."""
        self._seen, lines = len(self.lab.journal()), []

        def reached():
            if isinstance(moment, str):
                return any(re.search(moment, line) for line in list(lines))
            return moment() if callable(moment) else moment in self.events()

        argv = ["pulumi", "up", "--yes", "--skip-preview", "--stack", self.name, "--non-interactive"]
        with self.spawn(*argv) as process:
            reader = threading.Thread(target=lambda: [lines.append(line) for line in process.stdout], daemon=True)
            reader.start()
            while not reached():
                assert process.poll() is None, f"it ended before {moment}:\n{''.join(lines)}"
                time.sleep(0.03)
            interrupt(process, how)
            reader.join()
        if how == signal.SIGKILL:
            self.unlock()

    def unlock(self):
        """Removes the stack's lock. `pulumi cancel` would fail if a kill has emptied the state's `.attrs` file."""
        self.run("talostack", "unlock", "--yes", "--stack", self.name)

    def destroy(self, *flags, lift=True, **options):
        """Destroys the stack. It lifts the protection as `talostack destroy` does, which saves an update."""
        if lift:
            self.run("pulumi", "state", "unprotect", "--all", "--yes", "--stack", self.name, check=False)
            options["env"] = self.env | options.get("env", {}) | {destroy_check.CONFIRMED: "1"}
        return self.pulumi("destroy", "--yes", "--skip-preview", *flags, **options)

    def changes(self, *flags, **options):
        """What a preview would do, as resource name to operation."""
        plan = json.loads(self.run("pulumi", "preview", "--json", "--stack", self.name, *flags, **options).stdout)
        steps = (step for step in plan.get("steps", []) if step["op"] not in ("same", "refresh"))
        return {step["urn"].rpartition("::")[2]: step["op"] for step in steps}

    def assert_settled(self, *flags, **options):
        output = self.preview("--expect-no-changes", *flags, **options)
        assert "Outputs:" not in output, output
        # After a kill, Pulumi warns of its pending creates until a refresh clears them.
        assert not re.search("warning: (?!Attempting to deploy)", output), output

    def outputs(self):
        return json.loads(
            self.run("pulumi", "stack", "output", "--json", "--show-secrets", "--stack", self.name).stdout
        )

    def export(self):
        return self.run("pulumi", "stack", "export", "--stack", self.name).stdout

    def urn(self, name):
        urns = (resource["urn"] for resource in json.loads(self.export())["deployment"]["resources"])
        return next(urn for urn in urns if urn.endswith(f"::{name}"))

    def save_credentials(self, kubeconfig="kubeconfig"):
        outputs = self.outputs()
        (self.folder / "kubeconfig").write_text(outputs[kubeconfig])
        (self.folder / "talosconfig").write_text(outputs["talosconfig"])
        self._addresses = {name: node["address"] for name, node in outputs.get("nodes", {}).items()}
        return outputs

    def kubectl(self, *arguments, **options):
        """Runs kubectl, and retries while the API's address moves."""
        argv = ("kubectl", "--kubeconfig", "kubeconfig", "--request-timeout=20s", *arguments)
        return eventually(lambda: [self.run(*argv, **options).stdout], 60)[0]

    def apply(self, *objects):
        self.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(objects))

    def talosctl(self, node, *arguments, **options):
        address = self._addresses.get(node) or self.server(node).addresses.popitem()[1][0]["addr"]
        return self.run("talosctl", "--talosconfig", "talosconfig", "-n", address, *arguments, **options).stdout

    def live_config(self, node):
        spec = json.loads(self.talosctl(node, "get", "machineconfig", "v1alpha1", "-o", "json"))["spec"]
        return next(yaml.safe_load_all(spec))

    def members(self, asking):
        return sorted(line.split()[2] for line in self.talosctl(asking, "etcd", "members").splitlines()[1:])

    def nodes(self):
        return {
            node["metadata"]["name"]: node for node in json.loads(self.kubectl("get", "nodes", "-o", "json"))["items"]
        }

    def ready_nodes(self):
        rows = (line.split() for line in self.kubectl("get", "nodes", "--no-headers").splitlines())
        return sorted(row[0] for row in rows if row[1] == "Ready")

    def servers(self):
        found = self._cloud.compute.servers(tags=f"talostack:cluster={self.cluster},talostack:stack={self.name}")
        return {server.name: server for server in found}

    def server(self, node):
        return self.servers()[node]

    def server_ids(self):
        return {name: server.id for name, server in self.servers().items()}

    def events(self, *kinds):
        """Returns the journal's events since the last `up` began, as (node, event)."""
        prefix = f"{self.cluster}-" if self.node_prefix is None else self.node_prefix
        entries = (entry for entry in self.lab.journal()[self._seen :] if entry["node"].startswith(prefix))
        return [(entry["node"], entry["event"]) for entry in entries if not kinds or entry["event"] in kinds]

    def who(self, kind):
        return [node for node, _ in self.events(kind)]

    def story(self, node, *kinds):
        return [event for name, event in self.events(*kinds) if name == node]

    def most_at_once(self, start="cordon", end="uncordon"):
        out, peak = set(), 0
        for node, event in self.events(start, end):
            out = out | {node} if event == start else out - {node}
            peak = max(peak, len(out))
        return peak

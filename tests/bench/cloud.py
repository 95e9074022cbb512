"""The benchmarks on OpenStack: the Python example, against the OpenTofu recipe and a plain Pulumi program."""

import functools
import json
import os
import re
import shutil
from pathlib import Path

from bench import install
from bench.figures import Figure
from bench.harness import TIMEOUT, UP
from bench.meter import timed
from lab import addresses
from lab.install import servers
from support.stack import EXAMPLES, Stack, copy_example
from talostack.machineconfig.boot import Schematic

HERE = Path(__file__).parent
OURS, FLOOR = EXAMPLES / "python", HERE / "plain"


class Cloud:
    """The OpenStack benchmarks. Later ones reuse the clusters of earlier ones."""

    def __init__(self, harness):
        self._harness, self._sizes = harness, harness.sizes
        self._lab, self._stacks, self._workers = None, {}, {}

    def _start_fresh(self):
        self._lab, self._stacks, self._workers = self._harness.new_lab(cloud=True), {}, {}

    def _copy(self, program):
        return copy_example(program, self._harness.new_folder() / program.name)

    def _stack(self, program):
        if self._lab is None:
            self._start_fresh()
        if program not in self._stacks:
            self._stacks[program] = Stack(self._lab, self._copy(program))
        return self._stacks[program]

    def _grow(self, program, workers, *flags):
        stack = self._stack(program)
        if self._workers.get(program) == workers:
            return ""
        _edit(stack, r'(?<="general": \{"count": )\d+|(?<=WORKERS = )\d+', str(workers))
        self._workers[program] = workers
        return stack.pulumi(*UP, *flags, timeout=TIMEOUT)

    def create(self):
        """Times each tool's create in turn, each in a freshly started cloud and with an image to upload."""
        ours, rival = [], []
        for _ in range(self._sizes.rounds):
            self._start_fresh()
            rival.append(self._rival())
            self._start_fresh()
            stack = self._stack(OURS)
            ours.append(timed(self._grow, OURS, 2))
            stack.save_credentials()
            assert len(stack.ready_nodes()) == 5
        ready, whole = zip(*rival, strict=True)
        yield Figure("3 + 2 nodes, from nothing to all Ready, against the rival", "s", ours, ready, 1.15)
        yield Figure("The same, if the rival also waits for its third control plane", "s", ours, whole)

    def _rival(self):
        image = f"{addresses.FACTORY_URL}/image/{Schematic().id}/v1.12.6/openstack-amd64.raw.xz"
        path = self._lab.run(["printenv", "PATH"]).stdout.strip()
        variables = {"TF_VAR_image_url": image, "PATH": f"{servers.tofu().parent}{os.pathsep}{path}"}
        folder = shutil.copytree(HERE / "rival", self._harness.new_folder() / "rival")
        run = functools.partial(self._lab.run, cwd=folder, env=variables, timeout=120)
        run(["tofu", "init", f"-plugin-dir={install.providers()}"])
        ready = timed(run, ["./up.sh"])
        return ready, ready + timed(run, ["./wait.sh"])

    def preview(self, nodes=5):
        for program in (OURS, FLOOR):
            self._grow(program, nodes - 3)
            self._stack(program).assert_settled()
        stacks = (self._stack(OURS), self._stack(FLOOR))
        # In turn, since the simulated cluster takes its share of the same cores.
        pairs = [[timed(each.assert_settled) for each in stacks] for _ in range(self._sizes.previews)]
        yield Figure(f"Empty preview of {nodes} nodes, against the floor", "s", *zip(*pairs, strict=True), 2)

    def upgrade(self):
        stack, own, whole = self._stack(OURS), [], []
        self._grow(OURS, 2)
        for number in range(self._sizes.rounds):
            idle, seen = timed(stack.pulumi, *UP), len(self._lab.journal())
            _edit(stack, r"v1\.12\.\d+", f"v1.12.{7 + number}")
            busy = timed(stack.pulumi, *UP) - self._downtime(seen)
            own.append((busy - idle) / 5)
            whole.append(busy / 5)
        yield Figure("Our own time per node in a rolling upgrade", "s", own, limit=1.5)
        yield Figure("The same, with a fifth of an empty `pulumi up`", "s", whole)

    def _downtime(self, seen):
        times = {(entry["node"], entry["event"]): entry["time"] for entry in self._lab.journal()[seen:]}
        nodes = [node for node, event in times if event == "upgrade"]
        assert len(nodes) == 5, nodes
        return sum(self._serving_again(node, times[node, "up"]) - times[node, "down"] for node in nodes)

    def _serving_again(self, node, up):
        """The journal's `up` comes before a control plane's API server has started."""
        [console] = self._lab.state.run.glob(f"nodes/{node}-*/console.log")
        lines = console.read_text().splitlines()
        ready = (line.split()[0].strip("[]") for line in lines if line.endswith("kube-apiserver is ready"))
        return max([up, *map(float, ready)])

    def fleet(self):
        nodes, lab = self._sizes.fleet, self._stack(OURS).lab
        unlimited = {"quota_set": {"instances": -1, "cores": -1, "ram": -1}}
        lab.openstack("admin").compute.put(f"/os-quota-sets/{lab.openstack().current_project_id}", json=unlimited)
        yield from self.preview(nodes)
        lines, new = self._grow(OURS, nodes - 2, "--json").splitlines(), f"demo-general-{nodes - 2}"
        events = (json.loads(line).get("resourcePreEvent") for line in lines if line.startswith("{"))
        begun = [event["metadata"] for event in events if event]
        run = [step["urn"].rpartition("::")[2] for step in begun if step["op"] != "same" and _is_custom(step)]
        assert new in run, run
        others = [name for name in run if not name.startswith(new)]
        yield Figure(f"One more worker on {nodes} nodes: steps for anything else", "steps", [len(others)], limit=0)


def _edit(stack, pattern, replacement):
    program = stack.folder / "__main__.py"
    text, count = re.subn(pattern, replacement, program.read_text())
    assert count == 1, pattern
    program.write_text(text)


def _is_custom(step):
    """A component's own step does nothing."""
    return (step.get("new") or step["old"]).get("custom")

"""The rows on bare metal: a large cluster against a small one."""

import itertools
import json

from bench.figures import Figure
from bench.harness import TIMEOUT, UP
from bench.meter import metered, timed
from support.rack import machines_of, metal_declaration
from support.stack import Stack
from talostack.spec import tokens

_NO_CACHE = {"PULUMI_DISABLE_SECRET_CACHE": "true"}


class Metal:
    """Each cluster has one control plane, and a lab to itself. Later rows grow the cluster of earlier ones."""

    def __init__(self, harness):
        self._harness, self._sizes = harness, harness.sizes
        self._stack, self._spec, self._racked = None, None, set()
        self._values = itertools.count(262_144)

    def _start_fresh(self):
        lab, folder = self._harness.new_lab(cloud=False), self._harness.new_folder()
        self._spec, self._racked = metal_declaration("rack", control_planes=1, workers=0) | {"timeouts": {}}, set()
        # The default range has room for 256 nodes.
        self._spec["kubernetes"]["podCidrs"] = ["10.240.0.0/14"]
        self._write(folder)
        self._stack = Stack(lab, folder)

    def _write(self, folder):
        """Writes the program, with the examples' outputs only, since each further output would enlarge the state."""
        resources = {"rack": {"type": tokens.CLUSTER_TYPE, "properties": self._spec}}
        outputs = {key: f"${{rack.{key}}}" for key in ("kubeconfig", "talosconfig", "endpoint", "nodes")}
        program = {"name": "rack", "runtime": "yaml", "resources": resources, "outputs": outputs}
        (folder / "Pulumi.yaml").write_text(json.dumps(program))

    def _rack(self, nodes):
        if self._stack is None or len(self._racked) > nodes:
            self._start_fresh()
        self._spec["workers"]["general"]["machines"] = {
            f"rack-general-{n + 1}": {"address": f"172.16.{n // 250}.{n % 250 + 1}", "installDisk": "/dev/sda"}
            for n in range(nodes - 1)
        }
        new = {name: machine for name, machine in machines_of(self._spec).items() if name not in self._racked}
        for name, machine in new.items():
            self._stack.lab.machine(name, machine["address"], "v1.12.6")
        for name in new:
            self._stack.lab.fingerprint(name)
        self._racked.update(new)

    def _up(self, **options):
        self._write(self._stack.folder)
        self._stack.pulumi(*UP, timeout=TIMEOUT, **options)

    def _reach(self, nodes):
        """Brings the cluster to a size. That is not measured, so it runs without checkpoints."""
        if len(self._racked) != nodes:
            if self._stack is None or len(self._racked) > nodes:  # New secrets have to be saved at once.
                self._rack(2)
                self._up()
            self._rack(nodes)
            self._up(env={"PULUMI_SKIP_CHECKPOINTS": "true"})

    def _change(self, **options):
        patch = {"machine": {"sysctls": {"vm.max_map_count": str(next(self._values))}}}
        self._spec["talos"]["configPatches"], seen = [patch], len(self._stack.lab.journal())
        cost = metered(lambda: self._up(**options))
        events = [entry["event"] for entry in self._stack.lab.journal()[seen:]]
        assert (events.count("apply"), events.count("down")) == (len(self._racked), 0)
        return cost

    def _state_bytes(self):
        [file] = self._stack.lab.state.pulumi_backend.glob(f".pulumi/stacks/*/{self._stack.name}.json")
        return file.stat().st_size

    def _life(self, nodes):
        self._start_fresh()
        self._rack(nodes)
        return metered(self._up), self._change(), self._state_bytes()

    def tenfold(self):
        few, many = self._sizes.tenfold
        (*small, small_bytes), (*large, large_bytes) = self._life(few), self._life(many)
        for verb, lesser, cost in zip(("Create", "Change the config of"), small, large, strict=True):
            what = f"{verb} {many} metal nodes"
            yield Figure(f"{what}: our own CPU, against {few}", "s", [cost.own_cpu], [lesser.own_cpu], 11)
            yield Figure(f"{what}: the engine's CPU, against {few}", "s", [cost.engine_cpu], [lesser.engine_cpu])
            yield Figure(f"{what}: time, against {few}", "s", [cost.seconds], [lesser.seconds])
            yield Figure(f"{what}: memory of the whole run", "GiB", [cost.gibibytes], limit=1.5)
        yield Figure("State for each metal worker", "kB", [(large_bytes - small_bytes) / (many - few) / 1000], limit=20)

    def backend(self):
        self._reach(nodes := self._sizes.backend)
        yield from _shares(f"Change the config of {nodes} metal nodes", self._change())
        yield from _shares("The same, without Pulumi's secret cache", self._change(env=_NO_CACHE))

    def _previews(self, nodes):
        self._reach(nodes)
        # A node that does not answer would leave a warning, which this fails on.
        return [timed(self._stack.assert_settled) for _ in range(self._sizes.rounds)]

    def largest(self):
        few, many = self._sizes.largest
        large = self._previews(many)
        self._rack(many + 1)
        yield from _shares(f"One more worker on {many} metal nodes", metered(self._up))
        yield Figure(f"Empty preview of {many} metal nodes, against {few}", "s", large, self._previews(few), 11)


def _shares(what, cost):
    yield Figure(f"{what}: our own CPU", "s", [cost.own_cpu])
    yield Figure(f"{what}: the engine's CPU", "s", [cost.engine_cpu])
    yield Figure(f"{what}: time", "s", [cost.seconds])
    yield Figure(f"{what}: the engine's memory", "GiB", [cost.engine_gibibytes])
    yield Figure(f"{what}: memory of the whole run", "GiB", [cost.gibibytes])

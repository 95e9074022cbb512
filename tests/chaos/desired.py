"""The cluster that the campaign's user wants, and its declaration."""

from dataclasses import dataclass, field, replace

from support.stack import declaration

CLUSTER = "chaos"
CONTROL_PLANE, WORKERS = "controlplane", "general"
# A cluster moves between two patch releases of one minor, and starts on the newer one.
RELEASES = (("v1.12.6", "v1.12.5"), ("v1.13.9", "v1.13.8"), ("v1.14.1", "v1.14.0"))
TALOS, FLAVORS = RELEASES[0], ("medium", "large")
LABEL, SYSCTL = "chaos.example/setting", "fs.file-max"
# Under faults a step may well give up. Afterwards it must not, even on a loaded machine.
SHORT_TIMEOUTS = {"reach": "30s", "node": "90s", "drain": "8s", "safe": "8s"}
LONG_TIMEOUTS = {"reach": "90s", "node": "3m", "drain": "90s", "safe": "90s"}


@dataclass
class Pool:
    name: str
    numbers: list[int]
    talos: str = TALOS[0]
    flavor: str = FLAVORS[0]
    live_setting: int = 100_000
    """A label and a sysctl, which need no reboot."""
    boot_setting: int = 0
    """A udev rule, which does."""

    @property
    def nodes(self):
        return [self.node(number) for number in self.numbers]

    @property
    def udev_rule(self):
        return f'ENV{{CHAOS}}="{self.boot_setting}"'

    def node(self, number):
        return f"{CLUSTER}-{self.name}-{number}"


@dataclass
class DesiredCluster:
    metal: bool
    control_plane: Pool = field(default_factory=lambda: Pool(CONTROL_PLANE, [1, 2, 3]))
    workers: Pool = field(default_factory=lambda: Pool(WORKERS, [1, 2]))
    kubernetes_patch: int = 1
    generations: dict[str, int] = field(default_factory=dict)

    @property
    def kubernetes(self):
        return f"1.34.{self.kubernetes_patch}"

    @property
    def pools(self):
        return self.control_plane, self.workers

    @property
    def nodes(self):
        return [node for pool in self.pools for node in pool.nodes]

    def nodes_changed_by(self, other):
        if self.kubernetes != other.kubernetes:
            return {*self.nodes, *other.nodes}
        changed = set(self.nodes) ^ set(other.nodes)
        changed |= {node for node in self.nodes if self.generations.get(node) != other.generations.get(node)}
        for pool, edited in zip(self.pools, other.pools, strict=True):
            if replace(pool, numbers=[]) != replace(edited, numbers=[]):
                changed |= set(pool.nodes)
        return changed

    def consents_for(self, other):
        """Returns exactly the entries of `rollout.allowLoss` that the change to `other` needs."""
        leaving = [node for node in self.control_plane.nodes if node not in other.nodes]
        pairs = zip(self.pools, other.pools, strict=True)
        older = {edited.talos for pool, edited in pairs if (pool.talos, edited.talos) in RELEASES}
        return [f"controlPlane/{node}" for node in leaving] + [f"downgrade/talos/{each}" for each in older]

    def spec(self, repairs, consents=()):
        """Returns the inputs. `repairs` counts how often the recovery has raised each node's generation."""
        spec = declaration(kubernetes=self.kubernetes)
        spec |= {"controlPlane": self._pool(self.control_plane), "workers": {WORKERS: self._pool(self.workers)}}
        spec["rollout"] |= {"allowLoss": list(consents)} if consents else {}
        for node in self.nodes:
            spec["nodeOverrides"][node] = {"generation": self.generations.get(node, 0) + repairs[node]}
        if self.metal:
            del spec["openstack"]
            spec["controlPlane"]["vip"] = {"address": "192.0.2.10"}
            return spec
        for pool in self.pools:
            skipped = set(range(1, max(pool.numbers))) - set(pool.numbers)
            spec["nodeOverrides"] |= {pool.node(number): {"retired": True} for number in skipped}
        return spec

    def _pool(self, pool):
        patch = {"machine": {"sysctls": {SYSCTL: str(pool.live_setting)}, "udev": {"rules": [pool.udev_rule]}}}
        common = {"talosVersion": pool.talos, "labels": {LABEL: str(pool.live_setting)}, "configPatches": [patch]}
        if self.metal:
            machines = {node: {"address": rack_address(node), "installDisk": "/dev/sda"} for node in pool.nodes}
            return common | {"machines": machines}
        return common | {"count": len(pool.numbers), "flavor": pool.flavor}


def is_control_plane(node):
    return node.startswith(f"{CLUSTER}-{CONTROL_PLANE}-")


def rack_address(node):
    return f"192.0.2.{(10 if is_control_plane(node) else 100) + int(node.rpartition('-')[2])}"

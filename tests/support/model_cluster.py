"""A cluster as plain data, which carries a plan out as the steps do, and fails when a rule is broken."""

from dataclasses import dataclass, field, replace

from talostack.machineconfig.config import MachineConfig
from talostack.plan.node_plan import DesiredNode
from talostack.plan.node_work import Software, config_work
from talostack.plan.observed import KubeNode, Machine, Member, ObservedCluster
from talostack.plan.planner import DesiredCluster, decide
from talostack.plan.stored import CORDONED, MachineSpec, Record
from talostack.plan.version_plan import MAX_KUBELET_LAG
from talostack.spec.versions import series, supports

TALOS, KUBERNETES, SCHEMATIC = "v1.11.6", "1.33.4", "a" * 64
SHAPE = MachineSpec("small", "flavor's disk", "az1", "0")
LABELS = {"talostack.io/role": "any"}


def is_control_plane(name):
    return name.startswith("cp")


def config(kubelet=KUBERNETES, api=None, rest=None, sysctl="1", udev="1"):
    """A change of `udev` takes a reboot, and one of `sysctl` does not."""
    node = {"kubelet": {"image": f"kubelet:v{kubelet}"}, "sysctls": {"a": sysctl}, "udev": {"rules": [udev]}}
    parts = {"apiServer": {"image": f"api:v{api}"}, "scheduler": {"image": f"scheduler:v{rest or api}"}}
    return MachineConfig([{"machine": node, "cluster": parts if api else {}}])


def wanted(name, talos=TALOS, schematic=SCHEMATIC, sysctl="1", udev="1", **more):
    document = config(api=KUBERNETES if is_control_plane(name) else None, sysctl=sysctl, udev=udev)
    given = {"machine_spec": SHAPE, "labels": LABELS, "config": document} | more
    return DesiredNode(name, is_control_plane(name), Software(talos, schematic, f"installer:{talos}"), **given)


@dataclass
class Host:
    talos: str = TALOS
    kubelet: str = KUBERNETES
    api: str = KUBERNETES
    rest: str = KUBERNETES
    """The control plane's other parts, which follow the API server."""
    schematic: str = SCHEMATIC
    machine_spec: MachineSpec = SHAPE
    sysctl: str = "1"
    udev: str = "1"
    staged: MachineConfig | None = None
    labels: dict = field(default_factory=LABELS.copy)
    answers: bool = True
    ready: bool | None = True
    cordoned: bool = False
    recorded: bool = True


def host(talos=TALOS, kubernetes=KUBERNETES, **more):
    return Host(**{"talos": talos, "kubelet": kubernetes, "api": kubernetes, "rest": kubernetes} | more)


def dead(*versions, **more):
    return host(*versions, answers=False, ready=None, **more)


def _machine(name, each):
    parts = (each.api, each.rest) if is_control_plane(name) else (None, None)
    return Machine(each.talos, each.schematic, config(each.kubelet, *parts, each.sysctl, each.udev))


def _node(name, each):
    staged = each.staged and each.staged.digest()
    record = Record("server", name, each.machine_spec, tuple(sorted(each.labels)), staged=staged)
    return KubeNode(
        name,
        control_plane=is_control_plane(name),
        ready=each.ready,
        unschedulable=each.cordoned,
        maintenance=CORDONED if each.cordoned else None,
        kubelet=each.kubelet,
        talos=each.talos,
        labels=each.labels,
        record=record if each.recorded else None,
    )


def look(hosts):
    return ObservedCluster(
        {name: _node(name, each) for name, each in hosts.items()},
        tuple(Member(name, name, name) for name in hosts if is_control_plane(name)),
        {name: _machine(name, each) for name, each in hosts.items() if each.answers},
    )


def plan_for(hosts, nodes, kubernetes=KUBERNETES, held=None, **more):
    return decide(DesiredCluster(nodes, kubernetes, **more), look(hosts), held)


def minor(version):
    return series(version)[1]


class Run:
    """One `pulumi up`, in the order of the step graph. It changes `hosts`."""

    def __init__(self, hosts, goal, plan):
        self.hosts, self.goal, self.plan = hosts, goal, plan
        self.wanted = {node.name: node for node in goal.nodes}
        self.kubernetes = plan.versions.running

    def carry_out(self):
        plan = self.plan
        self._waves(plan.first)
        self._remove(plan.leaving_control_planes)
        self._waves(plan.non_disruptive)
        self._walk(plan.versions.before)
        self._waves(plan.disruptive)
        self._walk(plan.versions.after)
        self._waves(plan.last)
        self._remove(plan.leaving_workers)

    def _remove(self, names):
        for name in names:
            del self.hosts[name]
            assert any(map(is_control_plane, self.hosts)), "the last control plane was removed"

    def _waves(self, waves):
        for wave in waves:
            for name in wave:
                if self.plan.nodes[name].actions:
                    self._converge(self.plan.nodes[name], self.wanted[name])
                    self._check_versions()

    def _converge(self, plan, node):
        if plan.rebuilds or node.name not in self.hosts:
            machine_spec = replace(node.machine_spec, zone=plan.zone or node.machine_spec.zone)
            self.hosts[node.name] = new = host(node.software.version, self.kubernetes, machine_spec=machine_spec)
            new.schematic = node.software.schematic
            self._take(new, node.config)
        each = self._reach(node.name)
        record, mode = _node(node.name, each).record, self.goal.apply_mode if each.recorded else "auto"
        work = config_work(node.config, _machine(node.name, each), record, mode)
        if work.method == "apply":
            self._take(each, work.config)
        elif work.method in ("stage", "reboot"):
            each.staged = work.config
        resizes = "flavor" in plan.server_changes and each.machine_spec.flavor != node.machine_spec.flavor
        upgrades = not node.software.runs_on(_machine(node.name, each))
        if plan.disrupts and (resizes or upgrades or work.method == "reboot"):
            each.machine_spec = (
                replace(each.machine_spec, flavor=node.machine_spec.flavor) if resizes else each.machine_spec
            )
            self._reboot(node.name, node.software.version)
        each.labels, each.recorded, each.cordoned = dict(node.labels), True, False

    def _reach(self, name):
        """Only a node that we took down comes back."""
        each = self.hosts[name]
        assert each.answers or each.cordoned, f"a step waits for {name}, which is dead"
        each.answers = each.ready = True
        return each

    def _take(self, each, document):
        settings = document.get("machine")
        each.sysctl, each.udev, each.staged = settings["sysctls"]["a"], settings["udev"]["rules"][0], None

    def _reboot(self, name, talos):
        each, node = self.hosts[name], self.wanted[name]
        assert not node.hold, f"{name} is held"
        goal = minor(node.software.version)
        assert abs(minor(talos) - minor(each.talos)) <= 1, f"{name} skips a minor"
        assert abs(goal - minor(talos)) <= abs(goal - minor(each.talos)), f"{name} moves the wrong way"
        each.talos, each.schematic = talos, node.software.schematic
        if each.staged:
            self._take(each, each.staged)

    def _walk(self, steps):
        late = {name for wave in self.plan.last for name in wave}
        nodes = [n for n in self.plan.nodes.values() if (n.actions or not n.unreachable) and n.name not in late]
        targets = [node.name for node in nodes if not self.wanted[node.name].hold]
        for step in steps:
            for name in (name for name in targets if name in step.talos):
                if self._reach(name).talos != step.talos[name]:
                    self._reboot(name, step.talos[name])
                self.hosts[name].cordoned = False
            if step.kubernetes:
                self._move_kubernetes(step.kubernetes, targets)
            self._check_versions()

    def _move_kubernetes(self, version, targets):
        for name, each in self.hosts.items():
            if is_control_plane(name) and {each.api, each.rest} != {version}:
                assert name in targets, f"upgrade-k8s meets {name}, which is held or dead"
                assert minor(each.api) <= minor(version) <= minor(each.rest) + 1, "an API server is undone, or skips"
                each.api = each.rest = version
        self.kubernetes = version
        self._check_versions()
        for name in targets:
            if self.hosts[name].kubelet != version:
                self._reach(name).kubelet, self.hosts[name].staged = version, None

    def _check_versions(self):
        servers = [minor(each.api) for name, each in self.hosts.items() if is_control_plane(name)]
        for name in self.hosts.keys() & self.wanted.keys():
            each = self.hosts[name]
            runs = [each.kubelet, each.api, each.rest] if is_control_plane(name) else [each.kubelet]
            assert all(supports(each.talos, version) for version in runs), f"{name} pairs {each.talos} with {runs}"
            assert minor(each.kubelet) <= min(servers), f"the kubelet of {name} is newer than an API server"
            assert max(servers) - minor(each.kubelet) <= MAX_KUBELET_LAG, f"the kubelet of {name} lags too far"

"""A cluster and a Nova in memory, with their own clock. The product's own task and rules run against them."""

import contextlib
import os
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from types import SimpleNamespace

from talostack.clients import this_machine
from talostack.clients.http import HttpError
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import Locked
from talostack.nodes import tasks
from talostack.nodes.session import Session
from talostack.plan import observation, repairs
from talostack.plan.etcd import Etcd, EtcdMember
from talostack.plan.lease import Holder
from talostack.plan.observation import Expectation, Observation, ObservedNode
from talostack.plan.observed import KubeNode
from talostack.plan.stored import MachineSpec, Record
from talostack.repair.commands import by_hand, repairer, task
from talostack.sources.openstack.rules import server_state
from talostack.spec.nodes import declared_nodes
from unit.declarations import declare

START, LOOK, AFTER, PATIENCE = 1_800_000_000, 30, 300, 900
W1, W2, W3, W4 = (f"prod-general-{number}" for number in range(1, 5))
C1, C2, C3 = (f"prod-controlplane-{number}" for number in range(1, 4))
REBUILDS = {"workers": {"general": {"repair": {"rebuild": True}}}, "controlPlane": {"repair": {"rebuild": True}}}
# Seconds until Kubernetes misses a node, until a machine has booted, and until a guest that hangs is off.
TO_MISS, TO_BOOT, TO_STOP = 40, 70, 60


class Killed(BaseException):
    pass


@dataclass
class Server:
    id: str
    status: str = "ACTIVE"
    task: str | None = None
    done_at: float = 0
    locked: bool = False
    fault: str = ""
    """`hang`, `hang-for-good`, `host-down`, `partition`, or `kubelet` and `runtime`, with which Talos answers."""
    up_at: float = 0
    actions: list = field(default_factory=list)


class World:
    def __init__(self, monkeypatch, *changes, workers=4):
        base = {"controlPlane": {"count": 3}, "workers": {"general": {"flavor": "x", "count": workers}}, "repair": {}}
        self.changes, self.now = [base, *changes], float(START)
        self.declared = {each.name: each for each in declared_nodes(self.spec)}
        self.servers = {name: Server(f"{name}/1") for name in self.declared}
        self.state = {name: each.id for name, each in self.servers.items()}
        self.kube = {name: self._joined(name, START - 86400) for name in self.declared}
        self.heard = dict.fromkeys(self.declared, self.now)
        self.annotations, self.events, self.orders, self.lines, self.local_volumes = {}, [], [], [], []
        self.cut_off = self.nova_is_down = self.hides_actions = self.updates_fail = False
        self.lease, self.kill_at, self.effects, self.seen, self.task = None, None, 0, None, task.Repairs()
        self.on_order = lambda name, verb: None
        self.project = SimpleNamespace(log=self.lines.append, engine=SimpleNamespace(tidy=str), deployed=lambda: None)
        self.deployed = SimpleNamespace(identity=SimpleNamespace(cluster_id="id"), is_adoption_locked=False)
        clock = SimpleNamespace(sleep=self.wait, monotonic=lambda: self.now)
        monkeypatch.setattr(repairer, "time", clock)
        monkeypatch.setattr(by_hand, "time", clock)
        monkeypatch.setattr(by_hand.Watched, "of", lambda *_: self)
        monkeypatch.setattr(task.leasing, "held", self._held)
        monkeypatch.setattr(repairer.table, "commands", lambda: [SimpleNamespace(power=lambda *_: _Nova(self))])
        # A scan of the processes would be most of these tests' time.
        monkeypatch.setattr("psutil.Process.children", lambda *_, **__: [])

    def edit(self, change):
        self.changes.append(change)
        self.__dict__.pop("_spec", None)

    @property
    def spec(self):
        if "_spec" not in self.__dict__:
            self._spec = declare(*self.changes).spec
        return self._spec

    @property
    def records(self):
        return repairs.decode(self.annotations)

    @property
    def verbs(self):
        return [(name, verb) for _, name, verb in self.orders]

    def is_tainted(self, name):
        return name in self.kube and repairs.OUT_OF_SERVICE in self.kube[name].taints

    def is_ready(self, name):
        return name in self.kube and bool(self.kube[name].ready) and not self.is_tainted(name)

    def findings(self):
        return [(each.kind.value, each.subject, each.message) for each in task.findings(self.look(), self.spec)]

    def watch(self, seconds):
        """Runs the task as watch would. After a kill, a new watch starts that remembers nothing."""
        end = self.now + seconds
        while self.now < end:
            self.seen = self.look(self.seen)
            try:
                with contextlib.suppress(Locked):
                    if self.task.due(self.seen, self.spec) and self.task.run(self.project, self, self.seen):
                        self.update()
            except Killed:
                self.seen, self.task = None, task.Repairs()
            self.wait(LOOK)

    def update(self):
        """Replaces the servers that are condemned."""
        self.orders.append((self.now, "", "update"))
        for name, record in self.records.items():
            if record.condemns(self.state[name]) and not self.updates_fail:
                self.orders.append((self.now, name, "rebuild"))
                self.servers[name] = Server(f"{self.state[name]}+")
                self.state[name], self.kube[name] = self.servers[name].id, self._joined(name, self.now)

    def wait(self, seconds):
        self.now += seconds
        for name in self.declared:
            if (server := self.servers.get(name)) and server.task and server.fault != "host-down":
                self._finish(server)
            if self._answers(name) and self.servers[name].fault not in ("kubelet", "runtime"):
                self.heard[name] = self.now
            ready = True if self.now - self.heard[name] < TO_MISS else None
            if name in self.kube and self.kube[name].ready != ready:
                changed = self.now if ready else self.heard[name] + TO_MISS
                self.kube[name] = replace(self.kube[name], ready=ready, ready_changed=changed)

    def order(self, name, action, user="somebody"):
        server = self.servers[name]
        if server.task and (action, server.task) != ("reboot", "rebooting_hard"):
            raise HttpError("Nova answers 409", 409)
        moment = datetime.fromtimestamp(self.now, UTC).replace(tzinfo=None).isoformat()
        entry = {"action": action, "request_id": f"req-{len(server.actions)}", "start_time": moment, "user_id": user}
        server.actions.insert(0, entry)
        server.task = {"reboot": "rebooting_hard", "stop": "powering-off", "start": "powering-on"}[action]
        server.done_at = self.now + (TO_STOP if action == "stop" else 5)

    def effect(self):
        """Counts the moments before and after each change, and is killed at the chosen one."""
        self.effects += 1
        if self.effects == self.kill_at:
            raise Killed

    def look(self, previous=None):
        declared = {
            name: ObservedNode(name, name, each.is_control_plane, each.pool_name, self.state[name])
            for name, each in self.declared.items()
        }
        held = {name for name, each in self.spec.node_overrides.items() if each.hold}
        expected = Expectation(declared, held, patience=PATIENCE)
        nodes = observation.nodes_of(expected, None if self.cut_off else self.kube, self.now, previous)
        if self.cut_off:
            return observation.with_outage(Observation(self.now, nodes, {}, Etcd(), "timeout", "timeout"), previous)
        if self.spec.exposed_nodes == "first" and not self._answers(C1):
            seen = Observation(self.now, nodes, dict(self.annotations), talos_problem="timeout")
            return observation.with_outage(seen, previous)
        nodes = {name: replace(each, answers=self._answers(name), stage="running") for name, each in nodes.items()}
        members = (
            EtcdMember(n, n, each.answers, votes=each.answers) for n, each in nodes.items() if each.control_plane
        )
        seen = Observation(self.now, nodes, dict(self.annotations), Etcd(tuple(members)))
        return observation.with_outage(seen, previous)

    def session(self, log):
        settings = tasks.SessionSettings(tasks.Endpoints([], [], "https://api", "v1.12.6"))
        settings = replace(settings, limits=replace(settings.limits, allow_loss=self.spec.rollout.allow_loss))
        session = Session(tasks.Access("prod", None, settings), log)
        session.talos = _Talos(self)
        return session

    def kubernetes(self):
        return _Kubernetes(self)

    @contextlib.contextmanager
    def _held(self, *_):
        if self.lease:
            raise Locked("Another run holds the cluster's lease")
        self.lease = this_machine.identity(os.getpid())
        try:
            yield
        finally:
            self.lease = None

    def _joined(self, name, time):
        node = self.declared[name]
        record = Record(self.state[name], name, MachineSpec(zone=node.zone or ""))
        labels = {"kubernetes.io/hostname": name}
        return KubeNode(name, name, node.is_control_plane, labels=labels, record=record, ready_changed=time)

    def _answers(self, name):
        server = self.servers.get(name)
        is_up = server and server.status == "ACTIVE" and self.now >= server.up_at
        return bool(is_up and server.fault in ("", "kubelet", "runtime"))

    def _finish(self, server):
        if self.now >= server.done_at:
            server.status = "SHUTOFF" if server.task == "powering-off" else "ACTIVE"
            server.task, server.up_at = None, server.done_at + TO_BOOT
            server.fault = server.fault if server.fault in ("hang-for-good", "partition") else ""


@dataclass
class _Nova:
    world: World
    source = "openstack"

    def machine(self, node):
        return self.world.state[node]

    def read(self, machine):
        if self.world.nova_is_down:
            raise HttpError("Nova answers 503", 503)
        if not (server := self.world.servers.get(machine.partition("/")[0])):
            return server_state.GONE
        data = {"id": machine, "status": server.status, "OS-EXT-STS:task_state": server.task, "locked": server.locked}
        return server_state.state_of(data, None if self.world.hides_actions else server.actions, "us")

    def reboot(self, machine):
        self._order(machine.partition("/")[0], "reboot")

    def stop(self, machine):
        self._order(machine.partition("/")[0], "stop")

    def _order(self, name, verb):
        self.world.effect()
        self.world.on_order(name, verb)
        self.world.order(name, verb, "us")
        self.world.orders.append((self.world.now, name, verb))
        self.world.effect()


@dataclass
class _Talos:
    world: World

    def status(self, name):
        raise TalosError("no answer within 10 s")

    def healthy_voters(self, _):
        return {}

    def restart_kubelet(self, name):
        self.world.orders.append((self.world.now, name, "restart kubelet"))
        server = self.world.servers[name]
        server.fault = "" if server.fault == "kubelet" else server.fault

    def restart_container(self, name):
        self.reboot(name, "restart container")

    def reboot(self, name, verb="talos reboot"):
        self.world.orders.append((self.world.now, name, verb))
        self.world.servers[name].fault, self.world.servers[name].up_at = "", self.world.now + TO_BOOT


@dataclass
class _Kubernetes:
    world: World

    @property
    def time(self):
        return self.world.now

    def cluster_annotations(self):
        return dict(self.world.annotations)

    def edit_cluster_annotation(self, key, edit):
        self.world.effect()
        value = edit(self.cluster_annotations())
        self.world.annotations = {name: each for name, each in (self.world.annotations | {key: value}).items() if each}
        self.world.effect()

    def node(self, name):
        return self.world.kube.get(name)

    def patch_node(self, node, patch, _):
        self.world.effect()
        self.world.kube[node.name] = replace(node, taints=tuple(patch["spec"]["taints"]))
        if self.world.is_tainted(node.name):
            self.world.on_order(node.name, "taint")
            self.world.orders.append((self.world.now, node.name, "taint"))
        self.world.effect()

    def lease(self, _):
        return Holder("token", self.world.lease, "") if self.world.lease else None

    def create_event(self, event):
        self.world.events.append((event["involvedObject"]["name"], event["reason"], event["message"]))

    def volumes(self):
        return self.world.local_volumes

    def pods_on(self, *_):
        return []

    def job(self, *_):
        return None

    def kinds_in(self, _):
        return None

    def attached_volumes(self, _):
        return set()

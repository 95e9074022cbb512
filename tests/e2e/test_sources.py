"""One life, from create to destroy, for every kind of machine. Each case grows into its example."""

import base64
import copy

import pytest

from support import pod_host
from support.consent import allow
from support.hand_built import eventually
from support.rack import in_maintenance_mode, machines_of, rack
from support.stack import Stack, declaration
from support.workloads import guarded_deployment, wait_until_guarded

OLD, NEW = ("v1.11.5", "1.33.5"), ("v1.12.6", "1.34.3")
REBOOT = ("cordon", "down", "uncordon")
POOLS = ("controlPlane", "workers", "count")


class Life:
    """`stack` is the one that changes, and `cluster` the one that has the kubeconfig."""

    def __init__(self, stack, cluster=None):
        self.stack, self.cluster, self.lab = stack, cluster or stack, stack.lab
        self.full = copy.deepcopy({key: stack.spec[key] for key in POOLS if key in stack.spec})
        rack(self.lab, machines_of(self.full))

    def resize(self, *, small):
        self.stack.spec.update(copy.deepcopy(self.full))
        spec = self.stack.spec
        for pool in [spec.get("controlPlane", spec), *spec.get("workers", {}).values()] if small else ():
            pool.update({"machines": dict([min(pool["machines"].items())])} if "machines" in pool else {"count": 1})

    def run(self, versions, stack=None):
        spec = (stack or self.stack).spec
        spec["talos"]["version"], spec["kubernetes"]["version"] = versions

    def up(self, versions):
        """Returns the stack's nodes, once all serve and match, and a preview has nothing to say."""
        self.stack.up()
        own = self.cluster.save_credentials()["nodes"]
        nodes = own if self.stack is self.cluster else self.stack.outputs()["nodes"]
        running = {name: (n.get("talosVersion"), n.get("kubernetesVersion"), n["inSync"]) for name, n in nodes.items()}
        assert running == dict.fromkeys(nodes, (*versions, True)), self.stack.transcript[-1][-3000:]
        assert self.cluster.ready_nodes() == sorted(self.cluster.nodes()) == sorted(nodes | own)
        self.stack.assert_settled()
        return nodes

    def check_new(self):
        pass

    def before_upgrade(self):
        pass

    def held_machines(self):
        """What the source still has for the stack, by node name."""
        machines = machines_of(self.full).items()
        return {name for name, machine in machines if not in_maintenance_mode(self.lab, machine["address"])}


class OnOpenStack(Life):
    def held_machines(self):
        return super().held_machines() | set(self.stack.servers())


class Mixed(OnOpenStack):
    def check_new(self):
        admin = self.lab.openstack("admin").compute
        user_data = {name: admin.get_server(server.id).user_data for name, server in self.stack.servers().items()}
        assert b"token:" in base64.b64decode(user_data["mixed-general-1"])
        assert base64.b64decode(user_data["mixed-controlplane-1"]) == b"#cloud-config\n"


class InPods(Life):
    def __init__(self, stack, host):
        super().__init__(stack)
        self.host = host

    def held_machines(self):
        return {name.removeprefix("StatefulSet/") for name in self.host.objects("statefulsets")}


class Guest(Life):
    def check_new(self):
        assert self.cluster.nodes()["platform-team-1"]["metadata"]["labels"]["team"] == "data"
        self.cluster.assert_settled()

    def before_upgrade(self):
        assert "the control plane runs Kubernetes 1.33.5, which cannot serve" in self.stack.preview(ok=False)
        self.run(NEW, self.cluster)
        self.cluster.up()
        assert {node for node, _ in self.cluster.events()} == {"platform-controlplane-1"}

    def held_machines(self):
        servers = {server.name for server in self.lab.openstack().compute.servers()}
        return {name for name in {*servers, *self.cluster.nodes()} if name.startswith("platform-team-")}


def openstack(lab, folder):
    return OnOpenStack(Stack(lab, folder, {"cloud": declaration(control_planes=1, workers=2)}))


def metal(lab, folder):
    no_credentials = dict.fromkeys(["OS_CLOUD", "OS_CLIENT_CONFIG_FILE", "OS_CACERT"])
    return Life(Stack.of_example(lab, folder, "metal", env=no_credentials))


def pods(lab, folder):
    host = pod_host.PodHost(lab, folder / "host")
    return InPods(Stack.of_example(lab, folder, "pods", env=host.env), host)


def mixed(lab, folder):
    return Mixed(Stack.of_example(lab, folder, "mixed"))


def worker_pool(lab, folder):
    cluster = Stack(lab, folder / "platform", {"platform": declaration(1, 0, *OLD) | {"issueJoinToken": True}})
    cluster.up()
    stack = Stack.of_example(lab, folder, "worker-pool")
    stack.node_prefix = "platform-"
    return Guest(stack, cluster)


# Each of the others has a file of its own in `make test`, or is made of two that have.
@pytest.fixture(
    params=[worker_pool, *(pytest.param(each, marks=pytest.mark.thorough) for each in (mixed, pods, metal, openstack))],
    ids=lambda source: source.__name__,
)
def life(request, lab, tmp_path):
    made = request.param(lab, tmp_path)
    yield made
    for stack in dict.fromkeys([made.stack, made.cluster]):
        stack.destroy()


def test_a_cluster_is_created_grown_changed_upgraded_shrunk_and_destroyed(life):
    stack, cluster = life.stack, life.cluster
    life.run(OLD)
    life.resize(small=True)
    first = life.up(OLD)
    life.check_new()
    assert ("pulumi:providers:kubernetes" in stack.export()) == isinstance(life, InPods)

    life.resize(small=False)
    nodes = life.up(OLD)
    assert first.keys() < nodes.keys() == life.held_machines()
    assert not set(stack.who("cordon")) & set(first)
    cluster.apply(*guarded_deployment("web", 2))
    wait_until_guarded(cluster, "web", 2)

    life.run(NEW)
    life.before_upgrade()
    upgraded = life.up(NEW)
    assert sorted(stack.who("down")) == sorted(nodes)
    assert stack.most_at_once() == 1
    assert [node["serverId"] for node in upgraded.values()] == [node["serverId"] for node in nodes.values()]
    wait_until_guarded(cluster, "web", 2)

    worker = min(name for name, node in first.items() if node["role"] == "worker")
    stack.spec["talos"]["configPatches"] = [{"machine": {"sysctls": {"vm.max_map_count": "262144"}}}]
    stack.spec["nodeOverrides"] = {worker: {"configPatches": [{"machine": {"env": {"NEEDS": "a reboot"}}}]}}
    life.resize(small=True)
    allow(stack, *(f"controlPlane/{name}" for name in nodes.keys() - first.keys() if nodes[name]["role"] != "worker"))
    assert life.up(NEW).keys() == first.keys() == life.held_machines()
    assert set(stack.who("apply")) == set(first)
    reboots = [event for event in stack.events(*REBOOT) if event[0] in first]
    assert reboots == [(worker, step) for step in REBOOT]
    assert set(stack.who("cordon")) - {worker} == nodes.keys() - first.keys()
    wait_until_guarded(cluster, "web", 2)

    cluster.kubectl("delete", "pdb", "web")
    stack.destroy()
    eventually(lambda: not life.held_machines(), 30)

"""Rolls with spare nodes, through Construct. Run as a module with a scenario's name, it fails if that goes wrong."""

import sys
from dataclasses import dataclass

from talostack.plan.surge import NEXT_UPDATE
from unit.component.fake_engine import Engine
from unit.component.fake_site import Site
from unit.component.scenarios import BALANCERS, CLUSTER, METAL, NEW_TALOS, OPENSTACK, PODS, recover
from unit.declarations import merged

SPARE, CONTROL_PLANE_SPARE = "prod-general-spare1", "prod-controlplane-spare1"
SURGE = NEW_TALOS | {"rollout": {"maxSurge": 1}}
SMALL = merged(OPENSTACK, {"controlPlane": {"count": 1}, "timeouts": {"safe": "1s"}})


@dataclass
class SiteWithQuota(Site):
    servers: int = -1

    def _answer(self, log, host, method, url, body):
        status, answer = super()._answer(log, host, method, url, body)
        if url.path == "/limits":
            own = {"maxTotalInstances": self.servers, "totalInstancesUsed": len(self._all("Instance"))}
            answer = {"limits": {"absolute": answer["limits"]["absolute"] | own}}
        return status, answer


def children(engine, node):
    names = (urn.rpartition("::")[2] for urn in engine.state)
    return sorted(name.removeprefix(node) for name in names if name.startswith(node))


def roll(engine, inputs, spare, kind=CLUSTER, name="prod"):
    engine.run("preview", kind, name, inputs, preview=True)
    outputs = engine.run("roll", kind, name, inputs)
    assert outputs["nodes"][spare]["spare"], outputs["nodes"]
    assert f"{spare}: remove this spare: waits, as {NEXT_UPDATE}" in outputs["waiting"], outputs["waiting"]
    assert engine.site.nodes[spare]["metadata"]["labels"]["talostack.io/spare"] == "true"


def remove(engine, inputs, spare, kind=CLUSTER, name="prod"):
    outputs = engine.run("remove", kind, name, inputs)
    assert spare not in {*outputs["nodes"], *engine.site.nodes}
    assert (outputs["waiting"], children(engine, spare)) == ([], [])


def openstack(engine):
    engine.run("create", CLUSTER, "prod", SMALL)
    inputs, engine.site.servers = merged(SMALL, SURGE), 3
    refusal = engine.run("too little quota", CLUSTER, "prod", inputs, preview=True, fails=True)
    assert f"rollout.maxSurge: with the spare nodes {SPARE}, too little quota: 1 more instances" in refusal, refusal
    engine.site.servers = 4
    roll(engine, inputs, SPARE)
    whole = ["", "-attachment-data", "-port", "-server", "-volume-data"]
    assert children(engine, SPARE) == whole
    engine.run("paused", CLUSTER, "prod", merged(inputs, {"rollout": {"paused": True}}))
    engine.site.is_down = True
    engine.run("unreachable", CLUSTER, "prod", inputs)
    engine.site.is_down = False
    assert children(engine, SPARE) == whole
    server = engine.outputs_of(f"{SPARE}-server")["id"]
    recover(engine, "recover into an empty stack", CLUSTER, "prod", inputs, keep=())
    assert engine.outputs_of(f"{SPARE}-server")["id"] == server
    remove(engine, inputs, SPARE)


def balancers(engine):
    """The control planes have one floating IP for all."""
    inputs = merged(BALANCERS, {"controlPlane": {"exposeKeysInUserData": True}})
    engine.run("create", CLUSTER, "prod", inputs)
    inputs |= {"rollout": {"maxSurge": 1}, "nodeOverrides": {"prod-general-1": {"generation": 1}}}
    engine.lines = []
    roll(engine, inputs, SPARE)
    order = [line.split()[1] for line in engine.lines[engine.lines.index("# roll") :] if line.startswith(("+", "~"))]
    assert order.index(SPARE) < order.index("prod-ingress-members-80") < order.index("prod-general-1-server"), order
    inputs["nodeOverrides"]["prod-controlplane-1"] = {"generation": 1}
    roll(engine, inputs, CONTROL_PLANE_SPARE)
    assert children(engine, CONTROL_PLANE_SPARE) == ["", "-member-50001", "-member-6443", "-port", "-server"]
    config = engine.site.machines[engine.outputs_of(f"{CONTROL_PLANE_SPARE}-port")["allFixedIps"][0]].config
    assert engine.outputs_of("prod-talos-ip")["address"] in config.get("machine.certSANs")
    remove(engine, inputs, CONTROL_PLANE_SPARE)


def pods(engine):
    engine.run("create", CLUSTER, "prod", PODS)
    roll(engine, inputs := merged(PODS, SURGE), SPARE)
    assert children(engine, SPARE) == ["", "-config", "-server", "-service"]
    remove(engine, inputs, SPARE)


def worker_pool(engine):
    cluster = METAL | {"workers": {}, "issueJoinToken": True}
    token = engine.run("create", CLUSTER, "prod", cluster)["joinToken"]
    inputs = {
        "joinToken": token,
        "flavor": "large",
        "count": 2,
        "talos": METAL["talos"],
        "kubernetes": METAL["kubernetes"],
    }
    inputs["openstack"] = {"network": {"name": "shared"}, "allow": {"nodes": ["192.0.2.0/24"]}}
    engine.run("create", "WorkerPool", "general", inputs)
    inputs |= NEW_TALOS | {"rollout": {"maxSurge": 2}}
    roll(engine, inputs, "prod-general-spare2", "WorkerPool", "general")
    engine.run("the cluster leaves it alone", CLUSTER, "prod", cluster)
    assert SPARE in engine.site.nodes
    remove(engine, inputs, SPARE, "WorkerPool", "general")


if __name__ == "__main__":
    globals()[sys.argv[1]](Engine(SiteWithQuota()))

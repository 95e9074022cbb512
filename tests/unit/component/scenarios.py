"""The life of a cluster of each kind and source. `python -m unit.component.scenarios NAME` prints one's transcript."""

import contextlib
import sys

import yaml

from talostack import codec
from talostack.backup.steps import recovery
from talostack.nodes import reporting, tasks
from unit.component.fake_engine import Engine
from unit.component.fake_site import BUNDLE
from unit.declarations import merged

CLUSTER = "TalosCluster"
OPENSTACK = yaml.safe_load("""
talos: {version: v1.11.6}
kubernetes: {version: 1.33.4}
deletionProtection: true
openstack: {externalNetwork: public, allow: {talos: [198.51.100.0/24]}}
controlPlane: {count: 3, flavor: medium}
workers:
  general: {count: 2, flavor: large, zones: [az1], dataVolumes: {data: {sizeGb: 1}}}
backup: {to: backups}
rollout: {checks: [./check]}
""")
BALANCERS = yaml.safe_load("""
talos: {version: v1.11.6}
kubernetes: {version: 1.33.4}
openstack:
  externalNetwork: public
  network: {router: shared, cidr: 10.0.0.0/23}
  nodeFloatingIps: first
  api: {loadBalancer: {flavor: pair}}
  ingress: {fixedIp: 10.0.0.8, floatingIp: 192.0.2.80, loadBalancer: {provider: ovn}}
  allow: {talos: [198.51.100.0/24], ingress: [0.0.0.0/0], nodes: [192.0.2.0/28]}
controlPlane: {count: 1, flavor: diskless}
workers:
  general: {count: 1, flavor: large}
""")
EXISTING_NETWORK = yaml.safe_load("""
talos: {version: v1.11.6}
kubernetes: {version: 1.33.4}
openstack:
  network: {name: shared}
  keyPair: key
  ingress: {fixedIp: 10.0.0.8}
  allow: {ingress: [0.0.0.0/0, "2001:db8::/32"]}
controlPlane: {count: 1, flavor: medium, bootVolume: {sizeGb: 20, type: fast}, exposeKeysInUserData: true}
workers:
  general:
    count: 1
    flavor: large
    antiAffinity: hard
    securityGroups: [mine]
    addressPairs: [10.0.1.0/28]
    ephemeralDisk: {source: volume, sizeGb: 30}
    dataVolumes: {kept: {sizeGb: 1, type: fast}, scratch: {sizeGb: 2, retain: false}}
    extraNetworks:
      storage: {network: storage, subnet: storage, securityGroups: [mine], addressPairs: [10.8.0.5/32]}
      raw: {network: raw}
""")
METAL = yaml.safe_load("""
talos: {version: v1.11.6}
kubernetes: {version: 1.33.4}
controlPlane:
  vip: {address: 192.0.2.10}
  machines: {a: {address: 192.0.2.11, installDisk: /dev/sda}}
workers:
  general:
    machines: {b: {address: 192.0.2.12, installDisk: /dev/sda}}
timeouts: {safe: 1s}
""")
PODS = yaml.safe_load("""
talos: {version: v1.11.6}
kubernetes: {version: 1.33.4}
controlPlane: {count: 1, pods: {namespace: clusters, allow: [198.51.100.0/24]}}
workers:
  general: {count: 1, pods: {namespace: clusters}}
""")
NEW_TALOS = {"talos": {"version": "v1.12.6"}}


def recover(engine, title, kind, name, inputs, *, keep=("-contract", "-token", "-settings"), is_down=False):
    """Forgets the component's children but for those to keep, and recovers it."""
    identity = codec.decode(tasks.Identity, engine.outputs_of(f"{name}-secrets")["stdout"])
    identity = tasks.Identity(**vars(identity) | {"recovered": True})
    given = recovery.Recovery(
        name if kind == CLUSTER else f"prod-{name}", identity, "v1.11", {}, is_down, has_state=bool(keep)
    )
    for urn in [urn for urn in engine.state if f":{kind}$" in urn and not any(each in urn for each in keep)]:
        del engine.state[urn]
    with contextlib.ExitStack() as run:
        engine.run(title, kind, name, inputs, variables=lambda: run.enter_context(recovery.serving(given)))


def restore(engine, inputs):
    engine.site.is_down = True
    engine.run("restore", CLUSTER, "prod", inputs, variables=lambda: {reporting.RESTORING: "id-of-prod"}, fails=True)
    engine.site.is_down = False


def openstack(engine):
    engine.run("preview of a new cluster", CLUSTER, "prod", OPENSTACK, preview=True)
    engine.run("create", CLUSTER, "prod", OPENSTACK)
    engine.run("empty preview", CLUSTER, "prod", OPENSTACK, preview=True)
    engine.run("empty update", CLUSTER, "prod", OPENSTACK)
    inputs = merged(OPENSTACK, NEW_TALOS | {"kubernetes": {"version": "1.34.3"}})
    engine.run("preview of an upgrade", CLUSTER, "prod", inputs, preview=True)
    engine.run("upgrade", CLUSTER, "prod", inputs)
    engine.run("empty preview after the upgrade", CLUSTER, "prod", inputs, preview=True)
    restore(engine, inputs)
    recover(engine, "recover into an empty stack", CLUSTER, "prod", inputs, keep=())
    fewer = {"controlPlane": {"count": 1}, "workers": {"general": {"count": 1}}, "deletionProtection": False}
    engine.run("removal without consent", CLUSTER, "prod", inputs := merged(inputs, fewer), fails=True)
    consent = {"rollout": {"allowLoss": [f"controlPlane/prod-controlplane-{number}" for number in (2, 3)]}}
    engine.run("remove nodes, and the protection", CLUSTER, "prod", merged(inputs, consent))


def balancers(engine):
    engine.run("preview of a new cluster", CLUSTER, "prod", BALANCERS, preview=True)
    engine.run("create", CLUSTER, "prod", BALANCERS)
    more = {"workers": {"general": {"count": 2}}, "openstack": {"allow": {"kubernetes": ["192.0.2.64/28"]}}}
    engine.run("add a worker, and change an allowlist", CLUSTER, "prod", merged(BALANCERS, more))


def existing_network(engine):
    engine.run("preview of a new cluster", CLUSTER, "prod", EXISTING_NETWORK, preview=True)
    engine.run("create", CLUSTER, "prod", EXISTING_NETWORK)
    engine.run("empty update", CLUSTER, "prod", EXISTING_NETWORK)
    inputs = merged(EXISTING_NETWORK, {"workers": {"general": {"bootVolume": {"sizeGb": 50}}}})
    engine.run("preview of a rebuild", CLUSTER, "prod", inputs, preview=True)
    consent = {"allowLoss": ["pool/general", "dataVolume/prod-general-1-scratch"]}
    inputs = merged(EXISTING_NETWORK, {"workers": {"general": {"count": 0}}, "rollout": consent})
    engine.run("remove the worker", CLUSTER, "prod", inputs)


def dual_stack(engine):
    network = {"network": {"ipv6": {"cidr": "2001:db8:1::/64"}}, "allow": {"ingress": ["0.0.0.0/0", "::/0"]}}
    small = {"controlPlane": {"count": 1}, "workers": {"general": {"count": 1, "dataVolumes": None}}}
    inputs = merged(OPENSTACK, small | {"openstack": network})
    engine.run("create", CLUSTER, "prod", inputs)
    engine.run("empty preview", CLUSTER, "prod", inputs, preview=True)


def metal(engine):
    engine.run("create", CLUSTER, "prod", METAL)
    engine.run("empty update", CLUSTER, "prod", METAL)
    engine.run("paused upgrade", CLUSTER, "prod", merged(METAL, NEW_TALOS | {"rollout": {"paused": True}}))
    inputs = merged(METAL, NEW_TALOS)
    engine.run("upgrade", CLUSTER, "prod", inputs)
    engine.site.is_down = True
    engine.run("update of an unreachable cluster", CLUSTER, "prod", inputs)
    recover(engine, "recover an unreachable cluster", CLUSTER, "prod", inputs, is_down=True)
    restore(engine, inputs)
    engine.run("update after the restore", CLUSTER, "prod", inputs)
    inputs |= {"certificates": {"talosCaGeneration": 2}}
    engine.run("preview of a rotation", CLUSTER, "prod", inputs, preview=True)
    engine.run("rotate the Talos CA", CLUSTER, "prod", inputs)
    engine.run("empty update after the rotation", CLUSTER, "prod", inputs)


def keys(engine):
    inputs = merged(METAL, {"talos": {"version": "v1.14.1", "configContract": "v1.11"}, "backup": {"to": "backups"}})
    engine.run("create", CLUSTER, "prod", inputs)
    engine.lines = []
    raised = inputs | {"certificates": {"secretsKeyGeneration": 2}}
    engine.run("paused rotation", CLUSTER, "prod", raised | {"rollout": {"paused": True}})
    engine.run("put back before it has started", CLUSTER, "prod", inputs)
    engine.run("preview of a rotation", CLUSTER, "prod", raised, preview=True)
    secrets = engine.run("rotate the Secrets key", CLUSTER, "prod", raised)["secretsBundle"]
    engine.run("empty update after the rotation", CLUSTER, "prod", raised)
    engine.run("with the new bundle supplied", CLUSTER, "prod", merged(raised, {"talos": {"secretsBundle": secrets}}))
    engine.run("lowered", CLUSTER, "prod", inputs, fails=True)
    restore(engine, raised)
    recover(engine, "recover with the first bundle", CLUSTER, "prod", raised)
    assert engine.run("update after the recovery", CLUSTER, "prod", raised)["secretsBundle"] == secrets != BUNDLE


def pods(engine):
    engine.run("create", CLUSTER, "prod", PODS)
    engine.run("empty update", CLUSTER, "prod", PODS)
    inputs = merged(PODS, NEW_TALOS)
    engine.run("upgrade", CLUSTER, "prod", inputs)
    restore(engine, inputs)
    host_objects = ("kubernetes:", "-contract", "-settings")
    recover(engine, "recover", CLUSTER, "prod", inputs, keep=host_objects)


def adopted(engine):
    engine.run("create", CLUSTER, "prod", METAL)
    engine.site.forget_talostack()
    engine.state, engine.shown, engine.lines = {}, {}, []
    locked = merged(METAL, {"talos": {"secretsBundle": BUNDLE}, "adoption": {"locked": True}})
    engine.run("first preview", CLUSTER, "prod", locked, preview=True)
    engine.run("locked", CLUSTER, "prod", locked)
    inputs = merged(locked, {"adoption": {"locked": False}})
    engine.run("take over", CLUSTER, "prod", inputs)
    engine.run("empty update", CLUSTER, "prod", inputs)
    restore(engine, inputs)
    inputs = merged(inputs, NEW_TALOS | {"adoption": {"mayReset": True}, "backup": {"to": "backups"}})
    engine.run("upgrade, with mayReset", CLUSTER, "prod", inputs)
    recover(engine, "recover", CLUSTER, "prod", inputs)


def worker_pool(engine):
    token = engine.run("create", CLUSTER, "prod", METAL | {"issueJoinToken": True})["joinToken"]
    engine.shown, engine.lines = {}, []
    machines = {name: {"address": f"192.0.2.{n}", "installDisk": "/dev/sda"} for name, n in (("c", 13), ("d", 14))}
    inputs = {"joinToken": token, "talos": METAL["talos"], "kubernetes": METAL["kubernetes"], "machines": machines}
    engine.run("preview of a new pool", "WorkerPool", "edge", inputs, preview=True)
    engine.run("create", "WorkerPool", "edge", inputs)
    engine.run("empty update", "WorkerPool", "edge", inputs)
    inputs |= NEW_TALOS | {"machines": {"c": machines["c"]}}
    engine.run("upgrade one node, and remove the other", "WorkerPool", "edge", inputs)
    recover(engine, "recover", "WorkerPool", "edge", inputs)


if __name__ == "__main__":
    globals()[sys.argv[1]](engine := Engine())
    print("\n".join(engine.lines[1:]))

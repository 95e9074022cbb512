"""Bad input about where machines come from."""

import pytest

from talostack.spec import checks, documents
from talostack.spec.nodes import declared_nodes
from talostack.spec.parse import parse
from unit.declarations import declare, merged, problems

ALL_METAL = documents.load("""
talos: {version: v1.12.6}
kubernetes: {version: 1.34.3}
controlPlane:
  vip: {address: 192.0.2.10}
  machines: {a: {address: 192.0.2.11, installDisk: /dev/sda}}
""")[0]


def rack(*machines):
    return f"workers: {{rack: {{machines: {{{', '.join(machines)}}}}}}}"


def b(more="installDisk: /dev/sda", address="192.0.2.12"):
    return f"b: {{address: {address}, {more}}}"


B = "workers.rack.machines.b"
REFUSED = {
    "one address twice": (rack(b(address="192.0.2.11")), f"{B}.address", "machines.a.address is 192.0.2.11 too"),
    "the VIP's address": (rack(b(address="192.0.2.10")), f"{B}.address", "controlPlane.vip.address is 192.0.2.10"),
    "one name twice": (rack("a" + b()[1:]), "workers.rack.machines.a", "controlPlane has a node named a too"),
    "a step's name": (rack("prod-bootstrap" + b()[1:]), "workers.rack.machines.prod-bootstrap", "Rename the machine"),
    "a claim's name": (rack("a-claim" + b()[1:]), "workers.rack.machines.a-claim", "also the name of a step"),
    "a CA's name": (
        f"{{{rack('prod-talos-ca-2' + b()[1:])}, certificates: {{talosCaGeneration: 2}}}}",
        "workers.rack.machines.prod-talos-ca-2",
        "also the name of a step",
    ),
    "no disk": (rack("b: {address: 192.0.2.12}"), f"{B}.installDisk", "it or installDiskSelector is required"),
    "two disks": (rack(b("installDisk: /dev/sda, installDiskSelector: {type: ssd}")), f"{B}.installDisk", "ignore"),
    "any disk": (rack(b("installDiskSelector: {}")), f"{B}.installDiskSelector", "any disk might be erased"),
    "no size": (rack(b("installDiskSelector: {size: big}")), f"{B}.installDiskSelector.size", "not a size"),
    "no device": (rack(b("installDisk: sda")), f"{B}.installDisk", "Write it like /dev/nvme0n1"),
    "a hex fingerprint": (rack(b("installDisk: /dev/sda, certFingerprint: 'ab:cd'")), f"{B}.certFingerprint", "44"),
    "in the pods' range": (rack(b(address="10.244.0.9")), f"{B}.address", "lies in kubernetes.podCidrs"),
    "two sources": ("controlPlane: {pods: {namespace: x}}", "controlPlane", "it has machines and pods"),
    "no source": ("workers: {w: {count: 2}}", "workers.w.flavor", "or else machines or pods"),
    "a flavor and no cloud": ("workers: {w: {flavor: small}}", "openstack", "required for a pool that has a flavor"),
    "a server's input": ("controlPlane: {zones: [az1]}", "controlPlane.zones", "only for a pool with flavor"),
    "a count": ("controlPlane: {count: 3}", "controlPlane.count", "the pool lists 1 machines"),
    "two control planes": (f"controlPlane: {{machines: {{{b()}}}}}", "controlPlane.machines", "2 is even"),
    "no API address": ("controlPlane: {vip: }", "controlPlane.vip", "or name your load balancer"),
    "a key of two words": ("tailscale: {authKey: tskey-auth-1 2}", "tailscale.authKey", "Give the key alone"),
}


def on_metal(change="{}", **marks):
    return parse(merged(ALL_METAL, documents.load(change)[0]), "prod", **marks)


@pytest.mark.parametrize(("change", "field", "words"), REFUSED.values(), ids=REFUSED)
def test_one_mistake_is_one_problem(change, field, words):
    [problem] = [str(each) for each in checks.check(on_metal(change))]
    assert problem.startswith(f"{field}: ")
    assert words in problem


def test_machines_need_no_cloud_and_go_by_their_keys():
    declaration = on_metal(
        rack(b(), "c: {address: 192.0.2.13, installDisk: /dev/sda}") + "\nnodeOverrides: {b: {retired: true}}"
    )
    assert checks.check(declaration) == []
    assert [node.name for node in declared_nodes(declaration.spec)] == ["a", "c"]


def test_addresses_that_a_preview_does_not_know_do_not_clash():
    unknown = [("workers", "rack", "machines", name, "address") for name in "bc"]
    assert checks.check(on_metal(rack(b(address=""), "c" + b(address="")[1:]), unknown=unknown)) == []


def test_behind_a_proxy_the_machines_range_must_be_direct():
    found = checks.check(on_metal("talos: {proxy: {http: proxy.example}}"))
    assert {problem.path for problem in found} == {("talos", "proxy", "noProxy")}
    assert checks.check(on_metal("talos: {proxy: {http: proxy.example, noProxy: [192.0.2.0/24]}}")) == []


def test_keys_cannot_be_both_in_and_out_of_user_data():
    assert problems("controlPlane: {userData: false}", "openstack: {nodeFloatingIps: first}") == []
    [problem] = problems("controlPlane: {userData: false, exposeKeysInUserData: true}")
    assert problem.startswith("controlPlane.userData: ")


def test_a_tailnet_takes_the_place_of_floating_ips_and_allowlists():
    declaration = declare("tailscale: {authKey: k, tailnet: T.ts.net.}", "openstack: {allow: }")
    spec = declaration.spec
    assert checks.check(declaration) == []
    assert (spec.tailnet, spec.exposed_nodes) == ("t.ts.net", "none")
    assert not spec.cloud.wants_new_ip(spec.shared_addresses["api"])


def test_a_name_is_refused_only_once_the_cluster_has_the_step_of_that_name():
    pool = "{name: resource, workers: {kubernetes-ca: {flavor: small, count: 3}}}"
    assert problems(pool) == problems(pool, "certificates: {talosCaGeneration: 2}") == []
    [problem] = problems(pool, "certificates: {kubernetesCaGeneration: 3}")
    assert problem.startswith("workers.kubernetes-ca: ")
    # A CA's step goes by the resource's name, and a node by the cluster's.
    assert problems(pool, "{name: prod, certificates: {kubernetesCaGeneration: 3}}") == []

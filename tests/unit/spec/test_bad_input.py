import pytest

from talostack.spec import checks
from talostack.spec.parse import parse
from unit.declarations import WITH_WORKER, declare, problems

# The change, then the field, the cause and the fix that its one problem names.
REFUSED = {
    "a misspelt key": ("talos: {extentions: [a]}", "talos.extentions", "unknown key", "Did you mean 'extensions'?"),
    "a misspelt key is not also missing": (
        "workers: {a: {flavour: x}}", "workers.a.flavour", "unknown key", "Did you mean 'flavor'?"),
    "a key in Python's spelling": ("node_overrides: {}", "node_overrides", "unknown key", "'nodeOverrides'?"),
    "a key like no other": ("rollout: {zzz: 1}", "rollout.zzz", "unknown key", "Use one of: allowLoss"),
    "a loss without its kind": ("rollout: {allowLoss: [ci/a]}", "rollout.allowLoss[0]", "not a pod", "pod/NAMESPACE"),
    "an unknown key without a value": ("rollout: {pasued: }", "rollout.pasued", "unknown key", "'paused'?"),
    "a misspelt choice": ("kubernetes: {cni: flanel}", "kubernetes.cni", "not a choice", "'flannel'?"),
    "a missing section": ("controlPlane: ", "controlPlane", "required", "controlPlane: {flavor: m1.large}"),
    "a list for a section": ("openstack: [a]", "openstack", "wrong type", "a mapping"),
    "a list for text": ("openstack: {externalNetwork: [a]}", "openstack.externalNetwork", "wrong type", "text"),
    "a fraction for a count": ("controlPlane: {count: 2.5}", "controlPlane.count", "wrong type", "whole number"),
    "a boolean for a count": ({"controlPlane": {"count": True}}, "controlPlane.count", "boolean", "whole number"),
    "a negative count": ("workers: {a: {flavor: x, count: -1}}", "workers.a.count", "too small", "at least 0"),
    "an even control plane": ("controlPlane: {count: 2}", "controlPlane.count", "2 is even", "such as 3"),
    "half a version": ("talos: {version: 1.12}", "talos.version", "not a full version", "v1.12.6"),
    "an old Talos": ("talos: {version: v1.5.0}", "talos.version", "not supported", "from 1.9"),
    "an old Kubernetes": ("kubernetes: {version: 1.29.0}", "kubernetes.version", "not support", "1.30 to 1.35"),
    "a pool's Talos behind Kubernetes": (
        "{kubernetes: {version: 1.35.0}, workers: {a: {flavor: x, talosVersion: v1.11.6}}}",
        "workers.a.talosVersion", "v1.11.6 does not support", "1.29 to 1.34"),
    "a contract newer than Talos": (
        "talos: {version: v1.11.6, configContract: v1.12}", "talos.configContract", "cannot read", "Lower"),
    "pods over the subnet": ("kubernetes: {podCidrs: 10.0.0.0/16}", "kubernetes.podCidrs", "overlaps", "Change"),
    "services over pods": (
        "kubernetes: {serviceCidrs: 10.244.0.0/20}", "kubernetes.serviceCidrs", "overlaps", "Change"),
    "too few pod ranges": (
        "{controlPlane: {count: 3}, kubernetes: {podCidrs: 10.244.0.0/24}}", "kubernetes.podCidrs", "3 nodes", "/22"),
    "a small subnet": ("openstack: {network: {cidr: 10.0.0.0/30}}", "openstack.network.cidr", "too small", "/29"),
    "the last address as a subnet": (
        "openstack: {network: {cidr: 255.255.255.255/32}}", "openstack.network.cidr", "too small", "/29"),
    "a VIP outside the subnet": ("openstack: {api: {fixedIp: 10.1.0.9}}", "openstack.api.fixedIp", "not a", "inside"),
    "a VIP on the gateway": ("openstack: {api: {fixedIp: 10.0.0.1}}", "openstack.api.fixedIp", "gateway", "another"),
    "no allowlist": ("openstack: {allow: {talos: []}}", "openstack.allow.talos", "nobody", "List the address"),
    "a bad range is not also an empty allowlist": (
        "openstack: {allow: {talos: [office]}}", "openstack.allow.talos[0]", "not an address range", "192.0.2.0/24"),
    "no way out": ("openstack: {externalNetwork: }", "openstack.externalNetwork", "router", "Name one"),
    "an address with a scope": ("talos: {nameservers: fe80::1%eth0}", "talos.nameservers[0]", "not an IP", "Write"),
    "a name that is no host name": ("name: My_Cluster", "name", "host name", "lower-case"),
    "a pool that is no host name": ("workers: {GPU: {flavor: x}}", "workers.GPU", "host name", "lower-case"),
    "a long name counts once": ({"name": "n" * 60} | WITH_WORKER, "name", "longer than 63", "Shorten"),
    "a long pool name": ({"workers": {"p" * 60: {"flavor": "x"}}}, f"workers.{'p' * 60}", "longer than 63", "Shorten"),
    "an override of no node": (
        "nodeOverrides: {prod-controlplan-1: {hold: true}}",
        "nodeOverrides.prod-controlplan-1", "no node", "'prod-controlplane-1'?"),
    "a bad label key": ("labels: {a b: c}", 'labels["a b"]', "not a Kubernetes key", "63"),
    "a bad label value": ("labels: {a: b c}", "labels.a", "not a label value", "63"),
    "a label of ours": ("labels: {talostack.io/pool: a}", 'labels["talostack.io/pool"]', "sets this label", "your own"),
    "a bad taint": ("controlPlane: {taints: {a: Never}}", "controlPlane.taints.a", "not a taint", "NoSchedule"),
    "two spellings of one key": (
        "talos: {registries: {ghcr.io: {}, GHCR.io: {}}}", 'talos.registries["GHCR.io"]', "repeats", "Merge"),
    "half a login": (
        "talos: {registries: {ghcr.io: {username: a}}}", 'talos.registries["ghcr.io"].password', "both", "Add"),
    "a login for every registry": (
        "talos: {registries: {'*': {username: a, password: b}}}", 'talos.registries["*"].username', "under *", "host"),
    "no fallback and no mirror": (
        "talos: {registries: {a.io: {skipFallback: yes}}}", 'talos.registries["a.io"].skipFallback', "no mirr", "Add"),
    "an image age under the kubelet's minimum": (
        "kubernetes: {imageMaxAge: 1m}", "kubernetes.imageMaxAge", "2m", "Give a longer time"),
    "an image age that Go cannot hold": (
        "kubernetes: {imageMaxAge: 999999d}", "kubernetes.imageMaxAge", "too long", "at most"),
    "an image age before Kubernetes has one": (
        "{talos: {version: v1.11.6}, kubernetes: {version: 1.29.0, imageMaxAge: 7d}}",
        "kubernetes.imageMaxAge", "refuses to start", "1.30"),
    "a path for a bundle": ("talos: {secretsBundle: s.yaml}", "talos.secretsBundle", "not a secrets", "not its path"),
    "a path for a CA": ("talos: {trustedCas: ca.pem}", "talos.trustedCas[0]", "no PEM", "not its path"),
    "a repair without a delay": ("repair: {after: 0s}", "repair.after", "not a length of time", "10m"),
    "a limit that allows no repair": ("repair: {maxUnhealthy: 0}", "repair.maxUnhealthy", "neither", "1 or more"),
    "a rebuild of the only control plane": (
        "{repair: {}, controlPlane: {repair: {rebuild: true}}}", "controlPlane.repair.rebuild", "etcd's data", "to 3"),
    "a lone bad window": (
        "rollout: {windows: {cron: x, duration: 1h}}", "rollout.windows[0].cron", "not a cron", "five fields"),
}  # fmt: skip


@pytest.mark.parametrize(("change", "field", "cause", "fix"), REFUSED.values(), ids=REFUSED)
def test_one_mistake_is_one_problem_with_field_cause_and_fix(change, field, cause, fix):
    [problem] = checks.check(declare(change))
    assert str(problem).startswith(f"{field}: ")
    assert cause in problem.cause
    assert fix in problem.fix
    assert not problem.warning


def test_machines_cannot_be_rebuilt_by_a_repair():
    found = problems("{repair: {}, workers: {a: {machines: {m: {address: 192.0.2.9}}, repair: {rebuild: true}}}}")
    assert [each for each in found if each.startswith("workers.a.repair.rebuild: Talostack cannot power machines off")]


@pytest.mark.parametrize(
    ("change", "field"),
    [("repair: ", "repair"), ("workers: {a: {flavor: x, repair: {rebuild: true}}}", "workers.a.repair.rebuild")],
)
def test_a_repair_that_watch_would_not_do_gets_a_warning(change, field):
    [problem] = checks.check(declare(change))
    assert problem.warning and str(problem).startswith(f"{field}: ") and "`repair: {}`" in problem.fix


def test_every_problem_is_reported_at_once():
    names = ["a misspelt key", "an even control plane", "an old Kubernetes", "a bad label value", "a small subnet"]
    found = problems(*(REFUSED[name][0] for name in names))
    assert sorted(text.partition(":")[0] for text in found) == sorted(REFUSED[name][1] for name in names)


def test_an_empty_declaration_names_each_required_section_once():
    found = checks.check(parse({}, "prod"))
    assert [problem.path for problem in found] == [("talos",), ("kubernetes",), ("controlPlane",)]


def test_a_bad_default_name_says_where_it_came_from():
    [problem] = parse({}, "My Cluster").problems[:1]
    assert "defaults to the resource's name" in problem.cause


def test_an_item_keeps_its_index_behind_blank_and_unknown_ones():
    change = {"talos": {"nameservers": [None, "", "dns"]}}
    [problem] = problems(change, unknown=[("talos", "nameservers", 0)])
    assert problem.startswith("talos.nameservers[2]: ")


def test_an_unknown_value_that_the_plan_needs_is_refused():
    [problem] = problems({"controlPlane": {"count": None}}, unknown=[("controlPlane", "count")])
    assert problem.startswith("controlPlane.count: it is not known")


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"openstack": {"externalNetwork": None}}, ("openstack", "externalNetwork")),
        ({"openstack": {"allow": {"talos": [None]}}}, ("openstack", "allow", "talos", 0)),
        ({"talos": {"configPatches": {"machine": None}}}, ("talos", "configPatches", "machine")),
        ({"labels": {"a": None}}, ("labels", "a")),
    ],
)
def test_an_unknown_value_that_may_come_late_is_no_problem(change, path):
    assert problems(change, unknown=[path]) == []
    assert not declare(change, unknown=[path]).trusts((*path[:2], 0) if "configPatches" in path else path)


SECRETS = {
    "a value marked secret": ({"labels": {"a": "hunter2 !"}}, [("labels", "a")]),
    "an item behind a blank one": ({"talos": {"certSans": ["", "hunter2!"]}}, [("talos", "certSans", 1)]),
    "a proxy's password": ({"talos": {"proxy": {"http": "http://me:hunter2/x@proxy.example"}}}, []),
    "a password that reads as a port": ({"talos": {"proxy": {"http": "http://me:12/hunter2@proxy.example"}}}, []),
    "a mirror's password": ({"talos": {"registries": {"a.io": {"mirrors": "https://me:hunter2@b.io"}}}}, []),
    "a registry's password": ({"talos": {"registries": {"a.io": {"username": "u", "password": ["hunter2"]}}}}, []),
    "a broken bundle": ({"talos": {"secretsBundle": "hunter2: [*hunter2"}}, []),
}


@pytest.mark.parametrize(("change", "secret"), SECRETS.values(), ids=SECRETS)
def test_a_problem_never_quotes_a_secret(change, secret):
    [problem] = problems(change, secret=secret)
    assert "hunter2" not in problem

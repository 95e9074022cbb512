"""A whole machine config in place of patches, with the real talosctl."""

import pytest

from unit.declarations import CONTROL_PLANE, WITH_WORKER, WORKER, at, configs, patched, run_preflight

BARE = "version: v1alpha1\nmachine: {type: worker, sysctls: {own: '1'}}"


def own(text, **more):
    return {"workers": {"general": {"flavor": "large", "config": text, **more}}}


def sysctl(name):
    return {"machine": {"sysctls": {name: "1"}}}


def test_it_replaces_what_comes_before_it_and_gets_the_clusters_identity():
    found = configs(patched(sysctl("cluster")), own(BARE, configPatches=[sysctl("pool")], labels={"a": "b"}))
    assert set(at(found[WORKER], "machine.sysctls")) == {"own", "pool"}
    assert set(at(found[CONTROL_PLANE], "machine.sysctls")) == {"cluster"}
    for path in ("machine.token", "machine.ca.crt", "cluster.id", "cluster.controlPlane.endpoint"):
        assert at(found[WORKER], path) == at(found[CONTROL_PLANE], path)
    assert not at(found[WORKER], "machine.ca.key")
    assert at(found[WORKER], "machine.nodeLabels.a") == "b"
    assert (found[WORKER].node_name, found[WORKER].kubelet_version) == (WORKER, "1.32.4")


def test_a_nodes_own_config_drops_its_pools_patches_and_leaves_its_neighbour_alone():
    pool = {"workers": {"general": {"count": 2, "configPatches": [sysctl("pool")]}}}
    found = configs(WITH_WORKER, pool, {"nodeOverrides": {WORKER: {"config": BARE}}})
    assert [set(at(found[name], "machine.sysctls")) for name in (WORKER, "prod-general-2")] == [{"own"}, {"pool"}]


@pytest.mark.parametrize("contract", ["v1.11", "v1.12"])
def test_a_generated_control_plane_config_comes_back_the_same(secrets_bundle, contract):
    supplied = {"talos": {"secretsBundle": secrets_bundle, "configContract": contract}}
    generated = configs(supplied)[CONTROL_PLANE]
    again = configs(supplied, {"controlPlane": {"config": generated.dump()}})[CONTROL_PLANE]
    assert again.flatten() == generated.flatten()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("machine: {sysctls: {a: b}}", "it is not a whole machine config"),
        (BARE.replace("worker", "controlplane"), "its machine.type is not"),
        (BARE + "\ncluster: {token: abcdef.elsewhere0123456}", "its cluster.token is not this cluster's"),
        (BARE + "\ncluster: {network: {podSubnets: [10.9.0.0/16]}}", "set kubernetes.podCidrs to match"),
        (BARE + "\nnonsense: elsewhere0123456", "unknown keys in nonsense"),
    ],
)
def test_one_that_does_not_fit_is_refused_without_being_quoted(text, words):
    [problem] = map(str, run_preflight(own(text)).problems)
    assert problem.startswith("workers.general.config: ")
    assert words in problem
    assert "elsewhere0123456" not in problem

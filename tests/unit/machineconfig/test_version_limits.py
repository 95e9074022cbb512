"""Declarations that talosctl accepts, and that the pool's own Talos cannot serve."""

import pytest

from talostack.machineconfig import diff
from talostack.spec import versions
from unit.declarations import FIRST_PATCH, WITH_WORKER, configs, patched, problems, run_preflight

pytestmark = pytest.mark.usefixtures("newer_talosctls")
NEWEST = "talos: {version: v1.14.1}"
OLDER_POOL = "workers: {general: {flavor: large, talosVersion: v1.12.6}}"
PODS = """
openstack: null
controlPlane: {flavor: null, pods: {namespace: clusters, allow: [198.51.100.0/24]}}
kubernetes: {podCidrs: [10.200.0.0/16], serviceCidrs: [10.201.0.0/16]}
"""
PARTITION = "{apiVersion: v1alpha1, kind: VolumeConfig, name: KUBELET, provisioning: {maxSize: 4GiB}}"
EXPERIMENTAL = "cluster: {etcd: {extraArgs: {experimental-max-learners: '2'}}}"
STOCK = "ghcr.io/siderolabs/installer"


def errors(*changes):
    return [problem for problem in run_preflight(*changes).problems if not problem.warning]


@pytest.mark.parametrize(
    ("pools", "patch", "words"),
    [
        ("{}", EXPERIMENTAL, "etcd 3.7 has no flag experimental-max-learners"),
        ("{}", "cluster: {etcd: {image: 'registry.example:5000/etcd:v3.5.26'}}", "only etcd 3.6 and later"),
        (OLDER_POOL, "machine: {kubelet: {extraArgs: {node-labels: [a=b, c=d]}}}", "takes no list for machine.kubelet"),
        (OLDER_POOL, PARTITION, "Talos v1.12.6 takes no VolumeConfig for KUBELET"),
        (PODS, PARTITION, "KUBELET cannot have a partition in a pod"),
    ],
)
def test_the_patch_is_refused(pools, patch, words):
    (problem,) = errors(NEWEST, pools, patched(patch))
    assert (problem.path, words in problem.cause) == (FIRST_PATCH, True), problem


def test_the_same_patches_work_where_they_can():
    assert errors("talos: {version: v1.13.9}", patched(EXPERIMENTAL)) == []
    assert errors(NEWEST, patched(EXPERIMENTAL, "cluster: {etcd: {image: 'etcd:v3.6.12'}}", PARTITION)) == []


def test_the_stock_installer_ends_with_1_13():
    assert problems({"talos": {"version": "v1.13.9", "installer": STOCK}}) == []
    (problem,) = problems(NEWEST, {"controlPlane": {"installer": STOCK}})
    assert problem.startswith("controlPlane.installer: Talos v1.14.1 has no image there")


@pytest.mark.parametrize("contract", ["v1.9", "v1.11", "v1.12"])
@pytest.mark.parametrize("talos", [versions.TALOS_INTERMEDIATES[1, 13], "v1.14.1"])
def test_the_next_talosctl_renders_the_same_configs_but_for_the_installer(secrets_bundle, contract, talos):
    patch = "machine: {kubelet: {extraArgs: {v: 2, provider-id: ''}}}"
    fixed = {"talos": {"configContract": contract, "secretsBundle": secrets_bundle, "configPatches": [patch]}}
    before, after = (configs(fixed, WITH_WORKER, {"talos": {"version": each}}) for each in ("v1.12.6", talos))
    changed = {change.path for name in before for change in diff.changes(before[name], after[name])}
    assert changed == {"machine.install.image"}

"""A config meets other versions than the declared ones: under a hold, in a downgrade, and between two hops."""

from dataclasses import replace

import pytest

from support.model_cluster import KUBERNETES, TALOS, config, host, look, wanted
from talostack.machineconfig.config import MachineConfig
from talostack.plan.actions import Simple, Upgrade
from talostack.plan.node_work import config_work
from talostack.plan.planner import DesiredCluster, decide

NEWER = "v1.12.6"
RESOLVER = {"apiVersion": "v1alpha1", "kind": "ResolverConfig", "nameservers": [{"address": "192.0.2.53"}]}


def running(live, name, document):
    return replace(live, machines=live.machines | {name: replace(live.machines[name], config=document)})


def test_a_config_that_only_the_next_talos_can_read_waits_with_the_upgrade():
    live, nodes = (
        look({"cp": host(), "w": host()}),
        [wanted("cp"), wanted("w", NEWER, config=MachineConfig([*config().documents, RESOLVER]))],
    )
    held = decide(DesiredCluster(nodes, KUBERNETES), live, "rollout.paused is set").nodes["w"]
    assert (held.actions, held.reconfigures) == ((), False)
    assert held.deferred == (Upgrade(TALOS, NEWER), Simple.APPLY_CONFIG)
    assert decide(DesiredCluster(nodes, KUBERNETES), live).nodes["w"].actions == held.deferred


def test_a_downgrade_is_refused_while_the_node_runs_what_the_older_installer_cannot_read():
    live = running(look({"cp": host(), "w": host(NEWER)}), "w", MachineConfig([*config().documents, RESOLVER]))
    (problem,) = decide(DesiredCluster([wanted("cp"), wanted("w")], KUBERNETES), live).problems
    assert "ResolverConfig" in problem.cause
    assert "an update of its own" in problem.fix
    assert decide(DesiredCluster([wanted("cp"), wanted("w", NEWER)], KUBERNETES), live).problems == ()


def test_a_control_planes_image_in_a_workers_config_moves_no_version():
    stale = config(api="1.32.4").with_values({"machine.type": "worker"})
    live = running(look({"cp": host(), "w": host()}), "w", stale)
    assert not decide(DesiredCluster([wanted("cp"), wanted("w", config=stale)], KUBERNETES), live).has_work


def pinned(version, api=False):
    digest = f"@sha256:{version.replace('.', '').ljust(64, '0')}"
    text = config(version, version if api else None).dump()
    return MachineConfig.parse(text.replace(f":v{version}", f":v{version}{digest}"))


@pytest.mark.parametrize("before", [pinned(KUBERNETES, api=True), config(api=KUBERNETES)])
def test_a_node_keeps_its_images_whole_until_kubernetes_moves(before):
    seen = running(look({"cp": host()}), "cp", before).machines["cp"]
    assert config_work(pinned("1.34.3", api=True), seen, None, "auto").changes == ()


def test_a_new_digest_of_the_running_version_is_applied():
    work = config_work(pinned(KUBERNETES), look({"w": host()}).machines["w"], None, "auto")
    assert "@sha256:" in work.config.images.get("kubelet")


def test_no_pinned_node_stops_or_joins_at_a_version_without_a_digest():
    def causes(kubernetes, *names, held=None):
        nodes = [wanted(name, config=pinned("1.34.3", api=name == "cp")) for name in ("cp", *names)]
        plan = decide(DesiredCluster(nodes, "1.34.3"), look({"cp": host(kubernetes=kubernetes)}), held)
        return [problem.cause for problem in plan.problems]

    assert causes(KUBERNETES, "new") == []
    assert ["cp would run Kubernetes 1.33.6" in cause for cause in causes("1.32.4")] == [True]
    assert [f"new would run Kubernetes {KUBERNETES}" in each for each in causes(KUBERNETES, "new", held="a")] == [True]


@pytest.mark.parametrize(
    ("before", "after", "way"),
    [
        ({}, {"diskSelector": {"match": "!system_disk"}, "minSize": "5GiB", "maxSize": "9GiB"}, "apply"),
        ({"minSize": "1GiB"}, {"minSize": "5GiB"}, "reboot"),
    ],
)
def test_putting_back_what_a_merge_had_lost_reboots_no_node(before, after, way):
    def having(provisioning):
        volume = {"apiVersion": "v1alpha1", "kind": "VolumeConfig", "name": "EPHEMERAL"}
        return MachineConfig([*config().documents, volume | {"provisioning": {"grow": "true", **provisioning}}])

    seen = running(look({"cp": host()}), "cp", having(before)).machines["cp"]
    assert config_work(having(after), seen, None, "reboot").method == way

"""What a plan adds, refuses or warns of on the way to Talos 1.14."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from support.model_cluster import KUBERNETES, host, look, wanted
from talostack.clients.talos.talosctl import TalosError
from talostack.machineconfig import diff, manifests
from talostack.plan.node_work import config_work
from talostack.plan.observed import Machine
from talostack.plan.planner import DesiredCluster, decide
from talostack.plan.version_plan import find_path
from talostack.preflight import installer_input
from unit.plan.test_boot_settings import LOGIN, having, volume

OLD, NEW = "v1.13.9", "v1.14.1"


def moving(running="", declared="", start=OLD, goal=NEW, held=None, **more):
    """Returns the declared nodes, the plan and the cluster, whose worker has these settings."""
    live = look({"w0": host(start)})
    live = replace(live, machines={"w0": replace(live.machines["w0"], config=having(running))}, is_worker_pool=True)
    nodes = [wanted("w0", goal, config=having(declared), **more)]
    return nodes, decide(DesiredCluster(nodes, KUBERNETES), live, held), live


@pytest.mark.parametrize(("start", "stops"), [("v1.13.0", [OLD, NEW]), ("v1.13.1", [NEW]), ("v1.12.6", [OLD, NEW])])
def test_etcd_is_new_enough_before_its_peers_get_3_7(start, stops):
    assert [step.talos["a"] for step in find_path({"a": start}, {"a": NEW}, KUBERNETES, KUBERNETES)] == stops


def test_the_first_move_to_1_14_names_the_port_of_the_default_time_server():
    (problem,) = moving()[1].problems
    assert (problem.warning, "4460" in problem.cause, problem.path) == (True, True, ("talos", "time", "servers"))


@pytest.mark.parametrize(
    "given",
    [
        {"declared": "machine: {time: {servers: [ntp.example]}}"},
        {"declared": "machine: {time: {disabled: true}}"},
        {"declared": "{kind: TimeSyncConfig, ptp: {devices: [/dev/ptp0]}}"},
        {"start": "v1.14.0"},
        {"start": "v1.12.6", "goal": OLD},
        {"held": "it is paused"},
    ],
    ids=str,
)
def test_no_other_plan_does(given):
    assert moving(**given)[1].problems == ()


PARTITION = volume("provisioning: {maxSize: 4GB}", "VolumeConfig", "KUBELET")


@pytest.mark.parametrize(("old", "new"), [("", PARTITION), (PARTITION, "")])
def test_a_volume_gets_or_loses_its_partition_only_with_a_rebuild(old, new):
    nodes, plan, _ = moving(old, new, start=NEW)
    assert ["whether KUBELET has a partition" in problem.cause for problem in plan.problems] == [True]
    assert moving(old, new, start=NEW, machine_spec=replace(nodes[0].machine_spec, generation="1"))[1].problems == ()


@pytest.mark.parametrize(
    ("new", "talos", "method", "restarts"),
    [
        (LOGIN, OLD, "reboot", False),
        (LOGIN, NEW, "apply", True),
        ("{kind: CRICustomizationConfig, name: a, content: b}", NEW, "apply", True),
        ("machine: {sysctls: {b: c}}", NEW, "apply", False),
        ("{kind: SecurityProfileConfig, workloadIsolation: true}", NEW, "reboot", False),
        (volume("mount: {secure: false}", "VolumeConfig", "EPHEMERAL"), OLD, "reboot", False),
    ],
)
def test_a_change_waits_for_a_reboot_or_for_containerd(new, talos, method, restarts):
    work = config_work(having(new), Machine(talos, None, having("")), None, "auto")
    assert (work.method, work.restarts_containerd) == (method, restarts)


def test_an_empty_flag_is_the_same_whichever_talosctl_wrote_it():
    by_1_12, by_1_13 = (having(f"machine: {{kubelet: {{extraArgs: {{a: {text}}}}}}}") for text in ('""', "null"))
    assert (diff.changes(by_1_12, by_1_13), by_1_12.digest()) == ((), by_1_13.digest())
    assert diff.changes(having(""), by_1_13)


def test_a_cnis_manifest_is_found_under_the_id_of_either_talos():
    url = "https://cni.example/all.yaml"
    config = having(f"cluster: {{network: {{cni: {{name: custom, urls: ['{url}']}}}}}}")
    (source,) = (each for each in manifests.sources(config).values() if each.downloaded)
    assert [source.is_named(f"{rank}-{url}") for rank in ("05", "99", "30")] == [True, True, False]


class Strict:
    """A talosctl whose rules no longer allow one sysctl."""

    version = NEW

    def validate(self, config, secrets, mode):
        if "outdated" in config:
            raise TalosError("that sysctl is gone")


def installer_problems(*arguments, **more):
    nodes, plan, live = moving(*arguments, **more)
    renderer = SimpleNamespace(talosctl=Strict(), spec=SimpleNamespace(talos_version=lambda _: NEW))
    declared = {"w0": SimpleNamespace(pool=SimpleNamespace(platform="metal"))}
    due = installer_input.to_validate(renderer.talosctl, nodes, plan, live)
    return [str(each) for each in installer_input.problems(renderer, declared, due)]


def test_a_setting_that_the_new_installer_rejects_cannot_be_corrected_in_the_same_update():
    outdated = "machine: {sysctls: {outdated: a}}"
    (problem,) = installer_problems(outdated, "")
    assert "w0 runs a config that the installer of Talos v1.14.1 rejects: that sysctl is gone" in problem
    assert installer_problems("machine: {sysctls: {fine: a}}", "") == []
    assert installer_problems(outdated, "", held="it is paused") == []
    assert installer_problems("machine: {install: {extraKernelArgs: [outdated]}}", "") == []

"""One change of the declaration takes a cluster from Talos 1.11 to 1.14, though each hop is interrupted."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.hand_built import eventually
from support.rack import machines_of, metal_declaration, rack
from support.scenarios import continues
from support.stack import TIMEOUTS, Stack
from support.workloads import assert_converged, started

CLOUD = False
pytestmark = pytest.mark.thorough
FIRST, SECOND, THIRD = CONTROL_PLANES = [f"far-controlplane-{n}" for n in (1, 2, 3)]
WORKERS = ["far-general-1", "far-general-2"]
HOPS = ["v1.12.11", "v1.13.9", "v1.14.1"]


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = metal_declaration("far", 3, 2, "v1.11.6", "1.31.4")
    spec["talos"] |= {"kernelArgs": ["nomodeset"], "configPatches": ["machine: {install: {extraKernelArgs: [own=1]}}"]}
    rack(lab, machines_of(spec), "v1.11.6")
    return started(Stack(lab, tmp_path_factory.mktemp("far"), {"far": spec}))


def installed(lab, node):
    return [entry["version"] for entry in lab.journal() if (entry["node"], entry["event"]) == (node, "upgrade")]


def test_the_preview_names_the_hops_and_the_port_for_the_clock_and_changes_no_setting(stack):
    stack.spec["talos"]["version"], stack.spec["kubernetes"]["version"] = HOPS[-1], "1.32.4"
    preview = stack.preview()
    assert "On the way: Talos v1.12.11, then Talos v1.13.9, then Kubernetes 1.32.4" in preview
    assert "time.cloudflare.com:4460" in preview
    # These configs come from another talosctl than those that the nodes run.
    changed = {line.split()[1] for line in preview.splitlines() if line.split()[:1] in (["+"], ["-"], ["~"])}
    assert {path for path in changed if path.startswith(("machine.", "cluster."))} == {"machine.install.image:"}


@continues(test_the_preview_names_the_hops_and_the_port_for_the_clock_and_changes_no_setting)
def test_it_is_killed_while_a_node_installs_1_12_and_again_before_one_installs_1_13(lab, stack):
    stack.up_until((SECOND, "down"))
    stack.up_until(lambda: installed(lab, FIRST) == HOPS[:2] and stack.who("cordon")[-1] == SECOND)
    assert {name: installed(lab, name) for name in (THIRD, *WORKERS)} == dict.fromkeys((THIRD, *WORKERS), HOPS[:1])


@continues(test_it_is_killed_while_a_node_installs_1_12_and_again_before_one_installs_1_13)
def test_a_control_plane_stays_up_if_another_is_lost_while_it_pulls_1_14(lab, stack):
    """It is killed once more first. The node checks etcd after the pull, unless the lost one was relaying the call."""
    stack.up_until(lambda: any(installed(lab, name) == HOPS for name in CONTROL_PLANES))
    behind = {name for name in CONTROL_PLANES if installed(lab, name) != HOPS}

    def pulling():
        return {name for name in behind if stack.story(name, "cordon", "slow-pull")[-2:] == ["cordon", "slow-pull"]}

    lab.fault("far-controlplane-*", "images-slow")
    stack.spec["timeouts"]["node"] = "90s"
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(stack.up, ok=False)
        eventually(lambda: running.done() or pulling(), 300)
        (drained,), (lost,) = pulling(), behind - pulling()
        lab.fault(lost, "power-off")
        running.result()
    stack.spec["timeouts"] = dict(TIMEOUTS)
    assert (installed(lab, drained), stack.story(drained, "down")) == (HOPS[:2], [])
    stack.kubectl("create", "configmap", "written-with-quorum")
    lab.fault("far-controlplane-*", "clear")
    lab.fault(lost, "power-on")
    eventually(lambda: stack.story(lost, "up") and lost in stack.ready_nodes())


@continues(test_a_control_plane_stays_up_if_another_is_lost_while_it_pulls_1_14)
def test_the_next_update_finishes_and_each_node_has_installed_each_version_once(lab, stack):
    stack.up()
    for name in machines_of(stack.spec):
        assert installed(lab, name) == HOPS
        assert stack.talosctl(name, "read", "/proc/cmdline").split()[-2:] == ["nomodeset", "own=1"]
    assert {node["kubernetesVersion"] for node in stack.outputs()["nodes"].values()} == {"1.32.4"}
    assert stack.live_config(FIRST)["machine"]["install"]["extraKernelArgs"] == ["own=1"]
    assert_converged(stack)

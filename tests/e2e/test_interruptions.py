"""Runs that are killed, planned ahead, given odd flags, or moved to another machine. One cluster.

`make test` interrupts each operation at one of its phases, and `make test-all` at all.
"""

import itertools
import shutil
import signal
import site
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from support.consent import allow
from support.disks import ephemeral_disk, wipes
from support.stack import Stack, declaration
from support.workloads import assert_converged, started

ROOT = Path(__file__).resolve().parents[2]
CONTROL_PLANES = [f"kill-controlplane-{n}" for n in (1, 2, 3)]
KILL, CTRL_C = signal.SIGKILL, signal.SIGINT
GENERATIONS = itertools.count(1)


def phases(*cases):
    """Each case is a moment, a signal, and whether it is in the sample. NODE stands for the node's name."""
    every = [
        pytest.param(moment, how, id=f"{moment}-{how.name}", marks=() if sampled else pytest.mark.thorough)
        for moment, how, sampled in cases
    ]
    return pytest.mark.parametrize(("moment", "how"), every)


def at(moment, node):
    """A single word is a journal event; anything else is a line of Pulumi's output."""
    return moment.replace("NODE", node) if " " in moment else (node, moment)


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = declaration(workers=3)
    spec["workers"]["general"]["flavor"] = "scratch"
    stack = Stack(lab, tmp_path_factory.mktemp("kill"), {"kill": spec})
    allow(stack, "downgrade/talos/v1.12.5")
    return started(stack)


def workers(stack):
    return [f"kill-general-{n + 1}" for n in range(stack.spec["workers"]["general"]["count"])]


def add_a_worker(stack):
    stack.spec["workers"]["general"]["count"] += 1
    return workers(stack)[-1]


def remove_a_worker(stack):
    last = workers(stack)[-1]
    stack.spec["workers"]["general"]["count"] -= 1
    return last


def flip(holder, key):
    holder[key] = "v1.12.6" if holder.get(key) == "v1.12.5" else "v1.12.5"


@pytest.mark.thorough
def test_a_saved_plan_is_accepted(stack):
    add_a_worker(stack)
    stack.spec["workers"]["general"]["labels"] = {"planned": "yes"}
    flip(stack.spec["workers"]["general"], "talosVersion")
    experimental = {"env": stack.env | {"PULUMI_EXPERIMENTAL": "true"}}
    stack.preview("--save-plan", "plan.json", **experimental)
    stack.up("--plan", "plan.json", **experimental)
    assert stack.who("upgrade") == workers(stack)[:-1]
    assert_converged(stack)


@phases(
    ("pulling the installers", KILL, False),
    ("cordon", CTRL_C, False),
    ("draining NODE", KILL, False),
    ("upgrading NODE", KILL, False),
    ("down", KILL, True),
    ("up", CTRL_C, False),
    ("uncordon", KILL, False),
)
def test_an_interrupted_upgrade_finishes_and_no_node_reboots_twice(stack, moment, how):
    holds = {name: {"hold": True} for name in CONTROL_PLANES[1:]}
    stack.spec["nodeOverrides"] = holds
    flip(stack.spec["controlPlane"], "talosVersion")
    stack.up_until(at(moment, CONTROL_PLANES[0]), how)
    stack.resume()
    assert Counter(stack.who("down")) == {CONTROL_PLANES[0]: 1}
    assert stack.outputs()["nodes"][CONTROL_PLANES[0]]["inSync"]
    assert stack.ready_nodes() == [*CONTROL_PLANES, *workers(stack)]
    stack.assert_settled()


def test_a_target_cannot_take_a_second_node_down_or_delete_a_server_undrained(stack):
    last = remove_a_worker(stack)
    assert f"{last}: remove: drain" in stack.up(
        "--target", stack.urn(f"{last}-server"), "--target-dependents", ok=False
    )
    assert stack.story(last, "delete") == []
    stack.up()
    assert stack.story(last, "cordon", "delete") == ["cordon", "delete"]

    # The nodes that were held are released.
    running = {name: node["talosVersion"] for name, node in stack.outputs()["nodes"].items()}
    control_plane, stack.spec["nodeOverrides"] = stack.spec["controlPlane"], {}
    control_plane["talosVersion"] = running[CONTROL_PLANES[1]]
    flip(control_plane, "talosVersion")
    behind = [name for name in CONTROL_PLANES if running[name] != control_plane["talosVersion"]]
    stack.up_until((behind[0], "cordon"))
    stack.spec["timeouts"]["safe"] = "3s"
    output = stack.resume("--target", stack.urn(behind[1]), ok=False)
    stack.spec["timeouts"]["safe"] = "20s"
    assert f"waiting for a safe moment to take {behind[1]} down" in output
    assert stack.story(behind[1], "cordon") == []

    stack.resume("--parallel", "64", "--continue-on-error")
    assert stack.who("upgrade") == behind
    assert stack.most_at_once() == 1
    assert_converged(stack)


@phases(
    ("cordon", KILL, False),
    ("etcd-leave", CTRL_C, False),
    ("deleting the Node NODE", KILL, False),
    ("NODE-server deleting", KILL, False),
    ("boot", KILL, True),
    ("etcd-join", KILL, False),
)
def test_an_interrupted_rebuild_finishes(stack, moment, how):
    node, before = CONTROL_PLANES[2], stack.server_ids()
    stack.spec["nodeOverrides"][node] = {"generation": next(GENERATIONS)}
    stack.up_until(at(moment, node), how)
    stack.resume()
    after = stack.server_ids()
    assert [name for name in before if before[name] != after[name]] == [node]
    assert len(list(stack.lab.openstack().compute.servers(name=f"^{node}$"))) == 1
    assert set(stack.who("down")) <= {node}
    assert stack.members(CONTROL_PLANES[0]) == CONTROL_PLANES
    assert_converged(stack)


@pytest.mark.thorough
def test_a_server_that_a_kill_left_outside_the_state_is_imported(stack):
    node = add_a_worker(stack)
    stack.up_until(lambda: node in stack.servers())
    lost = stack.server(node).id
    assert lost not in stack.export()
    stack.resume()
    assert stack.server(node).id == lost
    stack.pulumi("refresh", "--clear-pending-creates", "--yes")
    assert "pending_operations" not in stack.export()
    assert_converged(stack)


@phases(
    ("cordon", KILL, False),
    ("draining NODE", CTRL_C, False),
    ("etcd-leave", KILL, True),
    ("deleting the Node NODE", KILL, False),
    ("NODE-server deleting", KILL, False),
)
def test_an_interrupted_scale_down_finishes(stack, moment, how):
    """Retiring a control plane takes etcd from three members to four, and back down."""
    node = max(name for name in stack.servers() if "controlplane" in name)
    stack.spec["nodeOverrides"][node] = {"retired": True}
    allow(stack, f"controlPlane/{node}")
    stack.up_until(at(moment, node), how)
    stack.resume()
    assert node not in stack.servers()
    assert len(stack.members(CONTROL_PLANES[0])) == 3
    assert set(stack.who("down")) <= {node}
    assert_converged(stack)


def test_a_running_pool_moves_by_a_wipe_with_one_reboot_each_though_the_run_is_killed(stack):
    servers = stack.server_ids()
    stack.spec["workers"]["general"]["ephemeralDisk"] = {"switchBy": "wipe"}
    stack.up_until(lambda: stack.events("reset"))
    stack.resume()
    for node in workers(stack):
        life = stack.story(node, "cordon", "reset", "delete", "boot", "uncordon")
        assert life == ["cordon", "reset", "boot", "uncordon"]
        assert (ephemeral_disk(stack, node), wipes(stack, node)) == ("/dev/vdb", 1)
    assert stack.most_at_once() == 1
    assert stack.server_ids() == servers


def test_another_home_and_virtual_environment_update_and_destroy_the_stack(stack, tmp_path):
    home, venv = tmp_path / "home", tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    install = ["-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--ignore-installed", ROOT]
    subprocess.run([venv / "bin/python", *install], check=True)
    old_home = Path(stack.run("sh", "-c", 'printf %s "$PULUMI_HOME"').stdout)
    shutil.copytree(old_home / "plugins", home / ".pulumi/plugins", symlinks=True)
    (plugin,) = home.glob(".pulumi/plugins/resource-talostack-*/pulumi-resource-talostack")
    plugin.unlink()
    plugin.symlink_to(venv / "bin/pulumi-resource-talostack")
    stack.folder = Path(shutil.copytree(stack.folder, home / "project"))
    stack.env = {"HOME": str(home), "PULUMI_HOME": str(home / ".pulumi")}

    stack.assert_settled()
    last = remove_a_worker(stack)
    stack.up()
    assert stack.story(last, "cordon", "delete") == ["cordon", "delete"]
    launchers = [file for file in (home / ".pulumi/talostack").iterdir() if not file.suffix]
    assert {str(venv) in launcher.read_text() for launcher in launchers} == {True}
    assert_converged(stack)
    stack.destroy()
    assert stack.servers() == {}

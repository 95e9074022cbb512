"""Kernel arguments and Secure Boot, on a node that follows the lab's rules for its bootloader."""

import contextlib
from dataclasses import replace
from types import SimpleNamespace

import pytest

from lab.hardware import BootImage
from lab.talos.config import MachineConfig as LabConfig
from lab.talos.rules import bootloader
from support.model_cluster import config
from talostack.errors import TalostackError
from talostack.machineconfig import kernel_args
from talostack.machineconfig.boot import Schematic
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import converge, installing, restart
from talostack.nodes.tasks import Target
from talostack.plan.node_work import ConfigWork, Software, config_work
from talostack.plan.observed import Machine
from talostack.preflight.checks import boots
from unit.declarations import declare

TARGET = Target("worker", "10.0.0.5", control_plane=False)
ARGUMENTS = ["nomodeset", "token=secret"]
SCHEMATIC = Schematic(kernel_args=tuple(ARGUMENTS))


def installing_with(**settings):
    return MachineConfig.parse(config().with_values({"machine.install": {"wipe": False, **settings}}).dump())


def software(**talos):
    return Software.of(boots(declare({"talos": talos or {"kernelArgs": ARGUMENTS}}).spec)["controlplane"])


class Node:
    """Stands for a session, and for its Talos client."""

    deadlines = SimpleNamespace(node=1)

    def __init__(self, running, version="v1.11.6", *, secure_boot=False):
        self.talos, self.said, self.sent = self, [], 0
        self.log, self.seen = self.said.append, Machine(version, None, running, secure_boot=secure_boot)

    def retry(self, _, attempt):
        return attempt()

    def require_lease(self, *_):
        pass

    edit_node = boot_id = require_lease

    def machine(self, _):
        return self.seen

    def apply(self, _, new, mode):
        assert mode == "no-reboot"
        self.seen, self.sent = replace(self.seen, config=MachineConfig.parse(new.dump())), self.sent + 1

    def upgrade(self, *_):
        image = BootImage("v1.12.6", SCHEMATIC.id, kernel_args=SCHEMATIC.kernel_args)
        self.image = bootloader.installed(image, LabConfig.parse(self.seen.config.dump()), secure_boot=False)
        self.seen = replace(self.seen, version=image.version, schematic=image.schematic)

    def command_line(self, _=None):
        return bootloader.command_line(self.image, "metal")


def install_of(node):
    return LabConfig.parse(node.seen.config.dump()).get("machine.install")


@pytest.mark.parametrize(
    ("version", "own", "then"),
    [
        ("v1.11.6", {}, {"extraKernelArgs": ARGUMENTS}),
        ("v1.12.6", {"extraKernelArgs": ["nomodeset", "a"]}, {"extraKernelArgs": ["token=secret", "nomodeset", "a"]}),
        ("v1.12.6", {"grubUseUKICmdline": False}, {"extraKernelArgs": ARGUMENTS}),
        ("v1.12.6", {"grubUseUKICmdline": True}, {}),
        ("v1.13.9", {}, {"extraKernelArgs": ARGUMENTS}),
        ("v1.14.1", {"extraKernelArgs": ["a"]}, {"extraKernelArgs": [*ARGUMENTS, "a"]}),
    ],
)
def test_the_installer_gets_the_arguments_in_a_form_that_it_takes_and_the_config_is_put_back(version, own, then):
    declared = installing_with(**own)
    node = Node(declared, version)
    assert [installing.prepare_upgrade(node, TARGET, software()) for _ in range(2)] == [bool(then), False]
    assert install_of(node) == {"wipe": False} | own | then
    assert kernel_args.removed(node.seen.config).flatten() == declared.flatten()


def test_the_setting_that_an_earlier_release_gave_an_installer_is_taken_out():
    left = installing_with(grubUseUKICmdline=True).with_annotation("talostack.io/for-installer", "grubUseUKICmdline")
    assert kernel_args.removed(left).flatten() == installing_with().flatten()


def test_an_upgrade_without_arguments_sends_nothing():
    assert not installing.prepare_upgrade(Node(installing_with()), TARGET, software(extensions=["zfs"]))


def test_arguments_that_a_killed_run_left_give_way_to_the_declared_ones():
    node = Node(kernel_args.added(installing_with(extraKernelArgs=["own"]), ["old", "older"]))
    installing.prepare_upgrade(node, TARGET, software())
    assert install_of(node)["extraKernelArgs"] == [*ARGUMENTS, "own"]


@pytest.mark.parametrize("mode", ["auto", "noReboot", "reboot", "staged"])
def test_they_go_again_without_a_reboot_a_refusal_or_a_value_in_the_plan(mode):
    declared = installing_with(extraKernelArgs=["own"])
    seen = Machine("v1.12.6", SCHEMATIC.id, kernel_args.added(declared, ARGUMENTS))
    work = config_work(declared, seen, None, mode)
    assert (work.method, work.needs_install(software(), seen)) == ("apply", ())
    assert work.config.flatten() == declared.flatten()
    assert "secret" not in str(work.changes)


@pytest.mark.parametrize("given", [{"schematic": SCHEMATIC.id}, {"installer": f"HOST/installer/{SCHEMATIC.id}"}])
def test_the_factory_tells_the_arguments_of_an_id_and_its_silence_stops_no_upgrade(web, given):
    given = {key: text.replace("HOST", web.url.partition("//")[2]) for key, text in given.items()}
    wanted, node = software(imageFactory=web.url, **given), Node(installing_with())
    web.pages[f"/schematics/{SCHEMATIC.id}"] = b"<html>Please sign in</html>"
    assert not installing.prepare_upgrade(node, TARGET, wanted)
    assert "GRUB gets none" in node.said[0]
    web.pages[f"/schematics/{SCHEMATIC.id}"] = SCHEMATIC.document.encode()
    installing.prepare_upgrade(node, TARGET, wanted)
    assert install_of(node)["extraKernelArgs"] == ARGUMENTS


def test_a_config_that_was_staged_earlier_is_staged_again_behind_the_installers(monkeypatch):
    node, modes = Node(installing_with()), []
    monkeypatch.setattr(node, "apply", lambda _, __, mode: modes.append(mode))
    monkeypatch.setattr(converge.maintenance, "cordon_and_drain", lambda *_, **__: None)
    for name in ("_require_one_minor", "restart_drained", "_after_restart"):
        monkeypatch.setattr(converge, name, lambda *_: None)
    task, work = SimpleNamespace(target=TARGET, software=software()), ConfigWork(config(udev="2"), method=None)
    converge._disrupt(node, task, node.seen, work, upgrades=True, moves=False, joined=True)
    assert modes == ["no-reboot", "staged"]


def test_an_upgrade_that_loses_an_argument_fails_by_its_name_alone(monkeypatch):
    given_back = []
    monkeypatch.setattr(restart, "wait_for_new_boot", lambda *_: None)
    monkeypatch.setattr(restart.health, "wait_until_serving", lambda *_: None)
    for name in ("forfeit_leadership", "check_quorum_again"):
        monkeypatch.setattr(restart.maintenance, name, lambda *_: None)
    monkeypatch.setattr(restart.maintenance, "uncordon", lambda _, target: given_back.append(target))
    node = Node(installing_with())
    with pytest.raises(TalostackError, match=r"without the kernel arguments nomodeset, token\. "):
        restart.restart_drained(node, TARGET, software())
    assert given_back == [TARGET]
    installing.prepare_upgrade(node, TARGET, software())
    restart.restart_drained(node, TARGET, software())
    assert node.command_line().endswith(" ".join(ARGUMENTS))


@pytest.mark.parametrize(
    ("arguments", "own", "line", "missing"),
    [
        (["a=1", "b"], [], "a=2 b", ["a"]),
        (["a=", 'b="c"'], [], r"a b=\"c\"", []),
        (["a=1", "-a", "-b"], [], "", []),
        (["a=1"], ["-a=1"], "", []),
    ],
)
def test_an_argument_that_is_respelled_or_taken_away_is_not_missed(arguments, own, line, missing):
    assert kernel_args.missing(arguments, installing_with(extraKernelArgs=own), line) == missing


@pytest.mark.parametrize("talos", [{"kernelArgs": ARGUMENTS}, {"installer": "registry.example/own"}])
def test_a_step_refuses_the_unsigned_installer_that_no_plan_could_see(talos):
    node, refused = Node(installing_with(), secure_boot=True), pytest.raises(TalostackError, match="Secure Boot on")
    with contextlib.nullcontext() if "installer" in talos else refused:
        installing.prepare_upgrade(node, TARGET, software(**talos))
    assert node.sent == 0

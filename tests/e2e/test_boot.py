"""What the bootloader starts after an installation. The tests share one cluster."""

import pytest

from lab import addresses
from support.rack import machines_of, metal_declaration, rack
from support.scenarios import continues
from support.stack import Stack
from talostack.machineconfig.boot import Schematic

CLOUD = False
pytestmark = pytest.mark.thorough
GRUB, GUARDED = "boot-controlplane-1", "boot-general-1"


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = metal_declaration("boot", 1, 0, "v1.10.9", "1.32.4") | {"workers": {}}
    spec["talos"]["kernelArgs"] = ["nomodeset", "-pti"]
    rack(lab, machines_of(spec), "v1.10.9")
    return Stack(lab, tmp_path_factory.mktemp("boot"), {"boot": spec})


def arguments(stack, node):
    stack.save_credentials()
    return set(stack.talosctl(node, "read", "/proc/cmdline").split()) & {"nomodeset", "noapic", "pti=on"}


def test_kernel_arguments_reach_grub_at_the_installation(stack):
    stack.up()
    assert arguments(stack, GRUB) == {"nomodeset"}
    assert stack.events("upgrade", "cordon") == []


@continues(test_kernel_arguments_reach_grub_at_the_installation)
def test_they_outlast_each_upgrade_under_the_old_contract(stack):
    stack.spec["talos"]["version"] = "v1.12.6"
    stack.up()
    assert stack.who("down") == [GRUB, GRUB]
    assert arguments(stack, GRUB) == {"nomodeset"}
    stack.assert_settled()


@continues(test_they_outlast_each_upgrade_under_the_old_contract)
def test_a_secure_boot_machine_is_refused_untouched_and_then_gets_the_signed_installer(lab, stack):
    pool = stack.spec["workers"]["general"] = metal_declaration("boot", 1, 1)["workers"]["general"]
    rack(lab, pool["machines"], secure_boot=True)
    assert f"workers.general.secureBoot: {GUARDED} has Secure Boot on" in stack.up(ok=False)
    assert stack.who("apply") == []
    pool["secureBoot"] = True
    stack.up()
    assert arguments(stack, GUARDED) == {"nomodeset"}


@continues(test_a_secure_boot_machine_is_refused_untouched_and_then_gets_the_signed_installer)
def test_no_upgrade_gives_it_an_unsigned_one_and_a_schematics_arguments_count_too(stack):
    schematic = Schematic(kernel_args=("noapic",))
    register = "import sys, urllib.request as r; r.urlopen(sys.argv[1], sys.argv[2].encode())"
    stack.run("python", "-c", register, f"{addresses.FACTORY_URL}/schematics", schematic.document)
    stack.spec["talos"] = {"version": "v1.12.6", "schematic": schematic.id}
    del stack.spec["workers"]["general"]["secureBoot"]
    assert f"{GUARDED} has Secure Boot on" in stack.preview(ok=False)
    stack.spec["workers"]["general"]["secureBoot"] = True
    stack.up()
    assert stack.who("down") == [GRUB, GUARDED]
    assert arguments(stack, GRUB) == arguments(stack, GUARDED) == {"noapic", "pti=on"}
    stack.assert_settled()

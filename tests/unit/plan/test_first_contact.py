"""Which machine may be given a config."""

from dataclasses import replace

import pytest

from talostack.machineconfig.config import MachineConfig
from talostack.plan.disks import Disk
from talostack.plan.first_contact import Expected, Foreign, Ours, Unreachable, Waiting, objection, too_old_for

NVME = Disk("/dev/nvme0n1", 512 * 10**9, "Fast 512", "F1", transport="nvme", symlinks=("/dev/disk/by-id/f1",))
SPINNING = Disk("/dev/sda", 4 * 10**12, "Big [x]", transport="sata", rotational=True)
CD, LOOP = Disk("/dev/sr0", 10**9, transport="sata", writable=False), Disk("/dev/loop0", 10**8)
WAITING = Waiting("AB-12", "v1.12.6", (NVME, SPINNING, CD, LOOP))
EXPECTED = Expected("a", "192.0.2.1", "v1.12", "1.34.3", disk="/dev/sda")


def verdict(found=WAITING, **expected):
    refusal = objection(replace(EXPECTED, **expected), found)
    return refusal and f"{refusal.key}: {refusal.cause}"


def test_only_a_waiting_machine_or_the_node_itself_passes():
    assert [verdict(found) for found in (WAITING, Ours("a"))] == [None, None]
    assert "this cluster's node b" in verdict(Ours("b"))
    assert verdict(Ours("a", "one"), claimant="one") is None
    assert "another stack or component" in verdict(Ours("a", "one"), claimant="two")
    assert "another cluster" in verdict(Foreign())
    assert "does not answer" in verdict(Unreachable("no answer"))


def test_pins_must_match():
    assert verdict(uuid="ab-12") is None
    assert verdict(uuid="ab-13").startswith("uuid: ")
    assert verdict(replace(WAITING, uuid=""), uuid="ab-12").startswith("uuid: ")
    assert verdict(replace(WAITING, fingerprint_matches=False)).startswith("certFingerprint: ")


def test_the_booted_talos_must_be_able_to_read_the_config():
    assert "cannot read configs" in verdict(replace(WAITING, version="v1.11.5"))
    assert "refuses a config for Kubernetes 1.29.0" in verdict(kubernetes="1.29.0")
    assert verdict(replace(WAITING, version="v1.10.9"), contract="v1.10") is None
    assert verdict(replace(WAITING, version=None)) is None


@pytest.mark.parametrize(("disk", "fine"), [("/dev/disk/by-id/f1", True), ("/dev/sdb", False), ("/dev/sr0", False)])
def test_the_disk_must_be_there_and_writable(disk, fine):
    assert (verdict(disk=disk) is None) == fine


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ({"type": "nvme"}, None),
        ({"type": "ssd"}, None),
        ({"type": "hdd", "model": "Big [x]"}, None),
        ({"size": "512GB", "serial": "F*"}, None),
        ({"size": "< 1TB"}, None),
        ({"size": "512GiB"}, "no disk"),
        ({"size": "> 4TB"}, "no disk"),
        ({"model": "Fast"}, "no disk"),
        ({"size": ">= 512GB"}, "/dev/nvme0n1 and /dev/sda"),
    ],
)
def test_a_selector_must_match_exactly_one_disk(selector, matches):
    assert verdict(selector=selector) == (matches and f"installDiskSelector: it matches {matches}")


def test_a_machine_must_have_booted_a_talos_that_knows_its_patches():
    config = MachineConfig([{"machine": {}}, {"kind": "ResolverConfig"}])
    assert too_old_for(config, WAITING) is None
    assert (
        "v1.11.6, which does not know ResolverConfig" in too_old_for(config, replace(WAITING, version="v1.11.6")).cause
    )

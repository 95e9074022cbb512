import pytest

from talostack.machineconfig.boot import Schematic, needed_properties
from talostack.preflight import checks
from unit.declarations import declare

# The ids that the Image Factory gives.
IDS = {
    "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba": Schematic(),
    "9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c": Schematic((), ("noapic", "nolapic")),
    "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515": Schematic(("siderolabs/qemu-guest-agent",)),
}
# Kernel arguments, by the quotes that Go's YAML library gives them.
QUOTES = {
    "": ["console=ttyS0,115200", "-console", "--", "=", "a:b", "a#b", 'a="b"', "ip=[::1]", "tRue", "0x_"],
    '"': ["1", "08", "1e3", "0o7", "1_0", "+.5", "1:30", "y", "off", "null", "~", "2020-1-1", ".inf", "<<"],
    "'": ["-", "---a", "...", "a:", "#a", "*a", "!a", "@a", "[a]", '"a"'],
}


def boots(change):
    return checks.boots(declare(change).spec)


@pytest.mark.parametrize(("known", "schematic"), IDS.items())
def test_a_schematic_has_the_id_that_the_factory_gives_it(known, schematic):
    assert schematic.id == known


@pytest.mark.parametrize(("quote", "arguments"), QUOTES.items())
def test_odd_kernel_arguments_are_quoted_as_the_factory_quotes_them(quote, arguments):
    lines = Schematic(kernel_args=tuple(arguments)).document.splitlines()[2:]
    assert lines == [f"        - {quote}{argument}{quote}" for argument in arguments]


def test_a_pool_adds_to_the_clusters_image_and_the_order_of_extensions_means_nothing():
    found = boots("{talos: {extensions: [z], kernelArgs: [z]}, controlPlane: {extensions: [a], kernelArgs: [a]}}")
    assert found["controlplane"].schematic == Schematic(("siderolabs/a", "siderolabs/z"), ("z", "a"))


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("a.example:5000/installer", "a.example:5000/installer:v1.11.6"),
        ("a.example/installer:v1.12.6", "a.example/installer:v1.11.6"),
        ("a.example/installer:custom", "a.example/installer:custom"),
    ],
)
def test_an_own_installer_follows_the_pools_version_unless_its_tag_is_no_version(given, used):
    boot = boots({"talos": {"installer": given}, "controlPlane": {"talosVersion": "v1.11.6"}})["controlplane"]
    assert (boot.installer, boot.expected_schematic) == (used, None)


def test_the_guest_agent_gets_its_device():
    assert needed_properties(("siderolabs/zfs", "siderolabs/qemu-guest-agent")) == {"hw_qemu_guest_agent": "yes"}

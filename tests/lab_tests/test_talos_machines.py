"""One simulated node at a time, alone in a network, on hardware that the test describes."""

import asyncio
import base64
import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from pyroute2 import IPRoute

from lab import addresses, environment
from lab.factory import schematics
from lab.hardware import GIB, BootImage, Container, Drive, Hardware, Nic
from lab.isolation import isolated
from lab.journal import Journal, read
from lab.paths import IMPORT_PATH
from lab.talos import limits
from lab.talos.node import Node

TALOS = BootImage("v1.12.6", None)
FIRST, SECOND, SERVICE, TAILNET = "192.168.5.2", "192.168.4.2", "172.30.0.9", "100.64.0.1"


@dataclass
class LoopbackHost:
    """Every address is a local one here, so only a certificate or a listener tells them apart."""

    address: str = FIRST
    nameservers: tuple = ()
    dummies: set = field(default_factory=set)
    logins: list = field(default_factory=list)

    def socket(self, family=socket.AF_INET):
        return socket.socket(family)

    def command(self, argv):
        return list(argv)

    def set_link(self, up):
        pass

    def reaches(self, service, server):
        return True

    def add_address(self, address):
        self.dummies.add(address)

    def remove_address(self, address):
        self.dummies.remove(address)

    def join_tailnet(self, node_key, auth_key, hostname):
        self.logins.append((node_key, auth_key, hostname))
        return TAILNET

    def leave_tailnet(self):
        pass


def alone(scenario):
    def test(tmp_path):
        variables = environment.with_tools(os.environ) | {"PYTHONPATH": IMPORT_PATH, "TALOSCONFIG": "talosconfig"}
        argv = isolated([sys.executable, __file__, scenario.__name__])
        subprocess.run(argv, cwd=tmp_path, env=variables, check=True, timeout=180)

    test.scenario = scenario
    return test


async def start(platform, image=TALOS, host=None, **hardware):
    described = Hardware("one", "the-uuid", platform, image, host or LoopbackHost(), **hardware)
    node = Node(described, Path("node"), Journal(Path("journal")), Path.cwd())
    await node.power_on()
    return node


async def run(*argv):
    return await asyncio.to_thread(subprocess.run, ["talosctl", *argv], capture_output=True, text=True, check=False)


async def expect(text, *argv, at=FIRST):
    """Asks until talosctl prints the text, on either stream. Without a text, until it succeeds."""
    for _ in range(200):
        result = await run("-e", at, "-n", at, *argv)
        if text in result.stdout + result.stderr if text else result.returncode == 0:
            return result.stdout
        await asyncio.sleep(0.2)
    raise AssertionError(f"talosctl {argv} never said {text!r}:\n{result.stdout}{result.stderr}")


async def config(*patches):
    if not Path("secrets.yaml").exists():
        await run("gen", "secrets")
    options = [f"--config-patch={json.dumps(patch)}" for patch in patches]
    options += ["--with-secrets=secrets.yaml", "--talos-version=v1.11", "--kubernetes-version=1.34.3", "--force"]
    result = await run("gen", "config", "alone", f"https://{FIRST}:6443", *options)
    assert result.returncode == 0, result.stderr
    return "controlplane.yaml"


async def install(text, *options, **settings):
    file = await config({"machine": {"install": settings}})
    await expect(text, "apply-config", "--insecure", "-f", file, *options)


@alone
async def test_metal_installs_once_to_the_chosen_disk_and_stays_installed_after_a_reset():
    drives = Drive("sda", transport="sata", rotational=True), Drive("nvme0n1", 40 * GIB, "Fast", transport="nvme")
    node = await start("metal", BootImage("v1.11.6", None, architecture="arm64"), drives=drives)
    await expect("Fast", "get", "disks", "--insecure")
    await expect("the-uuid", "get", "systeminformation", "--insecure")
    await expect("52:54:00", "get", "links", "--insecure")
    await install("no disks matched the expression", "--dry-run", diskSelector={"model": "Slow*"})

    first = node.facts().fingerprint
    assert f"--cert-fingerprint '{first}'" in Path("node/console.log").read_text()
    image = "ghcr.io/siderolabs/installer:v1.12.6"
    await install("", f"--cert-fingerprint={first}", disk="/dev/sdx", image=image)
    while node.facts().fingerprint in (None, first):
        await asyncio.sleep(0.1)
    await install("fingerprints", f"--cert-fingerprint={first}", disk="/dev/sda", image=image)

    await install("", diskSelector={"type": "nvme"}, image=image)
    await expect("nvme0n1", "get", "systemdisk")
    await expect("linux/arm64", "version")
    assert node.facts().talos_version == "v1.12.6"
    await expect("the-uuid", "get", "systeminformation")

    await expect("", "reset", "--graceful=false", "--reboot", "--wait=false", "--system-labels-to-wipe=STATE,EPHEMERAL")
    await expect("maintenance", "get", "machinestatus", "--insecure")
    await install("", disk="/dev/sda", image="ghcr.io/siderolabs/installer:v1.12.7")
    await expect("nvme0n1", "get", "systemdisk")
    booted = [entry["version"] for entry in read(Path("journal")) if entry["event"] == "boot"]
    assert booted == ["v1.11.6", "v1.11.6", "v1.12.6", "v1.12.6"]


@alone
async def test_services_that_gave_up_stay_failed_until_a_restart_or_the_boots_own_timeout():
    limits.BOOT = 30
    node = await start("metal")
    for fault in ("kubelet-image-blocked", "gives-up-early"):
        node.set_fault(fault)
    await install("", disk="/dev/sda", image="ghcr.io/siderolabs/installer:v1.12.6")
    await expect("failed to pull image", "service", "kubelet")
    await expect("failed to build cluster arguments", "service", "etcd")

    node.set_fault("clear")
    await asyncio.sleep(2)
    assert "Failed" in await expect("", "service", "kubelet")
    await expect("", "service", "kubelet", "restart")
    await expect("Running", "service", "kubelet")
    await expect("Preparing", "service", "etcd")
    assert [entry["cause"] for entry in read(Path("journal")) if entry["event"] == "down"][-1] == "boot-timeout"


@alone
async def test_a_volume_is_encrypted_only_while_empty_and_states_kms_must_answer_at_each_boot():
    def volume(name, key):
        encryption = {"provider": "luks2", "keys": [{"slot": 0} | key]}
        return {"apiVersion": "v1alpha1", "kind": "VolumeConfig", "name": name, "encryption": encryption}

    state, ephemeral = (
        volume("STATE", {"kms": {"endpoint": "https://kms.example"}}),
        volume("EPHEMERAL", {"nodeID": {}}),
    )
    node = await start("openstack", user_data=Path(await config(state)).read_bytes())
    await expect("encryptionProvider: luks2", "get", "volumestatus", "STATE", "-o", "yaml")
    await expect("", "apply-config", "--mode=reboot", "-f", await config(state, ephemeral))
    await expect("block dev type mismatch: xfs != luks", "get", "volumestatus", "EPHEMERAL", "-o", "yaml")

    node.set_fault("kms-blocked")
    await expect("", "reset", "--graceful=false", "--reboot", "--wait=false", "--system-labels-to-wipe=EPHEMERAL")
    while "STATE failed" not in Path("node/console.log").read_text():
        await asyncio.sleep(0.1)
    assert (await run("-e", FIRST, "-n", FIRST, "version")).returncode
    node.set_fault("clear")
    await expect("encryptionProvider: luks2", "get", "volumestatus", "EPHEMERAL", "-o", "yaml")


@alone
async def test_secure_boot_keeps_a_machine_off_after_an_unsigned_install():
    node = await start("metal", BootImage("v1.12.6", None, signed=True), secure_boot=True)
    await expect("secureBoot: true", "get", "securitystate", "--insecure", "-o", "yaml")
    await install("", disk="/dev/sda", image="ghcr.io/siderolabs/installer:v1.12.6")
    await node.stopped()
    assert "refuses the unsigned bootloader" in Path("node/console.log").read_text()


@alone
async def test_a_container_keeps_its_config_and_etcd_in_its_mounts_and_its_address_on_a_dummy_link():
    subnets = [f"{SERVICE}/32"]
    steady = {
        "machine": {"network": {"interfaces": [{"interface": "service", "dummy": True, "addresses": subnets}]}},
        "cluster": {"etcd": {"advertisedSubnets": subnets}},
    }
    data = base64.b64encode(Path(await config(steady)).read_bytes()).decode()
    mounts = {path: Path(f"mount-{index}") for index, path in enumerate(["/system/state", "/var", "/etc/cni", "/run"])}
    for unfit in (Container({}, {}), Container({}, mounts, privileged=False)):
        await asyncio.wait_for((await start("container", container=unfit)).stopped(), 5)
    host = LoopbackHost()
    node = await start("container", host=host, container=Container({"USERDATA": data}, mounts, kernel_boot_id="hosts"))
    await expect("running", "get", "service", "trustd", "-o", "yaml", at=SERVICE)
    assert host.dummies == {SERVICE}
    await expect("", "bootstrap")
    members = await expect(f"https://{SERVICE}:2380", "etcd", "members")
    await expect("hosts", "read", "/proc/sys/kernel/random/boot_id")
    for refused in (["reboot"], ["upgrade", "--image=any"]):
        await expect("not supported in container mode", *refused, "--wait=false")
    assert await expect("", "get", "systeminformation", "-o", "yaml") == ""
    created = yaml.safe_load(await expect("stage", "get", "machinestatus", "-o", "yaml"))["metadata"]["created"]

    await expect("with a reboot", "apply-config", "-f", await config(steady, {"machine": {"env": {"NEW": "value"}}}))
    await node.stopped()
    await node.destroy()
    await start("container", host=LoopbackHost(SECOND), container=Container({"USERDATA": data}, mounts))
    await expect("NEW: value", "get", "machineconfig", "-o", "yaml", at=SECOND)
    assert (await expect("2380", "etcd", "members", at=SECOND)).split()[-5:] == members.split()[-5:]
    again = await expect("stage", "get", "machinestatus", "-o", "yaml", at=SECOND)
    assert yaml.safe_load(again)["metadata"]["created"] > created
    await expect(f"not {FIRST}", "version")


@alone
async def test_etcd_moves_to_a_lower_tailnet_address_whose_identity_lives_on_ephemeral():
    schematic = schematics.parse(b"customization: {systemExtensions: {officialExtensions: [siderolabs/tailscale]}}")
    schematics.Store(Path.cwd()).put(schematic)
    host = LoopbackHost()
    await start("metal", host=host, nics=(Nic("enp1s0", FIRST), Nic("enp2s0", SECOND)))
    await expect("enp2s0", "get", "addresses", "--insecure")
    await install("", image=f"{addresses.FACTORY}/metal-installer/{schematic.id}:v1.12.6")
    await expect("running", "get", "service", "trustd", "-o", "yaml")
    await expect("", "bootstrap")
    await expect(f"https://{SECOND}:2380", "etcd", "members")

    variables = ["TS_AUTHKEY=key", "TS_AUTH_ONCE=true", "TS_HOSTNAME=far"]
    service = {"apiVersion": "v1alpha1", "kind": "ExtensionServiceConfig", "name": "tailscale"}
    await expect("without a reboot", "apply-config", "-f", await config(service | {"environment": variables}))
    await expect(f"https://{TAILNET}:2380", "etcd", "members", at=TAILNET)

    reset = ["reset", "--graceful=false", "--reboot", "--system-labels-to-wipe=EPHEMERAL"]
    for count, command in enumerate([["reboot"], reset], 2):
        await expect("", *command, "--wait=false")
        while len(host.logins) < count:
            await asyncio.sleep(0.1)
    (first, *first_login), (second, *second_login), (third, *third_login) = host.logins
    assert first == second != third
    assert (first_login, second_login, third_login) == (["key", "far"], [None, "far"], ["key", "far"])


if __name__ == "__main__":
    with IPRoute() as netlink:
        netlink.link("set", index=1, state="up")
        for each in (FIRST, SECOND, SERVICE, TAILNET):
            netlink.addr("add", index=1, address=each, prefixlen=32)
    loop = asyncio.new_event_loop()
    loop.run_until_complete(globals()[sys.argv[1]].scenario())
    # As process 1, this takes the node's programs with it.
    os._exit(0)

"""The simulator's pure rules, against what Talos's source says."""

from ipaddress import IPv4Address
from pathlib import Path

import pytest
import yaml

from lab.hardware import GIB, BootImage, Drive, Nic
from lab.talos.config import Json, MachineConfig, seconds
from lab.talos.drives import Drives, NoDisk
from lab.talos.rules import addresses, firewall, network, registries
from lab.talos.rules.changes import config_diff, reboot_reason
from lab.talos.rules.dialect import parse_problem
from lab.talos.rules.needs import extension_services
from lab.talos.rules.versions import kubernetes_problems, upgrade_problem


def config(*documents: Json, **machine: object) -> MachineConfig:
    cluster = {"controlPlane": {"endpoint": "https://api.test:6443"}}
    main = {"version": "v1alpha1", "machine": {"type": "worker", "features": {}, **machine}, "cluster": cluster}
    return MachineConfig.parse(yaml.safe_dump_all([main, *documents]))


def document(kind: str, **fields: object) -> Json:
    return {"apiVersion": "v1alpha1", "kind": kind, **fields}


@pytest.mark.parametrize(
    ("changed", "reboots"),
    [
        (config(nodeLabels={"a": "b"}, sysctls={"a": "1"}), False),
        (config(features={"kubePrism": {"enabled": True}}), False),
        (config(document("VolumeConfig", name="EPHEMERAL")), False),
        (config(features={"diskQuotaSupport": True}), True),
        (config(env={"A": "b"}), True),
        (config(env={}), True),
        (config(features=None), True),
        (config(type="controlplane"), True),
    ],
)
def test_which_changes_need_a_reboot(changed: MachineConfig, reboots: bool) -> None:
    assert (reboot_reason(config(), changed) is not None) == reboots


def test_a_diff_ignores_comments_and_shows_secrets() -> None:
    assert config_diff(config(), MachineConfig.parse("# A comment.\n" + config(certSANs=[]).text)) == ""
    assert "+    token: hush" in config_diff(config(), config(token="hush"))


@pytest.mark.parametrize(
    ("talos", "kubelet", "problem"),
    [
        ("v1.12.6", "v1.35.2", None),
        ("v1.12.6", "v1.30.0-slim@sha256:00", None),
        ("v1.12.6", "v1.29.9", "too old"),
        ("v1.11.6", "v1.35.0", "too new"),
        ("v1.12.6", "banana", "failed to parse"),
        ("v1.10.9", "v1.35.0", None),
    ],
)
def test_nodes_check_the_kubernetes_version_from_1_11(talos: str, kubelet: str, problem: str | None) -> None:
    problems = kubernetes_problems(config(kubelet={"image": f"mirror.test:5000/kubelet:{kubelet}"}), talos)
    assert problem in problems[0] if problem else problems == []


@pytest.mark.parametrize(
    ("running", "target", "allowed"),
    [
        ("v1.10.0", "v1.12.6", True),
        ("v1.9.6", "v1.12.6", False),
        ("v1.12.6", "v1.11.0", True),
        ("v1.12.0", "v1.10.9", False),
    ],
)
def test_how_far_an_upgrade_may_jump(running: str, target: str, allowed: bool) -> None:
    assert (upgrade_problem(running, target) is None) == allowed


@pytest.mark.parametrize("new", [config(document("HostnameConfig")), config(install={"grubUseUKICmdline": False})])
def test_an_older_node_cannot_parse_the_1_12_contract(new: MachineConfig) -> None:
    assert parse_problem(new, "v1.11.6")
    assert parse_problem(new, "v1.12.0") is None


def test_a_host_name_from_the_config_beats_the_clouds_which_beats_a_generated_one() -> None:
    assert network.full_hostname(config(document("HostnameConfig", hostname="new")), "cloud") == "new"
    assert network.full_hostname(config(network={"hostname": "old"}), "cloud") == "old"
    assert network.full_hostname(config(document("HostnameConfig", auto="stable")), "cloud") == "cloud"


def test_each_certificate_has_only_its_own_extra_names() -> None:
    node = config(certSANs=["talos.test"])
    assert network.talos_api_names(node, "a.zone", ["10.0.0.5"]) == ["10.0.0.5", "a", "a.zone", "talos.test"]
    kubernetes = network.api_server_names(node, "a.zone", ["10.0.0.5"])
    assert {"api.test", "10.96.0.1", "10.0.0.5", "kubernetes.default.svc.cluster.local"} <= set(kubernetes)
    assert "talos.test" not in kubernetes


NICS = [Nic("enp1s0", "10.0.0.5", mac="52:54:00:aa:bb:cc")]


def test_a_vip_document_needs_a_link_that_exists() -> None:
    vip = document("Layer2VIPConfig", name="10.0.0.9", link="net0")
    assert network.shared_addresses(config(vip, document("LinkAliasConfig", name="net0")), NICS) == ["10.0.0.9"]
    assert network.shared_addresses(config(vip), NICS) == []


@pytest.mark.parametrize(
    ("link", "claimed"),
    [
        ({"deviceSelector": {"physical": True}}, True),
        ({"deviceSelector": {"hardwareAddr": "52:54:*:cc"}}, True),
        ({"deviceSelector": {"hardwareAddr": "52:54:*:cd", "physical": True}}, False),
        ({"interface": "enp1s0"}, True),
        ({"interface": "eth0"}, False),
    ],
)
def test_a_vip_needs_an_interface_that_exists(link: Json, claimed: bool) -> None:
    interfaces = {"interfaces": [link | {"vip": {"ip": "10.0.0.9"}}]}
    assert bool(network.shared_addresses(config(network=interfaces), NICS)) == claimed


def test_the_lowest_address_outside_the_clusters_subnets_wins_unless_subnets_choose() -> None:
    usable = addresses.usable(config(), ["192.168.1.5", "10.244.3.7", "100.64.0.9", "10.96.0.20", "20.0.0.1"])
    assert usable == ["20.0.0.1", "100.64.0.9", "192.168.1.5"]
    assert addresses.node_address(config(), usable) == "20.0.0.1"
    assert addresses.etcd_advertised(config(), usable) == ["20.0.0.1"]
    assert addresses.etcd_listening(config(), usable) == ["0.0.0.0"]
    for subnets, chosen in [
        (["192.168.0.0/16", "20.0.0.0/8"], "192.168.1.5"),
        (["0.0.0.0/0", "!20.0.0.1"], "100.64.0.9"),
        (["!20.0.0.1"], None),
    ]:
        assert addresses.node_address(config(kubelet={"nodeIP": {"validSubnets": subnets}}), usable) == chosen


def test_etcd_listens_only_where_it_advertises_unless_told_otherwise() -> None:
    own, narrowed = ["10.1.0.5", "10.2.0.5"], config()
    narrowed.main["cluster"]["etcd"] = {"advertisedSubnets": ["10.2.0.0/24"]}
    assert addresses.etcd_advertised(narrowed, own) == addresses.etcd_listening(narrowed, own) == ["10.2.0.5"]
    widened = config()
    widened.main["cluster"]["etcd"] = {"advertisedSubnets": ["10.2.0.0/24"], "listenSubnets": ["0.0.0.0/0"]}
    assert addresses.etcd_listening(widened, own) == own


@pytest.mark.parametrize(
    ("no_proxy", "proxied"),
    [
        ("", True),
        ("10.0.1.0/24,.test", True),
        ("10.0.0.5:443", True),
        ("a, 10.0.0.0/24", False),
        ("10.0.0.5", False),
        ("*", False),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(no_proxy: str, proxied: bool) -> None:
    environment = {"https_proxy": "http://proxy.test", "no_proxy": no_proxy}
    assert network.goes_through_proxy(environment, "10.0.0.5", 50001) == proxied


def test_the_guest_agent_waits_for_its_device() -> None:
    image = BootImage("v1.12.6", "id", ("siderolabs/qemu-guest-agent", "siderolabs/intel-ucode"))
    assert extension_services(image, config(), guest_agent_device=True) == {"ext-qemu-guest-agent": None}
    assert extension_services(image, config(), guest_agent_device=False)["ext-qemu-guest-agent"]


DRIVES = (
    Drive("sda", 500 * 10**9, model="WD Blue", transport="sata", rotational=True),
    Drive("sdb", 30 * GIB, transport="sata", filesystem="ext4", label="ephemeral0"),
    Drive("nvme0n1", 40 * GIB, serial="S4EW", transport="nvme"),
)


@pytest.mark.parametrize(
    ("install", "target"),
    [
        ({"disk": "/dev/sdb"}, "sdb"),
        ({"disk": "/dev/disk/by-id/nvme-S4EW"}, "nvme0n1"),
        ({"disk": "/dev/sdc"}, None),
        ({"disk": "/dev/sda", "diskSelector": {"type": "ssd"}}, "nvme0n1"),
        ({"diskSelector": {"model": "WD*", "size": ">= 0.5TB"}}, "sda"),
        ({"diskSelector": {"size": "30GiB"}}, "sdb"),
        ({"diskSelector": {"serial": "S4EW", "type": "hdd"}}, None),
    ],
)
def test_where_talos_installs(install: Json, target: str | None, tmp_path: Path) -> None:
    drives = Drives(DRIVES, tmp_path, imaged=False)
    if target:
        assert drives.install_target(config(install=install)).name == target
    else:
        with pytest.raises(NoDisk):
            drives.install_target(config(install=install))


def ephemeral_on(match: str) -> MachineConfig:
    return config(document("VolumeConfig", name="EPHEMERAL", provisioning={"diskSelector": {"match": match}}))


@pytest.mark.parametrize(
    ("match", "holder"),
    [
        ("system_disk", "sda"),
        ("!system_disk && disk.size == 40u * GiB", "nvme0n1"),
        ("disk.serial != '' || disk.dev_path in ['/dev/x!']", "nvme0n1"),
        ("disk.transport.startsWith('sat') && !(disk.size < 100u * GB)", "sda"),
    ],
)
def test_where_ephemeral_goes(match: str, holder: str, tmp_path: Path) -> None:
    drives = Drives(DRIVES, tmp_path, imaged=True)
    drives.provide("EPHEMERAL", ephemeral_on(match), "v1.12.6")
    assert drives.holding("EPHEMERAL").name == holder


def test_ephemeral_avoids_a_formatted_disk_and_is_found_by_its_label(tmp_path: Path) -> None:
    drives, second = Drives(DRIVES, tmp_path, imaged=True), ephemeral_on("disk.dev_path == '/dev/sdb'")
    with pytest.raises(NoDisk, match="1 have wrong format"):
        drives.provide("EPHEMERAL", second, "v1.12.6")
    drives.provide("EPHEMERAL", config(), "v1.12.6")
    drives.wipe(DRIVES[1])
    drives.provide("EPHEMERAL", second, "v1.12.6")
    assert drives.holding("EPHEMERAL").name == "sda"
    drives.drop("EPHEMERAL")
    drives.provide("EPHEMERAL", second, "v1.12.6")
    assert drives.holding("EPHEMERAL").name == "sdb"


def test_go_durations() -> None:
    assert seconds("1h30m5s") == 5405


def gets_in(rules, caller, port):
    new = (rule for rule in rules if not (rule.from_link or rule.established))
    for rule in new:
        if rule.source is None or (IPv4Address(caller) in rule.source and rule.ports[0] <= port <= rule.ports[1]):
            return rule.action == "accept"
    return True


@pytest.mark.parametrize("default", ["accept", "block"])
def test_a_firewall_rule_admits_its_subnets_less_their_exceptions(default):
    ingress = [{"subnet": "10.0.0.0/24", "except": "10.0.0.8/29"}, {"subnet": "2001:db8::/32"}]
    rule = document("NetworkRuleConfig", portSelector={"ports": ["80-81"], "protocol": "tcp"}, ingress=ingress)
    rules = firewall.ingress_rules(config(document("NetworkDefaultActionConfig", ingress=default), rule))
    callers = ("10.0.0.7", "10.0.0.8", "10.0.0.16", "10.0.1.1")
    assert [gets_in(rules, caller, 81) for caller in callers] == [True, False, True, False]
    assert gets_in(rules, "10.0.1.1", 82) == (default == "accept")
    assert firewall.ingress_rules(config()) == ()


def mirrored(name: str, host: str, **more: object) -> MachineConfig:
    return config(registries={"mirrors": {name: {"endpoints": [f"https://{host}"], **more}}})


@pytest.mark.parametrize(
    ("given", "has_dns", "words"),
    [
        (config(), True, None),
        (config(), False, "lookup ghcr.io: i/o timeout"),
        (mirrored("ghcr.io", "typo.example"), True, None),
        (mirrored("ghcr.io", "typo.example", skipFallback=True), True, "lookup typo.example: no such host"),
        (mirrored("*", "typo.example", skipFallback=True), True, "no such host"),
        (mirrored("docker.io", "typo.example", skipFallback=True), True, None),
        (mirrored("ghcr.io", "mirror.example", skipFallback=True), True, None),
        (
            config(document("RegistryMirrorConfig", name="*", endpoints=[{"url": "https://a.b"}], skipFallback=True)),
            True,
            "lookup a.b",
        ),
        (config(env={"https_proxy": "http://proxy.example:3128"}), True, None),
        (config(env={"https_proxy": "http://typo.example:3128"}), True, "proxyconnect"),
        (config(env={"https_proxy": "http://typo.example:3128", "no_proxy": "ghcr.io"}), True, None),
    ],
)
def test_a_pull_takes_a_way_to_a_mirror_or_the_registry(given: MachineConfig, has_dns: bool, words: str | None) -> None:
    found = registries.obstacle(given, "ghcr.io/siderolabs/kubelet:v1.34.3", has_dns=has_dns)
    assert words in (found or "") if words else found is None

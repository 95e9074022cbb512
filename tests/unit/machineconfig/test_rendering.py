import base64
import functools

import pytest

from talostack.clients.talos.talosctl import File
from talostack.errors import TalostackError
from talostack.machineconfig import diff, placeholders
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.network import ClusterNetwork
from talostack.preflight import checks
from talostack.spec import bundle, documents
from talostack.spec.nodes import NodeAddresses, declared_nodes
from unit.declarations import CONTROL_PLANE, WITH_WORKER, WORKER, at, configs, declare, run_preflight

CONTRACTS = ["v1.9", "v1.10", "v1.11", "v1.12"]
EVERYTHING = """
labels: {a: cluster, b: cluster, c: cluster, node-role.kubernetes.io/edge: }
talos:
  certSans: [talos.example]
  nameservers: [192.0.2.53]
  time: {servers: [ntp.example], hypervisorClock: true}
  proxy: {http: "http://me:hunter2@proxy.example:3128", noProxy: [.corp.example]}
  registries:
    docker.io: {mirrors: [https://mirror.example/v2/hub], overridePath: true, skipFallback: true}
    mirror.example: {username: me, password: "0644"}
kubernetes:
  cni: none
  kubeProxy: false
  externalCloudProvider: true
  imageMaxAge: 7d
  podCidrs: [10.200.0.0/16, "fd00:1::/56"]
  serviceCidrs: [10.100.0.0/20, "fd00:2::/112"]
  endpoint: api.example:443
  certSans: ["*.k8s.example"]
openstack: {network: {cidr: 10.5.0.0/24}, api: {fixedIp: 10.5.0.9, floatingIp: 192.0.2.9}}
workers: {general: {flavor: x, labels: {b: pool, c: pool}, taints: {gpu: "true:NoSchedule", spot: NoExecute}}}
nodeOverrides: {prod-general-1: {labels: {c: node}, taints: {spot: PreferNoSchedule}}}
"""


@pytest.fixture(scope="module")
def trusted_ca(secrets_bundle):
    return base64.b64decode(bundle.ca(secrets_bundle, "k8s").crt).decode()


@pytest.fixture(scope="module")
def everything(secrets_bundle, trusted_ca):
    @functools.cache
    def under(contract):
        talos = {"configContract": contract, "trustedCas": [trusted_ca], "secretsBundle": secrets_bundle}
        return configs(EVERYTHING, {"talos": talos})

    return under


@pytest.mark.parametrize("contract", CONTRACTS)
@pytest.mark.parametrize("node", [CONTROL_PLANE, WORKER])
def test_the_settings_of_every_node_reach_its_config(everything, trusted_ca, contract, node):
    config, proxy = everything(contract)[node], "http://me:hunter2@proxy.example:3128"
    direct = "localhost,127.0.0.1,169.254.169.254,10.5.0.0/24,10.200.0.0/16,fd00:1::/56,10.100.0.0/20,fd00:2::/112"
    mirror = {"endpoints": ["https://mirror.example/v2/hub"], "overridePath": "true", "skipFallback": "true"}
    expected = {
        "machine.network.nameservers": ["192.0.2.53"],
        "machine.time.servers": ["/dev/ptp0", "ntp.example"],
        "machine.env.http_proxy": proxy,
        "machine.env.https_proxy": proxy,
        "machine.env.no_proxy": f"{direct},.svc,.cluster.local,.corp.example",
        "machine.registries.mirrors": {"docker.io": mirror},
        "machine.registries.config": {"mirror.example": {"auth": {"username": "me", "password": "0644"}}},
        "machine.kubelet.extraConfig.imageMaximumGCAge": "604800s",
        "cluster.controlPlane.endpoint": "https://10.5.0.9:6443",
        "cluster.network.cni.name": "none",
        "cluster.network.podSubnets": ["10.200.0.0/16", "fd00:1::/56"],
        "cluster.network.serviceSubnets": ["10.100.0.0/20", "fd00:2::/112"],
        "cluster.externalCloudProvider.enabled": "true",
    }
    assert {path: at(config, path) for path in expected} == expected
    assert config.flatten()["TrustedRootsConfig/talostack.certificates"] == trusted_ca


@pytest.mark.parametrize("contract", CONTRACTS)
def test_only_control_planes_hold_the_api(everything, contract):
    control_plane, worker = everything(contract).values()
    floating = placeholders.NODE_FLOATING_IP
    names = ["10.5.0.9", "192.0.2.9", "api.example", "*.k8s.example", floating]
    assert at(control_plane, "cluster.apiServer.certSANs") == names
    assert at(control_plane, "machine.certSANs") == ["talos.example", floating]
    assert at(control_plane, "cluster.proxy.disabled") == "true"
    assert at(control_plane, "machine.network.interfaces") == [
        {"interface": "eth0", "dhcp": "true", "vip": {"ip": "10.5.0.9"}}
    ]
    assert at(worker, "machine.certSANs") == ["talos.example"]
    assert not worker.announces("10.5.0.9")


@pytest.mark.parametrize("contract", CONTRACTS)
def test_a_worker_gets_the_labels_and_taints_that_it_may_set_itself(everything, contract):
    worker = everything(contract)[WORKER]
    ours = {"talostack.io/role": "worker", "talostack.io/pool": "general", "talostack.io/project": "PROJECT"}
    assert at(worker, "machine.nodeLabels") == {"a": "cluster", "b": "pool", "c": "node"} | ours
    assert at(worker, "machine.nodeTaints") is None
    assert at(worker, "machine.kubelet.extraConfig.registerWithTaints") == [
        {"key": "gpu", "value": "true", "effect": "NoSchedule"},
        {"key": "spot", "effect": "PreferNoSchedule"},
    ]


@pytest.mark.parametrize("contract", CONTRACTS)
def test_the_host_name_takes_the_form_that_the_contract_needs(everything, contract):
    """R23."""
    names = {path: name for path, name in everything(contract)[WORKER].flatten().items() if name == WORKER}
    assert names == {"HostnameConfig.hostname" if contract == "v1.12" else "machine.network.hostname": WORKER}


def test_a_supplied_bundle_is_the_one_in_the_configs(everything, secrets_bundle):
    control_plane, worker = (set(documents.scalars(config.documents)) for config in everything("v1.12").values())
    assert set(documents.scalars(bundle.parse(secrets_bundle))) <= control_plane
    assert bundle.ca(secrets_bundle, "os").key not in worker


def test_a_bundle_whose_key_is_not_its_certificates_is_refused(secrets_bundle):
    keys = (bundle.ca(secrets_bundle, name).key for name in ("etcd", "k8s"))
    [problem] = declare({"talos": {"secretsBundle": secrets_bundle.replace(*keys)}}).problems
    assert problem.cause == "certs.etcd is not a certificate with its key"


def test_the_contract_and_not_the_version_picks_the_shape(secrets_bundle):
    """R18."""
    old, new = (
        configs({"talos": {"version": version, "configContract": "v1.11", "secretsBundle": secrets_bundle}})
        for version in ("v1.11.6", "v1.12.6")
    )
    assert [change.path for change in diff.changes(old[CONTROL_PLANE], new[CONTROL_PLANE])] == ["machine.install.image"]


def test_a_new_cluster_takes_the_contract_of_its_oldest_pool():
    assert checks.contract_for(declare("workers: {a: {flavor: x, talosVersion: v1.10.9}}").spec) == "v1.10"
    assert checks.contract_for(declare("talos: {version: v1.14.0}").spec) == "v1.12"


def test_no_default_follows_the_talosctl_binary():
    """R19."""
    config = configs("talos: {version: v1.10.9}")[CONTROL_PLANE]
    tags = {path: value.rpartition(":")[2] for path, value in config.flatten().items() if "image" in path}
    assert tags.pop("machine.install.image") == "v1.10.9"
    assert list(tags.values()) == ["v1.32.4"] * 5
    assert at(config, "machine.install.disk") == "/dev/vda"


@pytest.mark.parametrize("contract", ["v1.9", "v1.12"])
def test_a_config_that_talos_has_written_again_is_unchanged(everything, talosctl, contract):
    """R20."""
    for config in everything(contract).values():
        no_change = File("machine: {install: {wipe: false}}", "@")
        text = config.dump()
        again = talosctl.run(["machineconfig", "patch", File(text), "--patch", no_change], 60)
        assert again != text
        assert diff.changes(config, MachineConfig(documents.load(f"# A comment\n{again}")[::-1])) == ()


def test_the_comments_that_upgrade_k8s_adds_are_no_change(talosctl, secrets_bundle):
    """R20."""
    command = ["gen", "config", "prod", "https://192.0.2.1:6443", "-t", "controlplane", "-o", "-"]
    command += ["--with-secrets", File(secrets_bundle)]
    commented = talosctl.run(command, 60)
    plain = talosctl.run([*command, "--with-docs=false", "--with-examples=false"], 60)
    assert len(commented) > len(plain)
    assert MachineConfig.parse(commented).digest() == MachineConfig.parse(plain).digest()


def test_the_estimate_of_user_data_is_never_below_the_real_size(secrets_bundle):
    """R36."""
    result = run_preflight(WITH_WORKER, "talos: {proxy: {http: proxy.example}}")
    network = ClusterNetwork(
        "https://100.100.100.100:6443", "200.200.200.200", True, "100.100.100.128/25", dhcp=False, project="p" * 100
    )
    nodes = declared_nodes(result.renderer.spec)
    addresses = {
        CONTROL_PLANE: NodeAddresses("100.100.100.201", ["200.200.200.201"]),
        WORKER: NodeAddresses("100.100.100.202"),
    }
    real = result.renderer.render(nodes, secrets_bundle, network, addresses)
    for name in (CONTROL_PLANE, WORKER):
        assert 0 <= placeholders.user_data_size(result.configs[name]) - len(real[name].user_data()) < 1500


def test_the_default_factory_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("TALOSTACK_IMAGE_FACTORY", "https://factory.example/")
    assert checks.boots(declare().spec)["controlplane"].installer.startswith("factory.example/openstack-installer/")
    monkeypatch.setenv("TALOSTACK_IMAGE_FACTORY", "factory.example")
    with pytest.raises(TalostackError, match="TALOSTACK_IMAGE_FACTORY: it is not an http or https URL"):
        checks.boots(declare().spec)

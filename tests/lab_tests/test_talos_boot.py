"""How a simulated node boots in the cloud, and each way in which it gets stuck."""

import base64
import json
from collections.abc import Iterator
from typing import Any

import pytest
import yaml

from lab.hardware import BootImage
from lab.images import write_image
from support.hand_built import HandBuilt, Json, eventually
from support.lab import Lab
from support.tenant import TALOS, Tenant

SCHEMATIC = "5c" * 32
EXTENSIONS = ("siderolabs/qemu-guest-agent", "siderolabs/tailscale")
BARE = {"cluster": {"network": {"cni": {"name": "none"}}, "externalCloudProvider": {"enabled": True}}}


class Site:
    """Servers of one cluster, which the caller reaches by their private addresses."""

    def __init__(self, tenant: Tenant, cluster: HandBuilt) -> None:
        self.tenant, self.cluster = tenant, cluster

    def boot(self, name: str, role: str, *patches: Json, **options: Any) -> None:
        config = self.cluster.folder / self.cluster.config(role, BARE, *patches)
        self.boot_with(name, config.read_bytes(), **options)

    def boot_with(self, name: str, user_data: bytes, **options: Any) -> None:
        tenant = self.tenant
        if name not in tenant.ports:
            tenant.add_port(name)
        usual = {"image_id": tenant.talos.id, "flavor_id": tenant.nova.find_flavor("small").id}
        tenant.servers[name] = tenant.nova.create_server(
            name=name,
            networks=[{"port": tenant.ports[name].id}],
            user_data=base64.b64encode(user_data).decode(),
            **(usual | options),
        )
        self.cluster.addresses[name] = tenant.private(name)
        tenant.wait(name)

    def stage(self, name: str) -> str:
        return str(eventually(lambda: self.cluster.spec(name, "machinestatus"))["stage"])

    def logs(self, name: str, text: str) -> bool:
        consoles = (self.tenant.lab.state.run / "nodes").glob(f"{name}-*/console.log")
        return any(text in console.read_text() for console in consoles)


@pytest.fixture(scope="module")
def site(lab: Lab, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Site]:
    tenant = Tenant(lab, "boot")
    tenant.allow()
    tenant.add_port("boot-cp")
    folder, endpoint = tmp_path_factory.mktemp("boot"), tenant.private("boot-cp")
    yield Site(tenant, HandBuilt(lab, folder, endpoint, talos=TALOS, kubernetes="1.34.3", caller="network:boot"))
    tenant.remove()


def test_user_data_that_is_no_talos_config_means_maintenance_mode(site: Site) -> None:
    site.boot_with("boot-blank", b"#cloud-config\n")
    eventually(lambda: "maintenance" in site.cluster.talosctl("boot-blank", "get", "machinestatus", "--insecure"))
    assert "code = Unimplemented" in site.cluster.refusal("boot-blank", "version", "--insecure")
    staged = ("apply-config", "--insecure", "--mode=staged", "-f", site.cluster.config("worker"))
    assert "not supported in maintenance mode" in site.cluster.refusal("boot-blank", *staged)


def test_an_invalid_config_means_no_api(site: Site) -> None:
    site.boot_with("boot-invalid", b"version: v1alpha1\nmachine: {colour: green}\n")
    eventually(lambda: site.logs("boot-invalid", "failed to validate config"))
    assert "connection refused" in site.cluster.refusal("boot-invalid", "get", "version", "--insecure")


def test_a_node_without_a_config_drive_waits_for_metadata_and_then_for_the_time(lab: Lab, site: Site) -> None:
    lab.fault("boot-cp*", "metadata-fails")
    site.boot("boot-cp", "controlplane", {"machine": {"time": {"servers": ["/dev/ptp7"]}}})
    eventually(lambda: site.logs("boot-cp", "retrying the metadata service"))
    assert "connection refused" in site.cluster.refusal("boot-cp", "version")
    lab.fault("boot-cp*", "clear")
    assert site.stage("boot-cp") == "booting"
    assert "time is not in sync yet" in site.cluster.refusal("boot-cp", "bootstrap")
    site.cluster.patch("boot-cp", {"machine": {"time": {"servers": ["/dev/ptp0"]}}})
    site.cluster.bootstrap("boot-cp")


def test_a_floating_ip_is_in_the_certificate_only_if_the_config_lists_it(lab: Lab, site: Site) -> None:
    floating, private = site.tenant.floating("boot-cp"), site.tenant.private("boot-cp")
    version = [
        "talosctl",
        "--talosconfig",
        site.cluster.folder / "talosconfig",
        "-e",
        floating,
        "-n",
        private,
        "version",
    ]
    assert f"not {floating}" in lab.run(version, check=False).stderr
    site.cluster.patch("boot-cp", {"machine": {"certSANs": [floating]}})
    eventually(lambda: lab.run(version))


def test_a_server_in_maintenance_mode_tells_its_id_and_takes_a_config_without_installing(site: Site) -> None:
    cluster, name = site.cluster, "boot-blank"
    assert site.tenant.servers[name].id in cluster.talosctl(name, "get", "systeminformation", "--insecure")
    cluster.talosctl(name, "apply-config", "--insecure", "-f", cluster.config("worker", BARE))
    eventually(lambda: cluster.talosctl(name, "version"))
    assert len(cluster.events(name, "boot")) == 1
    cluster.talosctl(name, "shutdown", "--force", "--wait=false")


def test_a_node_is_ready_only_once_a_cni_runs_on_it(site: Site) -> None:
    cluster = site.cluster
    eventually(lambda: "NotReady" in cluster.kubectl("get", "node", "boot-cp"))
    assert "node.cloudprovider.kubernetes.io/uninitialized" in cluster.kubectl("describe", "node", "boot-cp")
    pod = {
        "hostNetwork": True,
        "containers": [{"name": "agent", "image": "agent"}],
        "tolerations": [{"operator": "Exists"}],
        "volumes": [{"name": "config", "hostPath": {"path": "/etc/cni/net.d"}}],
    }
    labels = {"app": "cni"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    agent = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "cni"}, "spec": spec}
    cluster.kubectl("create", "-n", "kube-system", "-f", "-", stdin=json.dumps(agent))
    eventually(lambda: cluster.ready_nodes() == {"boot-cp"})


def test_an_extension_with_an_unmet_need_keeps_a_ready_node_booting(lab: Lab, site: Site) -> None:
    image = site.tenant.upload(write_image(BootImage(TALOS, SCHEMATIC, EXTENSIONS)), hw_qemu_guest_agent="yes")
    lab.fault("boot-extended*", "metadata-fails")
    site.boot("boot-extended", "worker", image_id=image.id, config_drive=True)
    eventually(lambda: "boot-extended" in site.cluster.ready_nodes())
    assert site.stage("boot-extended") == "booting"
    assert SCHEMATIC in site.cluster.talosctl("boot-extended", "get", "extensions")
    key = {
        "apiVersion": "v1alpha1",
        "kind": "ExtensionServiceConfig",
        "name": "tailscale",
        "environment": ["TS_AUTHKEY=k"],
    }
    site.cluster.patch("boot-extended", key)
    eventually(lambda: site.stage("boot-extended") == "running")


def test_the_saved_config_wins_until_a_reset(site: Site) -> None:
    cluster, name = site.cluster, "boot-extended"
    cluster.talosctl(name, "reboot")
    assert "TS_AUTHKEY" in cluster.spec(name, "machineconfig", "v1alpha1")
    cluster.talosctl(name, "reset", "--reboot", "--system-labels-to-wipe=STATE,EPHEMERAL")
    assert "TS_AUTHKEY" not in eventually(lambda: cluster.spec(name, "machineconfig", "v1alpha1"))


def test_a_worker_accepts_the_client_authorities_of_its_control_plane_and_not_its_own(site: Site) -> None:
    cluster, worker = site.cluster, "boot-extended"
    cluster.run("talosctl", "gen", "ca", "--organization=team")
    cluster.run("talosctl", "gen", "key", "--name=client")
    cluster.run("talosctl", "gen", "csr", "--key=client.key", "--ip=127.0.0.1", "--roles=os:reader")
    cluster.run("talosctl", "gen", "crt", "--ca=team", "--csr=client.csr", "--name=client")

    def encoded(name: str) -> str:
        return base64.b64encode((cluster.folder / name).read_bytes()).decode()

    settings = yaml.safe_load((cluster.folder / "talosconfig").read_text())
    settings["contexts"]["byhand"] |= {"crt": encoded("client.crt"), "key": encoded("client.key")}
    (cluster.folder / "team.yaml").write_text(yaml.safe_dump(settings))
    accept, team = {"machine": {"acceptedCAs": [{"crt": encoded("team.crt")}]}}, "--talosconfig=team.yaml"
    cluster.patch(worker, accept)
    for node in ("boot-cp", worker):
        assert "tls: " in cluster.refusal(node, "version", team)
    cluster.patch("boot-cp", accept)
    cluster.patch(worker, {"machine": {"certSANs": ["asks.trustd.again"]}})
    eventually(lambda: cluster.talosctl(worker, "version", team))
    assert "not authorized" in cluster.refusal(worker, "get", "machineconfig", team)
    assert "no request forwarding" in cluster.refusal("boot-cp", "version", team, via=worker)


def test_a_worker_is_unreachable_until_trustd_signs_its_certificate(site: Site) -> None:
    site.boot("boot-proxied", "worker", {"machine": {"env": {"https_proxy": "http://proxy.test:3128"}}})
    site.boot("boot-stranger", "worker", {"machine": {"token": "abcdef.0123456789abcdef"}})
    eventually(lambda: site.logs("boot-proxied", "no_proxy does not cover"))
    eventually(lambda: site.logs("boot-stranger", "Unauthenticated"))
    for name in ("boot-proxied", "boot-stranger"):
        assert "connection refused" in site.cluster.refusal(name, "version")


def test_a_formatted_second_disk_blocks_ephemeral_until_it_is_wiped(lab: Lab, site: Site) -> None:
    volume = {"apiVersion": "v1alpha1", "kind": "VolumeConfig", "name": "EPHEMERAL"}
    provisioning = {"provisioning": {"diskSelector": {"match": "!system_disk"}, "minSize": "1GiB"}}
    admin = lab.openstack("admin").compute
    flavor = admin.create_flavor(name="boot-scratch", vcpus=2, ram=2048, disk=20, ephemeral=10)
    site.boot("boot-scratch", "worker", volume | provisioning, flavor_id=flavor.id)
    admin.delete_flavor(flavor)
    assert site.stage("boot-scratch") == "booting"
    assert site.cluster.spec("boot-scratch", "volumestatus", "EPHEMERAL")["phase"] == "failed"
    site.cluster.talosctl("boot-scratch", "wipe", "disk", "vdb")
    eventually(lambda: site.stage("boot-scratch") == "running")

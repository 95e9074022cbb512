"""Clusters beside other things: each other, the user's own network, addresses and images."""

import json
import subprocess

import pytest
import yaml

from lab import environment
from lab.hardware import BootImage
from lab.images import write_image
from support.hand_built import eventually
from support.stack import Stack, declaration, secret

pytestmark = pytest.mark.thorough
CNI = {
    "apiVersion": "apps/v1",
    "kind": "DaemonSet",
    "metadata": {"name": "cni", "namespace": "kube-system"},
    "spec": {
        "selector": {"matchLabels": {"app": "cni"}},
        "template": {
            "metadata": {"labels": {"app": "cni"}},
            "spec": {
                "hostNetwork": True,
                "tolerations": [{"operator": "Exists"}],
                "containers": [
                    {"name": "cni", "image": "cni", "volumeMounts": [{"name": "cni", "mountPath": "/etc/cni/net.d"}]}
                ],
                "volumes": [{"name": "cni", "hostPath": {"path": "/etc/cni/net.d"}}],
            },
        },
    },
}


@pytest.fixture(scope="module")
def cloud(lab):
    return lab.openstack()


def small(talos="v1.11.5", workers=0):
    return declaration(control_planes=1, workers=workers, talos=talos, kubernetes="1.33.5")


def images(cloud):
    return [image for image in cloud.image.images() if image.name.startswith("talos-v1.11.5-")]


@pytest.fixture(scope="module")
def first(lab, tmp_path_factory):
    bare = small()
    bare["kubernetes"] |= {"cni": "none", "kubeProxy": False}
    first = Stack(lab, tmp_path_factory.mktemp("first"), {"one": small(), "two": bare})
    # Stands for a Helm release. Its delete fails unless the cluster outlives it.
    kubectl = 'printf %s "$CONFIG" > two.kubeconfig && kubectl --kubeconfig two.kubeconfig '
    first.resources["cni"] = {
        "type": "command:local:Command",
        "properties": {
            "create": f"{kubectl} get nodes --no-headers && {kubectl} create -f -",
            "delete": f"{kubectl} delete -f -",
            "stdin": json.dumps(CNI),
            "environment": {"CONFIG": "${two.kubeconfig}"},
        },
    }
    first.up()
    return first


def test_two_clusters_share_a_stack_and_an_image_and_one_gets_its_cni_from_it(cloud, first):
    """R21, R23."""
    assert "NotReady" in first.transcript[-1]
    first.assert_settled()
    for output, node in [("twoKubeconfig", "two"), ("kubeconfig", "one")]:
        first.save_credentials(output)
        eventually(lambda: first.ready_nodes() == [f"{node}-controlplane-1"])  # noqa: B023
    assert first.live_config("one-controlplane-1")["machine"]["network"]["hostname"] == "one-controlplane-1"
    assert len(images(cloud)) == 1


def test_a_stack_behind_a_proxy_shares_the_project_and_the_image_and_outlives_the_other(lab, cloud, first, tmp_path):
    second = Stack(lab, tmp_path, {"one": small()}, name="test", caller="proxied")
    try:
        second.up()
        first.assert_settled()
        second.assert_settled()
        outputs = second.save_credentials()
        assert first.outputs()["secretsBundle"] != outputs["secretsBundle"]
        assert len(images(cloud)) == 1
        assert f"{outputs['apiAddress']}:6443" in (lab.state.run / "proxy.log").read_text()
        first.destroy()
        assert second.ready_nodes() == ["one-controlplane-1"]
    finally:
        second.destroy()


def test_a_destroy_takes_what_runs_on_a_cluster_before_the_cluster(first):
    first.destroy()
    assert first.servers() == {}


def test_the_users_network_address_image_and_bundle_are_used_and_outlive_the_cluster(lab, cloud, tmp_path):
    public = cloud.network.find_network("public")
    network = cloud.network.create_network(name="theirs", mtu=1400)
    subnet = cloud.network.create_subnet(name="theirs", network_id=network.id, ip_version=4, cidr="172.20.0.0/24")
    router = cloud.network.create_router(name="theirs", external_gateway_info={"network_id": public.id})
    cloud.network.add_interface_to_router(router, subnet=subnet.id)
    address = cloud.network.create_ip(floating_network_id=public.id)
    data = write_image(BootImage("v1.12.6", None))
    image = cloud.image.create_image("their-talos", data=data, disk_format="raw", container_format="bare")
    bundle = subprocess.check_output(
        ["talosctl", "gen", "secrets", "-o", "-"], text=True, env=environment.for_pulumi(tmp_path)
    )

    def theirs():
        found = (cloud.network.get_network(network), cloud.network.get_subnet(subnet), cloud.network.get_router(router))
        return [(each.name, each.tags, each.revision_number) for each in found] + [
            cloud.image.get_image(image).updated_at
        ]

    before = theirs()
    spec = declaration(control_planes=1, workers=1)
    spec["talos"] |= {"installer": "ghcr.io/siderolabs/installer", "secretsBundle": secret(bundle)}
    spec["talos"] |= {"proxy": {"https": "http://proxy.example:3128"}}
    spec["kubernetes"]["endpoint"] = "api.example.com"
    spec["openstack"] |= {"network": {"name": "theirs"}, "image": {"name": "their-talos"}, "nodeFloatingIps": "first"}
    spec["openstack"]["api"] = {"floatingIp": address.floating_ip_address}
    spec["workers"]["general"]["extensions"] = ["siderolabs/iscsi-tools"]
    stack = Stack(lab, tmp_path, {"guest": spec})
    try:
        stack.up()
        stack.assert_settled("--refresh")
        outputs = stack.save_credentials()
        assert (outputs["networkId"], outputs["subnetId"], outputs["mtu"]) == (network.id, subnet.id, 1400)
        assert (outputs["endpoint"], outputs["apiAddress"]) == (
            "https://api.example.com:6443",
            address.floating_ip_address,
        )
        assert yaml.safe_load(outputs["secretsBundle"]) == yaml.safe_load(bundle)
        stack.kubectl(
            "get", "nodes", f"--server=https://{outputs['apiAddress']}:6443", "--tls-server-name=api.example.com"
        )
        assert {server.image.id for server in stack.servers().values()} == {image.id}
        assert stack.who("upgrade") == ["guest-general-1"]
        assert "iscsi-tools" in stack.talosctl("guest-general-1", "get", "extensions")
    finally:
        stack.destroy()
    assert theirs() == before
    assert cloud.network.get_ip(address).port_id is None


INSIDE = """\
import pulumi, pulumi_openstack as openstack, pulumi_talostack as talostack
from pulumi_openstack import networking

cloud = openstack.Provider("cloud", cloud="tight")
explicit = pulumi.ResourceOptions(provider=cloud)
network = networking.Network("network", name="inside", opts=explicit)
subnet = networking.Subnet("subnet", network_id=network.id, cidr="172.21.0.0/24", opts=explicit)
public = networking.get_network(name="public", opts=pulumi.InvokeOptions(provider=cloud))
router = networking.Router("router", external_network_id=public.id, opts=explicit)
uplink = networking.RouterInterface("uplink", router_id=router.id, subnet_id=subnet.id, opts=explicit)

if workers := pulumi.Config().get_int("workers"):
    cluster = talostack.TalosCluster(
        "inside",
        talos={"version": "v1.10.9"},
        kubernetes={"version": "1.33.5"},
        openstack={"network": {"subnet": uplink.subnet_id}},
        control_plane={"count": 1, "flavor": "small"},
        workers={"general": {"count": workers, "flavor": "small"}},
        opts=pulumi.ResourceOptions(providers=[cloud]),
    )
    for output in ("kubeconfig", "talosconfig", "endpoint"):
        pulumi.export(output, getattr(cluster, output))
"""


def test_a_caller_on_the_network_needs_no_floating_ip_and_quota_counts_only_what_is_missing(lab, tmp_path):
    """The network and the provider are resources of the same program, so the first preview knows no id."""
    (tmp_path / "Pulumi.yaml").write_text("name: inside\nruntime: python\n")
    (tmp_path / "__main__.py").write_text(INSIDE)
    stack, tight, admin = Stack(lab, tmp_path), lab.openstack("tight"), lab.openstack("admin")
    quota = f"/os-quota-sets/{tight.current_project_id}"
    admin.compute.put(quota, json={"quota_set": {"instances": 2}}, raise_exc=True)
    try:
        assert stack.changes("--config", "workers=1")["inside-general-1-server"] == "create"
        stack.up("--config", "workers=0")  # The caller can join the network only once it exists.
        stack.up("--config", "workers=1", caller="network:inside")
        stack.caller = "network:inside"
        stack.assert_settled()
        assert stack.save_credentials()["endpoint"].startswith("https://172.21.0.")
        assert stack.ready_nodes() == ["inside-controlplane-1", "inside-general-1"]
        assert list(tight.network.ips()) == []
        assert "1 more instances are needed, and 0 of 2 are free" in stack.preview("--config", "workers=2", ok=False)
    finally:
        admin.compute.delete(quota)
        stack.destroy(caller="default")

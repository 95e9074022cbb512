"""One cluster with most settings in use, from its first `up` to its destroy."""

import base64
import json

import pytest
import yaml

from support import leaks
from support.hand_built import eventually
from support.stack import CALLERS, Stack, declaration, secret

PASSWORD, IN_PATCH = "registry-password-5f2c9a", "patch-secret-71be0d4c"
CONTROL_PLANES = [f"full-controlplane-{n}" for n in (1, 2, 3)]
GENERAL, GPU = "full-general-2", "full-gpu-1"
CHART = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "chart", "namespace": "default"},
    "data": {"a": "x" * 70_000},
}


def full_declaration():
    spec = declaration(workers=1)
    spec["talos"] |= {
        "extensions": ["siderolabs/qemu-guest-agent"],
        "kernelArgs": ["mitigations=auto"],
        "certSans": ["talos.example.com"],
        "registries": {"docker.io": {"mirrors": ["https://mirror.example"], "username": "me", "password": PASSWORD}},
        "configPatches": [
            {
                "machine": {
                    "sysctls": {"vm.max_map_count": "1", "fs.aio-max-nr": "1"},
                    "certSANs": ["talos.example.com"],
                }
            },
            secret(f"machine: {{kubelet: {{extraArgs: {{provider-id: {IN_PATCH}}}}}}}"),
        ],
    }
    spec["kubernetes"] |= {"externalCloudProvider": True, "certSans": ["api.example.com"], "imageMaxAge": "7d"}
    spec["openstack"] |= {"network": {"cidr": "10.7.0.0/24"}, "api": {"fixedIp": "10.7.0.10"}, "keyPair": "full"}
    spec["openstack"] |= {"image": {"properties": {"hw_disk_bus": "scsi"}}}
    spec["openstack"]["allow"] |= {"kubernetes": [CALLERS], "ingress": ["0.0.0.0/0"]}
    spec["labels"] = {"team": "platform", "tier": "cluster"}
    inline = {"cluster": {"inlineManifests": [{"name": "chart", "contents": yaml.safe_dump(CHART)}]}}
    spec["controlPlane"] |= {
        "zones": ["az1", "az2"],
        "antiAffinity": "hard",
        "bootVolume": {"sizeGb": 12},
        "configPatches": [inline],
    }
    spec["workers"]["gpu"] = {
        "count": 1,
        "flavor": "large",
        "extensions": ["siderolabs/iscsi-tools"],
        "labels": {"tier": "pool", "node-role.kubernetes.io/gpu": ""},
        "taints": {"nvidia.com/gpu": "true:NoSchedule"},
        "configPatches": ["machine: {sysctls: {vm.max_map_count: '2', fs.aio-max-nr: '2'}}"],
    }
    spec["nodeOverrides"] = {
        "full-general-1": {"retired": True},
        GPU: {"labels": {"canary": "no"}, "configPatches": ["machine: {sysctls: {fs.aio-max-nr: '3'}}"]},
    }
    return spec


@pytest.fixture(scope="module")
def cloud(lab):
    return lab.openstack()


@pytest.fixture(scope="module")
def spy(tmp_path_factory):
    return leaks.Spy(tmp_path_factory.mktemp("temporary"))


@pytest.fixture(scope="module")
def stack(lab, cloud, spy, tmp_path_factory):
    cloud.compute.create_keypair(
        name="full", public_key="ssh-ed25519 " + base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0 " + bytes(32)).decode()
    )
    stack = Stack(
        lab, tmp_path_factory.mktemp("full"), {"full": full_declaration()}, env={"TMPDIR": str(spy.temporary)}
    )
    # Talos has its config drive, so this must not matter.
    lab.fault("full-*", "metadata-fails")
    with spy:
        stack.up("--diff")
    lab.fault("full-*", "clear")
    stack.save_credentials()
    yield stack
    stack.destroy()


@pytest.fixture(scope="module")
def outputs(stack):
    return stack.outputs()


def test_every_node_is_ready_when_up_ends_though_the_metadata_service_is_broken(stack):
    """R35."""
    assert stack.ready_nodes() == [*CONTROL_PLANES, GENERAL, GPU]


def test_etcd_is_bootstrapped_once_and_nothing_reboots(stack):
    assert stack.who("bootstrap") == CONTROL_PLANES[:1]
    assert stack.members(CONTROL_PLANES[2]) == CONTROL_PLANES
    assert stack.events("down", "upgrade") == []


def test_a_second_preview_is_empty_with_or_without_a_refresh(stack):
    stack.assert_settled()
    stack.assert_settled("--refresh")


def test_talosctl_reaches_every_node_through_the_floating_ips(stack, outputs):
    """R30."""
    for name, node in outputs["nodes"].items():
        assert json.loads(stack.talosctl(name, "get", "hostname", "-o", "json"))["spec"]["hostname"] == name
        if name in CONTROL_PLANES:
            assert "v1.12.6" in stack.talosctl(name, "version", "--short", "-e", node["floatingIp"])
        else:
            assert "floatingIp" not in node


def test_server_host_and_node_share_one_name_under_an_external_cloud_provider(stack, outputs):
    """R42."""
    nodes = stack.nodes()
    assert stack.server_ids() == {name: outputs["nodes"][name]["serverId"] for name in nodes}
    for node in nodes.values():
        assert "node.cloudprovider.kubernetes.io/uninitialized" in [taint["key"] for taint in node["spec"]["taints"]]


def test_labels_and_taints_reach_the_node_even_those_that_a_kubelet_may_not_set(stack):
    nodes = stack.nodes()
    ours = {
        "talostack.io/role": "worker",
        "talostack.io/pool": "gpu",
        "talostack.io/project": "demo",
        "team": "platform",
    }
    wanted = ours | {"tier": "pool", "node-role.kubernetes.io/gpu": "", "canary": "no"}
    assert wanted.items() <= nodes[GPU]["metadata"]["labels"].items()
    assert nodes[GENERAL]["metadata"]["labels"]["tier"] == "cluster"
    assert {"key": "nvidia.com/gpu", "value": "true", "effect": "NoSchedule"} in nodes[GPU]["spec"]["taints"]


def test_patches_apply_as_cluster_then_pool_then_node_and_names_do_not_pile_up(stack, outputs):
    """R27."""
    config = stack.live_config(GPU)
    assert config["machine"]["sysctls"] == {"vm.max_map_count": "2", "fs.aio-max-nr": "3"}
    assert config["machine"]["certSANs"] == ["talos.example.com"]
    assert config == next(yaml.safe_load_all(outputs["machineConfigs"][GPU]))


def test_each_pool_runs_its_own_extensions_from_an_image_with_the_properties_they_need(stack, cloud):
    assert "iscsi-tools" in stack.talosctl(GPU, "get", "extensions")
    assert "iscsi-tools" not in stack.talosctl(GENERAL, "get", "extensions")
    image = cloud.image.get_image(stack.server(GPU).image.id)
    assert (image.hw_qemu_guest_agent, image.hw_disk_bus) == ("yes", "scsi")
    assert not (stack.folder / ".talostack-images").exists()


def test_a_manifest_too_large_for_user_data_arrives_over_the_talos_api(stack):
    """R36."""
    assert json.loads(stack.kubectl("get", "configmap", "chart", "-o", "json"))["data"] == CHART["data"]


def test_servers_are_spread_and_boot_as_declared(stack, cloud):
    servers = stack.servers()
    assert [servers[name].availability_zone for name in CONTROL_PLANES] == ["az1", "az2", "az1"]
    assert len({servers[name].host_id for name in CONTROL_PLANES}) == 3
    (group,) = [group for group in cloud.compute.server_groups() if group.name.startswith("full-")]
    assert (group.policy, sorted(group.member_ids)) == (
        "anti-affinity",
        sorted(servers[name].id for name in CONTROL_PLANES),
    )
    assert cloud.block_storage.get_volume(servers[CONTROL_PLANES[0]].attached_volumes[0].id).size == 12
    assert (servers[GPU].attached_volumes, servers[GPU].key_name, servers[GPU].flavor.name) == ([], "full", "large")


def test_every_port_lists_exactly_the_shared_address_that_it_may_hold(stack, cloud, outputs):
    """R32."""
    for name in outputs["nodes"]:
        port = cloud.network.find_port(name)
        shared = "10.7.0.10" if name in CONTROL_PLANES else outputs["ingressFixedIp"]
        assert [pair["ip_address"] for pair in port.allowed_address_pairs] == [shared]
        assert port.is_port_security_enabled
    assert cloud.network.find_ip(outputs["ingressFloatingIp"]).fixed_ip_address == outputs["ingressFixedIp"]


def test_each_allowlist_opens_only_its_own_ports(cloud, outputs):
    def open_ports(purpose):
        rules = cloud.network.security_group_rules(
            security_group_id=outputs["securityGroupIds"][purpose], direction="ingress"
        )
        return {(rule.port_range_min, rule.remote_ip_prefix or rule.remote_group_id) for rule in rules}

    assert open_ports("controlplane") == {(50000, CALLERS), (6443, CALLERS)}
    assert open_ports("ingress") == {(80, "0.0.0.0/0"), (443, "0.0.0.0/0")}
    assert open_ports("nodes") == {(None, outputs["securityGroupIds"]["nodes"])}


def test_the_mtu_is_the_networks_own(cloud, outputs):
    """R37."""
    assert outputs["mtu"] == cloud.network.get_network(outputs["networkId"]).mtu == 1450


def made_in(cloud, tag):
    network = cloud.network
    listings = (network.networks, network.subnets, network.routers, network.ports, network.ips, network.security_groups)
    return [found for listing in (*listings, cloud.compute.servers) for found in listing(tags=tag)]


def test_everything_is_tagged(cloud, outputs):
    found = made_in(cloud, "talostack:cluster=full")
    wanted = {
        "talostack:cluster=full",
        f"talostack:id={outputs['clusterId']}",
        "talostack:project=full",
        "talostack:stack=dev",
    }
    assert [set(each.tags) for each in found] == [wanted] * (3 + 7 + 5 + 3 + 5)


def test_credentials_are_secret_outputs(stack):
    shown = json.loads(stack.pulumi("stack", "output", "--json"))
    hidden = {key for key, value in shown.items() if value == "[secret]"}
    assert hidden == {
        "kubeconfig",
        "talosconfig",
        "clientConfiguration",
        "secretsBundle",
        "machineConfigs",
        "joinToken",
    }


def test_no_join_token_is_issued_unasked(outputs):
    assert outputs["joinToken"] == ""


def test_no_user_data_holds_a_private_key(lab, stack, outputs):
    nova, secrets = lab.openstack("admin").compute, yaml.safe_load(outputs["secretsBundle"])
    keys = [each["key"] for each in secrets["certs"].values()] + [secrets["secrets"]["secretboxencryptionsecret"]]
    assert all(key in outputs["machineConfigs"][CONTROL_PLANES[0]] for key in keys)
    given = {name: base64.b64decode(nova.get_server(id).user_data).decode() for name, id in stack.server_ids().items()}
    assert [name for name, text in given.items() if any(key in text for key in keys)] == []
    assert len(given) == 5
    assert stack.transcript[0].count("trusting its fingerprint") >= 1


def test_what_was_opened_by_hand_is_named(stack, cloud, outputs):
    rule = cloud.network.create_security_group_rule(
        security_group_id=outputs["securityGroupIds"]["nodes"], direction="ingress", remote_ip_prefix="0.0.0.0/0"
    )
    port = cloud.network.find_port(GPU)
    groups, extra = list(port.security_group_ids), cloud.network.create_security_group(name="wide-open")
    cloud.network.update_port(port.id, security_group_ids=[*groups, extra.id])
    try:
        found = stack.run("talostack", "check", "--no-releases", check=False)
    finally:
        cloud.network.delete_security_group_rule(rule)
        cloud.network.update_port(port.id, security_group_ids=groups)
    assert found.returncode == 1, found.stdout + found.stderr
    named, also = found.stdout.splitlines()
    assert "full-nodes has a rule that is not declared: any protocol from " in named
    assert rule.id in named
    assert f"The port {GPU} has the security group wide-open" in also


def test_the_cluster_is_neither_dropped_nor_renamed_nor_destroyed_nor_replaced(stack):
    servers = stack.server_ids()
    assert "full-kept-by-deletionProtection" in stack.preview("--replace", "**::full-network", ok=False)
    assert "has deletionProtection" in stack.destroy("--continue-on-error", lift=False, ok=False)
    try:
        stack.clusters = {"renamed": declaration(control_planes=1, workers=0)}
        assert "full-kept-by-deletionProtection" in stack.preview(ok=False)
        stack.clusters = None
        (stack.folder / "Pulumi.yaml").write_text("{name: full, runtime: yaml}")
        assert "has deletionProtection" in stack.up(ok=False)
    finally:
        stack.clusters = {"full": full_declaration()}
    assert stack.server_ids() == servers
    stack.assert_settled()


def test_an_edited_patch_or_a_newer_image_touches_no_server(stack):
    """R4, R11."""
    stack.spec["talos"]["version"] = "v1.12.7"
    stack.spec["talos"]["configPatches"][0]["machine"]["sysctls"]["vm.swappiness"] = "1"
    stack.spec["openstack"] |= {"keyPair": None, "configDrive": False}
    try:
        changes = stack.changes()
    finally:
        stack.clusters["full"] = full_declaration()
    assert [name for name in changes if name.endswith(("-server", "-port"))] == []
    assert changes[GPU] == "update"
    assert [op for name, op in changes.items() if "talos-v1.12.7" in name] == ["create", "create"]


@pytest.mark.parametrize(
    "openrc", ["password_openrc", pytest.param("application_credential_openrc", marks=pytest.mark.thorough)]
)
def test_an_openrc_with_a_private_ca_works(lab, stack, openrc):
    script = '. "$0" && test -n "$OS_CACERT" && exec pulumi preview --expect-no-changes'
    result = stack.run(
        "sh", "-c", script, getattr(lab.state, openrc), env={"OS_CLOUD": None, "OS_CLIENT_CONFIG_FILE": None}
    )
    assert "warning" not in result.stdout


def test_a_caller_outside_the_allowlist_is_told_so_and_changes_nothing(stack):
    stack.spec["talos"]["configPatches"][0]["machine"]["sysctls"]["vm.swappiness"] = "1"
    try:
        output = stack.up(caller="outsider", ok=False)
    finally:
        stack.clusters["full"] = full_declaration()
    assert "does not match its declaration" in output
    assert "openstack.allow.talos" in output
    assert stack.events() == []


def test_replacing_the_kubeconfig_step_issues_new_credentials(stack, outputs):
    stack.up("--replace", "**::full-kubeconfig")
    renewed = stack.save_credentials()
    assert [key for key in sorted(outputs) if outputs[key] != renewed[key]] == [
        "certificateExpiry",
        "clientConfiguration",
        "kubeconfig",
        "talosconfig",
    ]
    assert len(stack.ready_nodes()) == 5


def test_the_secrets_cannot_be_replaced(stack, outputs):
    output = stack.up("--replace", stack.urn("full-secrets"), ok=False)
    assert "no node would accept new ones" in output
    assert stack.outputs()["secretsBundle"] == outputs["secretsBundle"]


def test_no_secret_leaks_on_success_or_on_failure(lab, stack, spy, outputs):
    # talosctl quotes the value that it cannot parse, and only a node finds the second patch's fault.
    for broken in (
        f"machine: {{sysctls: {IN_PATCH}}}",
        f"machine: {{kubelet: {{extraMounts: [{{destination: {IN_PATCH}, bogus: 1}}]}}}}",
    ):
        stack.spec["workers"]["gpu"]["configPatches"].append(secret(broken))
    assert "workers.gpu.configPatches[2]" in stack.up(ok=False)
    stack.clusters["full"] = full_declaration()
    stack.spec["timeouts"]["safe"] = "1s"
    lab.fault(CONTROL_PLANES[2], "power-off")
    assert "Gave up" in stack.up("--diff", "--replace", stack.urn(f"{CONTROL_PLANES[1]}-server"), ok=False)
    lab.fault(CONTROL_PLANES[2], "power-on")
    stack.clusters["full"] = full_declaration()

    clients = [
        outputs["clientConfiguration"]["clientKey"],
        yaml.safe_load(outputs["kubeconfig"])["users"][0]["user"]["client-key-data"],
    ]
    found = leaks.needles(outputs["secretsBundle"], PASSWORD, IN_PATCH, *(key[-100:-50] for key in clients))
    places = {"state": stack.export(), "output": "".join(stack.transcript), "arguments": "\n".join(spy.arguments)}
    kept = (
        lab.state.run / "pulumi-backend",
        spy.temporary,
        stack.run("sh", "-c", 'printf %s "$PULUMI_HOME/talostack"').stdout,
    )
    places |= spy.files | leaks.files_under(*(lab.state.run / folder for folder in kept))
    assert any("talosctl" in line and "--talosconfig" in line for line in spy.arguments)
    assert leaks.leaked(found, {"control": outputs["machineConfigs"][GPU]}) == ["control"]
    assert leaks.leaked(found, places) == []


def test_talosctl_still_works_when_quorum_is_lost(lab, stack, outputs):
    """R31."""
    endpoints = yaml.safe_load(outputs["talosconfig"])["contexts"]["full"]["endpoints"]
    assert endpoints == [outputs["nodes"][name]["floatingIp"] for name in CONTROL_PLANES]
    for name in CONTROL_PLANES[1:]:
        lab.fault(name, "power-off")
    eventually(
        lambda: (
            stack.run("kubectl", "--kubeconfig=kubeconfig", "--request-timeout=3s", "get", "ns", check=False).returncode
        )
    )
    assert "v1.12.6" in stack.talosctl(CONTROL_PLANES[0], "version", "--short")


def test_destroy_needs_no_living_node_and_leaves_only_the_images(stack, cloud):
    """R15."""
    images, volumes = (
        {stack.server(name).image.id for name in (GENERAL, GPU)},
        stack.server(CONTROL_PLANES[0]).attached_volumes,
    )
    for server in stack.servers().values():
        cloud.compute.stop_server(server)
    eventually(lambda: {server.status for server in stack.servers().values()} == {"SHUTOFF"})
    stack.spec["controlPlane"]["count"] = 1
    stack.spec["openstack"]["allow"]["ingress"] = [CALLERS]
    assert "cannot be removed while the cluster does not answer" in stack.up(ok=False)
    rules = cloud.network.find_security_group("full-ingress").security_group_rules
    assert {rule["remote_ip_prefix"] for rule in rules if rule["direction"] == "ingress"} == {CALLERS}
    stack.clusters["full"] = full_declaration() | {"deletionProtection": False}
    assert "The cluster does not answer" in stack.up(ok=False)
    rules = cloud.network.find_security_group("full-ingress").security_group_rules
    assert {rule["remote_ip_prefix"] for rule in rules if rule["direction"] == "ingress"} == {"0.0.0.0/0"}
    stack.pulumi("destroy", "--yes", "--refresh")
    assert stack.events("cordon", "etcd-leave") == []
    assert made_in(cloud, "talostack:cluster=full") == []
    assert not [group for group in cloud.compute.server_groups() if group.name.startswith("full-")]
    eventually(lambda: volumes[0].id not in [volume.id for volume in cloud.block_storage.volumes()])
    assert {cloud.image.get_image(image).status for image in images} == {"active"}

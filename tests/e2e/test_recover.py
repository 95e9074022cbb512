"""A lost state, a killed run's leftovers, and a safe destroy. The tests share one cluster."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from releases import RELEASES, builds
from support import leaks
from support.command import Folder
from support.consent import allow
from support.hand_built import eventually
from support.manual import Reader, snippet
from support.rack import in_maintenance_mode, machines_of, rack
from support.scenarios import continues
from support.stack import CALLERS, Stack, declaration, interrupt
from talostack.sources.openstack import stored

PASSPHRASE = {"TALOSTACK_BACKUP_PASSPHRASE": "a passphrase for the lab's backups"}
HEAD, MACHINE = "prod-controlplane-1", "prod-rack"


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory, thoroughly):
    """Thoroughly, it has every kind of cloud resource."""
    spec = declaration(1, workers=int(thoroughly))
    spec["workers"]["rack"] = {"machines": {MACHINE: {"address": "192.0.2.21", "installDisk": "/dev/sda"}}}
    if thoroughly:
        spec["openstack"]["allow"]["ingress"] = [CALLERS]
        network = lab.openstack().network
        network.create_subnet(network_id=network.create_network(name="storage").id, cidr="10.9.0.0/24", ip_version=4)
        spec["openstack"] |= {"api": {"loadBalancer": {}}, "ingress": {"loadBalancer": {"provider": "ovn"}}}
        spec["workers"]["general"] |= {
            "bootVolume": {"sizeGb": 10},
            "dataVolumes": {"osd": {"sizeGb": 1}},
            "extraNetworks": {"storage": {"network": "storage"}},
        }
    rack(lab, machines_of(spec))
    stack = Stack(lab, tmp_path_factory.mktemp("prod"), {"prod": spec}, env=PASSPHRASE)
    stack.up()
    return stack


def talostack(stack, *arguments, status=0):
    result = stack.run("talostack", *arguments, check=False)
    stack.transcript.append(result.stdout + result.stderr)
    assert result.returncode == status, stack.transcript[-1]
    return stack.transcript[-1]


def back_up(stack, name):
    shutil.move(stack.folder / stack.run("talostack", "backup", "--to", "backups").stdout.strip(), stack.folder / name)


def in_cloud(lab):
    cloud = lab.openstack()
    network = cloud.network
    listings = [network.networks, network.subnets, network.routers, network.ports, network.ips, network.security_groups]
    listings += [network.security_group_rules, cloud.compute.servers, cloud.compute.server_groups]
    return {each.id for listing in listings for each in listing()}


def in_state(stack):
    resources = json.loads(stack.export())["deployment"].get("resources", [])
    return {each["urn"]: each["id"] for each in resources if each["type"].startswith("openstack:")}


@pytest.mark.thorough
def test_what_a_killed_run_never_recorded_is_swept_and_nothing_else(lab, stack):
    network, state = lab.openstack().network, json.loads(stack.export())
    deployment, port = state["deployment"], network.find_port(HEAD)
    rule, address = (
        next(each for each in deployment["resources"] if f"::{name}" in each["urn"])
        for name in ("prod-allow-50000-", "prod-ingress-ip")
    )
    # As a kill leaves them: pending in the state, and some without their tags.
    for each in deployment["resources"]:
        each["dependencies"] = [urn for urn in each.get("dependencies", []) if urn not in (rule["urn"], address["urn"])]
    deployment["resources"] = [each for each in deployment["resources"] if each not in (rule, address)]
    deployment["pending_operations"] = [{"type": "creating", "resource": rule | {"id": "", "outputs": {}}}]
    (saved,) = lab.state.pulumi_backend.glob(f".pulumi/stacks/{stack.project}/{stack.name}.json")
    checkpoint = json.loads(saved.read_text())
    checkpoint["checkpoint"]["latest"] = deployment
    saved.write_text(json.dumps(checkpoint))
    saved.with_suffix(".json.attrs").unlink(missing_ok=True)
    network.set_tags(network.get_ip(address["id"]), [])
    double = network.create_port(name=HEAD, network_id=port.network_id, description=port.description)
    theirs = network.create_port(name=HEAD, network_id=port.network_id)
    own_rule = network.create_security_group_rule(
        security_group_id=rule["outputs"]["securityGroupId"], direction="ingress", remote_ip_prefix="203.0.113.0/24"
    )
    before = in_cloud(lab)

    Reader(lab, stack.folder, PASSPHRASE).follow("recover.md#clean-up-after-a-killed-run", answers=["y"])
    assert before - in_cloud(lab) == {rule["id"], address["id"], double.id}
    assert len(in_cloud(lab) - before) == 2
    network.delete_port(theirs)
    network.delete_security_group_rule(own_rule)


@pytest.fixture(scope="module")
def lost(lab, stack, thoroughly):
    """What there was before the state was deleted. The cluster has a rotated CA, and the first release's marks."""
    if thoroughly:
        back_up(stack, "early.backup")
    stack.spec["certificates"] = {"talosCaGeneration": 2}
    first = stack.outputs()["secretsBundle"]
    stack.up()
    back_up(stack, "prod.backup")
    network = lab.openstack().network
    for port in network.ports(tags="talostack:cluster=prod"):
        network.update_port(port, description="")
    for address in network.ips(tags="talostack:cluster=prod"):
        network.update_ip(address, description=address.description.split()[0])
    before = {"state": in_state(stack), "cloud": in_cloud(lab), "outputs": stack.outputs()}
    assert before["outputs"]["secretsBundle"] != first
    stack.run("pulumi", "stack", "rm", "--force", "--yes", stack.name)
    stack.run("pulumi", "stack", "init", stack.name)
    return before


def test_an_up_on_the_empty_stack_creates_no_duplicate(lab, stack, lost):
    assert "talostack recover" in stack.up(ok=False)
    assert "prod-secrets" not in stack.export()
    assert in_cloud(lab) == lost["cloud"]


@pytest.mark.thorough
def test_a_backup_from_before_the_rotation_is_refused(stack, lost):
    assert "give a newer backup" in talostack(stack, "recover", "early.backup", status=1)
    assert in_state(stack) == {}


def test_no_update_runs_after_a_killed_recovery(lab, stack, lost):
    with lab.spawn(["talostack", "recover", "prod.backup"], cwd=stack.folder, env=stack.env) as process:
        said = []
        while "prod-secrets: done" not in "".join(said[-1:]):
            said.append(process.stdout.readline())
            assert said[-1], "".join(said) + process.stderr.read()
        eventually(lambda: in_state(stack))
        interrupt(process)
    stack.unlock()
    assert "only half recovered" in stack.resume(ok=False)
    assert in_cloud(lab) == lost["cloud"]


def test_a_recovery_ends_in_an_empty_preview_with_the_same_servers_and_no_reboot(lab, stack, lost):
    stack.transcript.append(Reader(lab, stack.folder, PASSPHRASE).follow("recover.md#rebuild-a-lost-state"))
    stack.assert_settled()
    assert (in_state(stack), in_cloud(lab)) == (lost["state"], lost["cloud"])
    assert stack.events() == []
    outputs = stack.save_credentials()
    for same in ("clusterId", "secretsBundle", "machineConfigs", "endpoint"):
        assert outputs[same] == lost["outputs"][same]
    assert outputs["nodes"][HEAD] == lost["outputs"]["nodes"][HEAD]
    assert stack.ready_nodes() == sorted(outputs["nodes"])
    places = {"state": stack.export(), "output": "".join(stack.transcript)}
    assert leaks.leaked(leaks.needles(outputs["secretsBundle"]), places) == []


@continues(test_a_recovery_ends_in_an_empty_preview_with_the_same_servers_and_no_reboot)
def test_a_protected_cluster_is_neither_destroyed_nor_replaced(lab, stack, lost):
    before = stack.export().count('"urn"')
    assert "has deletionProtection" in stack.destroy("--continue-on-error", lift=False, ok=False)
    for vital in ("prod-network", "prod-nodes-security-group"):
        assert "protect" in stack.up("--replace", stack.urn(vital), ok=False)
    assert (in_cloud(lab), stack.events(), stack.export().count('"urn"')) == (lost["cloud"], [], before)


@continues(test_a_recovery_ends_in_an_empty_preview_with_the_same_servers_and_no_reboot)
def test_a_recovered_stack_removes_a_machine_and_lifts_the_protection(lab, stack):
    del stack.spec["workers"]["rack"]
    allow(stack, "pool/rack")
    stack.spec.update(yaml.safe_load(snippet("destroy.md#destroy-with-pulumi")))
    stack.up()
    assert stack.story(MACHINE, "cordon", "reset") == ["cordon", "reset"]
    assert in_maintenance_mode(lab, "192.0.2.21")


def serve(lab, cluster, subnet):
    """As the cloud controller does for a Service."""
    cloud, name = lab.openstack(), f"kube_service_{cluster}_default_web"
    balancer = cloud.load_balancer.create_load_balancer(name=name, vip_subnet_id=subnet, tags=[name])
    cloud.load_balancer.wait_for_load_balancer(balancer.id, interval=0.2)
    words = f"Floating IP for Kubernetes external service default/web from cluster {cluster}"
    public = cloud.network.find_network("public").id
    return balancer, cloud.network.create_ip(
        floating_network_id=public, port_id=balancer.vip_port_id, description=words
    )


@continues(test_a_recovered_stack_removes_a_machine_and_lifts_the_protection)
def test_a_destroy_names_what_blocks_the_network_and_only_our_own_is_removed_on_request(lab, stack):
    """R44."""
    cloud, outputs = lab.openstack(), stack.outputs()
    ours, _ = serve(lab, stored.name_in_cloud("prod", outputs["clusterId"]), outputs["subnetId"])
    theirs, their_address = serve(lab, stored.name_in_cloud("prod", "another cluster"), outputs["subnetId"])
    port = cloud.network.create_port(name="bastion", network_id=outputs["networkId"])
    before = in_cloud(lab)

    own, _, others = stack.destroy(lift=False, ok=False).rpartition("may not be this cluster's")
    assert (ours.id in own, ours.id in others, theirs.id in others, port.id in others) == (True, False, True, True)
    assert in_cloud(lab) == before
    Reader(lab, stack.folder).follow("destroy.md#load-balancers-that-kubernetes-created", answers=["y"])
    left = {each.id for each in cloud.load_balancer.load_balancers()}
    assert (ours.id in left, theirs.id in left, len(before - in_cloud(lab))) == (False, True, 2)

    cloud.network.delete_ip(their_address)
    cloud.network.delete_port(port)
    cloud.load_balancer.delete_load_balancer(theirs, cascade=True)
    eventually(lambda: not cloud.network.find_port(theirs.vip_port_id))
    stack.destroy()
    assert [each.name for each in (*cloud.network.routers(), *cloud.network.ips(), *cloud.compute.servers())] == []


@pytest.fixture(scope="module")
def shop(lab, tmp_path_factory):
    """A cluster.yaml, whose cluster the first release built if this clone has that."""
    shop, commit = Folder(lab, tmp_path_factory.mktemp("shop"), **PASSPHRASE), RELEASES[0].name.rpartition("-")[2]
    (shop.path / "cluster.yaml").write_text(yaml.safe_dump(declaration(1, 1) | {"name": "shop"}))
    (shop.path / "secrets.yaml").write_text("state: {passphrase: the first passphrase}")
    programs = builds.install(commit, tmp_path_factory.mktemp("release")) if builds.is_in_history(commit) else Path()
    shop.tool(programs / "talostack", "converge")
    shop.run("kubeconfig", "kubeconfig")
    shop.tool("kubectl", "--kubeconfig", "kubeconfig", "create", "configmap", "kept")
    shutil.move(shop.path / shop.run("backup", "--to", "backups").stdout.strip(), shop.path / "prod.backup")
    return shop


@pytest.mark.thorough
def test_the_command_recovers_a_cluster_of_the_first_release_under_a_new_passphrase(lab, shop):
    before, seen = in_cloud(lab), len(lab.journal())
    shutil.rmtree(shop.path / ".talostack")
    (shop.path / "secrets.yaml").write_text("state: {passphrase: another passphrase}")
    assert "talostack recover" in shop.run("converge", status=2).stderr
    assert "To do" not in shop.run("recover", "prod.backup").stdout
    assert "cluster: unchanged" in shop.run("plan").stdout
    assert (in_cloud(lab), lab.journal()[seen:]) == (before, [])


@pytest.mark.thorough
def test_with_the_state_and_the_control_plane_gone_the_command_recovers_restores_and_destroys(lab, shop):
    cloud = lab.openstack()
    worker, head = (cloud.compute.find_server(f"shop-{name}-1") for name in ("general", "controlplane"))
    lab.fault(head.name, "power-off")
    cloud.compute.delete_server(head)
    cloud.compute.wait_for_delete(head, interval=0.5)
    shutil.rmtree(shop.path / ".talostack")
    with shop.editing() as spec:
        spec["deletionProtection"] = True

    assert "--cluster-is-down" in shop.run("recover", "prod.backup", status=1).stderr
    Reader(lab, shop.path, shop.env).follow("recover.md#if-the-cluster-is-down-too", answers=["y"])
    assert "kept" in shop.tool("kubectl", "--kubeconfig", "kubeconfig", "get", "configmaps")
    assert cloud.compute.find_server(worker.name).id == worker.id
    assert "has deletionProtection" in shop.run("destroy", "--yes", status=2).stderr

    with shop.editing() as spec:
        spec |= {"deletionProtection": False, "nodeOverrides": {worker.name: {"generation": 1}}}
    shop.run("converge", "--yes")
    assert cloud.compute.find_server(worker.name).id != worker.id
    serve(lab, "shop", cloud.network.find_subnet("shop").id)
    assert "give --load-balancers" in shop.run("destroy", "--yes", status=1).stderr
    shop.run("destroy", "--load-balancers", "--yes")
    assert (cloud.network.find_network("shop"), list(cloud.network.ips())) == (None, [])

"""A cluster's life on a cloud that limits all it can. The tests share one cluster."""

import json
import time

import pytest
import yaml

from lab.profiles.catalog import PROFILES
from support.command import Folder
from support.hand_built import eventually
from support.scenarios import continues
from support.stack import declaration
from support.workloads import guarded_deployment

PROFILE = "strict"
pytestmark = pytest.mark.thorough
CONTROL_PLANE = "shop-controlplane-1"
FIRST, SECOND, THIRD = (f"shop-general-{number}" for number in (1, 2, 3))
TOKEN_SECONDS = PROFILES[PROFILE].options["keystone"]["token"]["expiration"]


def everything(lab):
    """As the operator sees it, who also sees what is only soft-deleted. The boot image stays for the project."""
    cloud = lab.openstack("admin")
    network = cloud.network
    listings = [network.networks(), network.subnets(), network.routers(), network.ports(), network.ips()]
    listings += [network.security_groups(), cloud.block_storage.volumes(all_projects=True)]
    listings += [lab.openstack().compute.server_groups(), servers_ever(lab)]
    return sorted(each.name or each.id for listing in listings for each in listing if each.name != "default")


def servers_ever(lab):
    found = lab.openstack("admin").compute.servers(all_projects=True, changes_since="2000-01-01T00:00:00Z")
    return [each for each in found if each.status != "DELETED"]


def statuses(lab):
    return sorted((each.name, each.status) for each in servers_ever(lab))


def running(*names):
    return [(name, "ACTIVE") for name in names]


def scale(shop, workers):
    with shop.editing() as spec:
        spec["workers"]["general"]["count"] = workers


def make_older(shop, name):
    """As an earlier release or a recovery leaves it in the state, so that the provider only soft-deletes it."""
    (file,) = shop.path.glob(".talostack/**/stacks/talostack/shop.json")
    state = json.loads(file.read_text())
    (saved,) = (each for each in state["checkpoint"]["latest"]["resources"] if each["urn"].endswith(f"::{name}-server"))
    saved["inputs"]["forceDelete"] = saved["outputs"]["forceDelete"] = False
    file.write_text(json.dumps(state))
    file.with_suffix(".json.attrs").unlink(missing_ok=True)


def server(lab, name):
    (found,) = lab.openstack().compute.servers(name=name)
    return found


def kubectl(shop, *arguments, **options):
    shop.lab.run(["kubectl", "--kubeconfig", "kubeconfig", *arguments], cwd=shop.path, **options)


def converge(shop):
    shop.run("converge", "--yes")
    assert {node["phase"] for node in shop.data("status")["nodes"]} == {"ready"}


@pytest.fixture(scope="module")
def before(lab):
    return everything(lab)


@pytest.fixture(scope="module")
def shop(lab, before, tmp_path_factory):
    folder = Folder(lab, tmp_path_factory.mktemp("shop"))
    spec = declaration(control_planes=1, workers=1) | {"name": "shop"}
    spec["workers"]["general"] |= {"bootVolume": {"sizeGb": 20}, "dataVolumes": {"kept": {"sizeGb": 1, "type": "fast"}}}
    (folder.path / "cluster.yaml").write_text(yaml.safe_dump(spec))
    (folder.path / "secrets.yaml").write_text("state: {passphrase: a long passphrase}")
    (folder.path / "secrets.yaml").chmod(0o600)
    return folder


def test_a_load_balancer_without_octavias_role_is_refused_before_anything_is_made(lab, shop, before):
    with shop.editing() as spec:
        spec["openstack"]["api"] = {"loadBalancer": {"provider": "amphora"}}
    try:
        assert "openstack.api.loadBalancer: Octavia answers 403" in shop.run("converge", "--yes", status=2).stderr
    finally:
        with shop.editing() as spec:
            del spec["openstack"]["api"]
    assert everything(lab) == before


def test_limits_that_are_not_set_are_a_warning_until_the_cloud_has_shown_that(lab, shop):
    converge(shop)
    assert "a limit of 0" in shop.transcript[-2]
    scale(shop, 3)
    converge(shop)
    assert "a limit of 0" not in shop.transcript[-2]
    assert statuses(lab) == running(CONTROL_PLANE, FIRST, SECOND, THIRD)


@continues(test_limits_that_are_not_set_are_a_warning_until_the_cloud_has_shown_that)
def test_a_rebuilt_node_gets_the_port_and_the_volume_of_an_older_server(lab, shop):
    make_older(shop, FIRST)
    old = server(lab, FIRST)
    with shop.editing() as spec:
        spec["nodeOverrides"] = {FIRST: {"generation": 1}}
    converge(shop)
    new = server(lab, FIRST)
    assert (new.id != old.id, new.addresses) == (True, old.addresses)
    assert len({each.id for each in old.attached_volumes} & {each.id for each in new.attached_volumes}) == 1
    assert statuses(lab) == running(CONTROL_PLANE, FIRST, SECOND, THIRD)


@continues(test_limits_that_are_not_set_are_a_warning_until_the_cloud_has_shown_that)
def test_a_removed_node_is_gone_for_good(lab, shop):
    scale(shop, 2)
    converge(shop)
    assert statuses(lab) == running(CONTROL_PLANE, FIRST, SECOND)


@continues(test_a_removed_node_is_gone_for_good)
def test_an_older_server_that_is_removed_holds_its_port_until_a_sweep_or_the_next_run(lab, shop):
    make_older(shop, SECOND)
    scale(shop, 1)
    assert "delete_port" in shop.run("converge", "--yes", status=1).stderr
    assert (SECOND, "SOFT_DELETED") in statuses(lab)
    assert f"Instance {SECOND}" in shop.run("sweep", "--dry-run").stdout
    converge(shop)
    assert statuses(lab) == running(CONTROL_PLANE, FIRST)


@continues(test_limits_that_are_not_set_are_a_warning_until_the_cloud_has_shown_that)
def test_a_resize_that_confirms_itself_goes_on_after_the_token_has_expired(lab, shop):
    old, seen = server(lab, FIRST), len(lab.journal())
    shop.run("kubeconfig", shop.path / "kubeconfig")
    with shop.editing() as spec:
        spec["workers"]["general"]["flavor"] = "large"
        spec["timeouts"]["drain"] = "10m"
    pod, budget = guarded_deployment("lonely", 1, FIRST)
    kubectl(shop, "apply", "-f", "-", stdin=yaml.safe_dump_all([pod, budget]))
    kubectl(shop, "wait", "--for=condition=Available", "deployment/lonely", "--timeout=2m")
    with shop.started("converge", "--yes") as run:
        eventually(lambda: any(each["event"] == "cordon" for each in lab.journal()[seen:]), 300)
        time.sleep(TOKEN_SECONDS)
        assert server(lab, FIRST).flavor.original_name == "medium"
        kubectl(shop, "delete", "pdb", "-l", "app=lonely")
        assert run.wait(600) == 0
    new = server(lab, FIRST)
    assert (new.id, new.status, new.flavor.original_name) == (old.id, "ACTIVE", "large")


@continues(test_limits_that_are_not_set_are_a_warning_until_the_cloud_has_shown_that)
def test_a_listing_that_fails_stops_a_sweep_and_a_destroy(lab, shop):
    present = everything(lab)
    lab.fault("neutron", "answers-404")
    try:
        for command in ("sweep", "destroy"):
            assert "Neutron answers 404" in shop.run(command, "--yes", status=1).stderr
    finally:
        lab.fault("neutron", "clear")
    assert everything(lab) == present


@continues(test_limits_that_are_not_set_are_a_warning_until_the_cloud_has_shown_that)
def test_a_load_balancer_that_octavia_does_not_show_still_stops_a_destroy(lab, shop):
    octavia = lab.openstack("balancer").load_balancer
    balancer = octavia.create_load_balancer(vip_subnet_id=lab.openstack().network.find_subnet("shop").id)
    octavia.wait_for_load_balancer(balancer.id, interval=0.5)
    said = shop.run("destroy", "--yes", status=1).stderr
    assert "Octavia answers 403" in said
    assert f"octavia-lb-{balancer.id}" in said
    octavia.delete_load_balancer(balancer)
    eventually(lambda: not list(octavia.load_balancers()))


@continues(test_limits_that_are_not_set_are_a_warning_until_the_cloud_has_shown_that)
def test_a_second_member_destroys_it_and_nothing_is_left(lab, shop, before):
    shop.env["OS_CLOUD"] = "colleague"
    shop.run("destroy", "--yes")
    shop.run("sweep", "--volumes", "--yes")
    assert everything(lab) == before

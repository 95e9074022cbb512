"""Another project's credential, a folder without its state, and what a destroy finds beside the state.

The tests of `shop` share it, and so do those of `prod`. They run in order.
"""

import json
import shutil
import signal

import pytest
import yaml

from lab.cloud.topology import KEYSTONE, login
from lab.install import kubernetes as plugin
from support.command import Folder
from support.hand_built import eventually
from support.rack import metal_declaration, rack
from support.scenarios import continues
from support.stack import Stack, declaration, secret

pytestmark = pytest.mark.thorough
WORKERS = {"general": {"count": 1, "flavor": "medium"}}


@pytest.fixture(scope="module")
def projects(lab):
    return {name: lab.openstack(name).current_project_id for name in ("demo", "tight", "admin")}


def in_cloud(lab):
    cloud = lab.openstack("admin")
    network = cloud.network
    listings = [network.networks(), network.routers(), network.ports(), network.ips(), network.security_groups()]
    things = [each for listing in (*listings, cloud.compute.servers(all_projects=True)) for each in listing]
    return {each.id for each in things if any(tag.startswith("talostack:") for tag in each.tags)}


def port_beside(lab, node):
    """As another copy of the state leaves it."""
    network = lab.openstack().network
    (own,) = network.ports(name=node)
    port = network.create_port(name=node, network_id=own.network_id, security_group_ids=own.security_group_ids)
    return network.set_tags(port, own.tags)


def folder_of(lab, path, spec, **env):
    folder = Folder(lab, path, **env)
    (path / "cluster.yaml").write_text(yaml.safe_dump(spec))
    (path / "secrets.yaml").write_text("state: {passphrase: a long passphrase}")
    (path / "secrets.yaml").chmod(0o600)
    return folder


def copy_of(folder, path, **env):
    shutil.copytree(folder.path, path, dirs_exist_ok=True)
    return Folder(folder.lab, path, **env)


@pytest.fixture(scope="module")
def shop(lab, tmp_path_factory):
    shop = folder_of(lab, tmp_path_factory.mktemp("shop"), declaration(1, 0) | {"name": "shop"})
    shop.run("converge")
    return shop


@pytest.mark.parametrize(
    ("cloud", "command"),
    [
        ("admin", "plan"),
        ("admin", "converge"),
        ("tight", "converge"),
        ("tight", "converge --no-refresh"),
        ("tight", "destroy --yes"),
        ("admin", "sweep --yes"),
        ("tight", "image upload"),
    ],
)
def test_the_command_refuses_another_projects_credential_and_names_both(lab, shop, projects, tmp_path, cloud, command):
    other = copy_of(shop, tmp_path, OS_CLOUD=cloud)
    with other.editing() as spec:
        spec["workers"] = WORKERS
    (state,) = other.path.glob(".talostack/**/stacks/talostack/shop.json")
    before = in_cloud(lab), state.read_text()
    said = other.run(*command.split(), status=2).stderr
    assert f"shop is in the project demo ({projects['demo']})" in said
    assert f"is for the project {cloud} ({projects[cloud]})" in said
    assert (in_cloud(lab), state.read_text()) == before


def test_another_credential_of_the_project_under_another_url_goes_on(lab, shop, tmp_path):
    other, auth = copy_of(shop, tmp_path), login("demo", KEYSTONE.public_url)
    with other.editing("secrets.yaml") as secrets:
        secrets["cloud"] = {
            "authUrl": auth["auth_url"].removesuffix("/v3"),
            "username": "demo",
            "password": auth["password"],
            "projectName": "demo",
            "userDomainName": "Default",
            "projectDomainName": "Default",
            "caFile": str(lab.state.ca_certificate),
        }
    assert "cluster: unchanged" in other.run("plan").stdout


def test_a_fresh_clone_says_that_the_cluster_exists(lab, shop, tmp_path):
    clone = folder_of(lab, tmp_path, declaration(1, 0) | {"name": "shop"})
    for command in (("destroy", "--yes"), ("status",), ("sweep",)):
        said = clone.run(*command, status=1).stderr
        assert all(
            words in said for words in ("it exists", "lacks its state", "docs/how-to/teams.md", "talostack recover")
        )
    with clone.editing() as spec:
        spec["name"] = "never-made"
    assert "nothing to destroy" in clone.run("destroy", "--yes").stderr


def test_a_new_name_is_told_of_the_cluster_under_the_old_one(shop, tmp_path):
    renamed = copy_of(shop, tmp_path)
    with renamed.editing() as spec:
        spec["name"] = "store"
    for command in (("destroy", "--yes"), ("status",)):
        assert "put `name: shop` back" in renamed.run(*command, status=2).stderr


def test_a_fresh_clone_finds_a_cluster_on_machines_or_in_pods(lab, shop, tmp_path):
    spec = metal_declaration("rack", 1, 0) | {"name": "rack", "workers": {}}
    rack(lab, spec["controlPlane"]["machines"])
    clone = folder_of(lab, tmp_path, spec, KUBECONFIG=str(shop.path / "kubeconfig"))
    assert "nothing to destroy" in clone.run("destroy", "--yes").stderr
    with clone.editing() as spec:
        spec["controlPlane"]["machines"]["rack-controlplane-1"]["address"] = shop.data("status")["endpoints"]["talos"][
            0
        ]
    assert "Talos runs with a config on rack-controlplane-1" in clone.run("destroy", "--yes", status=1).stderr

    plugin.install()
    shop.run("kubeconfig", "kubeconfig")
    with clone.editing() as spec:
        spec["controlPlane"] = {"count": 1, "pods": {"namespace": "default", "allow": ["0.0.0.0/0"]}}
    assert "nothing to destroy" in clone.run("destroy", "--yes").stderr
    clone.tool("kubectl", "create", "service", "clusterip", "rack-api", "--tcp=6443")
    assert "its Service default/rack-api" in clone.run("destroy", "--yes", status=1).stderr


@pytest.fixture(scope="module")
def old(shop, tmp_path_factory):
    """A copy from before the cluster got its worker."""
    old = copy_of(shop, tmp_path_factory.mktemp("old"))
    with shop.editing() as spec:
        spec["workers"] = WORKERS
    shop.run("converge")
    return old


@pytest.fixture(scope="module")
def double(lab, old):
    cloud, port = lab.openstack(), port_beside(lab, "shop-general-1")
    own = cloud.compute.get_server(cloud.compute.find_server(port.name).id)
    server = cloud.compute.create_server(
        name=own.name,
        image_id=own.image.id,
        flavor_id=cloud.compute.find_flavor("medium").id,
        networks=[{"port": port.id}],
        tags=own.tags,
    )
    eventually(lambda: cloud.compute.get_server(server.id).status == "ACTIVE")
    return server


@pytest.mark.parametrize(("command", "status"), [("check --no-releases", 1), ("plan", 0)])
def test_two_servers_with_one_name_are_named(shop, double, command, status):
    said = shop.run(*command.split(), status=status)
    assert "2 servers have the name shop-general-1" in said.stdout + said.stderr
    assert f"{double.id} (not in this state)" in said.stdout + said.stderr


def test_a_sweep_names_a_running_untracked_server_and_keeps_it(lab, shop, double):
    before = in_cloud(lab)
    assert f"({double.id}) may be serving" in shop.run("sweep", "--dry-run", status=1).stderr
    assert "Nothing is removed" in shop.run("sweep", "--yes", status=1).stderr
    assert in_cloud(lab) == before


def test_a_destroy_deletes_nothing_until_it_is_told_the_servers_that_its_state_lacks(lab, shop, old, double):
    before = in_cloud(lab)
    old.run("destroy", "--dry-run", status=2)
    assert "older than the cluster" in old.run("destroy", "--yes", status=2).stderr
    said = shop.run("destroy", "--yes", status=2).stderr
    assert (double.id in said, "TALOSTACK_DESTROY_STRAYS=shop-general-1." in said) == (True, True)
    assert in_cloud(lab) == before
    shop.env["TALOSTACK_DESTROY_STRAYS"] = "shop-general-1"
    assert f"removing the Instance shop-general-1 ({double.id})" in shop.run("destroy", "--yes", "--no-backup").stderr
    assert in_cloud(lab) == set()
    assert list(lab.openstack().compute.server_groups()) == []


@pytest.fixture(scope="module")
def prod(lab, tmp_path_factory):
    spec = declaration(1, 0) | {"issueJoinToken": True, "deletionProtection": False}
    return Stack(lab, tmp_path_factory.mktemp("prod"), {"prod": spec})


def as_(cloud):
    return {"env": {"OS_CLOUD": cloud}, "timeout": 240}


def test_a_stack_without_a_machine_moves_to_another_project_but_not_half_of_it(lab, prod, projects):
    tight, prod.env = lab.openstack("tight"), {"OS_CLOUD": "tight"}
    prod.up_until(lambda: tight.network.find_network("prod"), signal.SIGINT)
    prod.env = {}
    assert f"prod is in the project {projects['tight']}" in prod.preview("--refresh", ok=False, **as_("admin"))
    assert "has no machine yet, so it moves" in prod.preview("--refresh")
    prod.up("--refresh")
    assert list(prod.servers()) == ["prod-controlplane-1"]
    prod.assert_settled()


def kept(stack):
    """A destroy has passed the check of the lease, and so deleted it, by the time that it checks the project."""
    resources = json.loads(stack.export())["deployment"]["resources"]
    return {each["urn"] for each in resources if not each["urn"].endswith("-lease-check")}


@continues(test_a_stack_without_a_machine_moves_to_another_project_but_not_half_of_it)
def test_a_program_and_its_worker_pool_are_neither_updated_nor_destroyed_from_another_project(
    lab, prod, projects, tmp_path
):
    spec = {key: prod.spec[key] for key in ("talos", "kubernetes", "timeouts")}
    pool = Stack(
        lab, tmp_path, {"edge": spec | WORKERS["general"] | {"joinToken": secret(prod.outputs()["joinToken"])}}
    )
    pool.node_prefix = "prod-"
    pool.up()
    pool.assert_settled()
    before = in_cloud(lab)
    for stack, name in ((pool, "prod-edge"), (prod, "prod")):
        saved = kept(stack)
        for said, cloud in (
            (stack.preview(ok=False, **as_("admin")), "admin"),
            (stack.up(ok=False, **as_("tight")), "tight"),
            (stack.destroy(lift=False, ok=False, **as_("tight")), "tight"),
        ):
            assert f"{name} is in the project demo ({projects['demo']})" in said
            assert projects[cloud] in said
        assert (in_cloud(lab), kept(stack), stack.events()) == (before, saved, [])
    port = port_beside(lab, "prod-edge-1")
    assert port.id in pool.run("talostack", "sweep", "--dry-run").stdout
    pool.destroy()
    assert list(lab.openstack().network.ports(name=port.name)) == []


@continues(test_a_stack_without_a_machine_moves_to_another_project_but_not_half_of_it)
def test_a_refresh_that_runs_the_program_forgets_nothing(prod):
    before = prod.export().count('"urn"')
    assert "prod is in the project" in prod.pulumi("refresh", "--run-program", "--yes", "-f", ok=False, **as_("tight"))
    assert prod.export().count('"urn"') == before


@pytest.mark.parametrize("has_record", [True, False], ids=["today's state", "an earlier release's"])
@continues(test_a_stack_without_a_machine_moves_to_another_project_but_not_half_of_it)
def test_the_project_is_known_after_a_refresh_from_another(lab, prod, projects, has_record):
    whole, before = prod.export(), in_cloud(lab)
    state = json.loads(whole)
    if not has_record:
        resources = [each for each in state["deployment"]["resources"] if not each["urn"].endswith("-cloud-project")]
        for each in resources:
            each["dependencies"] = [urn for urn in each.get("dependencies", []) if not urn.endswith("-cloud-project")]
        state["deployment"]["resources"] = resources
    prod.pulumi("stack", "import", stdin=json.dumps(state))
    try:
        prod.pulumi("refresh", "--yes", "--skip-preview", **as_("tight"))
        assert ":Instance" not in prod.export()
        for cloud in ("tight", "admin"):
            said = prod.preview(ok=False, **as_(cloud))
            assert (projects["demo"] in said, projects[cloud] in said) == (True, True)
        assert "older than the cluster" in prod.destroy(lift=False, ok=False)
        assert in_cloud(lab) == before
    finally:
        prod.pulumi("stack", "import", stdin=whole)


@continues(test_a_stack_without_a_machine_moves_to_another_project_but_not_half_of_it)
def test_a_plain_destroy_removes_a_port_that_the_state_lacks(lab, prod):
    port = port_beside(lab, "prod-controlplane-1")
    prod.destroy(lift=False, **as_("demo"))
    network = lab.openstack().network
    assert (network.find_port(port.id), network.find_network("prod")) == (None, None)


def test_a_state_that_has_forgotten_every_cloud_resource_destroys_them_once_it_is_told(lab, tmp_path):
    before, stack = in_cloud(lab), Stack(lab, tmp_path, {"lost": declaration(1, 0) | {"deletionProtection": False}})
    stack.up()
    stack.pulumi("refresh", "--yes", "--skip-preview", **as_("tight"))
    stack.destroy(lift=False, env={"TALOSTACK_DESTROY_STRAYS": "lost-controlplane-1"})
    (address,) = in_cloud(lab) - before
    assert lab.openstack().network.get_ip(address).description.startswith("lost-api ")

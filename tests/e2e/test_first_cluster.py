"""On these profiles of the lab, the file that `init` writes needs only its allowlist for a cluster's whole life."""

import pytest

from support.command import Folder
from support.lab import Lab
from support.stack import CALLERS

pytestmark = pytest.mark.thorough
# How many workers init gives, and a number to scale to within the quota.
PROFILES = dict.fromkeys(("scs", "jetstream2", "selectel", "infomaniak", "ovhcloud", "strict"), (2, 3)) | {
    "pouta": (1, 0)
}
WORKER, REBUILT = "first-general-1", "first-controlplane-2"


@pytest.fixture
def lab(profile, tmp_path_factory):
    own = Lab(tmp_path_factory.mktemp("lab"))
    own.start(profile=profile)
    try:
        yield own
        assert own.take_violations() == []
    finally:
        own.stop()


def holdings(cloud):
    """Less the group `default`, which Neutron makes when it is first asked."""
    neutron, nova = cloud.network, cloud.compute
    kinds = (neutron.networks, neutron.subnets, neutron.routers, neutron.ports, neutron.ips, neutron.security_groups)
    listings = (*kinds, nova.servers, nova.server_groups, cloud.block_storage.volumes)
    return {each.id: each.name for listing in listings for each in listing() if each.name != "default"}


@pytest.mark.parametrize("profile", PROFILES)
def test_a_cluster_is_built_resized_rebuilt_scaled_and_destroyed(lab, profile, tmp_path):
    workers, scaled = PROFILES[profile]
    folder, cloud = Folder(lab, tmp_path / "first"), lab.openstack()
    before = holdings(cloud)

    def converge():
        folder.run("converge", "--yes")
        return {each.name: each for each in cloud.compute.servers()}

    assert "cannot be read" not in folder.run("init").stderr
    file = folder.path / "cluster.yaml"
    file.write_text(file.read_text().replace("talos: [CHANGE-ME]", f"talos: [{CALLERS}]"))
    assert len(built := converge()) == 3 + workers

    # With no more cores, of which init may have left none.
    lab.openstack("admin").compute.create_flavor(name="roomy", vcpus=2, ram=8192, disk=40)
    with folder.editing() as spec:
        spec["workers"]["general"]["flavor"] = "roomy"
        spec["nodeOverrides"] = {REBUILT: {"generation": 1}}
    changed = converge()
    assert changed[WORKER].flavor.original_name == "roomy"
    assert [name for name, each in changed.items() if each.id != built[name].id] == [REBUILT]

    with folder.editing() as spec:
        spec["workers"]["general"]["count"] = scaled
        spec["rollout"] = {"allowLoss": ["pool/general"] * (not scaled)}
    assert len(last := converge()) == 3 + scaled
    assert {node["name"]: node["phase"] for node in folder.data("status")["nodes"]} == dict.fromkeys(last, "ready")

    folder.run("destroy", "--yes")
    assert holdings(cloud) == before

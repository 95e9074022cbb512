"""The command, on add-ons that an earlier release made. The tests share a cluster."""

import json

import pytest
import yaml

from e2e.test_addons import CHART, credentials, decoded, definitions
from lab.cloud.topology import KEYSTONE, REGION, login
from lab.install import kubernetes as plugin
from releases import builds
from support import rancher
from support.command import Folder
from support.hand_built import eventually
from support.rack import machines_of, rack
from support.scenarios import continues
from support.stack import TIMEOUTS

RELEASE = "3332ccc"
pytestmark = [pytest.mark.thorough, pytest.mark.skipif(not builds.is_in_history(RELEASE), reason="a shallow clone")]
SPEC = {
    "name": "iron",
    "talos": {"version": "v1.12.6"},
    "kubernetes": {"version": "1.34.3", "endpoint": "192.0.2.11", "cni": "none"},
    "controlPlane": {"machines": {"iron-a": {"address": "192.0.2.11", "installDisk": "/dev/sda"}}},
    "timeouts": TIMEOUTS,
    "cilium": {"chart": {"source": str(CHART)}},
    "cinderCsi": {"chart": {"source": str(CHART)}},
}


@pytest.fixture(scope="module")
def mock(lab, tmp_path_factory):
    with rancher.serving(lab, tmp_path_factory.mktemp("rancher")) as served:
        yield served


@pytest.fixture(scope="module")
def iron(lab, mock, tmp_path_factory):
    plugin.install()
    rack(lab, machines_of(SPEC))
    iron, old = Folder(lab, tmp_path_factory.mktemp("iron")), builds.install(RELEASE, tmp_path_factory.mktemp("old"))
    secrets = {"state": {"passphrase": "a passphrase for iron"}, "rancher": {"token": rancher.TOKEN}}
    section = {"url": rancher.URL, "caCertificate": mock.ca, "owners": ["alice", "bob"]}
    (iron.path / "cluster.yaml").write_text(yaml.safe_dump(SPEC | {"rancher": section}))
    (iron.path / "secrets.yaml").write_text(yaml.safe_dump(secrets))
    cloud = {"auth": login("demo", KEYSTONE.public_url), "region_name": REGION, "cacert": str(lab.state.ca_certificate)}
    (iron.path / "maker.yaml").write_text(yaml.safe_dump({"clouds": {"demo": cloud}}))
    iron.env["OS_CLIENT_CONFIG_FILE"] = str(iron.path / "maker.yaml")
    iron.tool(old / "talostack", "converge")
    iron.tool(old / "talostack", "kubeconfig", "kubeconfig")
    (iron.path / "kinds.yaml").write_text(yaml.safe_dump_all(definitions()))
    eventually(lambda: kubectl(iron, "apply", "-f", "kinds.yaml"))
    with iron.editing() as spec:
        spec["argocd"] = {"namespace": "default"}
    iron.tool(old / "talostack", "converge")
    # From here on, another user of the project runs the command.
    del iron.env["OS_CLIENT_CONFIG_FILE"]
    iron.env["OS_CLOUD"] = "colleague"
    return iron


def kubectl(iron, *arguments):
    return iron.tool("kubectl", "--kubeconfig", "kubeconfig", *arguments)


def name_in_argo_cd(iron):
    return decoded(json.loads(kubectl(iron, "get", "secret", "cluster-iron", "-o", "json")))["name"]


def states(iron, *arguments):
    return {part["name"]: part["state"] for part in iron.data(*arguments)["parts"] if part["name"] != "cluster"}


def test_the_first_update_deletes_and_re_keys_nothing_and_leaves_cilium_alone(lab, iron):
    def keys():
        return credentials(lab), kubectl(
            iron, "get", "secret", "talostack-cinder-csi", *in_system, "-o=jsonpath={.data}"
        )

    in_system = ("-n", "kube-system")
    before = keys()
    assert states(iron, "plan")["cinderCsi"] == "planned"
    iron.run("converge")
    assert keys() == before and len(before[0]) == 2
    assert name_in_argo_cd(iron) == "iron"
    assert len(kubectl(iron, "get", "secrets", *in_system, "-l", "owner=helm,name=cilium", "-o", "name").split()) == 1
    assert set(states(iron, "plan").values()) == {"unchanged"}


@continues(test_the_first_update_deletes_and_re_keys_nothing_and_leaves_cilium_alone)
def test_changes_wait_for_the_brake_and_a_removal_takes_no_workload_with_it(iron, mock):
    kubectl(iron, "annotate", "namespace", "kube-system", "talostack.io/brake=on")
    with iron.editing() as spec:
        spec["cilium"]["values"] = {"edited": True}
        spec["rancher"]["owners"] = ["alice"]
        del spec["argocd"]
    waiting = dict.fromkeys(("argocd", "cilium", "rancher"), "waiting")
    assert states(iron, "converge", "--yes") == waiting | {"cinderCsi": "unchanged"}
    kubectl(iron, "annotate", "namespace", "kube-system", "talostack.io/brake-")
    done = {"argocd": "removed", "cilium": "updated", "cinderCsi": "unchanged", "rancher": "updated"}
    assert states(iron, "converge", "--yes") == done
    assert name_in_argo_cd(iron) == "iron"
    assert [who for _, who in mock.roles(mock.cluster("iron")["id"])] == ["u-alice", "u-robot", "u-system"]


@continues(test_the_first_update_deletes_and_re_keys_nothing_and_leaves_cilium_alone)
def test_a_colleague_destroys_it_after_ranchers_key_has_ended_and_is_told_what_stays(lab, iron, mock):
    with mock.state() as state:
        state["token"] = "token-fghij:the-next-secret"
    iron.run("destroy", "--yes", "--no-backup")
    [left] = set(credentials(lab)) - {"demo"}
    assert f"openstack application credential delete {left}" in iron.transcript[-1]
    assert mock.cluster("iron") and "the cluster 'iron' stays there" in iron.transcript[-1]

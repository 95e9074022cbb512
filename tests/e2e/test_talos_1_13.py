"""A cluster of servers is created on Talos 1.13, restored, and moved to 1.14 where only plain NTP may leave."""

import pytest

from support.hand_built import eventually
from support.scenarios import continues
from support.stack import TIMEOUTS, Stack, declaration

pytestmark = pytest.mark.thorough
CONTROL_PLANE, WORKER, LATE = "mid-controlplane-1", "mid-general-1", "mid-general-2"


@pytest.fixture(scope="module")
def stack(lab, tmp_path_factory):
    spec = declaration(1, 1, "v1.13.8", "1.35.4") | {"backup": {"to": "backups"}}
    variables = {"TALOSTACK_BACKUP_PASSPHRASE": "the passphrase of the backups"}
    stack = Stack(lab, tmp_path_factory.mktemp("mid"), {"mid": spec}, env=variables)
    stack.up()
    stack.save_credentials()
    return stack


def versions(stack):
    return {(node["talosVersion"], node["kubernetesVersion"]) for node in stack.outputs()["nodes"].values()}


def test_talos_and_kubernetes_are_upgraded_and_the_backup_from_before_is_restored(lab, stack):
    stack.assert_settled()
    stack.kubectl("create", "configmap", "earlier")
    stack.spec["talos"]["version"], stack.spec["kubernetes"]["version"] = "v1.13.9", "1.36.3"
    stack.up()
    assert versions(stack) == {("v1.13.9", "1.36.3")}

    stack.kubectl("create", "configmap", "later")
    file = min((stack.folder / "backups").iterdir())
    lab.fault(CONTROL_PLANE, "power-off")
    lab.openstack().compute.delete_server(stack.server(CONTROL_PLANE))
    eventually(lambda: CONTROL_PLANE not in stack.servers())
    stack.run("talostack", "restore", file, "--yes")
    assert {"earlier", "later"} & set(stack.kubectl("get", "configmaps").split()) == {"earlier"}
    assert ":v1.36.3" in stack.kubectl("get", "daemonset", "kube-proxy", "--namespace=kube-system", "-o", "wide")
    assert stack.ready_nodes() == [CONTROL_PLANE, WORKER]
    stack.up()


@continues(test_talos_and_kubernetes_are_upgraded_and_the_backup_from_before_is_restored)
def test_a_node_that_cannot_reach_nts_on_1_14_names_the_port_and_a_time_server_repairs_it(lab, stack):
    lab.fault("mid-*", "nts-blocked")
    stack.spec["workers"]["general"]["talosVersion"] = "v1.14.1"
    stack.spec["timeouts"]["node"] = "60s"
    assert "needs outbound TCP port 4460" in " ".join(stack.up(ok=False).split())
    stack.spec["timeouts"] = dict(TIMEOUTS)

    stack.spec["talos"] |= {"version": "v1.14.1", "time": {"servers": ["time.cloudflare.com"]}}
    stack.spec["workers"]["general"] |= {"talosVersion": None, "count": 2}
    stack.up()
    assert stack.who("upgrade") == [CONTROL_PLANE]
    assert versions(stack) == {("v1.14.1", "1.36.3")}
    assert stack.ready_nodes() == [CONTROL_PLANE, WORKER, LATE]
    stack.assert_settled()

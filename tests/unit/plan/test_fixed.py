import json

from releases import RELEASES
from talostack.plan import fixed
from talostack.resources.saved_state import SavedChild
from talostack.sources.openstack import stored
from unit.declarations import declare
from unit.sources.test_staleness import sources_over


def in_use(children, cluster_id):
    return sources_over({f"node{n}-server": SavedChild(*each) for n, each in enumerate(children)}).in_use(cluster_id)


def test_only_this_clusters_machines_fix_its_settings():
    def server(cluster_id):
        return "openstack:compute/instance:Instance", {"tags": [stored.id_tag(cluster_id)]}

    network = "openstack:networking/network:Network", {"tags": [stored.id_tag("ours")]}
    spec = declare().spec
    assert fixed.fixed_for(spec, in_use([network, server("theirs")], "ours")) == set()
    assert fixed.fixed_for(spec, in_use([network, server("ours")], "ours")) == {"openstack"}
    assert "openstack" in fixed.fixed_for(spec, None)


def test_a_cluster_that_has_lost_every_server_keeps_its_settings():
    for release in RELEASES:
        resources = json.loads((release / "openstack.json").read_text())["state"]["deployment"]["resources"]
        children = [(each["type"], each.get("outputs", {})) for each in resources if "Instance" not in each["type"]]
        own_id = next(outputs["clusterId"] for _, outputs in children if "clusterId" in outputs)
        assert "openstack" in fixed.fixed_for(declare().spec, in_use(children, own_id))

import json

from releases import RELEASES
from talostack.plan import fixed
from talostack.sources.openstack import stored
from unit.declarations import declare


def test_only_this_clusters_machines_fix_its_settings():
    def server(cluster_id):
        return "openstack:compute/instance:Instance", {"tags": [stored.id_tag(cluster_id)]}

    network = "openstack:networking/network:Network", {"tags": [stored.id_tag("ours")]}
    spec = declare().spec
    assert fixed.fixed_for(spec, fixed.sources_in_use([network, server("theirs")], "ours")) == set()
    assert fixed.fixed_for(spec, fixed.sources_in_use([network, server("ours")], "ours")) == {"openstack"}
    assert "openstack" in fixed.fixed_for(spec, None)


def test_a_cluster_that_has_lost_every_server_keeps_its_settings():
    for release in RELEASES:
        resources = json.loads((release / "openstack.json").read_text())["state"]["deployment"]["resources"]
        children = [(each["type"], each.get("outputs", {})) for each in resources if "Instance" not in each["type"]]
        own_id = next(outputs["clusterId"] for _, outputs in children if "clusterId" in outputs)
        assert "openstack" in fixed.fixed_for(declare().spec, fixed.sources_in_use(children, own_id))

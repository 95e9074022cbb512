"""Which of a project's resources are a cluster's, which the state has lost, and what Kubernetes built on it."""

from collections import defaultdict

import pytest

from talostack.sources.openstack import stored
from talostack.sources.openstack.rules.foreign import balancer_groups, foreign_resources
from talostack.sources.openstack.rules.ownership import Kind, OwnedResources, retained_volumes

ID, PLACE = "0123456789abcdef", stored.stack_tags("prod", "infra", "dev")
OURS = [*PLACE, stored.id_tag(ID)]
NAME_IN_CLOUD = stored.name_in_cloud("prod", ID)


class Project:
    """With a cluster of one node, all of which the state has."""

    def __init__(self):
        self.things = defaultdict(list)
        self.add(Kind.GROUP, "group", name="prod-nodes", tags=OURS, security_group_rules=[])
        self.add(Kind.SUBNET, "subnet", name="prod", tags=OURS)
        self.port("port", "10.0.0.5", name="prod-a", tags=OURS, device_id="server", security_groups=["group"])
        self.add(Kind.SERVER, "server", name="prod-a", tags=OURS, addresses={"prod": []})
        self.saved = {"group", "subnet", "port", "server"}

    def add(self, kind, identifier, **data):
        self.things[kind].append({"id": identifier, "name": "", "description": "", "created_at": "2026-01-02"} | data)

    def port(self, identifier, address, subnet="subnet", **data):
        free = {"device_id": "", "device_owner": "", "security_groups": []}
        self.add(Kind.PORT, identifier, fixed_ips=[{"subnet_id": subnet, "ip_address": address}], **free | data)

    def volume(self, identifier, *, blank=False, servers=(), **data):
        metadata = stored.volume_metadata(PLACE) | ({stored.BLANK: "true"} if blank else {})
        attachments = [{"server_id": each} for each in servers]
        self.add(Kind.VOLUME, identifier, name="prod-a-osd", metadata=metadata, attachments=attachments, **data)

    def rule(self, identifier, cidr):
        ports = {"protocol": "tcp", "port_range_min": 6443, "port_range_max": 6443}
        rule = {"id": identifier, "direction": "ingress", "security_group_id": "group", "remote_ip_prefix": cidr}
        self.things[Kind.GROUP][0]["security_group_rules"].append(rule | ports)

    def balancer(self, name, members=(), subnet="subnet", **data):
        self.port("vip", "10.0.0.9", subnet, name="octavia-lb-balancer")
        self.add(
            Kind.BALANCER, "balancer", name=name, vip_subnet_id=subnet, vip_port_id="vip", pools=[{"id": "p"}], **data
        )
        for address in members:
            self.add(Kind.MEMBER, address, pool_id="p", subnet_id="subnet", address=address)

    @property
    def own(self):
        return OwnedResources(self.things.__getitem__, "prod", ID, PLACE)

    def lost(self, *pending):
        return ids(self.own.lost(self.saved, pending))


def ids(things):
    return [thing.id for thing in things]


@pytest.fixture
def project():
    return Project()


def test_a_port_is_lost_by_its_tag_or_by_its_description_and_never_by_its_name(project):
    project.port("tagged", "10.0.0.6", tags=OURS)
    project.port("untagged", "10.0.0.7", description=stored.id_tag(ID))
    project.port("namesake", "10.0.0.8", name="prod-a", tags=[*PLACE, stored.id_tag("another")])
    assert project.lost() == ["tagged", "untagged"]


def test_of_two_ports_of_one_name_the_one_with_the_server_is_found(project):
    project.port("double", "10.0.0.6", name="prod-a", tags=OURS, created_at="2026-06-01")
    assert project.own.find(Kind.PORT, "prod-a").id == "port"


def test_a_floating_ip_that_the_user_kept_is_not_lost(project):
    for identifier, port in (("on-our-port", "port"), ("free", None), ("reused", "another's port")):
        project.add(Kind.FLOATING_IP, identifier, description="prod-api", tags=OURS, port_id=port)
    assert project.lost() == ["on-our-port"]


def test_only_a_volume_that_was_never_attached_is_lost(project):
    project.volume("retained")
    project.volume("blank", blank=True)
    project.volume("taken into use", blank=True, servers=["server"])
    assert project.lost((Kind.VOLUME, "prod-a-osd")) == ["blank"]


def test_a_volume_is_retained_if_it_is_free_and_no_declared_node_waits_for_it(project):
    for identifier in ("kept in the state", "of a destroyed cluster", "of a node that is rebuilt"):
        project.volume(identifier)
    project.volume("attached", servers=["another's server"])
    project.volume("blank", blank=True)
    project.add(Kind.VOLUME, "another stack's", attachments=[], metadata={"talostack_cluster": "prod"})
    found = retained_volumes(project.things.__getitem__, stored.volume_metadata(PLACE), {"of a node that is rebuilt"})
    assert ids(found) == ["kept in the state", "of a destroyed cluster"]


def test_a_volume_of_an_earlier_node_or_cluster_is_not_taken_for_todays(project):
    project.volume("earlier cluster", created_at="2025-01-01")
    assert project.own.find(Kind.VOLUME, "prod-a-osd") is None
    project.volume("attached", servers=["server"])
    project.volume("retained", created_at="2026-06-01")
    assert project.own.find(Kind.VOLUME, "prod-a-osd").id == "attached"


def test_a_rule_is_lost_only_if_a_run_was_making_it(project):
    project.rule("ours", "192.0.2.0/24")
    project.rule("the user's", "198.51.100.0/24")
    assert project.lost((Kind.RULE, stored.rule_name("prod", "192.0.2.0/24", 6443))) == ["ours"]


def test_a_server_group_goes_by_its_members(project):
    project.add(Kind.SERVER_GROUP, "ours", name="prod-general-soft", members=["server"])
    project.add(Kind.SERVER_GROUP, "theirs", name="prod-general-soft", members=["another server"])
    assert project.own.ids(Kind.SERVER_GROUP) == {"ours"}


@pytest.mark.parametrize(
    ("name", "members", "sharers", "is_ours"),
    [
        (f"kube_service_{NAME_IN_CLOUD}_default_web", [], [], True),
        (f"kube_ingress_{NAME_IN_CLOUD}_default_web", [], [], True),
        ("kube_service_kubernetes_default_web", ["10.0.0.5"], [], True),
        ("kube_service_kubernetes_default_web", ["10.0.0.5", "10.0.0.77"], [], False),
        ("kube_service_kubernetes_default_web", [], [], False),
        (f"kube_service_{NAME_IN_CLOUD}_default_web", [], ["kube_service_other_default_web"], False),
        ("made by hand", ["10.0.0.5"], [], False),
    ],
)
def test_every_load_balancer_in_the_way_is_named_and_only_ours_may_be_removed(project, name, members, sharers, is_ours):
    """R44."""
    project.balancer(name, members, tags=sharers)
    found = foreign_resources(project.own)
    assert (ids(found.balancers), ids(found.unknown)) == ((["balancer"], []) if is_ours else ([], ["balancer"]))
    assert name in found.refusal("ask")
    assert (found.refusal(None) is None) == is_ours


def test_a_floating_ip_goes_with_its_load_balancer_only_if_kubernetes_made_it(project):
    project.balancer(f"kube_service_{NAME_IN_CLOUD}_default_web")
    for identifier, words in (("made", "Floating IP for Kubernetes external service default/web"), ("given", "")):
        project.add(Kind.FLOATING_IP, identifier, port_id="vip", description=words, floating_ip_address="")
    assert ids(foreign_resources(project.own).balancers) == ["made", "balancer"]


def test_nothing_blocks_a_network_that_is_the_users(project):
    project.things[Kind.SUBNET][0]["tags"] = []
    project.balancer(f"kube_service_{NAME_IN_CLOUD}_default_web")
    project.port("bastion", "10.0.0.20")
    found = foreign_resources(project.own)
    assert (found.refusal("ask"), len(found.warnings)) == (None, 1)


def test_a_foreign_port_blocks_by_subnet_or_by_security_group(project):
    project.port("dhcp", "10.0.0.2", device_owner="network:dhcp")
    project.port("bastion", "10.0.0.20")
    project.port("guest", "10.5.0.1", "other", security_groups=["group"])
    project.port("unrelated", "10.5.0.2", "other")
    assert ids(foreign_resources(project.own).unknown) == ["bastion", "guest"]


def test_a_security_group_of_the_cloud_controller_is_ours_if_only_our_nodes_use_it(project):
    for identifier in ("ours", "shared"):
        project.add(
            Kind.GROUP, identifier, description="Security Group for a/b Service LoadBalancer in cluster kubernetes"
        )
    project.things[Kind.PORT][0]["security_groups"] += ["ours", "shared"]
    project.port("other", "10.5.0.1", "other", security_groups=["shared"])
    assert ids(balancer_groups(project.own)) == ["ours"]

"""What the cloud holds in all its projects, as its admin sees it."""

from typing import NamedTuple

_FROM_NEUTRON_ITSELF = ("network:router_interface", "network:dhcp", "network:floatingip", "network:router_gateway")
SERVER, RULE = "server", "rule"


class CloudResource(NamedTuple):
    kind: str
    name: str
    project: str


class CloudInventory:
    def __init__(self, lab):
        """Lists what exists before the cluster is created, so that `take` can leave it out."""
        self._admin, self.project = lab.openstack("admin"), lab.openstack().current_project_id
        self._before = self._everything()

    def take(self):
        """Returns the resources that have been created since, by id."""
        return {key: resource for key, resource in self._everything().items() if key not in self._before}

    def _everything(self):
        nova, neutron = self._admin.compute, self._admin.network
        groups = [group for group in neutron.security_groups() if group.name != "default"]
        listings = {
            SERVER: nova.servers(all_projects=True),
            "server group": nova.server_groups(all_projects=True),
            "port": (port for port in neutron.ports() if port.device_owner not in _FROM_NEUTRON_ITSELF),
            "floating IP": neutron.ips(),
            "network": neutron.networks(),
            "subnet": neutron.subnets(),
            "router": neutron.routers(),
            "security group": groups,
        }
        resources = {
            each.id: CloudResource(kind, each.name, each.project_id) for kind, all_ in listings.items() for each in all_
        }
        rules = ((group, rule) for group in groups for rule in group.security_group_rules)
        return resources | {rule["id"]: CloudResource(RULE, group.name, group.project_id) for group, rule in rules}

"""What an operator would set up: a catalog, zones, flavors, an external network and tenants."""

import json
import warnings
from typing import Any

import openstack

from lab.cloud import topology

FLAVORS = {
    "small": {"vcpus": 2, "ram": 2048, "disk": 20},
    "medium": {"vcpus": 2, "ram": 4096, "disk": 40},
    "large": {"vcpus": 4, "ram": 8192, "disk": 80},
    "scratch": {"vcpus": 2, "ram": 2048, "disk": 20, "ephemeral": 30},
}
ROLES = {"service": ["admin", "service"], "demo": ["member"], "tight": ["member"]}
PUBLIC_RANGE = "203.0.113.0/24"

# Room for several clusters. The project `tight` keeps OpenStack's defaults.
DEMO_COMPUTE_QUOTA = {"instances": 200, "cores": 800, "ram": 819_200, "server_groups": 100}
DEMO_VOLUME_QUOTA = {"volumes": 200, "gigabytes": 20_000}
DEMO_NETWORK_QUOTA = {"router": 50, "floatingip": 200, "security_group": 100, "security_group_rule": 2000}
# Octavia's default is no limit.
TIGHT_BALANCER_QUOTA = {"load_balancer": 1}


def connect(user: str) -> Any:
    warnings.filterwarnings("ignore", module="openstack")  # The SDK warns about its own calls.
    return openstack.connect(
        load_yaml_config=False,
        load_envvars=False,
        auth=topology.login(user),
        region_name=topology.REGION,
        interface="internal",
    )


def identity() -> None:
    keystone = connect("admin").identity
    keystone.create_role(name=topology.BALANCER_ROLE)
    projects = {name: keystone.create_project(name=name, domain_id="default") for name in ROLES}
    for name, roles in (ROLES | topology.GUESTS).items():
        project = projects[topology.login(name)["project_name"]]
        user = keystone.create_user(name=name, password=topology.PASSWORD, domain_id="default")
        for role in roles:
            keystone.assign_project_role_to_user(project, user, keystone.find_role(role))
    catalog = {service.catalog_type: name for name, service in topology.SERVICES.items() if name != "keystone"}
    catalog["volumev3"] = "cinder"  # Older Go clients know only this type.
    for catalog_type, name in catalog.items():
        service, entry = topology.SERVICES[name], keystone.create_service(name=name, type=catalog_type)
        for interface, url in {"public": service.public_url, "internal": service.internal_url}.items():
            keystone.create_endpoint(service_id=entry.id, interface=interface, url=url, region_id=topology.REGION)


def resources() -> None:
    admin = connect("admin")
    _flavors_and_zones(admin.compute)
    _default_rules(admin.network)
    _public_network(admin.network)
    _balancer_flavor(admin.load_balancer)
    admin.block_storage.create_type(name="fast")
    demo = admin.identity.find_project("demo").id
    admin.compute.put(f"/os-quota-sets/{demo}", json={"quota_set": DEMO_COMPUTE_QUOTA}, raise_exc=True)
    admin.block_storage.put(f"/os-quota-sets/{demo}", json={"quota_set": DEMO_VOLUME_QUOTA}, raise_exc=True)
    admin.network.put(f"/quotas/{demo}", json={"quota": DEMO_NETWORK_QUOTA}, raise_exc=True)
    tight = admin.identity.find_project("tight").id
    admin.load_balancer.put(f"/lbaas/quotas/{tight}", json={"quota": TIGHT_BALANCER_QUOTA}, raise_exc=True)


def application_credential(name: str = "demo", **settings: str) -> dict[str, str]:
    demo = connect("demo")
    credential = demo.identity.create_application_credential(demo.current_user_id, name, **settings)
    return {"application_credential_id": credential.id, "application_credential_secret": credential.secret}


def _flavors_and_zones(nova: Any) -> None:
    for name, size in FLAVORS.items():
        nova.create_flavor(name=name, **size)
    for zone, hosts in topology.ZONES.items():
        aggregate = nova.create_aggregate(name=zone, availability_zone=zone)
        for host in hosts:
            nova.add_host_to_aggregate(aggregate, host)


def _balancer_flavor(octavia: Any) -> None:
    pair = json.dumps({"loadbalancer_topology": "ACTIVE_STANDBY"})
    profile = octavia.create_flavor_profile(name="ha", provider_name="amphora", flavor_data=pair)
    octavia.create_flavor(name="ha", flavor_profile_id=profile.id)


def _default_rules(neutron: Any) -> None:
    """Neutron's migrations would add these. Without them, new security groups have no rules."""
    for ether_type in ("IPv4", "IPv6"):
        both = {"ether_type": ether_type, "used_in_default_sg": True}
        neutron.create_default_security_group_rule(direction="egress", used_in_non_default_sg=True, **both)
        neutron.create_default_security_group_rule(
            direction="ingress", remote_group_id="PARENT", used_in_non_default_sg=False, **both
        )


def _public_network(neutron: Any) -> None:
    public = neutron.create_network(
        name="public",
        is_router_external=True,
        provider_network_type="flat",
        provider_physical_network="public",
    )
    neutron.create_subnet(name="public", network_id=public.id, ip_version=4, cidr=PUBLIC_RANGE, is_dhcp_enabled=False)

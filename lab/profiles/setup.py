"""What a profile's operator, or an earlier user, has done in the running cloud."""

import datetime
from typing import Any

from lab.cloud import provision, topology
from lab.profiles import ipv6
from lab.profiles.catalog import PROFILES

# The mandatory flavors of the standard scs-0103: cores, GiB of RAM and GB of disk.
_SCS_FLAVORS = {
    **{
        f"SCS-{cores}V-{ram}": (cores, ram, 0)
        for cores, rams in {1: (2, 4, 8), 2: (4, 8, 16), 4: (8, 16, 32), 8: (16, 32), 16: (32,)}.items()
        for ram in rams
    },
    "SCS-1L-1": (1, 1, 0),
    "SCS-2V-4-20s": (2, 4, 20),
    "SCS-4V-16-100s": (4, 16, 100),
}


def apply(name: str) -> None:
    admin, options = provision.connect("admin"), PROFILES[name].options
    demo = admin.identity.find_project("demo").id
    # The services' options count only for a project without a quota of its own.
    if "quota" in options.get("nova", {}):
        admin.compute.delete(f"/os-quota-sets/{demo}", raise_exc=True)
    if "quotas" in options.get("neutron", {}):
        admin.network.delete(f"/quotas/{demo}", raise_exc=True)
    match name:
        case "dual-stack":
            ipv6.offer(admin.network)
        case "ovhcloud":
            _network(provision.connect("demo").network, "legacy", "10.201.0.0/24", is_port_security_enabled=False)
        case "infomaniak":
            _network(admin.network, "shared-public", "10.202.0.0/24", is_shared=True)
        case "scs":
            _standard_flavors(admin.compute)
            admin.network.update_network(admin.network.find_network("public"), is_shared=True)
        case "jetstream2":
            _automatic_network(provision.connect("demo").network)
        case "strict":
            nova = admin.identity.find_service("nova").id
            admin.identity.create_registered_limit(
                service_id=nova, region_id=topology.REGION, resource_name="servers", default_limit=200
            )


def expiring_credential() -> dict[str, str]:
    end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)
    return provision.application_credential("expiring", expires_at=end.strftime("%Y-%m-%dT%H:%M:%S"))


def _network(neutron: Any, name: str, cidr: str, **settings: bool) -> Any:
    network = neutron.create_network(name=name, **settings)
    return neutron.create_subnet(name=name, network_id=network.id, ip_version=4, cidr=cidr)


def _standard_flavors(nova: Any) -> None:
    for flavor in list(nova.flavors()):
        nova.delete_flavor(flavor)
    for name, (cores, ram, disk) in _SCS_FLAVORS.items():
        nova.create_flavor(name=name, vcpus=cores, ram=ram * 1024, disk=disk)


def _automatic_network(neutron: Any) -> None:
    subnet = _network(neutron, "auto_allocated_network", "10.203.0.0/24")
    gateway = {"network_id": neutron.find_network("public").id}
    router = neutron.create_router(name="auto_allocated_router", external_gateway_info=gateway)
    neutron.add_interface_to_router(router, subnet=subnet.id)

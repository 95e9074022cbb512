"""Reads what a cloud offers a project, for `init` and `doctor`."""

from collections.abc import Callable
from functools import partial
from ipaddress import ip_network
from typing import Any

from talostack.clients.http import HttpError
from talostack.clients.parallel import in_parallel
from talostack.sources.openstack.client.api import expecting_schema
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.rules.offer import OCTAVIA, Network, Offer, Router, Subnet
from talostack.sources.openstack.rules.ownership import Kind
from talostack.sources.openstack.rules.servers import Flavor

_WITH_QUOTA = ("compute", "network", "volume", OCTAVIA)


def read_offer(cloud: Cloud) -> Offer:
    """Reads every part at once. A part that cannot be read is recorded in `unread`, and does not stop the rest."""
    parts: list[tuple[str, str, Callable[[], Any]]] = [
        ("compute", "nova_version", cloud.nova_version),
        ("compute", "flavors", partial(_flavors, cloud)),
        ("compute", "zones", partial(_zones, cloud, "compute")),
        ("network", "neutron_extensions", cloud.neutron_extensions),
        ("network", "networks", partial(_networks, cloud)),
        ("network", "subnets", partial(_subnets, cloud)),
        ("network", "routers", partial(_routers, cloud)),
        ("volume", "volume_zones", partial(_zones, cloud, "volume")),
        ("volume", "volume_types", lambda: sorted(set(cloud.volume_types().values()))),
        (OCTAVIA, "balancer_providers", cloud.balancer_providers),
        *((service, f"{service} quota", partial(cloud.quotas, service)) for service in _WITH_QUOTA),
    ]
    parts = [part for part in parts if part[0] in ("compute", "network") or cloud.offers(part[0])]

    def read(part: tuple[str, str, Callable[[], Any]]) -> Any:
        try:
            with expecting_schema(part[0]):
                return part[2]()
        except HttpError as error:
            return error

    found: dict[str, Any] = {"quota": {}, "unread": {}}
    for (_, name, _), answer in zip(parts, in_parallel(read, parts), strict=True):
        if isinstance(answer, HttpError):
            found["unread"][name.replace("_", " ")] = str(answer)
        elif name.endswith(" quota"):
            found["quota"] |= answer
        else:
            found[name] = answer
    return Offer(sorted(cloud.catalog), **found)


def _flavors(cloud: Cloud) -> list[Flavor]:
    return [
        Flavor(each["name"], int(each["vcpus"]), int(each["ram"]), int(each["disk"]), each["id"])
        for each in cloud.list_all("compute", "/flavors/detail", "flavors")
        if not each.get("OS-FLV-DISABLED:disabled")
    ]


def _zones(cloud: Cloud, service: str) -> list[str]:
    listed = cloud.call(service, "GET", "/os-availability-zone")["availabilityZoneInfo"]
    return sorted(each["zoneName"] for each in listed if each["zoneState"]["available"])


def _networks(cloud: Cloud) -> list[Network]:
    return [
        Network(
            each["id"],
            each["name"],
            is_external=bool(each.get("router:external")),
            is_own=each.get("project_id") == cloud.project,
            is_shared=bool(each.get("shared")),
            is_default=bool(each.get("is_default")),
            has_port_security=each.get("port_security_enabled") is not False,
        )
        for each in cloud.find(Kind.NETWORK)
        if each.get("admin_state_up", True)
    ]


def _subnets(cloud: Cloud) -> list[Subnet]:
    listed = cloud.find(Kind.SUBNET)
    return [Subnet(each["id"], each["name"], each["network_id"], str(ip_network(each["cidr"]))) for each in listed]


def _routers(cloud: Cloud) -> list[Router]:
    listed = cloud.find(Kind.ROUTER, project_id=cloud.project)
    ports = cloud.find(Kind.PORT, project_id=cloud.project) if listed else []

    def router(data: dict[str, Any]) -> Router:
        gateway = data.get("external_gateway_info") or {}
        inside = (ip for port in ports if port["device_id"] == data["id"] for ip in port["fixed_ips"])
        outside = tuple(ip["ip_address"] for ip in gateway.get("external_fixed_ips") or ())
        subnets = tuple(ip["subnet_id"] for ip in inside)
        return Router(data["id"], data["name"], gateway.get("network_id"), outside, subnets)

    return list(map(router, listed))

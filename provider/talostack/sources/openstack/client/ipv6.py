"""The questions to Neutron that only a dual-stack cluster asks."""

from collections.abc import Iterable
from urllib.parse import quote

from talostack.clients.http import HttpError
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.rules.ipv6_subnets import Uplink
from talostack.sources.openstack.rules.ownership import Data, Kind, is_interface
from talostack.spec.addresses import is_ipv6
from talostack.spec.documents import dig


def subnets(api: Cloud, **query: str) -> list[Data]:
    return api.find(Kind.SUBNET, ip_version=6, **query)


def subnet_pools(api: Cloud) -> list[Data]:
    return api.list_all("network", "/v2.0/subnetpools", "subnetpools", ip_version=6)


def uplink(api: Cloud, network_id: str | None, router_id: str | None) -> Uplink:
    """Describes the other side of an existing router, or else of a new one on the external network."""
    gateways = [dig(api.get(Kind.ROUTER, router_id), "external_gateway_info") or {}] if router_id else []
    if not (network_id := gateways[0].get("network_id") if gateways else network_id):
        return Uplink(has_ipv6=False)
    network, shown = api.get(Kind.NETWORK, network_id) or {}, api.find(Kind.SUBNET, network_id=network_id)
    ranges, scope = [each["cidr"] for each in shown], network.get("ipv6_address_scope")
    if router_id:
        return Uplink(any(is_ipv6(ip["ip_address"]) for ip in gateways[0]["external_fixed_ips"]), ranges, scope)
    by_subnet = {each["id"]: each["cidr"] for each in shown}
    if hidden := set(network.get("subnets") or ()) - by_subnet.keys():
        # Many clouds hide these subnets. The addresses of the project's routers there show the family of some.
        others = (each["external_gateway_info"] or {} for each in api.owned(Kind.ROUTER))
        fixed = (ip for each in others for ip in each.get("external_fixed_ips") or ())
        by_subnet |= {ip["subnet_id"]: ip["ip_address"] for ip in fixed if ip["subnet_id"] in hidden}
    has_ipv6 = any(map(is_ipv6, by_subnet.values()))
    is_known = has_ipv6 or (by_subnet and hidden <= by_subnet.keys())
    return Uplink(has_ipv6 if is_known else None, ranges, scope)


def router_addresses(api: Cloud, router_id: str) -> dict[str, str]:
    """Returns the router's addresses on the networks that it serves, by the id of each one's subnet."""
    ports = filter(is_interface, api.find(Kind.PORT, device_id=router_id))
    return {ip["subnet_id"]: ip["ip_address"] for port in ports for ip in port["fixed_ips"]}


def has_gateway_port(api: Cloud, subnet: Data) -> bool:
    ports = api.find(Kind.PORT, network_id=subnet["network_id"], fixed_ips=f"ip_address={subnet['gateway_ip']}")
    return bool(ports)


def address_groups(api: Cloud, groups: Iterable[Data]) -> dict[str, list[str]]:
    """Returns the ranges of each address group that the rules of these security groups name, by its id."""
    named = {rule.get("remote_address_group_id") for group in groups for rule in group["security_group_rules"]}
    found = {}
    for each in filter(None, named):
        if (answer := api.call("network", "GET", f"/v2.0/address-groups/{quote(each, safe='')}")) is None:
            raise HttpError(f"Neutron does not show the address group {each}", 404)
        found[each] = answer["address_group"]["addresses"]
    return found

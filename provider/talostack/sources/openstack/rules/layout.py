"""Chooses a first cluster that fits what a cloud offers."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv4Network
from typing import Any

from talostack.sources.openstack.rules import quota
from talostack.sources.openstack.rules.offer import PAIRS, Network, Offer, Router, Subnet
from talostack.sources.openstack.rules.servers import Flavor
from talostack.spec.cluster import ClusterSpec, Kubernetes
from talostack.spec.nodes import declared_nodes
from talostack.spec.sources.openstack import BOOT_VOLUME_GB, DEFAULT_CIDR, MIN_DISK_GB

TO_FILL_IN = "CHANGE-ME"
POOL = "general"
VERSIONS = {"talos": {"version": "v1.12.6"}, "kubernetes": {"version": "1.34.3"}}
_MIN_CORES = 2
# What Talos recommends for a control plane, and the least that it takes. Some clouds count a GiB as 1000 MiB.
_RAM_MB = (4000, 2000)
# Counts of control planes and workers, best first. Surviving a node's failure matters more than having workers.
_COUNTS = ((3, 2), (3, 1), (3, 0), (1, 2), (1, 1), (1, 0))
_RANGES = (DEFAULT_CIDR, *(f"{stem}.{n}.0/24" for stem in ("10.0", "172.20", "192.168") for n in range(1, 256)))


@dataclass(frozen=True)
class Layout:
    openstack: dict[str, Any]
    """The section `openstack`, without the allowlists."""
    control_plane: dict[str, Any]
    workers: dict[str, Any]
    """The only worker pool."""
    warnings: tuple[str, ...] = ()


class Unreadable(ValueError):
    pass


def fit(offer: Offer) -> Layout:
    """Returns the best layout that the quota holds. Raises Unreadable if the cloud did not report enough to choose."""
    if offer.flavors is None or offer.networks is None or offer.subnets is None:
        raise Unreadable(
            next(offer.unread[part] for part in ("flavors", "networks", "subnets") if part in offer.unread)
        )
    openstack, warnings = _networking(offer, offer.networks, offer.subnets)
    unread = (part for part in offer.unread if "balancer" not in part)
    warnings += [f"The cloud did not tell its {part} ({offer.unread[part]})." for part in unread]
    if not (flavors := _flavors(offer, offer.flavors)):
        disk = "" if offer.has_volumes else f" and a disk of {MIN_DISK_GB} GiB"
        warnings.append(f"No flavor has {_MIN_CORES} cores, 2 GiB of RAM{disk}. Ask the cloud's operator for one.")
        control_planes, workers = ({"count": count, "flavor": TO_FILL_IN} for count in _COUNTS[0])
        return Layout(openstack, control_planes, workers, tuple(warnings))
    tried = [(layout, _shortages(offer, layout, flavor)) for layout, flavor in _candidates(offer, openstack, flavors)]
    layout, lacking = min(tried, key=lambda each: len(each[1]))
    if (counts := (layout.control_plane["count"], layout.workers["count"])) != _COUNTS[0]:
        warnings.append("The quota cuts the cluster to {} control plane(s) and {} worker(s).".format(*counts))
    return replace(layout, warnings=(*warnings, *(f"There is {each}." for each in lacking)))


def _reference(chosen: Flavor | Network | Router | Subnet, among: Sequence[Flavor | Network | Router | Subnet]) -> str:
    """Returns the resource's name if that identifies it, and otherwise its id."""
    name = chosen.name
    is_plain = name and name.isprintable() and name == name.strip()
    return name if is_plain and [each.name for each in among].count(name) == 1 else chosen.id


def _is_used_up(offer: Offer, what: str) -> bool:
    return what in offer.quota and 0 <= offer.quota[what].limit <= offer.quota[what].used


def _networking(offer: Offer, networks: list[Network], subnets: list[Subnet]) -> tuple[dict[str, Any], list[str]]:
    routers, outside = offer.routers or [], _external_networks(offer, networks, subnets)
    own = [
        each for each in subnets if ":" not in each.cidr and any(n.id == each.network and n.is_own for n in networks)
    ]
    if not outside:
        warning = "The cloud has no external network. Name the nodes' subnet, and run talostack on it."
        return {"network": {"subnet": _reference(own[0], subnets) if len(own) == 1 else TO_FILL_IN}}, [warning]
    external, network = outside[0], dict[str, str]()
    leading_out = [each for each in routers if each.gateway == external.id]
    routed = [each for each in own if any(each.id in router.subnets for router in leading_out)]
    if routed and (_is_used_up(offer, "networks") or _is_used_up(offer, "subnets")):
        network["subnet"] = _reference(routed[0], subnets)
    else:
        taken = [each.cidr for each in subnets if each.network == external.id]
        taken += [address for each in leading_out for address in each.addresses]
        if leading_out and _is_used_up(offer, "routers"):
            network["router"] = _reference(leading_out[0], routers)
            taken += [each.cidr for each in subnets if each.id in leading_out[0].subnets]
        if (cidr := _free_range(taken)) != DEFAULT_CIDR:
            network["cidr"] = cidr
    section: dict[str, Any] = {"externalNetwork": _reference(external, networks)}
    section |= {"network": network} if network else {}
    if offer.neutron_extensions is not None and PAIRS not in offer.neutron_extensions and offer.balancer_providers:
        provider = "amphora" if "amphora" in offer.balancer_providers else offer.balancer_providers[0]
        section["api"] = {"loadBalancer": {"provider": provider}}
    others = ", ".join(_reference(each, networks) for each in outside[1:])
    warning = f"The cloud has more external networks, in case this one is not right: {others}."
    return section, [warning] if others else []


def _external_networks(offer: Offer, networks: list[Network], subnets: list[Subnet]) -> list[Network]:
    """Returns them likeliest first. A shared one is often meant for servers' own ports, and not for floating IPs."""
    in_use = {each.gateway for each in offer.routers or ()}

    def is_ipv6(network: Network) -> bool:
        return {":" in each.cidr for each in subnets if each.network == network.id} == {True}

    found = (each for each in networks if each.is_external and not is_ipv6(each))
    return sorted(found, key=lambda each: (each.id not in in_use, not each.is_default, each.is_shared, each.name))


def _free_range(taken: list[str]) -> str:
    inside = (cidr for key in ("pod_cidrs", "service_cidrs") for cidr in Kubernetes.model_fields[key].default)
    ranges = [IPv4Network(each) for each in (*taken, *inside) if ":" not in each]
    return next((each for each in _RANGES if not any(map(IPv4Network(each).overlaps, ranges))), TO_FILL_IN)


def _flavors(offer: Offer, flavors: list[Flavor]) -> list[Flavor]:
    """Returns the smallest flavor with and without a disk for each RAM size. The quota may hold only one kind."""
    usable = (each for each in flavors if each.cores >= _MIN_CORES and (offer.has_volumes or _has_disk(each)))
    by_size = sorted(usable, key=lambda each: (each.cores, each.ram_mb, not _has_disk(each), each.disk_gb, each.name))
    found = []
    for ram in _RAM_MB:
        enough = [each for each in by_size if each.ram_mb >= ram]
        found += [*enough[:1], *[each for each in enough if _has_disk(each) != _has_disk(enough[0])][:1]]
    return list(dict.fromkeys(found))


def _has_disk(flavor: Flavor) -> bool:
    return flavor.disk_gb >= MIN_DISK_GB


def _candidates(offer: Offer, openstack: dict[str, Any], flavors: list[Flavor]) -> Iterator[tuple[Layout, Flavor]]:
    addresses = [{}, {"nodeFloatingIps": "first"}] if "externalNetwork" in openstack else [{}]
    for counts, flavor, ips, grouping in itertools.product(_COUNTS, flavors, addresses, ({}, {"antiAffinity": "none"})):
        pool: dict[str, Any] = {"flavor": _reference(flavor, offer.flavors or ())}
        zones = offer.zones or []
        if not _has_disk(flavor):
            pool["bootVolume"] = {"sizeGb": BOOT_VOLUME_GB}
            # A cloud that attaches only within a zone has the same zones in both services.
            zones = [each for each in zones if each in (offer.volume_zones or ())] or zones
        pool |= {"zones": zones} if len(offer.zones or ()) > 1 else {}
        yield Layout(openstack | ips, {"count": counts[0]} | pool | grouping, {"count": counts[1]} | pool), flavor


def _shortages(offer: Offer, layout: Layout, flavor: Flavor) -> list[str]:
    # The range does not affect the quota, and may be a placeholder.
    network = {key: value for key, value in layout.openstack.get("network", {}).items() if key != "cidr"}
    pools = {"controlPlane": layout.control_plane, "workers": {POOL: layout.workers}}
    spec = ClusterSpec.model_validate({"openstack": layout.openstack | {"network": network}, **pools, **VERSIONS})
    needs = quota.total_needs(spec, declared_nodes(spec), dict.fromkeys(spec.pools, flavor)) + quota.group_needs(1)
    found = (*quota.shortages(needs, Counter(), offer.quota), *quota.oversized_groups(spec, offer.quota))
    return [each.cause for each in found if not each.warning]

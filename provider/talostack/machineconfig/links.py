"""A server's links to its extra networks."""

from typing import Any

from talostack.spec.pools import Pool

# Talos gives every DHCP default route the metric 1024, and the first to arrive would win.
_ROUTE_METRIC = 2048


def link_names(pool: Pool) -> dict[str, str]:
    """By the extra network's name, in the order in which Nova plugs them in."""
    return {name: f"eth{number}" for number, name in enumerate(sorted(pool.extra_networks), 1)}


def extra_interfaces(pool: Pool) -> list[dict[str, Any]]:
    return [
        {"interface": link, "dhcp": True, "dhcpOptions": {"routeMetric": _ROUTE_METRIC + number}}
        for number, link in enumerate(link_names(pool).values())
    ]

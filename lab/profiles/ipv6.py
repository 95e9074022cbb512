"""What an operator sets up to offer IPv6."""

from typing import Any

NAME = "public-v6"
EXTERNAL_RANGE = "2001:db8:ffff::/64"
POOL_RANGE = "2001:db8:1000::/48"


def offer(neutron: Any) -> None:
    """Adds a subnet to the external network, and a default subnet pool. `neutron` is an administrator's client."""
    public = neutron.find_network("public")
    neutron.create_subnet(name=NAME, network_id=public.id, ip_version=6, cidr=EXTERNAL_RANGE, is_dhcp_enabled=False)
    lengths = dict.fromkeys(("minimum_prefix_length", "default_prefix_length", "maximum_prefix_length"), 64)
    neutron.create_subnet_pool(name=NAME, prefixes=[POOL_RANGE], is_shared=True, is_default=True, **lengths)

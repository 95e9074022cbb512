"""Who may reach a control plane before it has its config. Until then it takes a config from anyone."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network

# A host with such an address reaches the internet under another.
_BEHIND_NAT = tuple(map(IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10")))
# An office's or a proxy's range. Anything wider has strangers in it.
_WIDEST = 24


def runner_ranges(allowlist: Sequence[str], own_address: str | None, nodes_subnet: str) -> list[str]:
    """The part of the allowlist that stands for this machine. Empty if that cannot be told.

    `own_address` is the one that its packets leave with, or None if they go through a proxy.
    """
    entries = [IPv4Network(entry) for entry in allowlist if ":" not in entry]
    own, nodes = IPv4Address(own_address) if own_address else None, IPv4Network(nodes_subnet)
    holding = [entry for entry in entries if own and own in entry]
    if holding and not any(own in private for private in _BEHIND_NAT):
        return [f"{own}/32"]
    is_listed = any(entry.subnet_of(private) for entry in holding for private in _BEHIND_NAT)
    narrow = (entry for entry in entries if entry not in holding and entry.prefixlen >= _WIDEST)
    others = (entry for entry in narrow if entry.num_addresses == 1 or not entry.overlaps(nodes))
    return [*[f"{own}/32"] * is_listed, *map(str, others)]

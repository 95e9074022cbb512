"""What Neutron's port security and security groups let through."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from ipaddress import ip_address
from socket import IPPROTO_TCP

from lab.network.addresses import Network
from lab.network.ruleset import Rule
from lab.network.topology import Direction, Plug, Port, SecurityRule, Topology


def may_send(topology: Topology, port: Port, protocol: int, address: str, number: int) -> bool:
    """Whether the port's egress rules let a packet out to port `number` of `address`."""
    return _allowed(topology, port, "egress", protocol, address, number)


def may_receive(topology: Topology, port: Port, address: str, number: int) -> bool:
    """Whether the port's ingress rules let `address` connect to port `number`."""
    return _allowed(topology, port, "ingress", IPPROTO_TCP, address, number)


def sending(plug: Plug, sources: Iterable[Network]) -> Iterator[Rule]:
    """A port with port security may send only from `sources`."""
    if plug.port.secured:
        chain = _chain("egress", plug.port.groups)
        yield from (Rule("jump", chain, from_link=plug.link, source=source) for source in sources)
    else:
        yield Rule("accept", from_link=plug.link)


def receiving(plug: Plug) -> Rule:
    if plug.port.secured:
        return Rule("jump", _chain("ingress", plug.port.groups), to_link=plug.link)
    return Rule("accept", to_link=plug.link)


def chains(topology: Topology, plugs: Sequence[Plug], ip_version: int) -> dict[str, list[Rule]]:
    """A chain per set of groups and one per remote group, so that the size is linear in the ports."""
    found: dict[str, list[Rule]] = {}
    rules = [rule for rule in topology.rules if rule.prefix.version == ip_version]
    for groups in sorted({plug.port.groups for plug in plugs if plug.port.secured}):
        # Only replies pass unchecked, so removing a rule also cuts the connections that it let in.
        found[_chain("egress", groups)] = [Rule("accept", reply=True)]
        found[_chain("ingress", groups)] = [Rule("accept", reply=True)]
        for rule in (rule for rule in rules if rule.group in groups):
            peers = f"{rule.direction}-peers-{rule.remote_group or rule.prefix}"
            found[peers] = [_accept_peer(rule.direction, peer) for peer in topology.peers(rule)]
            found[_chain(rule.direction, groups)].append(Rule("jump", peers, protocol=rule.protocol, ports=rule.ports))
    return found


def _allowed(topology: Topology, port: Port, direction: Direction, protocol: int, address: str, number: int) -> bool:
    def allows(rule: SecurityRule) -> bool:
        return (
            rule.protocol in (None, protocol)
            and (rule.ports is None or rule.ports[0] <= number <= rule.ports[1])
            and any(ip_address(address) in peer for peer in topology.peers(rule))
        )

    rules = (rule for rule in topology.rules if rule.direction == direction and rule.group in port.groups)
    return not port.secured or any(map(allows, rules))


def _accept_peer(direction: Direction, peer: Network) -> Rule:
    return Rule("accept", source=peer) if direction == "ingress" else Rule("accept", destination=peer)


def _chain(direction: Direction, groups: Sequence[str]) -> str:
    # Hashed, because the kernel limits a chain's name.
    return f"{direction}-{sha256(' '.join(groups).encode()).hexdigest()[:16]}"

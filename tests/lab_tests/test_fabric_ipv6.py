"""The kernel's verdict on real IPv6 connections, with Neutron's state written by hand."""

import select
import socket
from dataclasses import replace
from ipaddress import IPv4Network, IPv6Network

import pytest
import yaml

from lab.network.addresses import IPV6_ANYWHERE, IPV6_CALLERS
from lab.network.fabric import Fabric, Unplaceable
from lab.network.links import kernel_has_ipv6
from lab.network.topology import FixedIpv6, Ipv6Subnet, Port, SecurityRule, Subnet, Topology
from lab.talos.config import MachineConfig
from lab.talos.rules.firewall import ingress_rules
from support.fabric import in_a_network_of_its_own, knock, last_visitor, listener, serve

pytestmark = pytest.mark.skipif(not kernel_has_ipv6(), reason="the kernel has no IPv6")

TCP = socket.IPPROTO_TCP
SUBNET = Subnet("four", "network", IPv4Network("10.0.0.0/24"), routed=True)
SIX = Ipv6Subnet("six", "network", IPv6Network("2001:db8:1::/64"), "slaac", dhcp=True, routed=True)
FIRST, SECOND, THIRD, SHARED = (f"2001:db8:1::{number}" for number in (1, 2, 3, 100))
EGRESS = (SecurityRule("nodes", "egress"), SecurityRule("nodes", "egress", prefix=IPV6_ANYWHERE))
OFFICE = SecurityRule("nodes", "ingress", TCP, (80, 81), IPv6Network("2001:db8:ca11::/64"))
PEERS = SecurityRule("nodes", "ingress", TCP, (80, 80), IPV6_ANYWHERE, remote_group="nodes")
ALL_IPV4, ALL_IPV6 = SecurityRule("nodes", "ingress"), SecurityRule("nodes", "ingress", prefix=IPV6_ANYWHERE)


def port(number: int, *subnets: Ipv6Subnet, **settings) -> Port:
    ipv6 = tuple(FixedIpv6(subnet, str(subnet.cidr[number])) for subnet in subnets)
    usual = {"groups": ("nodes",), "floating_ip": f"203.0.113.{number}", "ipv6": ipv6}
    return Port(str(number), SUBNET, f"10.0.0.{number}", f"server-{number}", **usual | settings)


ONE, TWO = port(1, SIX), port(2, SIX)


def topology(*ports: Port, rules=(*EGRESS, OFFICE, PEERS)) -> Topology:
    subnets = tuple(dict.fromkeys(each.subnet for port in ports for each in port.ipv6))
    return Topology({"network": "name"}, (SUBNET,), {port.id: port for port in ports}, rules, ipv6_subnets=subnets)


@in_a_network_of_its_own
def test_a_caller_reaches_a_servers_own_address_as_the_prefixes_allow(fabric: Fabric) -> None:
    fabric.update(topology(ONE))
    one, caller = serve(fabric, ONE), fabric.caller("default")
    assert [knock(caller, FIRST, number) for number in (79, 80, 81, 82)] == ["silent", "open", "refused", "silent"]
    assert last_visitor(one.namespace) == IPV6_CALLERS["default"]
    assert knock(fabric.caller("outsider"), FIRST) == knock(caller, SECOND) == "silent"
    assert knock(fabric.caller("proxied"), FIRST) == "unroutable"
    listener(caller)
    assert (knock(one.namespace, IPV6_CALLERS["default"]), last_visitor(caller)) == ("open", FIRST)


@in_a_network_of_its_own
def test_a_rule_of_one_family_never_opens_the_other(fabric: Fabric) -> None:
    fabric.update(topology(ONE, TWO))
    one, caller = serve(fabric, ONE).namespace, fabric.caller("default")
    serve(fabric, TWO)
    for rules, source, verdicts in (
        ((*EGRESS, ALL_IPV4), caller, ["open", "silent"]),
        ((*EGRESS, ALL_IPV6), caller, ["silent", "open"]),
        ((*EGRESS, replace(ALL_IPV4, remote_group="nodes")), one, ["open", "silent"]),
        ((*EGRESS, PEERS), one, ["silent", "open"]),
        ((EGRESS[0], ALL_IPV4, ALL_IPV6), one, ["open", "silent"]),
        ((EGRESS[1], ALL_IPV4, ALL_IPV6), one, ["silent", "open"]),
    ):
        fabric.update(topology(ONE, TWO, rules=rules))
        ipv4 = TWO.address if source is one else TWO.floating_ip
        assert [knock(source, ipv4), knock(source, SECOND)] == verdicts, rules


@in_a_network_of_its_own
def test_a_remote_group_admits_only_its_members(fabric: Fabric) -> None:
    stranger = port(3, SIX, groups=(), secured=False)
    fabric.update(topology(ONE, TWO, stranger))
    one, _, other = (serve(fabric, each).namespace for each in (ONE, TWO, stranger))
    assert knock(one, SECOND) == knock(one, THIRD) == knock(fabric.caller("outsider"), THIRD) == "open"
    assert knock(one, SECOND, 81) == knock(other, SECOND) == knock(fabric.caller("network:name"), SECOND) == "silent"
    listed = topology(ONE, TWO, stranger, rules=(replace(PEERS, remote_group="list"),))
    fabric.update(replace(listed, address_groups={"list": (SUBNET.cidr, IPv6Network(THIRD))}))
    assert (knock(other, SECOND), knock(fabric.caller("network:name"), SECOND)) == ("open", "silent")
    fabric.update(topology(ONE, TWO, stranger, rules=(replace(OFFICE, prefix=SIX.cidr),)))
    assert knock(fabric.caller("network:name"), SECOND) == "open"


@in_a_network_of_its_own
def test_a_further_address_needs_an_address_pair_in_both_directions(fabric: Fabric) -> None:
    def arrives_from(source: str) -> bool:
        """Sends a datagram, since a connection would also fail for want of a way back."""
        with two.namespace.entered():
            server = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        with server, one.namespace.entered(), socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as client:
            server.bind((SECOND, 80))
            client.bind((source, 0))
            client.sendto(b"hello", (SECOND, 80))
            return bool(select.select([server], [], [], 0.3)[0])

    fabric.update(topology(ONE, TWO, rules=(*EGRESS, ALL_IPV6)))
    one, two, caller = serve(fabric, ONE), serve(fabric, TWO), fabric.caller("default")
    one.claim(SHARED)
    assert knock(two.namespace, SHARED) == knock(caller, SHARED) == "silent"
    assert (arrives_from(FIRST), arrives_from(SHARED)) == (True, False)

    paired = [replace(each, ipv6_pairs=(IPv6Network(SHARED),)) for each in (ONE, TWO)]
    fabric.update(topology(*paired, rules=(*EGRESS, OFFICE, replace(PEERS, protocol=None, ports=None))))
    assert knock(two.namespace, SHARED) == knock(caller, SHARED) == "open"
    assert arrives_from(SHARED)
    two.claim(SHARED)
    assert (knock(caller, SHARED), last_visitor(two.namespace)) == ("open", IPV6_CALLERS["default"])
    one.release(SHARED), two.release(SHARED)
    assert knock(caller, SHARED) == "silent"


@in_a_network_of_its_own
def test_a_subnet_without_a_routed_gateway_reaches_only_itself(fabric: Fabric) -> None:
    ports = [port(number, replace(SIX, routed=False)) for number in (1, 2)]
    fabric.update(topology(*ports, rules=(*EGRESS, ALL_IPV4, ALL_IPV6)))
    (one, _), caller = (serve(fabric, each).namespace for each in ports), fabric.caller("default")
    listener(caller)
    assert knock(one, SECOND) == knock(caller, ONE.floating_ip) == "open"
    assert knock(caller, FIRST) == knock(one, IPV6_CALLERS["default"]) == "silent"


@in_a_network_of_its_own
def test_a_machine_that_is_off_cut_off_or_gone_is_unreachable(fabric: Fabric) -> None:
    fabric.update(topology(ONE, TWO))
    one, two, caller = serve(fabric, ONE), serve(fabric, TWO), fabric.caller("default")
    for cut, mend in (
        (lambda: one.set_link(False), lambda: one.set_link(True)),
        (lambda: one.set_fault("partition"), lambda: one.set_fault("clear")),
        (lambda: fabric.update(topology(port(1), TWO)), lambda: fabric.update(topology(ONE, TWO))),
    ):
        cut()
        assert knock(caller, FIRST) == knock(one.namespace, SECOND) == "silent"
        mend()
        assert knock(caller, FIRST) == knock(one.namespace, SECOND) == "open"
    fabric.unplug(one)
    assert knock(caller, FIRST) == knock(two.namespace, FIRST) == "silent"


@in_a_network_of_its_own
def test_the_address_mode_decides_the_address_and_its_routes(fabric: Fabric) -> None:
    caller = fabric.caller("default")
    for subnet, prefix, verdict in (
        (replace(SIX, address_mode="dhcpv6-stateful"), f"{FIRST}/64", "refused"),
        (replace(SIX, address_mode="dhcpv6-stateless"), f"{FIRST}/64", "refused"),
        (replace(SIX, address_mode=None, dhcp=False), f"{FIRST}/64", "refused"),
        (replace(SIX, address_mode=None), f"{FIRST}/128", "unroutable"),
        (replace(SIX, has_gateway=False), f"{FIRST}/64", "unroutable"),
    ):
        fabric.update(topology(port(1, subnet)))
        host = fabric.plug(port(1, subnet))
        assert (host.ipv6_prefixes, knock(host.namespace, IPV6_CALLERS["default"])) == ((prefix,), verdict), subnet
        assert knock(caller, FIRST) == verdict.replace("unroutable", "silent")
        fabric.unplug(host)


@in_a_network_of_its_own
def test_a_running_machine_gains_only_the_addresses_that_a_router_advertises(fabric: Fabric) -> None:
    fabric.update(topology(port(1)))
    one, caller = serve(fabric, port(1)), fabric.caller("default")
    assert knock(caller, FIRST) == "unroutable"
    other = replace(SIX, id="other", cidr=IPv6Network("2001:db8:3::/64"), advertised=True)
    fabric.update(topology(port(1, SIX, other)))
    assert one.ipv6_prefixes == ("2001:db8:3::1/64",)
    assert (knock(caller, FIRST), knock(caller, "2001:db8:3::1")) == ("silent", "open")


def firewall(default: str, *subnets: str):
    rule = {"portSelector": {"ports": [80], "protocol": "tcp"}, "ingress": [{"subnet": each} for each in subnets]}
    documents = [{"kind": "NetworkDefaultActionConfig", "ingress": default}, {"kind": "NetworkRuleConfig", **rule}]
    return ingress_rules(MachineConfig.parse(yaml.safe_dump_all(documents)))


@in_a_network_of_its_own
def test_talos_firewall_covers_both_families_even_for_a_later_address(fabric: Fabric) -> None:
    def verdicts() -> list[str]:
        return [knock(caller, ONE.floating_ip), knock(caller, FIRST), knock(fabric.caller("outsider"), FIRST)]

    fabric.update(topology(port(1)))
    one, caller = serve(fabric, port(1)), fabric.caller("default")
    one.filter(firewall("block", "0.0.0.0/0"))
    fabric.update(topology(port(1, replace(SIX, advertised=True)), rules=(ALL_IPV4, ALL_IPV6)))
    assert verdicts() == ["open", "silent", "silent"]
    for default in ("accept", "block"):
        one.filter(firewall(default, "198.51.100.0/24"))
        assert verdicts() == ["open", "silent", "silent"], default
        one.filter(firewall(default, str(OFFICE.prefix)))
        assert verdicts() == ["silent", "open", "silent"], default
    one.filter(())
    assert verdicts() == ["open"] * 3


@in_a_network_of_its_own
def test_bare_metal_is_open_to_callers_and_routed_to_servers_as_their_groups_allow(fabric: Fabric) -> None:
    metal = fabric.rack("192.0.2.11", "2001:db8:2::11").namespace
    listener(metal)
    assert knock(fabric.caller("outsider"), "2001:db8:2::11") == "open"
    fabric.update(topology(ONE))
    one = serve(fabric, ONE).namespace
    assert (knock(one, "2001:db8:2::11"), last_visitor(metal), knock(metal, FIRST)) == ("open", FIRST, "silent")
    fabric.update(topology(ONE, rules=(replace(OFFICE, prefix=IPv6Network("2001:db8:2::/64")),)))
    assert knock(metal, FIRST) == "open"
    for address in ("2001:db8:2::11", FIRST, "192.0.2.12"):
        with pytest.raises(Unplaceable):
            fabric.rack("192.0.2.12", address)


@in_a_network_of_its_own
def test_a_further_link_serves_its_own_subnet(fabric: Fabric) -> None:
    storage = Subnet("storage", "storage", IPv4Network("10.1.0.0/24"))
    six = Ipv6Subnet("storage-six", "storage", IPv6Network("fd00:1::/64"))
    side, filer = (
        Port(f"side{n}", storage, f"10.1.0.{n}", f"server-{n}", secured=False, ipv6=(FixedIpv6(six, f"fd00:1::{n}"),))
        for n in (1, 3)
    )
    fabric.update(topology(ONE, side, filer))
    one, peer = serve(fabric, ONE), serve(fabric, filer).namespace
    fabric.plug(side, beside=one)
    assert (knock(one.namespace, "fd00:1::3"), last_visitor(peer)) == ("open", "fd00:1::1")
    assert knock(fabric.caller("default"), FIRST) == "open"

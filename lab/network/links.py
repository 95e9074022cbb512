"""Links, addresses and routes, set over netlink, so that the lab needs no `ip` command."""

import functools
import socket
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path

from pyroute2 import IPRoute

from lab.network.addresses import Network
from lab.network.namespace import Namespace

Routes = Mapping[Network, str | None]
"""The link for each destination. None swallows the packets without an answer."""

# With one hardware address everywhere, links need no ARP, whose failures would turn silence into an error.
_HARDWARE_ADDRESS = "02:00:00:00:00:01"
_UP_WITHOUT_ARP = {"flags": 0x81, "change": 0x81}
_NO_DUPLICATE_CHECK = 0x2


@functools.cache
def kernel_has_ipv6() -> bool:
    try:
        socket.socket(socket.AF_INET6).close()
    except OSError:
        return False
    return True


def connect(near: Namespace, near_link: str, far: Namespace, far_link: str) -> None:
    def create(netlink: IPRoute) -> None:
        peer = {"ifname": far_link, "net_ns_fd": far.descriptor, "address": _HARDWARE_ADDRESS}
        netlink.link("add", kind="veth", ifname=near_link, address=_HARDWARE_ADDRESS, peer=peer)
        netlink.link("set", index=_index(near_link), **_UP_WITHOUT_ARP)

    _inside(near, create)
    _inside(far, lambda netlink: netlink.link("set", index=_index(far_link), **_UP_WITHOUT_ARP))


def disconnect(namespace: Namespace, link: str) -> None:
    _inside(namespace, lambda netlink: netlink.link("del", index=_index(link)))


def make_endpoint(namespace: Namespace, link: str, address: str) -> None:
    """Gives the namespace an address and sends everything through `link`."""

    def configure(netlink: IPRoute) -> None:
        netlink.link("set", index=_index("lo"), state="up")
        netlink.addr("add", index=_index(link), address=address, prefixlen=32)
        netlink.route("add", dst="0.0.0.0/0", oif=_index(link), scope="link", prefsrc=address)
        # The lab has no name server. Tools that look for updates must fail at once, not wait for one.
        netlink.rule("add", priority=1, action="unreachable", ip_proto=socket.IPPROTO_UDP, dport_range="53:53")

    _inside(namespace, configure)


def add_side_link(namespace: Namespace, link: str, address: str, network: IPv4Network | None) -> None:
    """Gives an endpoint a further address, and sends what is for `network` through `link`."""

    def configure(netlink: IPRoute) -> None:
        netlink.addr("add", index=_index(link), address=address, prefixlen=32)
        if network is not None:
            netlink.route("replace", dst=str(network), oif=_index(link), scope="link", prefsrc=address)

    _inside(namespace, configure)


def add_ipv6(namespace: Namespace, link: str, address: str, routes: Iterable[IPv6Network]) -> None:
    """Gives an endpoint an IPv6 address, and sends what is for `routes` from it through `link`."""

    def configure(netlink: IPRoute) -> None:
        netlink.addr("add", **_address(link, address))
        for network in routes:
            netlink.route("replace", **_route(network, link), prefsrc=address)

    _inside(namespace, configure)


def make_router(namespace: Namespace) -> None:
    # A new namespace may inherit a reverse path filter, which refuses links without addresses.
    settings = {"ip_forward": "1", "conf/all/rp_filter": "0", "conf/default/rp_filter": "0"}
    # A load balancer sends packets back out of the link that they came by.
    settings |= {"conf/all/send_redirects": "0", "conf/default/send_redirects": "0"}
    with namespace.entered():
        for name, value in settings.items():
            Path("/proc/sys/net/ipv4", name).write_text(value)


def forward_ipv6(namespace: Namespace) -> None:
    with namespace.entered():
        Path("/proc/sys/net/ipv6/conf/all/forwarding").write_text("1")


def add_address(namespace: Namespace, link: str, address: str) -> None:
    _inside(namespace, lambda netlink: netlink.addr("add", **_address(link, address)))


def remove_address(namespace: Namespace, link: str, address: str) -> None:
    _inside(namespace, lambda netlink: netlink.addr("del", **_address(link, address)))


def change_routes(namespace: Namespace, old: Routes, new: Routes) -> None:
    def change(netlink: IPRoute) -> None:
        for destination, link in new.items() - old.items():
            netlink.route("replace", **_route(destination, link))
        for destination in old.keys() - new.keys():
            netlink.route("del", **_route(destination, old[destination]))

    if old != new:
        _inside(namespace, change)


def _address(link: str, address: str) -> dict[str, object]:
    # Else a new IPv6 address is unusable until the kernel has got round to checking that it is unique.
    kind = {"prefixlen": 128, "flags": _NO_DUPLICATE_CHECK} if ":" in address else {"prefixlen": 32}
    return {"index": _index(link), "address": address, **kind}


def _route(destination: Network, link: str | None) -> dict[str, object]:
    way: dict[str, object] = {"type": "blackhole"} if link is None else {"oif": _index(link), "scope": "link"}
    return {"dst": str(destination), "family": socket.AF_INET if destination.version == 4 else socket.AF_INET6, **way}


def _index(link: str) -> int:
    return socket.if_nametoindex(link)


def _inside(namespace: Namespace, action: Callable[[IPRoute], object]) -> None:
    def run() -> None:
        with namespace.entered(), IPRoute(groups=0) as netlink:
            action(netlink)

    # pyroute2 runs an event loop of its own, which it cannot do on a thread that already has one.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(run).result()

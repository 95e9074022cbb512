"""Sets up the supervisor's network namespace, which stands for the internet."""

from pyroute2 import IPRoute

from lab import addresses

LOOPBACK_INDEX = 1


def bring_up() -> None:
    with IPRoute() as netlink:
        netlink.link("set", index=LOOPBACK_INDEX, state="up")
        for address in (addresses.CLOUD, addresses.FACTORY, addresses.PROXY, addresses.PROXY_SOURCE):
            netlink.addr("add", index=LOOPBACK_INDEX, address=address, prefixlen=32)

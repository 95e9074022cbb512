"""The lab's network without a cloud or nodes: namespaces, and Neutron's state written by hand."""

import functools
import os
import runpy
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from lab import internet
from lab.isolation import isolated
from lab.network import knock as knocking
from lab.network.fabric import Fabric
from lab.network.host import NamespaceHost
from lab.network.links import kernel_has_ipv6
from lab.network.namespace import Namespace
from lab.network.topology import Port
from lab.paths import IMPORT_PATH


def in_a_network_of_its_own(scenario: Callable[[Fabric], None]) -> Callable[[], None]:
    def test() -> None:
        argv = isolated([sys.executable, "-m", __name__, scenario.__code__.co_filename, scenario.__name__])
        subprocess.run(argv, env={**os.environ, "PYTHONPATH": IMPORT_PATH}, check=True, timeout=120)

    test.scenario = scenario
    return test


@functools.cache
def listener(namespace: Namespace, port: int = 80) -> socket.socket:
    both = {"family": socket.AF_INET6, "dualstack_ipv6": True} if kernel_has_ipv6() else {}
    with namespace.entered():
        return socket.create_server(("", port), **both)


def serve(fabric: Fabric, port: Port) -> NamespaceHost:
    host = fabric.plug(port)
    listener(host.namespace)
    return host


def dial(namespace: Namespace, address: str, port: int = 80) -> socket.socket:
    with namespace.entered():
        return socket.create_connection((address, port), timeout=0.3)


def knock(namespace: Namespace, address: str, port: int = 80) -> str:
    with namespace.entered():
        return knocking.knock(address, port, seconds=0.3)


def last_visitor(namespace: Namespace) -> str:
    """The address that the newest connection came from, or nothing."""
    server, visitor = listener(namespace), ""
    server.setblocking(False)
    while True:
        try:
            visitor = server.accept()[1][0]
        except BlockingIOError:
            return visitor.removeprefix("::ffff:")


if __name__ == "__main__":
    internet.bring_up()
    with tempfile.TemporaryDirectory() as folder:
        runpy.run_path(sys.argv[1])[sys.argv[2]].scenario(Fabric(Path(folder)))

"""Finds the source address of this machine's packets."""

import os
import socket
from ipaddress import IPv4Network

from talostack.clients import http
from talostack.spec.addresses import https_url

# This range is reserved for documentation, so it takes the default route.
_ANYWHERE = "203.0.113.0/24"


def toward(subnet: str | None, port: int) -> str | None:
    """Returns the source address toward the subnet or the internet, or None behind a proxy or with no route."""
    host = str(next(iter(IPv4Network(subnet or _ANYWHERE).hosts())))
    if http.proxy_for(https_url(host, port), os.environ):
        return None
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        # Connecting a UDP socket only picks its route. Nothing is sent.
        return None if probe.connect_ex((host, port)) else str(probe.getsockname()[0])

"""The addresses outside the tenant networks."""

from ipaddress import IPv4Network, IPv6Network

Network = IPv4Network | IPv6Network

ANYWHERE = IPv4Network("0.0.0.0/0")
IPV6_ANYWHERE = IPv6Network("::/0")
FLOATING = IPv4Network("203.0.113.0/24")

SERVICES = IPv4Network("198.18.0.0/24")
"""The lab's main namespace: the cloud's APIs, the Image Factory and the proxy."""
CLOUD_RESOLVER = "198.18.0.53"

CALLERS = {"default": "198.51.100.10", "outsider": "192.88.99.10", "proxied": "192.88.99.20", "tailnet": "192.88.99.30"}
IPV6_CALLERS = {"default": "2001:db8:ca11::10", "outsider": "2001:db8:bad::10"}

IPV6_RACK = IPv6Network("2001:db8:2::/64")

SHARED_EXITS = IPv4Network("100.64.0.0/16")
"""Each tenant network gets one of these, as the source of what leaves it without a floating IP."""

TAILNET = IPv4Network("100.100.0.0/16")
TAILNET_DOMAIN = "lab-tailnet.example"

SERVICE_BALANCERS = IPv4Network("198.19.0.0/24")
"""For the Kubernetes Services of type LoadBalancer."""

SOME_PUBLIC_HOST = "192.88.99.1"
"""Stands for any server that is known by name only."""

"""What the cloud consists of, and where its services answer."""

import socket
from dataclasses import dataclass

from lab import addresses

PASSWORD = "lab"
REGION = "RegionOne"
ZONES = {zone: [f"{zone}-host{number}" for number in (1, 2, 3)] for zone in ("az1", "az2")}
ARM_HOST = "az1-arm"
ZONES["az1"].append(ARM_HOST)
LOOPBACK = "127.0.0.1"
SERVER_CERTIFICATE = "server.pem"
BALANCER_ROLE = "load-balancer_member"
GUESTS = {"colleague": ["member"], "balancer": ["member", BALANCER_ROLE]}
"""Further users of the project `demo`, and their roles."""


@dataclass(frozen=True)
class Service:
    port: int
    catalog_type: str
    path: str = ""

    @property
    def internal_url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}{self.path}"

    @property
    def public_url(self) -> str:
        return f"https://{addresses.CLOUD}:{self.port}{self.path}"

    def is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0


KEYSTONE = Service(5000, "identity", "/v3")
SERVICES = {
    "keystone": KEYSTONE,
    "placement": Service(8778, "placement"),
    "nova": Service(8774, "compute", "/v2.1"),
    "neutron": Service(9696, "network"),
    "glance": Service(9292, "image"),
    "cinder": Service(8776, "block-storage", "/v3"),
    "octavia": Service(9876, "load-balancer"),
}


def login(user: str, auth_url: str = KEYSTONE.internal_url) -> dict[str, str]:
    """Every user but the guests has a project of the same name."""
    return {
        "auth_url": auth_url,
        "username": user,
        "password": PASSWORD,
        "project_name": "demo" if user in GUESTS else user,
        "user_domain_id": "default",
        "project_domain_id": "default",
    }

"""What a cloud offers a project, as `init` and `doctor` read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from talostack.sources.openstack.rules.quota import Allowance, Flavor

TAGS, GROUPS, ROUTERS = "standard-attr-tag", "security-group", "router"
PAIRS, PORT_SECURITY = "allowed-address-pairs", "port-security"
EXTENSIONS = (TAGS, GROUPS, ROUTERS, PAIRS, PORT_SECURITY)


@dataclass(frozen=True)
class Network:
    id: str
    name: str
    is_external: bool = False
    is_own: bool = False
    is_shared: bool = False
    is_default: bool = False
    has_port_security: bool = True


@dataclass(frozen=True)
class Subnet:
    id: str
    name: str
    network: str
    cidr: str


@dataclass(frozen=True)
class Router:
    id: str
    name: str
    gateway: str | None = None
    """The id of its external network."""
    addresses: tuple[str, ...] = ()
    """Its own on that network, whose subnets many clouds hide."""
    subnets: tuple[str, ...] = ()
    """The ids of those that it serves."""


@dataclass(frozen=True)
class Offer:
    """None is what could not be read. It holds nothing secret."""

    services: list[str] = field(default_factory=list)
    nova_version: str | None = None
    """The newest microversion. Empty for an endpoint that has none."""
    neutron_extensions: list[str] | None = None
    """Of EXTENSIONS."""
    flavors: list[Flavor] | None = None
    zones: list[str] | None = None
    networks: list[Network] | None = None
    subnets: list[Subnet] | None = None
    routers: list[Router] | None = None
    volume_zones: list[str] | None = None
    volume_types: list[str] | None = None
    balancer_providers: list[str] | None = None
    quota: Mapping[str, Allowance] = field(default_factory=dict)
    unread: Mapping[str, str] = field(default_factory=dict)
    """Why, by what it is."""

    @property
    def has_volumes(self) -> bool:
        return not {"block-storage", "volumev3", "volume"}.isdisjoint(self.services)

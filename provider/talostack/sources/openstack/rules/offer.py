"""What a cloud offers a project, as `init` and `doctor` read it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from talostack.sources.openstack.rules.quota import Quota
from talostack.sources.openstack.rules.servers import Flavor

OCTAVIA = "load-balancer"
_CATALOG_TYPES = {"volume": ("block-storage", "volumev3")}
TAGS, GROUPS, ROUTERS = "standard-attr-tag", "security-group", "router"
PAIRS, PORT_SECURITY = "allowed-address-pairs", "port-security"
EXTENSIONS = (TAGS, GROUPS, ROUTERS, PAIRS, PORT_SECURITY)


def catalog_type(service: str, catalog: Container[str]) -> str | None:
    """Returns the type under which the catalog lists the service, or None if the cloud lacks it."""
    return next((name for name in _CATALOG_TYPES.get(service, (service,)) if name in catalog), None)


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
    """Its own addresses on that network, whose subnets many clouds hide."""
    subnets: tuple[str, ...] = ()
    """The ids of the subnets that it serves."""


@dataclass(frozen=True)
class Offer:
    """A field is None if it could not be read. No field holds a secret."""

    services: list[str] = field(default_factory=list)
    nova_version: str | None = None
    """The newest microversion. Empty for an endpoint that has none."""
    neutron_extensions: list[str] | None = None
    """Those of EXTENSIONS that Neutron has."""
    flavors: list[Flavor] | None = None
    zones: list[str] | None = None
    networks: list[Network] | None = None
    subnets: list[Subnet] | None = None
    routers: list[Router] | None = None
    volume_zones: list[str] | None = None
    volume_types: list[str] | None = None
    balancer_providers: list[str] | None = None
    quota: Mapping[str, Quota] = field(default_factory=dict)
    unread: Mapping[str, str] = field(default_factory=dict)
    """The error for each part that could not be read."""

    @property
    def has_volumes(self) -> bool:
        return catalog_type("volume", self.services) is not None

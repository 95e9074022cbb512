"""Checks that Nova, Neutron, the networks and the image have what a declaration requires."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from ipaddress import IPv4Network

from talostack.sources.openstack.rules import balancers
from talostack.sources.openstack.rules.offer import GROUPS, PAIRS, ROUTERS, TAGS
from talostack.spec.cluster import POD_CIDRS, SERVICE_CIDRS, ClusterSpec, pool_path
from talostack.spec.problems import Path, Problem, format_path
from talostack.spec.sources.openstack import DEFAULT_CIDR, EXTERNAL, NETWORK, OPENSTACK

_CLOUD: Path = ("openstack",)
# The microversions that the provider needs to tag a new server, and to give a type to a volume that Nova creates.
_SERVER_TAGS, _VOLUME_TYPE = (2, 52), (2, 67)
# Without hw_architecture, a cloud with hosts of both kinds may start a server on either.
ARCHITECTURES = {
    "amd64": {"hw_architecture": "x86_64"},
    "arm64": {"hw_architecture": "aarch64", "hw_firmware_type": "uefi", "hw_machine_type": "virt"},
}

EXPOSE_KEYS: Path = ("controlPlane", "exposeKeysInUserData")


def of_nova(spec: ClusterSpec, newest: str) -> Iterator[Problem]:
    if not newest:
        cause = "Nova's endpoint has no microversions, so servers would not get the tags by which they are told apart"
        fix = "Ask the operator to list /v2.1, or give that URL in the provider's endpointOverrides as compute"
        yield Problem(_CLOUD, cause, fix)
        return
    version = tuple(map(int, newest.split(".")))
    if version < _SERVER_TAGS:
        cause = f"Nova's API is {newest}, and tags on new servers need 2.52"
        yield Problem(_CLOUD, cause, "Use a region with OpenStack Pike or later")
    for name, pool in spec.pools_of(OPENSTACK).items():
        for key, disk in {"bootVolume": pool.boot_volume, "ephemeralDisk": pool.ephemeral_disk}.items():
            if disk and disk.type and version < _VOLUME_TYPE:
                cause = f"Nova's API is {newest}, and a type for this volume needs 2.67"
                yield Problem((*pool_path(name), key, "type"), cause, "Leave it out")


def of_neutron(spec: ClusterSpec, extensions: Collection[str]) -> Iterator[Problem]:
    for alias in (each for each in (TAGS, GROUPS) if each not in extensions):
        yield Problem(
            _CLOUD, f"Neutron lacks the extension {alias}", "Ask the operator for it, as every cluster needs it"
        )
    if ROUTERS not in extensions and (spec.cloud.external_network or not spec.cloud.network.exists):
        fix = "Name an existing network, leave openstack.externalNetwork out, and run Pulumi on that network"
        yield Problem(NETWORK, "Neutron has no routers or floating IPs", fix, (EXTERNAL,))
    if PAIRS not in extensions:
        for path, fix in _pairs(spec).items():
            yield Problem(path, f"Neutron lacks the extension {PAIRS}", fix)


def _pairs(spec: ClusterSpec) -> dict[Path, str]:
    """Returns the inputs that put address pairs on the main ports, each with a way to do without."""
    held: list[Path] = [(*_CLOUD, name) for name, each in spec.shared_addresses.items() if not each.load_balancer]
    pools = (name for name, pool in spec.pools_of(OPENSTACK).items() if pool.address_pairs)
    found = {path: f"Set {format_path((*path, 'loadBalancer'))}" for path in held}
    return found | {(*pool_path(name), "addressPairs"): "Leave it out" for name in pools}


def of_foreign_network(spec: ClusterSpec) -> Iterator[Problem]:
    """Warns of what Neutron by default allows only a network's owner. An operator may have relaxed that."""
    cause = "the network is another project's, and by default Neutron lets only its owner"
    for path, fix in _pairs(spec).items():
        yield Problem(path, f"{cause} give ports a second address", f"{fix}, if it refuses", warning=True)
    for name in (name for name, each in spec.shared_addresses.items() if each.fixed_ip):
        yield Problem(
            (*_CLOUD, name, "fixedIp"), f"{cause} pick an address", "Leave it out, if it refuses", warning=True
        )


def of_unsecured_network(spec: ClusterSpec, *, may_secure: bool) -> Iterator[Problem]:
    """Checks a network without port security. Its owner can still turn that on for each port."""
    if not may_secure:
        cause = "the network has no port security, which security groups need, and is another project's"
        yield Problem(NETWORK, cause, "Ask its owner to turn that on, or leave this out for a network of your own")
    for purpose in (purpose for purpose, each in balancers.balanced(spec).items() if not each.keeps_source):
        cause = "the network has no port security, so Octavia may fail to put a security group on its own port"
        fix = "Turn port security on for the network"
        yield Problem((*_CLOUD, purpose, "loadBalancer"), cause, fix, warning=True)


def why_keys_need_consent(spec: ClusterSpec) -> str | None:
    """Returns why a new control plane cannot get its config over the Talos API, if it cannot."""
    if spec.control_plane.user_data:
        return "controlPlane.userData is true"
    if spec.tailnet and spec.exposed_nodes == "none":
        return "a server joins the tailnet only once it has its config, and has no floating IP"
    return None


def check_extra_subnet(spec: ClusterSpec, path: Path, cidr: str, nodes_cidr: str | None) -> Iterator[Problem]:
    ranges: dict[tuple[str, Path], list[str]] = {
        ("the nodes' subnet", ("openstack", "network", "cidr")): [nodes_cidr] if nodes_cidr else [],
        ("the pods' range", POD_CIDRS): spec.kubernetes.pod_cidrs,
        ("the Services' range", SERVICE_CIDRS): spec.kubernetes.service_cidrs,
    }
    for (what, other), cidrs in ranges.items():
        for clash in (each for each in cidrs if ":" not in each and IPv4Network(cidr).overlaps(IPv4Network(each))):
            yield Problem(path, f"its subnet {cidr} overlaps {what} {clash}", "Pick another network", (other,))


def check_external_range(spec: ClusterSpec, external_cidrs: Iterable[str]) -> Iterator[Problem]:
    """Refuses a range that overlaps the external network, because Neutron refuses such a router."""
    own = IPv4Network(spec.cloud.network.cidr or DEFAULT_CIDR)
    for clash in (each for each in external_cidrs if ":" not in each and own.overlaps(IPv4Network(each))):
        cause = f"{own} overlaps {clash}, which is on the router's other side"
        yield Problem(("openstack", "network", "cidr"), cause, "Pick another range, such as 10.10.0.0/24")


def check_disk_bus(spec: ClusterSpec, image_properties: Mapping[str, object]) -> Iterator[Problem]:
    bus = str(image_properties.get("hw_disk_bus") or "virtio").lower()
    for name, pool in spec.pools_of(OPENSTACK).items():
        if bus != "virtio" and pool.ephemeral_disk and pool.ephemeral_disk.source == "flavor":
            cause = f"the image's hw_disk_bus is {bus}, so a new server has no /dev/vdb, and never finishes booting"
            yield Problem((*pool_path(name), "ephemeralDisk"), cause, "Use source: volume, or virtio", warning=True)


def architecture_of(properties: Mapping[str, object]) -> str:
    """Returns an image's architecture in Talos's terms. Nova still reads the older key `architecture`."""
    given = str(properties.get("hw_architecture") or properties.get("architecture") or "x86_64").lower()
    return next((name for name, own in ARCHITECTURES.items() if own["hw_architecture"] == given), given)

"""Checks on the inputs for OpenStack servers."""

from collections.abc import Iterable, Iterator, Mapping
from ipaddress import IPv4Network

from talostack.spec import versions
from talostack.spec.cluster import CONTROL_PLANE, ClusterSpec, pool_path
from talostack.spec.pools import OPENSTACK
from talostack.spec.problems import Path, Problem
from talostack.spec.sources.openstack import DEFAULT_CIDR, ExtraNetwork

# Their marks must fit in one value of a server's metadata.
MAX_EXTRA_NETWORKS = 8
EXPOSE_KEYS: Path = ("controlPlane", "exposeKeysInUserData")


def check_cloud(spec: ClusterSpec) -> Iterator[Problem]:
    yield from _ephemeral_disks(spec)
    if spec.control_plane.user_data is False and spec.control_plane.expose_keys_in_user_data:
        yield Problem(
            ("controlPlane", "userData"), "exposeKeysInUserData says the opposite", "Leave one of the two out"
        )
    for purpose, address in spec.shared_addresses.items():
        if (balancer := address.load_balancer) and balancer.keeps_source and balancer.flavor:
            yield Problem(("openstack", purpose, "loadBalancer", "flavor"), "ovn has no flavors", "Leave it out")
    for name, pool in spec.pools_of(OPENSTACK).items():
        path = (*pool_path(name), "extraNetworks")
        if len(pool.extra_networks) > MAX_EXTRA_NETWORKS:
            yield Problem(path, f"it has {len(pool.extra_networks)} entries", f"Give at most {MAX_EXTRA_NETWORKS}")
        for key, network in pool.extra_networks.items():
            if network.port_security is False:
                yield from check_unsecured((*path, key), network)


def why_keys_need_consent(spec: ClusterSpec) -> str | None:
    """Why a new control plane cannot be given its config over the Talos API."""
    if spec.control_plane.user_data:
        return "controlPlane.userData is true"
    if spec.tailnet and spec.exposed_nodes == "none":
        return "a server joins the tailnet only once it has its config, and has no floating IP"
    return None


def check_unsecured(path: Path, network: ExtraNetwork) -> Iterator[Problem]:
    for key, given in {"securityGroups": network.security_groups, "addressPairs": network.address_pairs}.items():
        if given:
            cause = "the ports have no port security, so Neutron refuses it"
            yield Problem((*path, key), cause, "Leave it out, or set portSecurity to true")


def check_extra_subnet(spec: ClusterSpec, path: Path, cidr: str, nodes_cidr: str | None) -> Iterator[Problem]:
    ranges: dict[tuple[str, Path], list[str]] = {
        ("the nodes' subnet", ("openstack", "network", "cidr")): [nodes_cidr] if nodes_cidr else [],
        ("the pods' range", ("kubernetes", "podCidrs")): spec.kubernetes.pod_cidrs,
        ("the Services' range", ("kubernetes", "serviceCidrs")): spec.kubernetes.service_cidrs,
    }
    for (what, other), cidrs in ranges.items():
        for clash in (each for each in cidrs if ":" not in each and IPv4Network(cidr).overlaps(IPv4Network(each))):
            yield Problem(path, f"its subnet {cidr} overlaps {what} {clash}", "Pick another network", (other,))


def check_external_range(spec: ClusterSpec, external_cidrs: Iterable[str]) -> Iterator[Problem]:
    """Neutron refuses a router with two overlapping subnets."""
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


def _ephemeral_disks(spec: ClusterSpec) -> Iterator[Problem]:
    for name, pool in spec.pools_of(OPENSTACK).items():
        if not (disk := pool.ephemeral_disk):
            continue
        path = (*pool_path(name), "ephemeralDisk")
        related = ((*path, "source"),)
        if name == CONTROL_PLANE and disk.source == "flavor":
            cause = "etcd keeps its data on EPHEMERAL, and Nova empties a scratch disk in an evacuation or a shelve"
            yield Problem(path, cause, "Use source: volume, or leave it out", related)
        if disk.source == "volume" and not disk.size_gb:
            yield Problem((*path, "sizeGb"), "a volume needs it", "Add it, such as: sizeGb: 100", related)
        if disk.source == "volume" and disk.switch_by == "wipe":
            yield Problem((*path, "switchBy"), "a server gets this volume only when it is made", "Use rebuild", related)
        if disk.source == "flavor" and disk.switch_by == "wipe" and versions.series(spec.talos_version(pool)) < (1, 12):
            cause = "before 1.12, Talos keeps EPHEMERAL's partition where it is through a wipe"
            yield Problem((*path, "switchBy"), cause, "Use rebuild, or upgrade Talos", (("talos", "version"),))
        if disk.source == "flavor" and (disk.size_gb or disk.type):
            cause = "the flavor decides its disk's size and type"
            yield Problem(path, cause, "Leave sizeGb and type out, or use source: volume", related)
        for key in (key for key, volume in pool.data_volumes.items() if volume.size_gb == disk.size_gb):
            cause = "Talos finds the ephemeralDisk by its size, and could take this volume for it"
            yield Problem((*pool_path(name), "dataVolumes", key, "sizeGb"), cause, "Make the two sizes differ")

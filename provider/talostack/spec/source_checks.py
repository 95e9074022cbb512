"""Checks on where each pool's machines come from."""

from collections.abc import Iterator

from talostack.spec.addresses import covered
from talostack.spec.cluster import CONTROL_PLANE, ClusterSpec, pool_path
from talostack.spec.nodes import Node
from talostack.spec.pools import METAL, OPENSTACK, PODS, ControlPlane, Pool
from talostack.spec.problems import Path, Problem, spell
from talostack.spec.sources.metal import UNKNOWN_ADDRESS

VIP: Path = ("controlPlane", "vip")
_KEYS = {OPENSTACK: "flavor", METAL: "machines", PODS: "pods"}
_ONLY_FOR = {
    OPENSTACK: (
        "zones", "architecture", "boot_volume", "ephemeral_disk", "data_volumes", "extra_networks",
        "address_pairs", "security_groups", "expose_keys_in_user_data",
    ),
    METAL: ("platform", "vip"),
}  # fmt: skip


def source_paths(pool: str) -> tuple[Path, ...]:
    return tuple((*pool_path(pool), key) for key in _KEYS.values())


def check_sources(spec: ClusterSpec, nodes: list[Node]) -> Iterator[Problem]:
    for name, pool in spec.pools.items():
        yield from _one_source(name, pool)
    if not (spec.openstack or spec.invitation) and any(pool.flavor for pool in spec.pools.values()):
        fix = "Add it, such as: openstack: {externalNetwork: public, allow: {talos: [198.51.100.7/32]}}"
        yield Problem(("openstack",), "it is required for a pool that has a flavor", fix)
    yield from _names(nodes)
    yield from _machines(spec, nodes)
    if CONTROL_PLANE in spec.pools_of(METAL):
        yield from _api_address(spec)


def _one_source(name: str, pool: Pool) -> Iterator[Problem]:
    path, related = pool_path(name), source_paths(name)
    given = [key for key in _KEYS.values() if getattr(pool, key)]
    if not given:
        yield Problem((*path, "flavor"), "it is required", "Add it, or else machines or pods", related)
    if len(given) > 1:
        yield Problem(path, f"it has {' and '.join(given)}, and a pool has one source", "Make a pool for each")
    if len(given) != 1:
        return
    fields = type(pool).model_fields
    for source, keys in _ONLY_FOR.items():
        for key in (key for key in keys if key in fields and source != pool.source):
            if getattr(pool, key) != fields[key].default:
                cause = f"it is only for a pool with {_KEYS[source]}"
                yield Problem((*path, fields[key].alias or key), cause, "Leave it out", related)
    if pool.machines and "count" in pool.model_fields_set and pool.count != len(pool.machines):
        cause = f"it is {pool.count}, and the pool lists {len(pool.machines)} machines"
        yield Problem((*path, "count"), cause, "Leave it out", tuple((*path, "machines", m) for m in pool.machines))


def _names(nodes: list[Node]) -> Iterator[Problem]:
    first: dict[str, Node] = {}
    for node in sorted(nodes, key=lambda node: bool(node.machine)):
        if (other := first.setdefault(node.name, node)) is not node:
            cause = f"{spell(pool_path(other.pool_name))} has a node named {node.name} too"
            yield Problem(node.path, cause, "List each machine once, under a name of its own")


def _machines(spec: ClusterSpec, nodes: list[Node]) -> Iterator[Problem]:
    taken: dict[str, Path] = {}
    if isinstance(pool := spec.pools.get(CONTROL_PLANE), ControlPlane) and pool.vip:
        taken[pool.vip.address] = (*VIP, "address")
    for node in nodes:
        if not (machine := node.machine):
            continue
        for key, value in {"address": machine.address, "uuid": machine.uuid}.items():
            path = (*node.path, key)
            if value and value != UNKNOWN_ADDRESS and (other := taken.setdefault(value, path)) != path:
                yield Problem(path, f"{spell(other)} is {value} too", "List each machine once", (other,))
        disk, selector = (*node.path, "installDisk"), (*node.path, "installDiskSelector")
        if machine.install_disk and machine.install_disk_selector:
            yield Problem(disk, "Talos would ignore it, and go by installDiskSelector", "Give one of the two")
        elif machine.install_disk_selector and not machine.install_disk_selector.model_fields_set:
            keys = ("size", "model", "serial", "wwid", "busPath", "type")
            related = tuple((*selector, key) for key in keys)
            yield Problem(selector, "it is empty, so any disk might be erased", "Say which, such as by serial", related)
        elif not (machine.install_disk or machine.install_disk_selector or spec.adoption):
            fix = "Pick one from `talosctl get disks --insecure --nodes ADDRESS`"
            yield Problem(disk, "it or installDiskSelector is required", fix, (selector,))
        yield from _reachable(spec, (*node.path, "address"), machine.address)


def _reachable(spec: ClusterSpec, path: Path, address: str) -> Iterator[Problem]:
    kubernetes, proxy = spec.kubernetes, spec.talos.proxy
    for key, ranges in {"podCidrs": kubernetes.pod_cidrs, "serviceCidrs": kubernetes.service_cidrs}.items():
        if covered(address, ranges):
            cause = f"{address} lies in kubernetes.{key}, so Talos would not use it"
            yield Problem(path, cause, "Change that range", (("kubernetes", key),))
    if (proxy.http or proxy.https) and not covered(address, proxy.no_proxy):
        # Computed from the machines, no_proxy would change with each new one, and reboot all the others.
        cause = f"nodes would send their calls for {address} to the proxy"
        yield Problem(("talos", "proxy", "noProxy"), cause, "Add the machines' range", (path,))


def _api_address(spec: ClusterSpec) -> Iterator[Problem]:
    if vip := spec.control_plane.vip:
        yield from _reachable(spec, (*VIP, "address"), vip.address)
    elif not spec.kubernetes.endpoint:
        fix = "Add it, such as vip: {address: 192.0.2.10}, or name your load balancer as kubernetes.endpoint"
        yield Problem(VIP, "control planes on machines need an address for the API", fix, (("kubernetes", "endpoint"),))

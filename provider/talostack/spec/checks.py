"""Checks that span several inputs."""

import itertools
import re
from collections.abc import Iterator
from ipaddress import ip_network

from talostack.spec import dual_stack, encryption, fields, spares, step_names, versions
from talostack.spec.cluster import CONTROL_PLANE, POD_CIDRS, SERVICE_CIDRS, ClusterSpec, pool_path
from talostack.spec.images import is_signed, is_stock
from talostack.spec.nodes import Node, declared_nodes
from talostack.spec.parse import Declaration
from talostack.spec.pools import SOURCES, Pool
from talostack.spec.problems import Path, Problem, closest, format_path
from talostack.spec.sources.metal import VIP

MAX_HOST_NAME = 63
KUBELET_MIN_IMAGE_AGE = 120
TALOS_VERSION: Path = ("talos", "version")
KUBERNETES_VERSION: Path = ("kubernetes", "version")
# The default source is the last in the table, and messages name it first.
*_OTHER_KEYS, _DEFAULT_KEY = (each.key for each in SOURCES.values())
_KEYS = (_DEFAULT_KEY, *_OTHER_KEYS)
_COUNT: Path = ("controlPlane", "count")
_RESERVED_LABELS = {
    "kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch", "node-role.kubernetes.io/control-plane",
    "talostack.io/role", "talostack.io/pool", "talostack.io/owner", "talostack.io/spare",
}  # fmt: skip

# The controller manager gives each node a pod range of this length, by IP version.
NODE_PREFIX = {4: 24, 6: 64}
MAX_NODE_BITS = 16
MAX_SERVICE_BITS = 20
MIN_SERVICE_BITS = 4


def check(declaration: Declaration) -> list[Problem]:
    """Returns every problem that can be found from the declaration alone."""
    spec = declaration.spec
    nodes = declared_nodes(spec)
    names = {node.name for node in nodes}
    with_spares = [*nodes, *(node for node in spares.at_most(spec) if node.name not in names)]
    found = itertools.chain(
        _versions(spec),
        _pools(spec, with_spares),
        _sources(spec, with_spares),
        spares.check(spec, nodes),
        step_names.clashes(declaration, nodes),
        _adoption(spec, nodes),
        _other_formats(spec, nodes),
        _overrides(spec, nodes),
        _labels(spec),
        _images(spec),
        _stock_installers(spec),
        _secure_boot(spec),
        encryption.check(spec),
        _settings(spec),
        _registries(spec),
        _backups(spec),
        _repairs(declaration, nodes),
        _kubernetes_ranges(spec, len(with_spares)),
        dual_stack.check(spec, nodes),
    )
    return [*declaration.problems, *dict.fromkeys(declaration.reliable(found))]


def _versions(spec: ClusterSpec) -> Iterator[Problem]:
    kubernetes, contract = spec.kubernetes.version, spec.talos.config_contract
    for name, pool in spec.pools.items():
        talos, related = spec.talos_version(pool), (TALOS_VERSION, KUBERNETES_VERSION)
        pinned = (*pool_path(name), "talosVersion") if pool.talos_version else None
        if not versions.supports(talos, kubernetes):
            oldest, newest = map(versions.format_series, versions.kubernetes_range(talos))
            cause = f"Talos {talos} does not support Kubernetes {kubernetes}"
            fix = f"Use Kubernetes {oldest} to {newest}, or another Talos"
            yield Problem(pinned or KUBERNETES_VERSION, cause, fix, related)
        if contract and versions.series(contract) > versions.series(talos):
            cause = f"Talos {talos} cannot read configs of the newer contract {contract}"
            fix = f"Lower it if the cluster is new, or use Talos {contract} or later in every pool"
            yield Problem(("talos", "configContract"), cause, fix, (pinned or TALOS_VERSION,))


def _pools(spec: ClusterSpec, nodes: list[Node]) -> Iterator[Problem]:
    if (count := sum(node.is_control_plane and not node.is_spare for node in nodes)) % 2 == 0 and not spec.join_token:
        key = "machines" if spec.control_plane.machines else "count"
        cause = f"{count} is even: etcd would survive no more failures than with {count - 1}"
        fix = f"Use an odd number, such as {count + 1}"
        yield Problem(("controlPlane", key), cause, fix, warning=bool(spec.adoption))
    if spec.control_plane.rollout.max_unavailable not in (None, "1"):
        cause = "control planes go one at a time, or etcd could lose its quorum"
        yield Problem(("controlPlane", "rollout", "maxUnavailable"), cause, "Leave it out")
    if CONTROL_PLANE in spec.workers:
        yield Problem(("workers", CONTROL_PLANE), "this name is reserved for the control planes", "Rename the pool")
    for pool, node in {node.pool_name: node for node in nodes if len(node.name) > MAX_HOST_NAME}.items():
        cause = f"the host name {node.name} is longer than {MAX_HOST_NAME} characters"
        if node.is_control_plane:
            yield Problem(("name",), cause, "Shorten the cluster's name")
            return
        yield Problem(pool_path(pool), cause, "Shorten the cluster's or the pool's name", (("name",),))


def _overrides(spec: ClusterSpec, nodes: list[Node]) -> Iterator[Problem]:
    names = {*(node.name for node in nodes), *spares.named(spec, spec.node_overrides)}
    for name, override in spec.node_overrides.items():
        if name in names or any(name in pool.machines for pool in spec.pools.values()):
            continue
        path, counted = ("nodeOverrides", name), (key for key, pool in spec.pools.items() if not pool.machines)
        owner = next((key for key in counted if re.fullmatch(rf"{spec.node_stem(key)}-[1-9]\d*", name)), None)
        related: tuple[Path, ...] = (("name",), ("workers",), *([(*pool_path(owner), "count")] if owner else []))
        if not owner:
            related += tuple(path for key in spec.pools for path in _source_paths(key)[1:])
            otherwise = f"Use a node's name, such as {nodes[0].name}" if nodes else "Remove it"
            fix = f"Did you mean '{meant}'?" if (meant := closest(name, names)) else otherwise
            yield Problem(path, "no node has this name", fix, related)
        elif not (override.retired or override.hold):
            cause = "the pool's count is too low to include this node, so this override has no effect"
            related += ((*path, "retired"), (*path, "hold"))
            yield Problem(path, cause, "Remove it, or raise the count", related, warning=True)


def _labels(spec: ClusterSpec) -> Iterator[Problem]:
    holders: dict[Path, dict[str, str]] = {(): spec.labels}
    holders |= {path: pool.labels for path, pool in spec.pools_by_path().items()}
    holders |= {("nodeOverrides", name): node.labels for name, node in spec.node_overrides.items()}
    for path, labels in holders.items():
        for key in sorted(_RESERVED_LABELS & labels.keys()):
            yield Problem((*path, "labels", key), "Kubernetes or Talostack sets this label", "Use a key of your own")


def _images(spec: ClusterSpec) -> Iterator[Problem]:
    talos = spec.talos
    fix = "Put them in the schematic, or leave the schematic out"
    if talos.schematic and (talos.extensions or talos.kernel_args):
        yield Problem(("talos", "schematic"), "a schematic id excludes extensions and kernelArgs", fix)
    for name, pool in spec.pools.items():
        if (pool.schematic or talos.schematic) and (pool.extensions or pool.kernel_args):
            path = (*pool_path(name), "extensions" if pool.extensions else "kernelArgs")
            yield Problem(path, "they cannot be added to a schematic id", fix)
        if pool.installer and pool.traits.installs_itself and (pool.schematic or pool.extensions or pool.kernel_args):
            cause = "with an installer, the pool's schematic, extensions and kernelArgs would have no effect"
            yield Problem((*pool_path(name), "installer"), cause, "Build them into it, or leave it out")
    if spec.tailscale and (talos.schematic or talos.installer or any(pool.schematic for pool in spec.pools.values())):
        cause = "Talostack cannot add the Tailscale extension to a schematic id or an installer of yours"
        yield Problem(("tailscale",), cause, "Make sure that yours includes siderolabs/tailscale", warning=True)
    tag = (talos.installer or "").partition("@")[0].rpartition(":")[2]
    if re.fullmatch(r"v\d+\.\d+\.\d+", tag) and tag != talos.version:
        cause = f"its tag {tag} is not talos.version, {talos.version}"
        yield Problem(("talos", "installer"), cause, "Leave the tag out, or match the two", (TALOS_VERSION,))


def _stock_installers(spec: ClusterSpec) -> Iterator[Problem]:
    for name, pool in spec.pools.items():
        talos, own = spec.talos_version(pool), spec.own_installer(pool)
        if own and is_stock(own) and not (versions.has_stock_installer(talos) or pool.traits.in_container):
            path = (*pool_path(name), "installer") if pool.installer else ("talos", "installer")
            cause = f"Talos {talos} has no image there: from 1.14, only the Image Factory publishes installers"
            yield Problem(
                path, cause, "Remove it, and the nodes get the same system from the factory", (TALOS_VERSION,)
            )


def _secure_boot(spec: ClusterSpec) -> Iterator[Problem]:
    for name, pool in spec.pools.items():
        path, own = (*pool_path(name), "secureBoot"), spec.own_installer(pool)
        related = (("talos", "installer"), (*pool_path(name), "installer"))
        if pool.traits.in_container:
            if pool.secure_boot:
                yield Problem(path, "a container has no firmware", "Leave it out")
        elif pool.secure_boot and own and is_signed(own) is False:
            cause = f"the pool's installer {own} is not signed"
            yield Problem(path, cause, "Name a signed one, or leave the installer out", related)
        elif pool.secure_boot is None and not own and is_signed(spec.talos.installer or ""):
            # No guess is safe: the factory that builds the pool's image may sign with another key.
            cause = "talos.installer is signed, but this pool has an image of its own, whose installer would not be"
            fix = "Set it to true for the one that talos.imageFactory signs, or to false if Secure Boot is off"
            yield Problem(path, cause, fix, related)


def _settings(spec: ClusterSpec) -> Iterator[Problem]:
    kubernetes = spec.kubernetes
    if kubernetes.image_max_age and fields.seconds(kubernetes.image_max_age) <= KUBELET_MIN_IMAGE_AGE:
        cause = "the kubelet refuses to start unless this is above its minimum age of 2m"
        yield Problem(("kubernetes", "imageMaxAge"), cause, "Give a longer time, such as 7d")
    if kubernetes.image_max_age and not versions.limits_image_age(kubernetes.version):
        cause = f"the kubelet of Kubernetes {kubernetes.version} refuses to start with it"
        yield Problem(("kubernetes", "imageMaxAge"), cause, "Leave it out, or use 1.30 or later", (KUBERNETES_VERSION,))
    if kubernetes.cni == "flannel" and not kubernetes.kube_proxy:
        cause = "Flannel does not replace kube-proxy, so Services will not work"
        fix = "Set kubernetes.cni to none and install a CNI that does"
        yield Problem(("kubernetes", "kubeProxy"), cause, fix, (("kubernetes", "cni"),), warning=True)


def _registries(spec: ClusterSpec) -> Iterator[Problem]:
    for host, registry in spec.talos.registries.items():
        path = ("talos", "registries", host)
        login = ((*path, "username"), (*path, "password"))
        if host == "*" and (registry.username or registry.password):
            yield Problem(login[0], "Talos does not accept a login under *", "Put it under the mirror's own host")
        elif bool(registry.username) != bool(registry.password):
            missing = login[1] if registry.username else login[0]
            yield Problem(missing, "a login needs both a username and a password", "Add it", login)
        if registry.skip_fallback and not registry.mirrors:
            cause = "there are no mirrors, so nothing could be pulled"
            yield Problem((*path, "skipFallback"), cause, "Add mirrors, or leave it out", ((*path, "mirrors"),))


def _backups(spec: ClusterSpec) -> Iterator[Problem]:
    if spec.join_token and spec.rollout.backup:
        yield Problem(("rollout", "backup"), "a WorkerPool has no etcd to back up", "Set it on the cluster")
    elif not spec.backup.to and (spec.rollout.backup or spec.backup.every):
        cause = f"it is missing, and {'rollout.backup' if spec.rollout.backup else 'backup.every'} needs it"
        yield Problem(("backup", "to"), cause, "Give a folder, or s3://BUCKET/PREFIX")


def _repairs(declaration: Declaration, nodes: list[Node]) -> Iterator[Problem]:
    spec = declaration.spec
    if spec.repair is None and "repair" in declaration.given:
        cause = "it is empty, so no node is repaired"
        yield Problem(("repair",), cause, "Write `repair: {}` for the defaults, or leave it out", warning=True)
    for name, pool in ((name, pool) for name, pool in spec.pools.items() if pool.repair.rebuild):
        path, count = (*pool_path(name), "repair", "rebuild"), sum(node.pool_name == name for node in nodes)
        if spec.join_token:
            cause = "`talostack watch` looks after a cluster's own pools, and not after a WorkerPool"
            yield Problem(path, cause, "Leave it out, or declare the pool in the cluster's workers")
        elif not pool.traits.can_be_fenced:
            cause = f"Talostack cannot power {pool.traits.key} off, so a node that seems dead may still be writing"
            yield Problem(path, cause, "Leave it out", _source_paths(name))
        elif name == CONTROL_PLANE and count < 3:
            cause = "etcd's data would go with the only control plane"
            yield Problem(path, cause, "Leave it out, or raise the count to 3", (_COUNT,))
        elif spec.repair is None:
            cause = "the cluster has no `repair`, so only `talostack repair` rebuilds a node"
            yield Problem(path, cause, "Add `repair: {}` at the top level", (("repair",),), warning=True)


def _adoption(spec: ClusterSpec, nodes: list[Node]) -> Iterator[Problem]:
    if not (adoption := spec.adoption):
        for node in (node for node in nodes if node.machine and "." in node.name):
            yield Problem(node.path, "only an adopted cluster's nodes may have a domain", "Leave the domain out")
        return
    if not spec.talos.secrets_bundle:
        fix = "Give the cluster's secrets.yaml or a control plane's config, or let `talostack adopt` write it"
        yield Problem(("talos", "secretsBundle"), "an adoption needs it", fix)
    if adoption.endpoint and spec.control_plane.vip:
        fix = "Leave one out. A shared address that the nodes already hold can stay in their patches"
        yield Problem(VIP, "both it and adoption.endpoint say where the nodes reach the API", fix)
    for name, pool in spec.pools.items():
        if name == CONTROL_PLANE and not pool.machines:
            fix = "List them under machines, even if they are OpenStack servers"
            cause = "an adopted cluster's control planes must exist already"
            yield Problem(pool_path(name), cause, fix, _source_paths(name))
        elif adoption.locked and not pool.machines:
            cause = "Talostack would have to create this pool's nodes, but adoption.locked is set"
            yield Problem(pool_path(name), cause, "Unlock first. To hold work back later, use rollout.paused")


def _other_formats(spec: ClusterSpec, nodes: list[Node]) -> Iterator[Problem]:
    for node in (node for node in nodes if node.other_format):
        path = (*(pool_path(node.pool_name) if node.pool.other_format else node.path), "otherFormat")
        if not spec.adoption:
            fix = "Leave it out, and choose the format with talos.configContract"
            yield Problem(path, "only an adopted cluster's nodes may mix formats", fix)
        elif versions.series(talos := spec.talos_version(node.pool)) < (1, 14):
            yield Problem(path, f"Talos {talos} has only one format for these", "Leave it out, or use Talos 1.14")


def _source_paths(pool: str) -> tuple[Path, ...]:
    return tuple((*pool_path(pool), key) for key in _KEYS)


def _sources(spec: ClusterSpec, nodes: list[Node]) -> Iterator[Problem]:
    for name, pool in spec.pools.items():
        yield from _one_source(name, pool)
    yield from _names(nodes)
    for source, traits in SOURCES.items():
        yield from traits.check(spec, [node for node in nodes if node.pool.source == source])


def _one_source(name: str, pool: Pool) -> Iterator[Problem]:
    path, related = pool_path(name), _source_paths(name)
    given = [key for key in _KEYS if getattr(pool, key)]
    if not given:
        yield Problem((*path, _DEFAULT_KEY), "it is required", f"Add it, or else {' or '.join(_OTHER_KEYS)}", related)
    if len(given) > 1:
        yield Problem(path, f"it has {' and '.join(given)}, and a pool has one source", "Make a pool for each")
    if len(given) != 1:
        return
    fields = type(pool).model_fields
    for other in SOURCES.values():
        for key in (key for key in other.inputs if key in fields and other is not pool.traits):
            if getattr(pool, key) != fields[key].default:
                cause = f"it is only for a pool with {other.key}"
                yield Problem((*path, fields[key].alias or key), cause, "Leave it out", related)
    if pool.machines and "count" in pool.model_fields_set and pool.count != len(pool.machines):
        cause = f"it is {pool.count}, and the pool lists {len(pool.machines)} machines"
        yield Problem((*path, "count"), cause, "Leave it out", tuple((*path, "machines", m) for m in pool.machines))


def _names(nodes: list[Node]) -> Iterator[Problem]:
    first: dict[str, Node] = {}
    for node in sorted(nodes, key=lambda node: bool(node.machine)):
        if (other := first.setdefault(node.name, node)) is not node:
            cause = f"{format_path(pool_path(other.pool_name))} has a node named {node.name} too"
            yield Problem(node.path, cause, "List each machine once, under a name of its own")


def _kubernetes_ranges(spec: ClusterSpec, node_count: int) -> Iterator[Problem]:
    pods = [ip_network(text) for text in spec.kubernetes.pod_cidrs]
    services = [ip_network(text) for text in spec.kubernetes.service_cidrs]
    families = [[network.version for network in ranges] for ranges in (pods, services)]
    for path, found in zip((POD_CIDRS, SERVICE_CIDRS), families, strict=True):
        if found not in ([4], [4, 6]):
            fix = "Give one IPv4 range, and after it at most one IPv6 range"
            yield Problem(path, "Kubernetes accepts one range for each IP version, with IPv4 first", fix)
    for pod, service in itertools.product(pods, services):
        if pod.version == service.version and pod.overlaps(service):
            cause = f"{service} overlaps {pod} in {format_path(POD_CIDRS)}"
            yield Problem(SERVICE_CIDRS, cause, "Change one of the two", (POD_CIDRS,))
    for pod in pods:
        per_node = NODE_PREFIX[pod.version]
        widest, narrowest = per_node - MAX_NODE_BITS, per_node - max(node_count - 1, 0).bit_length()
        if not widest <= pod.prefixlen <= narrowest:
            cause = f"{pod} cannot be divided into a /{per_node} for each of {node_count} nodes"
            # A patch can set another length, and a CNI of the user's own may not use these ranges.
            related, warning = (("kubernetes", "cni"), _COUNT), spec.kubernetes.cni == "none"
            yield Problem(POD_CIDRS, cause, f"Use a prefix from /{widest} to /{narrowest}", related, warning)
    for service in services:
        widest, narrowest = (service.max_prefixlen - bits for bits in (MAX_SERVICE_BITS, MIN_SERVICE_BITS))
        if not widest <= service.prefixlen <= narrowest:
            cause = f"{service} is too {'large' if service.prefixlen < widest else 'small'} for Services"
            yield Problem(SERVICE_CIDRS, cause, f"Use a prefix from /{widest} to /{narrowest}")

"""Runs the checks that apply to a node's config."""

from collections.abc import Iterator, Sequence

from talostack.machineconfig import known_fields
from talostack.machineconfig.checks import boot_failures, incomplete, ipv6, overrides, reachability
from talostack.machineconfig.checks.flaws import Flaw
from talostack.machineconfig.config import MachineConfig
from talostack.spec.cluster import ClusterSpec
from talostack.spec.layouts import lookup
from talostack.spec.nodes import Node


def of_settings(config: MachineConfig, spec: ClusterSpec, node: Node) -> Iterator[Flaw]:
    yield from overrides.bypassed(config)
    yield from incomplete.install_flaws(config)
    yield from ipv6.flaws(config, node) if spec.cloud.network.ipv6 else ()
    if node.is_control_plane:
        yield from boot_failures.api_server_flaws(config)
        yield from incomplete.api_server_flaws(config)
    # An adopted node may be behind the declared version. The plan refuses to move it without a digest.
    yield from () if is_adopted(spec, node) else overrides.pinned_to_other_version(config, spec.kubernetes.version)


def of_network(config: MachineConfig, spec: ClusterSpec, nodes: Sequence[Node]) -> Iterator[Flaw]:
    """Checks the config of these nodes. It must have all their patches, as one can correct another."""
    vip = spec.control_plane.vip if nodes[0].is_control_plane else None
    yield from reachability.address_flaws(config, nodes[0], vip.interface if vip else None)
    yield from reachability.firewall_flaws(config, spec, nodes)


def is_adopted(spec: ClusterSpec, node: Node) -> bool:
    """Returns whether the node is adopted. No declaration describes its network, so what it already runs is no flaw."""
    return bool(spec.adoption and node.machine)


def of_unknown_fields(config: MachineConfig, talos: str) -> Iterator[Flaw]:
    for name, first in known_fields.unknown_to(talos, config).items():
        fix = f"Use Talos {first} or later, or give the patch only to the pools that do"
        yield Flaw(f"Talos {talos} does not know {name}", fix, (lookup.split(name),))

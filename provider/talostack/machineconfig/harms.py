"""What Talos accepts, and what would then cut a node off or stop a control plane."""

from collections.abc import Iterator, Sequence

from talostack.machineconfig import addressing, api_server, node_firewall, overrides
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.flaws import Flaw
from talostack.machineconfig.patches import Patch
from talostack.spec import documents
from talostack.spec.cluster import ClusterSpec
from talostack.spec.nodes import Node
from talostack.spec.problems import Problem


def of_settings(config: MachineConfig, spec: ClusterSpec, node: Node) -> Iterator[Flaw]:
    yield from overrides.bypassed(config)
    yield from api_server.flaws(config) if node.is_control_plane else ()
    # An adopted node may be behind the declared version. The plan refuses to move it without a digest.
    yield from () if is_adopted(spec, node) else overrides.pinned_to_other_version(config, spec.kubernetes.version)


def of_network(config: MachineConfig, spec: ClusterSpec, nodes: Sequence[Node]) -> Iterator[Flaw]:
    """For the nodes that get this config. It must have all their patches, as a later one may open the way again."""
    vip = spec.control_plane.vip if nodes[0].is_control_plane else None
    yield from addressing.flaws(config, nodes[0], vip.interface if vip else None)
    yield from node_firewall.flaws(config, spec, nodes)


def is_adopted(spec: ClusterSpec, node: Node) -> bool:
    """Its network was laid out by others, in ways that no declaration tells. So what it runs already is no harm."""
    return bool(spec.adoption and node.machine)


def blame(flaw: Flaw, node: Node, patches: Sequence[Patch]) -> Problem:
    """The last of the node's patches that touches the place."""
    suspects = (each for each in reversed(patches) if any(map(flaw.may_come_from, documents.load(each.text))))
    path = next((patch.path for patch in suspects), node.path)
    return Problem(path, f"for {node.name}, {flaw.cause}", flaw.fix)

"""Checks an adopted cluster's patches only for new flaws, since its nodes work with the configs that they run."""

from collections.abc import Iterator, Mapping

from talostack.machineconfig.checks import review
from talostack.machineconfig.checks.flaws import Flaw
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.patches import patches_for, read_patches
from talostack.spec.cluster import ClusterSpec
from talostack.spec.nodes import Node, NodeSet
from talostack.spec.problems import Problem


def refusals(
    spec: ClusterSpec, every: NodeSet, desired: Mapping[str, MachineConfig], running: Mapping[str, MachineConfig]
) -> Iterator[Problem]:
    """Refuses the first new flaw. A machine without a config is compared with the others of its pool."""
    nodes = [node for node in every.values() if review.is_adopted(spec, node)]

    def flaws(config: MachineConfig, node: Node) -> list[Flaw]:
        return [*review.of_settings(config, spec, node), *review.of_network(config, spec, [node])]

    for node in nodes:
        if node.name not in desired or not (found := flaws(desired[node.name], node)):
            continue
        models = [node] if node.name in running else [each for each in nodes if each.pool_name == node.pool_name]
        known = {flaw.cause for each in models if each.name in running for flaw in flaws(running[each.name], each)}
        if new := [flaw for flaw in found if flaw.cause not in known]:
            yield new[0].blame(node, patches_for(node, read_patches(spec)[0]))
            return

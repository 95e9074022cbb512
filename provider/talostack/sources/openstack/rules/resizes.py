"""The resizes that Nova refuses, and only once the node has been drained for them."""

from collections.abc import Iterable, Mapping

from talostack.plan.node_plan import NodePlan
from talostack.sources.openstack.rules.quota import Flavor
from talostack.sources.openstack.rules.servers import NovaServer
from talostack.spec.cluster import pool_path
from talostack.spec.nodes import Node
from talostack.spec.problems import Problem


def resized(nodes: Iterable[Node], plans: Mapping[str, NodePlan]) -> list[Node]:
    """Those that keep their server, and boot from its flavor's disk."""
    kept = (node for node in nodes if not (plans[node.name].joins or plans[node.name].rebuilds))
    return [node for node in kept if "flavor" in plans[node.name].server_changes and not node.pool.boot_volume]


def shrinking(nodes: Iterable[Node], flavors: Mapping[str, Flavor], disks_gb: Mapping[str, int]) -> list[Problem]:
    """One for each pool. `flavors` goes by pool, and `disks_gb` by server."""
    problems = {}
    for node in nodes:
        if (flavor := flavors.get(node.pool_name)) and flavor.disk_gb < (has := disks_gb.get(node.name, 0)):
            cause = f"{flavor.name} has a disk of {flavor.disk_gb} GiB, and that of {node.name} cannot shrink"
            fix = f"Pick one with at least {has} GiB, or also raise each node's generation to rebuild it"
            problems[node.pool_name] = Problem((*pool_path(node.pool_name), "flavor"), cause, fix)
    return list(problems.values())


def cannot_go_back(node: Node, server: NovaServer, noted: str, declared: Flavor | None) -> str | None:
    """Of a resize by hand to a larger disk. Refusing the update for it would stop all other work."""
    has = server.flavor
    if not declared or node.pool.boot_volume or noted != declared.name or has.name == declared.name:
        return None
    if has.disk_gb <= declared.disk_gb:
        return None
    return (
        f"{node.name} was resized by hand to {has.name}, and cannot go back to {declared.name}, as a disk cannot "
        f"shrink. Give its pool a flavor with at least {has.disk_gb} GiB, or rebuild it by raising its generation "
        "in nodeOverrides."
    )

"""Checks on the declaration of an adopted cluster."""

from collections.abc import Iterator

from talostack.spec.cluster import CONTROL_PLANE, ClusterSpec, pool_path
from talostack.spec.nodes import Node
from talostack.spec.problems import Problem
from talostack.spec.source_checks import source_paths
from talostack.spec.sources.metal import VIP


def check_adoption(spec: ClusterSpec, nodes: list[Node]) -> Iterator[Problem]:
    if not (adoption := spec.adoption):
        for node in (node for node in nodes if node.machine and "." in node.name):
            yield Problem(node.path, "only an adopted cluster's nodes may have a domain", "Leave the domain out")
        return
    if not spec.talos.secrets_bundle:
        fix = "Give the cluster's secrets.yaml or a control plane's config, or let `talostack adopt` write it"
        yield Problem(("talos", "secretsBundle"), "an adoption needs it", fix)
    if adoption.endpoint and spec.control_plane.vip:
        fix = "Leave one out. A shared address that the nodes already hold can stay in their patches"
        yield Problem(VIP, "it and adoption.endpoint each say where the nodes find the API", fix)
    for name, pool in spec.pools.items():
        if name == CONTROL_PLANE and not pool.machines:
            fix = "List them under machines, even if they are OpenStack servers"
            yield Problem(pool_path(name), "Talostack did not make these nodes", fix, source_paths(name))
        elif adoption.locked and not pool.machines:
            cause = "Talostack would have to make its nodes, and adoption.locked is set"
            yield Problem(pool_path(name), cause, "Unlock first. To hold work back later, use rollout.paused")

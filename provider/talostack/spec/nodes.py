"""The nodes that a declaration names."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from talostack.spec.cluster import CONTROL_PLANE, ClusterSpec, pool_path
from talostack.spec.pools import NodeOverride, Pool
from talostack.spec.problems import Path
from talostack.spec.sources.metal import Machine

WORKER = "worker"


@dataclass(frozen=True)
class NodeAddresses:
    """Where a node is reached. None stands for an address that this preview does not know."""

    primary: str | None
    """The address by which the other nodes and the steps reach it."""
    public: Sequence[str | None] = ()
    """The addresses in front of it, which its certificates must name."""
    ipv6: str | None = ""
    """Its own IPv6 address, which is empty unless the cluster is dual-stack."""


@dataclass(frozen=True)
class Node:
    name: str
    """The name that the server, the host and the Kubernetes Node share."""
    pool_name: str
    pool: Pool
    number: int
    override: NodeOverride
    is_spare: bool = False
    """Whether it exists only for a roll of its pool."""

    @property
    def machine(self) -> Machine | None:
        return self.pool.machines.get(self.name)

    @property
    def path(self) -> Path:
        """Where the declaration defines the node."""
        return (*pool_path(self.pool_name), "machines", self.name) if self.machine else pool_path(self.pool_name)

    @property
    def is_control_plane(self) -> bool:
        return self.pool_name == CONTROL_PLANE

    @property
    def role(self) -> str:
        return CONTROL_PLANE if self.is_control_plane else WORKER

    @property
    def zone(self) -> str | None:
        """The node's zone. It follows from the node's number, so it stays the same when other nodes come and go."""
        zones = self.pool.zones
        return zones[(self.number - 1) % len(zones)] if zones else None

    @property
    def other_format(self) -> list[str]:
        """The kinds of document whose sections the node keeps in another format than the contract's."""
        return [*self.pool.other_format, *(self.machine.other_format if self.machine else ())]

    @property
    def taints(self) -> dict[str, str]:
        return dict(sorted((self.pool.taints | self.override.taints).items()))


def declared_nodes(spec: ClusterSpec) -> list[Node]:
    plain, overrides = NodeOverride(), spec.node_overrides
    nodes: list[Node] = []
    for pool_name, pool in spec.pools.items():
        stem = spec.node_stem(pool_name)
        names = sorted(pool.machines) or (f"{stem}-{number}" for number in itertools.count(1))
        every = (Node(name, pool_name, pool, n, overrides.get(name, plain)) for n, name in enumerate(names, 1))
        in_use = (node for node in every if not node.override.retired)
        nodes += itertools.islice(in_use, len(pool.machines) or pool.count)
    return nodes


class NodeSet(dict[str, Node]):
    """The nodes that one run is to end with, by name."""

    @classmethod
    def declared(cls, spec: ClusterSpec) -> "NodeSet":
        return cls((node.name, node) for node in declared_nodes(spec))

    @property
    def control_planes(self) -> list[str]:
        return [name for name, node in self.items() if node.is_control_plane]

    @property
    def workers(self) -> list[str]:
        return [name for name, node in self.items() if not node.is_control_plane]


def with_floating_ip(spec: ClusterSpec, nodes: list[Node]) -> list[Node]:
    control_planes = [node for node in nodes if node.is_control_plane]
    return {"controlPlane": control_planes, "first": control_planes[:1]}.get(spec.exposed_nodes, [])

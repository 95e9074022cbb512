"""Spare nodes, which a pool with `maxSurge` has during a roll: their names, their shape and their checks."""

import itertools
import re
from collections.abc import Container, Iterable, Iterator, Sequence

from talostack.spec.cluster import ClusterSpec, pool_path
from talostack.spec.nodes import Node
from talostack.spec.pools import NodeOverride
from talostack.spec.problems import Path, Problem

# Every other name that Talostack gives to a node ends in a hyphen and a number, so no pool's node has such a name.
_NAME = re.compile(r"(.+)-spare([1-9]\d{0,8})", re.ASCII)


def has_spare_name(node: str) -> bool:
    return bool(_NAME.fullmatch(node))


def spare(spec: ClusterSpec, pool_name: str, number: int) -> Node:
    """Returns a node of the pool's shape, whose data volumes are deleted with it."""
    pool, name = spec.pools[pool_name], f"{spec.node_stem(pool_name)}-spare{number}"
    volumes = {key: each.model_copy(update={"retain": False}) for key, each in pool.data_volumes.items()}
    override = spec.node_overrides.get(name, NodeOverride())
    return Node(name, pool_name, pool.model_copy(update={"data_volumes": volumes}), number, override, is_spare=True)


def named(spec: ClusterSpec, names: Iterable[str]) -> dict[str, Node]:
    """Returns the spares among these names, even of a pool that no longer has `maxSurge`."""
    pools = {spec.node_stem(name): name for name, pool in spec.pools.items() if not pool.machines}
    machines = {name for pool in spec.pools.values() for name in pool.machines}
    found = filter(None, map(_NAME.fullmatch, sorted(set(names) - machines)))
    return {each[0]: spare(spec, pools[each[1]], int(each[2])) for each in found if each[1] in pools}


def in_zone(spec: ClusterSpec, pool_name: str, zone: str, count: int, unusable: Container[str] = ()) -> list[Node]:
    """Returns the pool's first spares in a zone, which is empty for a pool that lists none."""
    zones = spec.pools[pool_name].zones or [zone]
    every = (spare(spec, pool_name, number) for number in itertools.count(zones.index(zone) + 1, len(zones)))
    usable = (node for node in every if not (node.override.retired or node.name in unusable))
    return list(itertools.islice(usable, count))


def at_most(spec: ClusterSpec) -> list[Node]:
    """Returns the spares that a roll of every node would add."""
    return [
        node
        for name, pool in spec.pools.items()
        for zone in (pool.zones or [""])[: pool.count]
        for node in in_zone(spec, name, zone, min(spec.rollout_of(pool).max_surge, pool.count))
    ]


def input_of(spec: ClusterSpec, pool_name: str) -> Path:
    """Returns the input that gives the pool its spares."""
    is_own = spec.pools[pool_name].rollout.max_surge and not spec.join_token
    return (*(pool_path(pool_name) if is_own else ()), "rollout", "maxSurge")


def check(spec: ClusterSpec, declared: Sequence[Node]) -> Iterator[Problem]:
    cause = "Talostack cannot create a spare for `machines`"
    of_machines = [name for name, pool in spec.pools.items() if pool.machines]
    for name in of_machines:
        surge = spec.pools[name].rollout.max_surge or (spec.rollout.max_surge if of_machines == [*spec.pools] else "0")
        if surge.rstrip("%") != "0":
            yield Problem(input_of(spec, name), cause, "Leave it out, and add a machine before a roll that needs one")
    spares = {node.name for node in at_most(spec)}
    for node in (node for node in declared if node.name in spares):
        yield Problem(node.path, f"{node.name} is also the name of a spare node", "Rename the machine")

"""Checks on where each pool's machines come from."""

from collections.abc import Iterator

from talostack.spec.cluster import ClusterSpec, pool_path
from talostack.spec.nodes import Node
from talostack.spec.pools import SOURCES, Pool
from talostack.spec.problems import Path, Problem, format_path

# The default source is the last in the table, and messages name it first.
*_OTHER_KEYS, _DEFAULT_KEY = (each.key for each in SOURCES.values())
_KEYS = (_DEFAULT_KEY, *_OTHER_KEYS)


def source_paths(pool: str) -> tuple[Path, ...]:
    return tuple((*pool_path(pool), key) for key in _KEYS)


def check_sources(spec: ClusterSpec, nodes: list[Node]) -> Iterator[Problem]:
    for name, pool in spec.pools.items():
        yield from _one_source(name, pool)
    yield from _names(nodes)
    for source, traits in SOURCES.items():
        yield from traits.check(spec, [node for node in nodes if node.pool.source == source])


def _one_source(name: str, pool: Pool) -> Iterator[Problem]:
    path, related = pool_path(name), source_paths(name)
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

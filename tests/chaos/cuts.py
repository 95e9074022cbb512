"""Truncated declarations, and which nodes they may legitimately wipe. No I/O."""

import itertools
import re

import yaml

from chaos.desired import CLUSTER, CONTROL_PLANE, WORKERS, is_control_plane
from talostack.spec.documents import dig


def cut(text, mistake):
    """Removes whole lines from the end, at least one."""
    lines = text.splitlines(keepends=True)
    workers = next(index for index, line in enumerate(lines) if line.strip() == "workers:")
    indent = lines[workers].partition("workers:")[0]
    places = {
        "at any line": range(len(lines)),
        "before a section": [index for index, line in enumerate(lines) if re.match(rf"{indent}\w", line)],
        "before the workers": [workers],
    }[mistake.aim]
    return "".join(lines[: places[min(int(mistake.where * len(places)), len(places) - 1)]])


def may_wipe(whole, rest):
    """Returns the nodes that a truncated declaration may wipe.

    It may be a valid smaller one, but it gives no consent to empty a pool or remove a control plane.
    """
    before, after = _generations(whole), _generations(rest)
    removed = before.keys() - after.keys()
    if any(map(is_control_plane, removed)) or all(map(is_control_plane, after)):
        return set()
    return wiped_between(whole, rest)


def wiped_between(spec, other):
    """The nodes that the second declaration removes or rebuilds."""
    before, after = _generations(spec), _generations(other)
    return {node for node, generation in before.items() if after.get(node) != generation}


def spec_in(text):
    """Returns the cluster's inputs in a cluster.yaml or a program, which may be truncated."""
    document = yaml.safe_load(text) or {}
    return (dig(document, "resources", CLUSTER, "properties") if "runtime" in document else document) or {}


def _generations(spec):
    pools = {CONTROL_PLANE: dig(spec, "controlPlane"), WORKERS: dig(spec, "workers", WORKERS)}
    nodes = []
    for name, pool in pools.items():
        if machines := dig(pool, "machines"):
            nodes += machines
        elif dig(pool, "flavor"):
            names = (f"{CLUSTER}-{name}-{number}" for number in itertools.count(1))
            nodes += itertools.islice((n for n in names if not dig(spec, "nodeOverrides", n, "retired")), pool["count"])
    return {node: dig(spec, "nodeOverrides", node, "generation") or 0 for node in nodes}

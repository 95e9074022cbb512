"""What stops maintenance as soon as it is in the files, before any update has deployed it."""

import contextlib
from collections.abc import Mapping
from typing import Any, TypeVar

from talostack.errors import TalostackError
from talostack.project.files import Files, read_mapping, setting
from talostack.spec import fields
from talostack.spec.cluster import CONTROL_PLANE, ClusterSpec, pool_path
from talostack.spec.documents import dig
from talostack.spec.pools import NodeOverride, Pool
from talostack.spec.problems import Path, overlaps
from talostack.spec.repair import PoolRepair
from talostack.spec.validator import is_blank

P = TypeVar("P", bound=Pool)


def with_stops(spec: ClusterSpec, files: Files) -> ClusterSpec:
    """Adds the files' pause and holds, and turns off the repairs and the upkeep that they no longer allow.

    It takes the files as they were read, and cluster.yaml as it is now. They may have mistakes elsewhere.
    """
    spec = _stopped_by(spec, files.inputs, frozenset())
    # secrets.yaml is not read again, as it may be a pipe that serves its text once.
    with contextlib.suppress(TalostackError):
        if files.path.is_file():
            return _stopped_by(spec, read_mapping(files.path)[0], files.secret)
    return spec


def of_program(spec: ClusterSpec) -> dict[str, Any]:
    """Returns the inputs that can stop maintenance, and no others. Only a program's plan can tell them."""
    pools = {name: {"repair": {"rebuild": pool.repair.rebuild}} for name, pool in spec.pools.items()}
    return {
        "rollout": {"paused": spec.rollout.paused},
        "nodeOverrides": {name: {"hold": each.hold} for name, each in spec.node_overrides.items()},
        "etcd": {"defragment": spec.etcd.defragment, "raiseQuota": spec.etcd.raise_quota},
        "controlPlane": pools.pop(CONTROL_PLANE, {}),
        "workers": pools,
    } | ({"repair": {}} if spec.repair else {})


def with_planned_stops(spec: ClusterSpec, planned: Mapping[str, Any] | None) -> ClusterSpec:
    """Does for a program's last plan what `with_stops` does for the files."""
    return _stopped_by(spec, planned, frozenset()) if planned else spec


def _stopped_by(spec: ClusterSpec, inputs: Mapping[str, Any], unread: frozenset[Path]) -> ClusterSpec:
    def flag(*path: Any) -> bool | None:
        """Returns None for a value that is neither true nor false. That stops the work, to be safe."""
        try:
            return bool(setting(inputs, fields.Flag, *path))
        except TalostackError:
            return None

    def consenting(name: str, pool: P) -> P:
        path = (*pool_path(name), "repair", "rebuild")
        return pool if overlaps(path, unread) or flag(*path) else pool.model_copy(update={"repair": PoolRepair()})

    overrides = inputs.get("nodeOverrides")
    names = [name for name in overrides if isinstance(name, str)] if isinstance(overrides, dict) else []
    holds = {
        name: spec.node_overrides.get(name, NodeOverride()).model_copy(update={"hold": True})
        for name in names
        if flag("nodeOverrides", name, "hold") is not False
    }
    is_paused = spec.rollout.paused or flag("rollout", "paused") is not False
    upkeep = {
        name: False
        for name, key in (("defragment", "defragment"), ("raise_quota", "raiseQuota"))
        if not (is_blank(dig(inputs, "etcd", key)) or flag("etcd", key))
    }
    changes = {
        "etcd": spec.etcd.model_copy(update=upkeep),
        "rollout": spec.rollout.model_copy(update={"paused": is_paused}),
        "node_overrides": spec.node_overrides | holds,
        "repair": spec.repair if overlaps(("repair",), unread) or dig(inputs, "repair") is not None else None,
        "control_plane": consenting(CONTROL_PLANE, spec.control_plane),
        "workers": {name: consenting(name, pool) for name, pool in spec.workers.items()},
    }
    return spec.model_copy(update=changes)

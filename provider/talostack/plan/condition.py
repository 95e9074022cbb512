"""Describes the condition of a cluster's nodes and certificates, for `status` and `check`."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from talostack.plan.observed import ObservedCluster


def phase(live: ObservedCluster | None, name: str, stage: str | None = None) -> str:
    """Returns the node's state in one or two words. `stage` is the machine stage that Talos reports."""
    if live is None:
        return "unknown"
    node, reachable = live.nodes.get(name), name in live.machines
    if node is None:
        return "joining" if reachable else "absent"
    if node.maintenance:
        return "maintenance"
    if node.ours and not reachable:
        return "unreachable"
    if stage not in (None, "running"):
        return str(stage)
    if not node.ready:
        return "not ready"
    return "cordoned" if node.unschedulable else "ready"


def cordons(live: ObservedCluster) -> Iterator[str]:
    for name, node in sorted(live.nodes.items()):
        if node.maintenance:
            yield f"{name} is still out of service. Unless an update is running, the next one lifts the cordon."
        elif node.unschedulable:
            yield f"{name} is cordoned, and not by Talostack. If that is left over, run `kubectl uncordon {name}`."


def expiring(ends: Mapping[str, datetime], now: datetime, margin: timedelta) -> dict[str, str]:
    return {
        name: f"The {name} certificate {'expired' if end <= now else 'expires'} on {end:%Y-%m-%d}."
        for name, end in ends.items()
        if end - margin <= now
    }

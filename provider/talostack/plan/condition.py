"""Describes a cluster's nodes, its certificates and the newer releases, for `status` and `check`."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from talostack.plan import wording
from talostack.plan.observed import ObservedCluster
from talostack.plan.version_plan import find_path
from talostack.spec import versions
from talostack.spec.problems import Invalid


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


def newest_talos(running: Iterable[str], released: Iterable[str]) -> str:
    """Returns the newest of the running versions and the final releases that Talostack accepts."""
    candidates = [versions.parse(each) for each in running]
    for text in released:
        try:
            version = versions.parse(text)
        except ValueError:
            continue
        if not version.prerelease and versions.series(text) <= versions.NEWEST_TALOS:
            candidates.append(version)
    return f"v{max(candidates)}"


def advice(running: Mapping[str, str], kubernetes: str, latest_talos: str, latest_kubernetes: str) -> str | None:
    """Describes the newer releases and the upgrade path, if there are any. `running` has each node's Talos."""
    latest_kubernetes = max(kubernetes, latest_kubernetes, key=versions.parse)
    oldest = min(running.values(), key=versions.parse)
    pairs = (("Talos", oldest, latest_talos), ("Kubernetes", kubernetes, latest_kubernetes))
    news = [f"{what} {latest} is out, and {now} runs." for what, now, latest in pairs if now != latest]
    if not news:
        return None
    try:
        steps = find_path(running, dict.fromkeys(running, latest_talos), kubernetes, latest_kubernetes)
    except Invalid as invalid:
        return " ".join([*news, f"But {invalid.cause}. {invalid.fix}."])
    path = ", then ".join(wording.of_upgrade_steps(steps))
    return " ".join([*news, f"Declare the new versions, and the path is: {path}."])

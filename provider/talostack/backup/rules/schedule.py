"""Decides what backups are named, when an update takes one, and which are kept."""

import contextlib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from talostack.plan.planner import Plan

# No kind may be called "rollout": users have such files, and were promised that none is ever deleted.
MANUAL, SCHEDULED, UPDATE, DESTROY = "manual", "scheduled", "update", "destroy"
UPGRADE, DOWNGRADE = "the upgrade", "the downgrade"
CURE = "making room in etcd"
_KEPT, _DAY = 3, 24 * 3600
_TIME = "%Y%m%dT%H%M%SZ"
# Seconds by which the clocks of two machines that write to one place may differ.
_SKEW = 300


@dataclass(frozen=True)
class Series:
    """One cluster's backups of one kind. Other clusters may share the place, and even the name."""

    cluster: str
    cluster_id: str
    kind: str

    def name(self, taken: float) -> str:
        return f"{self.cluster}-{datetime.fromtimestamp(taken, UTC):{_TIME}}-{self._ending}"

    @property
    def _ending(self) -> str:
        return f"{self.kind}-{self.cluster_id[:8]}.tar.age"

    def times(self, names: Iterable[str], now: float) -> list[float]:
        """Returns when the series' backups were taken, newest first.

        It ignores one from the future, so that a wrong clock neither stops the schedule nor displaces a real backup.
        """
        pattern, found = rf"{re.escape(self.cluster)}-(\d{{8}}T\d{{6}}Z)-{re.escape(self._ending)}", []
        for match in filter(None, (re.fullmatch(pattern, name, re.ASCII) for name in names)):
            with contextlib.suppress(ValueError):
                found.append(datetime.strptime(match[1], _TIME).replace(tzinfo=UTC).timestamp())
        return sorted((taken for taken in found if taken <= now + _SKEW), reverse=True)

    def surplus(self, names: Iterable[str], now: float, keep: int) -> list[str]:
        return list(map(self.name, self.times(names, now)[keep:]))

    def outdated(self, names: Iterable[str], now: float) -> list[str]:
        """Returns the backups before updates that can be deleted.

        Each retry of a stuck upgrade takes one, so the first of each day is kept longer.
        """
        times = self.times(names, now)
        firsts = list({taken // _DAY: taken for taken in times}.values())
        return [self.name(taken) for taken in times[_KEPT:] if taken not in firsts[:_KEPT]]


def first_reason(plan: Plan, upgraded: Collection[str]) -> str | None:
    """Returns why a run takes a backup before it changes any node, or None. `upgraded` get another Talos."""
    # A soak may take many runs. The one in which it passes takes the backup then.
    if (upgraded or plan.versions.steps) and not plan.canaries.resumed:
        return UPGRADE
    return removal([*plan.leaving_control_planes, *rebuilt_control_planes(plan, plan.nodes)])


def rebuilt_control_planes(plan: Plan, names: Iterable[str]) -> list[str]:
    """Returns the control planes among `names` that lose etcd's data, by a rebuild or a wipe of EPHEMERAL."""
    losses = plan.data_losses
    return [name for name in names if plan.nodes[name].control_plane and name in losses]


def removal(names: Collection[str]) -> str | None:
    return f"the removal of {', '.join(names)}" if names else None

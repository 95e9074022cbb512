"""Decides whether disruptive work may start now."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim

from talostack.plan.stored import BRAKE

if TYPE_CHECKING:  # Steps import this module, and the model would double their start-up time.
    from talostack.spec.rollout import Rollout

_NO_WINDOW = "no rollout window is open"


class Window(NamedTuple):
    cron: str
    seconds: int
    time_zone: str

    def opening_after(self, moment: datetime) -> datetime:
        local = moment.astimezone(ZoneInfo(self.time_zone))
        # In the hour that repeats in autumn, local times are out of order, so they are compared in UTC.
        openings = (opening.astimezone(UTC) for opening in CronSim(self.cron, local))
        return next(opening for opening in openings if opening > moment)

    def is_open(self, now: datetime) -> bool:
        return self.opening_after(now - timedelta(seconds=self.seconds)) <= now


def windows_of(rollout: "Rollout") -> list[Window]:
    return [Window(each.cron, each.seconds, each.time_zone) for each in rollout.windows]


def why_held(paused: bool, windows: Sequence[Window], brake: str | None, now: datetime) -> str | None:
    """Returns why no disruptive work may start, or None. `now` is in UTC."""
    if paused:
        return "rollout.paused is set"
    if brake is not None:
        return f"the brake is on (the annotation {BRAKE} on the namespace kube-system)"
    if windows and not any(window.is_open(now) for window in windows):
        opening = min(window.opening_after(now) for window in windows)
        return f"{_NO_WINDOW} until {opening:%Y-%m-%d %H:%M} UTC"
    return None


def is_window(reason: str) -> bool:
    """Returns whether nothing but the windows holds the work back."""
    return reason.startswith(_NO_WINDOW)

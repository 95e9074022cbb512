from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.properties import seeded
from talostack.plan.holds import Window, why_held

MINUTE = timedelta(minutes=1)
SATURDAY_NIGHT = Window("0 2 * * sat", 4 * 3600, "UTC")


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


CLOCK_CHANGES = [
    ("Europe/Oslo", utc("2026-03-29 01:00")),
    ("Europe/Oslo", utc("2026-10-25 01:00")),
    ("America/New_York", utc("2026-03-08 07:00")),
    ("America/New_York", utc("2026-11-01 06:00")),
    ("America/Santiago", utc("2026-04-05 03:00")),
    ("America/Santiago", utc("2026-09-06 04:00")),
    ("Australia/Lord_Howe", utc("2026-04-04 15:00")),
    ("Australia/Lord_Howe", utc("2026-10-03 15:30")),
    ("Asia/Kathmandu", utc("2026-12-31 18:15")),
    ("UTC", utc("2028-02-29 00:00")),
]


def opens_at(instant, minute, hour, weekday, zone):
    """As in cron, a fixed time that is skipped comes when the gap ends, and one that repeats comes once."""
    local, before = instant.astimezone(zone), (instant - MINUTE).astimezone(zone)
    readings = [local]
    if hour is not None:
        skipped = (local.utcoffset() - before.utcoffset()) // MINUTE
        readings = [local - back * MINUTE for back in range(max(0, skipped) + 1) if not local.fold]
    return any(r.minute == minute and hour in (None, r.hour) and weekday in (None, r.isoweekday()) for r in readings)


@seeded(250)
@given(
    change=st.sampled_from(CLOCK_CHANGES),
    offset=st.integers(-8, 20).map(lambda quarters: quarters * 900) | st.integers(-7200, 18000),
    minute=st.sampled_from([0, 15, 30, 59]),
    hour=st.sampled_from([None, 0, 1, 2, 3, 23]),
    weekday=st.sampled_from([None, None, 6, 7]),
    length=st.sampled_from([1, 30, 60, 90, 240]),
)
def test_a_window_is_open_when_a_scan_of_the_minutes_finds_an_opening(change, offset, minute, hour, weekday, length):
    zone, now = change[0], change[1] + timedelta(seconds=offset)
    window = Window(f"{minute} {hour} * * {weekday}".replace("None", "*"), length * 60, zone)
    recent = (now.replace(second=0) - back * MINUTE for back in range(length))
    assert window.is_open(now) == any(opens_at(each, minute, hour, weekday, ZoneInfo(zone)) for each in recent)


CASES = {
    "nothing holds by default": (False, [], None, "2026-01-01 00:00", None),
    "a pause holds inside a window too": (True, [SATURDAY_NIGHT], None, "2026-01-03 03:00", "rollout.paused"),
    "the brake holds, even with no value": (False, [], "", "2026-01-01 00:00", "talostack.io/brake"),
    "a window is open from its first second": (False, [SATURDAY_NIGHT], None, "2026-01-03 02:00", None),
    "and closed at its end": (False, [SATURDAY_NIGHT], None, "2026-01-03 06:00", "until 2026-01-10 02:00 UTC"),
    "one open window is enough": (False, [SATURDAY_NIGHT, Window("0 0 * * *", 60, "UTC")], None, "2026-01-01", None),
    "the soonest opening is named, in UTC": (
        False,
        [SATURDAY_NIGHT, Window("0 9 * * *", 60, "Asia/Tokyo")],
        None,
        "2026-01-01 12:00",
        "until 2026-01-02 00:00 UTC",
    ),
}


@pytest.mark.parametrize(("paused", "windows", "brake", "now", "reason"), CASES.values(), ids=CASES)
def test_holds(paused, windows, brake, now, reason):
    answer = why_held(paused, windows, brake, utc(now))
    assert answer is None if reason is None else reason in answer

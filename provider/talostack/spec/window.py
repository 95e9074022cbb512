"""The input for a maintenance window."""

import functools
import zoneinfo
from datetime import datetime
from typing import Annotated

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field

from talostack.spec import fields
from talostack.spec.model import Model
from talostack.spec.problems import Invalid


def _cron(text: str) -> str:
    try:
        if len(text.split()) == 5 and next(CronSim(text, datetime(2000, 1, 1)), None):
            return " ".join(text.split())
    except (CronSimError, ValueError):
        pass
    raise Invalid(f"'{text}' is not a cron schedule", "Give five fields, such as '0 2 * * sat'")


def _one_kind_of_day(cron: str) -> str:
    _, _, day, _, weekday = cron.split()
    if "*" not in (day, weekday):
        cause = f"'{cron}' restricts both the day of the month and the day of the week, and cron may take either alone"
        raise Invalid(cause, "Put * for one of them. The first and third Tuesday are '0 18 * * TUE#1,TUE#3'")
    return cron


def _time_zone(text: str) -> str:
    if name := _time_zones().get(text.lower()):
        return name
    raise Invalid(f"'{text}' is not a time zone", "Give an IANA name, such as Europe/Oslo")


@functools.cache
def _time_zones() -> dict[str, str]:
    """`localtime` is left out, as it differs between the machines that run Pulumi."""
    return {name.lower(): name for name in zoneinfo.available_timezones() - {"localtime"}}


class Window(Model):
    """A recurring time in which disruptive work may start."""

    cron: Annotated[fields.Text, AfterValidator(_cron), AfterValidator(_one_kind_of_day)] = Field(
        examples=["0 2 * * sat"]
    )
    """When it opens, as five cron fields. One of the two for days must be `*`; `TUE#1` is a month's first Tuesday."""
    duration: fields.Duration = Field(examples=["4h"])
    """How long it stays open."""
    time_zone: Annotated[fields.Text, AfterValidator(_time_zone)] = "UTC"
    """The IANA time zone of `cron`."""

    @property
    def seconds(self) -> int:
        return fields.seconds(self.duration)

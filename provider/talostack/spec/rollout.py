"""Inputs about how and when changes reach the nodes."""

import functools
import re
import zoneinfo
from datetime import datetime
from typing import Annotated, NewType

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field

from talostack.spec import fields
from talostack.spec.documents import format_scalar
from talostack.spec.fields import one_of
from talostack.spec.model import Model
from talostack.spec.problems import Invalid

Portion = NewType("Portion", str)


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
    """Returns the zones by their lower-case names, without `localtime`, which differs from machine to machine."""
    return {name.lower(): name for name in zoneinfo.available_timezones() - {"localtime"}}


Cron = Annotated[fields.Text, AfterValidator(_cron), AfterValidator(_one_kind_of_day)]


class Window(Model):
    """A recurring period in which disruptive work may start."""

    cron: Cron = Field(examples=["0 2 * * sat"])
    """When the window opens, as five cron fields. The day of the month or the day of the week must be `*`. `TUE#1` is
    the first Tuesday of a month."""
    duration: fields.Duration = Field(examples=["4h"])
    """How long the window stays open, such as `4h`."""
    time_zone: Annotated[fields.Text, AfterValidator(_time_zone)] = "UTC"
    """The IANA time zone of `cron`."""

    @property
    def seconds(self) -> int:
        return fields.seconds(self.duration)


def _portion(value: object) -> str:
    if not isinstance(value, str | int | float):
        raise Invalid("it has the wrong type", "Give a number, or a percentage such as 25%")
    text = format_scalar(value).replace(" ", "")
    if not re.fullmatch(r"[1-9]\d{0,5}|([1-9]\d?|100)%", text, re.ASCII):
        raise Invalid(f"'{text}' is neither a count nor a percentage", "Give 1 or more, or 1% to 100%")
    return text


LossName = Annotated[
    fields.Text,
    fields.matching(
        r"\*|(pod|volume)/(\*|[a-z0-9*-]{1,63}/[a-z0-9*.-]{1,253})"
        r"|(pool|controlPlane|dataVolume)/[a-z0-9.-]{1,253}"
        r"|downgrade/(talos/v|kubernetes/)\d{1,4}\.\d{1,4}\.\d{1,4}(-[0-9a-z.]+)?",
        "a pod, a volume, a pool, a control plane or a downgrade",
        "Write pod/NAMESPACE/NAME or volume/NAMESPACE/CLAIM, in which * stands for anything. Or, without a *, "
        "pool/NAME, controlPlane/NODE, dataVolume/NAME, downgrade/talos/v1.12.5 or downgrade/kubernetes/1.34.2",
    ),
]


class Rollout(Model):
    """How and when Talostack does disruptive work: reboots, upgrades, resizes, rebuilds and removals."""

    max_unavailable: Annotated[Portion, BeforeValidator(_portion)] = Portion("1")
    """How many workers may be out of service at once: a number, or a percentage of all workers such as `25%`. A
    percentage is rounded down, but allows at least one. Control planes always go one at a time."""
    apply_mode: Annotated[str, one_of("auto", "noReboot", "reboot", "staged")] = "auto"
    """How a node gets a changed machine config. `auto` reboots it only if the change needs a reboot, `noReboot` refuses
    such a change, `reboot` always reboots, and `staged` saves every change for the node's next reboot."""
    paused: fields.Flag = False
    """Hold back all disruptive work. `pulumi up` does everything else, and reports what is waiting."""
    windows: list[Window] = Field(default=[])
    """Maintenance windows. If you give any, disruptive work starts only while one is open."""
    checks: list[fields.Text] = Field(default=[])
    """Shell commands that must succeed before each node goes out of service. They run on the machine that runs Pulumi,
    with `KUBECONFIG`, `TALOSCONFIG` and `TALOSTACK_NODE` set. A failing command is retried until `timeouts.check` has
    passed."""
    backup: fields.Flag | None = None
    """Take a backup before each upgrade, each removal or rebuild of a control plane, and a destroy. If the backup
    fails, that work does not start. By default it is on if there is a place for backups; `true` requires `backup.to`. A
    WorkerPool cannot set it."""
    force_drain: fields.Flag = False
    """Delete the pods that a drain could not evict within `timeouts.drain`, even if that breaks their disruption
    budgets."""
    allow_loss: list[LossName] = Field(default=[], examples=[["pod/ci/*"]])
    """The losses that you accept in advance. `pod/NAMESPACE/NAME` allows evicting a pod that nothing would start again.
    `volume/NAMESPACE/CLAIM` allows losing a local volume when its node is rebuilt, wiped or removed. In these two, `*`
    matches anything, as in `pod/*`. The others need the exact name: `pool/NAME` allows emptying a pool,
    `controlPlane/NODE` removing a control plane, `dataVolume/NAME` deleting a data volume, and
    `downgrade/talos/VERSION` or `downgrade/kubernetes/VERSION` a downgrade."""
    kept_storage_classes: list[fields.Reference] = Field(default=[])
    """The storage classes whose local volumes are on disks that survive a rebuild, such as `dataVolumes`. Such a volume
    counts as a loss only when its node is removed."""

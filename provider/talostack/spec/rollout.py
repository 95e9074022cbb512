"""Inputs about how and when changes reach the nodes."""

import functools
import math
import re
import zoneinfo
from dataclasses import dataclass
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


def _portion(value: object, least: int = 1) -> str:
    if not isinstance(value, str | int | float):
        raise Invalid("it has the wrong type", "Give a number, or a percentage such as 25%")
    text = format_scalar(value).replace(" ", "")
    if not re.fullmatch(r"0%?|[1-9]\d{0,5}|([1-9]\d?|100)%", text, re.ASCII) or int(text.rstrip("%")) < least:
        fix = f"Give {least} or more, or {least}% to 100%"
        raise Invalid(f"'{text}' is neither a count nor a percentage", fix)
    return text


MaxUnavailable = Annotated[Portion, BeforeValidator(lambda value: _portion(value))]
MaxSurge = Annotated[Portion, BeforeValidator(lambda value: _portion(value, least=0))]
DEFAULT_SOAK = "10m"


class Canary(Model):
    """Disrupt one node of a pool first, and go on to the others only if it stays healthy for a while."""

    enabled: fields.Flag = True
    """Set it to `false` in a pool that is to have no canary, although the cluster has them."""
    soak: fields.Duration | None = None
    """How long the canary must stay Ready, without a reboot, while the checks keep passing. By default `10m`, or in a
    pool the cluster's."""
    checks: list[fields.Text] = Field(default=[])
    """Shell commands that run again and again during the soak, with the same variables as `rollout.checks`.
    `TALOSTACK_NODE` is the canary. A pool's run in addition to the cluster's."""


class PoolRollout(Model):
    """How this pool is rolled, where that differs from the cluster's `rollout`."""

    max_unavailable: MaxUnavailable | None = None
    """How many of this pool's workers may be out of service at once: a number, or a percentage of the pool. The pool is
    then rolled and counted apart, and the cluster's limit covers only the other pools."""
    max_surge: MaxSurge | None = None
    """How many spare nodes this pool gets in each of its zones during a roll, but no more than its own
    `maxUnavailable`. By default the cluster's `rollout.maxSurge`."""
    canary: Canary | None = None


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


class Rollout(PoolRollout):
    """How and when Talostack does disruptive work: reboots, upgrades, resizes, rebuilds and removals."""

    max_unavailable: MaxUnavailable = Portion("1")
    """How many workers may be out of service at once: a number, or a percentage of the workers such as `25%`. A
    percentage is rounded down, but allows at least one. It covers all pools together, except those that have their own
    limit. Control planes always go one at a time."""
    max_surge: MaxSurge = Portion("0")
    """How many spare nodes each pool gets, in each of its zones, before any of its nodes is drained: a number, or a
    percentage of the nodes there, which is rounded up. That many nodes then go out of service at once, whatever the
    cluster's `maxUnavailable`. The spares are removed after the roll. The control plane gets one, for rebuilds only,
    and `machines` get none."""
    canary: Canary | None = None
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


@dataclass(frozen=True)
class EffectiveRollout:
    """What applies to one pool, from its own `rollout` and the cluster's."""

    max_unavailable: int | None
    """None if the pool shares the cluster's limit."""
    max_surge: int
    """In each zone."""
    soak: int | None
    """In seconds. None if the pool has no canary."""
    canary_checks: tuple[str, ...]


def effective(cluster: Rollout, own: PoolRollout, size: int, zones: int = 0) -> EffectiveRollout:
    """`size` is the number of the pool's nodes, without spares."""
    surge = own.max_surge or cluster.max_surge
    canaries = [each for each in (cluster.canary, own.canary) if each]
    has_canary = bool(canaries) and canaries[-1].enabled
    soak = next((each.soak for each in reversed(canaries) if each.soak), DEFAULT_SOAK)
    return EffectiveRollout(
        max_unavailable=batch_size(own.max_unavailable, size) if own.max_unavailable else None,
        max_surge=math.ceil(size * int(surge[:-1]) / (100 * (zones or 1))) if surge.endswith("%") else int(surge),
        soak=fields.seconds(soak) if has_canary else None,
        canary_checks=tuple(check for each in canaries for check in each.checks) if has_canary else (),
    )


def batch_size(max_unavailable: str, workers: int) -> int:
    if max_unavailable.endswith("%"):
        return max(1, workers * int(max_unavailable[:-1]) // 100)
    return int(max_unavailable)

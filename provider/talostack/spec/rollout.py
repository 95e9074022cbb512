"""Inputs about how and when changes roll."""

import functools
import re
import zoneinfo
from datetime import datetime
from typing import Annotated, NewType

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field

from talostack.spec import fields
from talostack.spec.documents import spell_scalar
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


def _portion(value: object) -> str:
    if not isinstance(value, str | int | float):
        raise Invalid("it has the wrong type", "Give a number, or a percentage such as 25%")
    text = spell_scalar(value).replace(" ", "")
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
    """How and when disruptive work is done: reboots, upgrades, resizes, rebuilds and removals."""

    max_unavailable: Annotated[Portion, BeforeValidator(_portion)] = Portion("1")
    """How many workers may be out of service at once: a number, or a share of all workers such as `25%`,
    rounded down to at least one. Control planes always go singly."""
    apply_mode: Annotated[str, one_of("auto", "noReboot", "reboot", "staged")] = "auto"
    """How a changed config reaches a node. `auto` reboots only if the change needs it, `noReboot` refuses such
    a change, `reboot` always reboots, and `staged` saves every change for the node's next reboot."""
    paused: fields.Flag = False
    """Hold all disruptive work back. `pulumi up` does the rest, and reports what waits."""
    windows: list[Window] = Field(default=[])
    """If any are given, disruptive work starts only within one."""
    checks: list[fields.Text] = Field(default=[])
    """Shell commands that must succeed before each node goes down. They run where Pulumi runs, with
    `KUBECONFIG`, `TALOSCONFIG` and `TALOSTACK_NODE` set, and are tried again until `timeouts.check`."""
    backup: fields.Flag | None = None
    """Take a backup before each upgrade, each removal or rebuild of a control plane, and a destroy. If it fails,
    nothing proceeds. By default on wherever backups have a place; `true` demands `backup.to`. Not for a WorkerPool."""
    force_drain: fields.Flag = False
    """Delete the pods that a drain could not evict within `timeouts.drain`, in spite of their budgets."""
    allow_loss: list[LossName] = Field(default=[], examples=[["pod/ci/*"]])
    """What may be lost without asking: pods that nothing would start again, as `pod/NAMESPACE/NAME`, and local volumes
    of a node that is rebuilt, wiped or removed, as `volume/NAMESPACE/CLAIM`. `*` stands for anything, as in `pod/*`.
    Only its whole name allows emptying a pool (`pool/NAME`), removing a control plane (`controlPlane/NODE`), deleting a
    data volume (`dataVolume/NAME`) or a downgrade (`downgrade/talos/VERSION`, `downgrade/kubernetes/VERSION`)."""
    kept_storage_classes: list[fields.Reference] = Field(default=[])
    """The storage classes whose local volumes are on disks that outlive a rebuild, such as `dataVolumes`. Only the
    removal of their node needs consent."""

"""Inputs about a server's disks."""

from typing import Annotated

from pydantic import Field

from talostack.spec import fields
from talostack.spec.fields import one_of
from talostack.spec.model import Model


class BootVolume(Model):
    """Boot from a Cinder volume, which is deleted with its server, instead of the flavor's disk."""

    size_gb: fields.Number = Field(ge=10, examples=[40])
    """The size in GiB. Talos needs at least 10."""
    type: fields.Reference | None = None
    """The Cinder volume type."""


class EphemeralDisk(Model):
    """Put Talos's EPHEMERAL volume, which holds images, logs and `emptyDir`s, on a disk of its own."""

    source: Annotated[str, one_of("flavor", "volume")] = "flavor"
    """The `flavor`'s second disk, or a Cinder `volume` that is deleted with its server."""
    size_gb: fields.Number | None = Field(default=None, ge=10)
    """The volume's size in GiB."""
    type: fields.Reference | None = None
    """The Cinder volume type."""
    switch_by: Annotated[str, one_of("rebuild", "wipe")] = "rebuild"
    """How a running node moves to the flavor's disk: a `rebuild`, or a `wipe` of its old EPHEMERAL and one reboot."""


class DataVolume(Model):
    """A Cinder volume for each node, which outlives a rebuild. Talostack neither formats nor mounts it."""

    size_gb: fields.Number = Field(ge=1, examples=[100])
    """The size in GiB. It can grow."""
    type: fields.Reference | None = None
    """The Cinder volume type."""
    retain: fields.Flag = True
    """Keep it when its entry or its node is removed, or the cluster destroyed. `talostack sweep` lists it then."""

"""Inputs about backups."""

from typing import Annotated

from pydantic import AfterValidator, Field

from talostack.spec import backup_places, fields
from talostack.spec.model import Model


def _place(text: str) -> str:
    backup_places.bucket(text)
    return text


def _recipient(text: str) -> str:
    backup_places.recipient(text)
    return text


Place = Annotated[fields.Text, AfterValidator(_place)]
Recipient = Annotated[fields.Text, AfterValidator(_recipient)]


class Backup(Model):
    """Where backups are stored, who can decrypt them, and how often `talostack watch` takes one."""

    to: Place | None = None
    """Where to store backups: a folder, or `s3://BUCKET/PREFIX`, which may end in
    `?endpoint=URL&region=NAME&profile=NAME`. A relative path starts in the folder of cluster.yaml, or of the Pulumi
    program. With a cluster.yaml, the default is `.talostack-backups`, which git ignores."""
    recipients: fields.Unique[Recipient] = Field(default=[])
    """The age or SSH public keys to encrypt backups to. If there are none, Talostack encrypts with
    `TALOSTACK_BACKUP_PASSPHRASE`, or else with the state's passphrase."""
    every: fields.Duration | None = None
    """The time between scheduled backups, such as `6h`. By default there are no scheduled backups."""
    keep: fields.Number = Field(default=30, ge=1)
    """The number of scheduled backups to keep."""

"""The backup before a plain `pulumi destroy`, which is the `delete` of NAME-last-backup."""

import json
from dataclasses import dataclass

from talostack.backup.rules import schedule
from talostack.backup.steps import backup
from talostack.backup.stored import Contents, Manifest
from talostack.errors import TalostackError
from talostack.nodes import tasks
from talostack.nodes.context import RunContext
from talostack.nodes.session import Session
from talostack.nodes.waiting import Log


@dataclass(frozen=True, repr=False)
class LastBackupTask:
    """A destroy runs no program, so the state keeps all of this, as a secret."""

    access: tasks.Access
    manifest: Manifest
    bundle: str
    declaration: str
    """As JSON."""
    place: str
    recipients: list[str]


def take(task: LastBackupTask, context: RunContext, log: Log) -> None:
    """Takes the backup in a destroy. An update deletes the step only when the backup is no longer wanted."""
    if backup.is_skipped() or not context.is_destroy:
        return
    session, contents = Session(task.access, log), Contents(task.manifest, task.bundle, json.loads(task.declaration))
    try:
        if not backup.is_possible(session):
            log("No backup is taken, as no control plane answers with a running etcd.")
            return
        location = backup.take(session, backup.Request(contents, task.place, task.recipients, schedule.DESTROY))
    except TalostackError as error:
        raise backup.failure("the destroy", error, by_command=False) from None
    log(f"The backup before the destroy is {location}")

"""Declares the steps that take a backup before an update's upgrades and removals, and before a destroy."""

import asyncio
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pulumi

from talostack import codec
from talostack.backup.client import age
from talostack.backup.rules import schedule
from talostack.backup.steps import backup
from talostack.backup.stored import Contents, LastBackupTask, Manifest
from talostack.errors import TalostackError
from talostack.nodes import tasks
from talostack.nodes.session import Session
from talostack.resources import commands
from talostack.resources.one_off import OneOffSteps
from talostack.resources.values import created
from talostack.spec.children import Child, Verb
from talostack.spec.cluster import ClusterSpec
from talostack.spec.parse import Declaration


@dataclass(repr=False)
class RolloutBackups:
    parent: pulumi.Resource
    steps: OneOffSteps
    declaration: Declaration
    contents: Contents | None
    """None if no backups are wanted."""
    access: tasks.Access | None
    downgrades: bool = False
    _fresh: bool = False
    """Whether no node has been upgraded or removed since the last one."""
    _logged_none: bool = False

    def outdate(self) -> None:
        self._fresh = False

    async def before(self, what: str | None) -> None:
        """Takes a backup before this work, unless the last one is still current."""
        spec = self.declaration.spec
        if not (what and self.contents and self.access) or self._fresh or backup.is_skipped():
            return
        what = schedule.DOWNGRADE if what == schedule.UPGRADE and self.downgrades else what
        if not (place := backup.place_for_update(spec.backup.to, os.environ)):
            if not self._logged_none:
                pulumi.log.info(f"No backup is taken before {what}. Set backup.to for one.", self.parent)
            self._logged_none = True
            return
        self._fresh = True
        request = backup.Request(self.contents, place, spec.backup.recipients, schedule.UPDATE)
        step = await self.steps.run(Verb.TAKE_BACKUP, backup.BackupTask(self.access, request, what), f"before {what}")
        if pulumi.runtime.is_dry_run():
            self._announce(what, request)
            return
        # Pulumi keeps no line of a step's own log on the screen.
        taken = codec.decode(backup.Taken, await step.stdout.future() or "")
        pulumi.log.info(f"The backup before {what} is {taken.location}", step)
        if taken.warning:
            pulumi.log.warn(taken.warning, self.parent)

    def _announce(self, what: str, request: backup.Request) -> None:
        """Logs the planned backup. A missing passphrase is only a warning, as the update may run elsewhere."""
        pulumi.log.info(f"Take a backup before {what}", self.parent)
        try:
            if self.declaration.trusts(("backup", "recipients")):
                age.Encryption.of(request.recipients)
        except TalostackError as error:
            pulumi.log.warn(f"The update would stop before {what}. {error} Or set rollout.backup: false.", self.parent)


async def before_rescue(session: Session, spec: ClusterSpec, contents: Contents, parent: pulumi.Resource) -> None:
    """Takes the backup before the cure of a full etcd. Like that cure it is no step, as there is no plan yet."""
    what = schedule.CURE
    if backup.is_skipped():
        return
    if not (place := backup.place_for_update(spec.backup.to, os.environ)):
        pulumi.log.info(f"No backup is taken before {what}. Set backup.to for one.", parent)
        return
    request = backup.Request(contents, place, spec.backup.recipients, schedule.UPDATE)
    taken = await asyncio.to_thread(backup.take_before, session, request, what, os.environ)
    pulumi.log.info(f"The backup before {what} is {taken.location}", parent)


async def declare_last(
    spec: ClusterSpec,
    contents: Contents | None,
    access: tasks.Access | None,
    launcher: commands.Launcher,
    after: Sequence[pulumi.Resource],
) -> None:
    """Declares the step whose `delete` takes a backup. A destroy runs that before it deletes any child of `after`."""
    task = None
    if contents and access and spec.backup.to:
        # Without the settings that may differ between two runs of one declaration.
        current, declaration = access.settings.endpoints, json.dumps(contents.declaration, sort_keys=True, default=str)
        endpoints = tasks.Endpoints(current.talos, current.control_planes, "", current.talos_version)
        access = replace(
            access, settings=tasks.SessionSettings(endpoints, tasks.Limits(access.settings.limits.deadlines))
        )
        task = LastBackupTask(
            access, contents.manifest, contents.bundle, declaration, spec.backup.to, spec.backup.recipients
        )
    # It always has a reason, so that its stdin follows the declaration and the CAs.
    step = launcher.delete_step(
        Child.LAST_BACKUP.of(spec.name), Verb.BACK_UP, task, after, "note what a last backup needs"
    )
    await created(step.create)


def contents(declaration: Declaration, identity: tasks.Identity, contract: str) -> Contents:
    manifest = Manifest(declaration.spec.name, identity.cluster_id, identity.created, contract, identity.generations)
    return Contents(manifest, identity.bundle, declaration.given)

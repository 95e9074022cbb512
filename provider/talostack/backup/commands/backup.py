"""backup, the one before a destroy, and the schedule on which watch takes them."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from talostack.backup.client import age, backup_store
from talostack.backup.client.backup_file import Contents, Manifest
from talostack.backup.rules import schedule
from talostack.backup.steps import backup as step
from talostack.errors import BadInput, TalostackError
from talostack.nodes.waiting import Say
from talostack.project import programs
from talostack.project.deployed import Deployed
from talostack.project.files import setting
from talostack.project.folder import Project
from talostack.spec import backup_places, fields
from talostack.spec.backup import Backup

_RETRY = 300


def backup(project: Project, to: str | None, recipients: list[str]) -> str:
    """Returns where the file is."""
    deployed = project.deployed()
    settings = _settings(project, deployed)
    if not (to := to or settings.to or (backup_store.OWN_FOLDER if project.files else None)):
        raise BadInput("--to: it is missing. Give a folder or an s3:// URL, here or as backup.to.")
    recipients = recipients or settings.recipients
    try:
        age.Lock.of(recipients, project.engine.environment)
    except TalostackError as error:
        raise BadInput(str(error)) from None
    if not (contents := _contents(project, deployed)).declaration:
        project.log(
            "warning: the state does not have the declaration yet, so the backup lacks it. Run `pulumi up` once."
        )
    order = step.Order(contents, _located(project, to), recipients, schedule.MANUAL)
    return step.take(deployed.session(project.log), order, project.engine.environment)


def update_variables(project: Project, *, wanted: bool) -> dict[str, str]:
    """Returns the variables that make an update take its backups, or skip them."""
    return ({step.BY_COMMAND: "1"} if project.files else {}) | ({} if wanted else {step.SKIP: "1"})


def _located(project: Project, place: str) -> str:
    """Returns the place, with a relative folder taken from the project's folder."""
    return place if backup_places.bucket(place) or place.startswith("~") else str(project.engine.folder / place)


@dataclass(frozen=True, repr=False)
class LastBackup:
    """The one before a destroy."""

    project: Project
    deployed: Deployed
    order: step.Order

    @classmethod
    def plan(cls, project: Project, deployed: Deployed) -> "LastBackup | None":
        """None if the cluster can give none. It raises if there is no key, so that nobody confirms in vain."""
        if not (deployed.is_complete and deployed.step("secrets")):
            return None
        try:
            if not step.is_possible(deployed.session()):
                return None
            settings = _settings(project, deployed)
            age.Lock.of(settings.recipients, project.engine.environment)
        except TalostackError as error:
            raise BadInput(f"{error}\nTo destroy the cluster without one, give --no-backup.") from None
        to = _located(project, settings.to or backup_store.OWN_FOLDER)
        return cls(
            project, deployed, step.Order(_contents(project, deployed), to, settings.recipients, schedule.DESTROY)
        )

    def take(self) -> None:
        try:
            location = step.take(self.deployed.session(self.project.log), self.order, self.project.engine.environment)
        except TalostackError as error:
            raise step.failure("the destroy", error, by_command=True) from None
        self.project.log(f"{schedule.TAKEN} the destroy is {location}")


def _in_files(project: Project) -> dict[str, Any]:
    return dict(programs.as_inputs(project.files.inputs, frozenset(), str)) if project.files else {}


def _settings(project: Project, deployed: Deployed | None) -> Backup:
    """A mistake elsewhere in the declaration is no reason to go without a backup."""
    declaration = deployed.declaration if deployed and not project.files else _in_files(project)
    return setting(declaration, Backup, "backup") or Backup()


def _contents(project: Project, deployed: Deployed) -> Contents:
    """With the declaration of the last update, since the files may hold edits that the cluster has never seen."""
    identity = deployed.identity
    contract = next(each.outputs["input"] for each in deployed.children if each.name == f"{deployed.name}-contract")
    manifest = Manifest(deployed.cluster_name, identity.cluster_id, identity.created, contract, deployed.generations)
    return Contents(manifest, deployed.secrets_bundle, deployed.declaration or _in_files(project))


@dataclass
class ScheduleStatus:
    """What `talostack watch` reports of the schedule in its status."""

    interval: float = 0
    last: float = 0
    failures: int = 0


@dataclass(repr=False)
class Schedule:
    """It has a thread of its own, since a round may take hours. The files' names tell when the last one was taken."""

    status: ScheduleStatus
    log: Say
    _subject: tuple[Deployed, step.Order, int, Mapping[str, str]] | None = None
    _changed: threading.Event = field(default_factory=threading.Event)

    def start(self) -> None:
        threading.Thread(target=self._keep, daemon=True).start()

    def follow(self, project: Project, deployed: Deployed | None = None) -> None:
        """Takes up today's settings and state. It reads the state only if it has to."""
        if not (deployed or (project.files and not _settings(project, None).every)):
            deployed = project.find()
        settings, subject = _settings(project, deployed), None
        if deployed and settings.every and settings.to:
            order = step.Order(
                _contents(project, deployed), _located(project, settings.to), settings.recipients, schedule.SCHEDULED
            )
            subject = (deployed, order, settings.keep, project.engine.environment)
        self.status.interval, self._subject = fields.seconds(settings.every or ""), subject
        self._changed.set()

    def _keep(self) -> None:
        pause: float | None = None
        while True:
            self._changed.wait(pause)
            self._changed.clear()
            try:
                pause = self._turn(*subject) if (subject := self._subject) else None
            except Exception as error:  # Nothing may end the schedule.
                self.status.failures += 1
                self.log(f"backup: failed: {error if isinstance(error, TalostackError) else type(error).__name__}")
                pause = min(_RETRY, self.status.interval or _RETRY)

    def _turn(self, deployed: Deployed, order: step.Order, keep: int, environment: Mapping[str, str]) -> float:
        """Returns the seconds until the next is due."""
        status, store, series = self.status, backup_store.at(order.place), order.series
        status.last = next(iter(series.times(store.names(), time.time())), 0)
        if (left := status.last + status.interval - time.time()) > 0:
            return left
        self.log(f"backup: {step.take(deployed.session(), order, environment)}")
        status.last = time.time()
        for name in series.surplus(store.names(), time.time(), keep):
            store.delete(name)
            self.log(f"backup: deleted {name}")
        return status.interval

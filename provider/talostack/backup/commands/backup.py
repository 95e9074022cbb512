"""Takes backups on demand, before a destroy and on a schedule, and opens the backup that a user names."""

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from talostack.backup.client import age, archive, stores
from talostack.backup.rules import schedule
from talostack.backup.steps import backup as step
from talostack.backup.stored import Contents, Manifest
from talostack.errors import BadInput, TalostackError
from talostack.nodes.waiting import Log
from talostack.plan.observation import Backups
from talostack.project import programs
from talostack.project.deployed import Deployed
from talostack.project.files import read_text, setting
from talostack.project.folder import Project
from talostack.spec import backup_places, fields
from talostack.spec.children import Verb
from talostack.spec.cluster import Backup
from talostack.spec.problems import Invalid

_RETRY = 300


def backup(project: Project, to: str | None, recipients: list[str]) -> str:
    """Takes a manual backup, and returns its location."""
    deployed = project.deployed()
    settings = _settings(project, deployed)
    if not (to or settings.to or project.files):
        raise BadInput("--to: it is missing. Give a folder or an s3:// URL, here or as backup.to.")
    settings = settings.model_copy(update={"to": to or settings.to, "recipients": recipients or settings.recipients})
    try:
        age.Encryption.of(settings.recipients, project.engine.environment)
    except TalostackError as error:
        raise BadInput(str(error)) from None
    request, log = _request(project, deployed, settings, schedule.MANUAL), project.log
    if not request.contents.declaration:
        log("warning: the state does not have the declaration yet, so the backup lacks it. Run `pulumi up` once.")
    return step.take(deployed.session(log), request, project.engine.environment)


def update_variables(project: Project, *, wanted: bool) -> dict[str, str]:
    """Returns the variables that make an update take its backups, or skip them.

    A program's state may have no passphrase. It then gets the backups that `pulumi up` would take, and no others.
    """
    by_default = project.files or age.Keys.of(project.engine.environment).passphrase
    return ({step.BY_COMMAND: "1"} if by_default else {}) | ({} if wanted else {step.SKIP: "1"})


def before_rescue(project: Project, deployed: Deployed) -> None:
    """Takes the backup before the cure of a full etcd, if an update would take one."""
    environment, settings, what = project.engine.environment, _settings(project, deployed), schedule.CURE
    if step.is_skipped(environment):
        return
    if not step.place_for_update(settings.to, environment):
        project.log(f"No backup is taken before {what}. Set backup.to for one.")
        return
    request = _request(project, deployed, settings, schedule.UPDATE)
    taken = step.take_before(deployed.session(project.log), request, what, environment)
    project.log(f"The backup before {what} is {taken.location}")


@dataclass(frozen=True, repr=False)
class LastBackup:
    """The backup before a destroy."""

    project: Project
    deployed: Deployed
    request: step.Request

    @classmethod
    def plan(cls, project: Project, deployed: Deployed) -> "LastBackup | None":
        """Returns None if no backup is possible. Raises if there is no key, before the user is asked to confirm."""
        if not (deployed.is_complete and deployed.step(Verb.SECRETS)):
            return None
        try:
            if not step.is_possible(deployed.session()):
                return None
            settings = _settings(project, deployed)
            age.Encryption.of(settings.recipients, project.engine.environment)
        except TalostackError as error:
            raise BadInput(f"{error}\nTo destroy the cluster without one, give --no-backup.") from None
        return cls(project, deployed, _request(project, deployed, settings, schedule.DESTROY))

    def take(self) -> None:
        with step.required_before("the destroy", by_command=True):
            location = step.take(self.deployed.session(self.project.log), self.request, self.project.engine.environment)
        self.project.log(f"The backup before the destroy is {location}")


def _declaration_in_files(project: Project) -> dict[str, Any]:
    return dict(programs.as_inputs(project.files.inputs, frozenset(), str)) if project.files else {}


def _settings(project: Project, deployed: Deployed | None) -> Backup:
    """Reads only the section `backup`, so that a mistake elsewhere in the declaration does not prevent a backup."""
    declaration = deployed.declaration if deployed and not project.files else _declaration_in_files(project)
    return setting(declaration, Backup, "backup") or Backup()


def _request(project: Project, deployed: Deployed, settings: Backup, kind: str) -> step.Request:
    """Returns what to back up, and where. A relative folder starts at the project's folder."""
    place = settings.to or stores.OWN_FOLDER
    if not (backup_places.bucket(place) or place.startswith("~")):
        place = str(project.engine.folder / place)
    return step.Request(_contents(project, deployed), place, settings.recipients, kind)


def _contents(project: Project, deployed: Deployed) -> Contents:
    """Returns a backup's contents. It has the last update's declaration, as the files may hold unapplied edits."""
    identity, contract = deployed.identity, deployed.contract
    manifest = Manifest(deployed.cluster_name, identity.cluster_id, identity.created, contract, deployed.generations)
    return Contents(manifest, deployed.secrets_bundle, deployed.declaration or _declaration_in_files(project))


def scheduled(project: Project, deployed: Deployed) -> Backups | None:
    """Returns the state of the schedule, or None if there is none. Raises if that cannot be told from here."""
    settings = _settings(project, deployed)
    if not (settings.every and settings.to):
        return None
    request, now = _request(project, deployed, settings, schedule.SCHEDULED), time.time()
    newest = next(iter(request.series.times(stores.at(request.place).names(), now)), None)
    backups = Backups(fields.seconds(settings.every), newest, now - (newest or deployed.identity.created))
    if backups.is_stale and newest is None and not backup_places.bucket(request.place):
        raise TalostackError(f"{request.place} has none. Either `talostack watch` runs elsewhere, or it takes none")
    return backups


@dataclass
class ScheduleStatus:
    """What `talostack watch` reports of the schedule in its status."""

    interval: float = 0
    last: float = 0
    failures: int = 0


@dataclass(repr=False)
class Schedule:
    """Takes scheduled backups in a thread, since a converge may take hours. File names give the last one's time."""

    status: ScheduleStatus
    log: Log
    _job: tuple[Deployed, step.Request, int, Mapping[str, str]] | None = None
    _changed: threading.Event = field(default_factory=threading.Event)

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def follow(self, project: Project, deployed: Deployed | None = None) -> None:
        """Switches to the current settings and state. It reads the state only if it has to."""
        if not (deployed or (project.files and not _settings(project, None).every)):
            deployed = project.find()
        settings, job = _settings(project, deployed), None
        if deployed and settings.every and settings.to:
            request = _request(project, deployed, settings, schedule.SCHEDULED)
            job = (deployed, request, settings.keep, project.engine.environment)
        self.status.interval, self._job = fields.seconds(settings.every or ""), job
        self._changed.set()

    def _run(self) -> None:
        pause: float | None = None
        while True:
            self._changed.wait(pause)
            self._changed.clear()
            try:
                pause = self._take_if_due(*job) if (job := self._job) else None
            except Exception as error:  # Nothing may end the schedule.
                self.status.failures += 1
                self.log(f"backup: failed: {error if isinstance(error, TalostackError) else type(error).__name__}")
                pause = min(_RETRY, self.status.interval or _RETRY)

    def _take_if_due(
        self, deployed: Deployed, request: step.Request, keep: int, environment: Mapping[str, str]
    ) -> float:
        """Takes a backup if one is due, and returns the seconds until the next."""
        status, store, series = self.status, stores.at(request.place), request.series
        status.last = next(iter(series.times(store.names(), time.time())), 0)
        if (left := status.last + status.interval - time.time()) > 0:
            return left
        self.log(f"backup: {step.take(deployed.session(), request, environment)}")
        status.last = time.time()
        for name in series.surplus(store.names(), time.time(), keep):
            store.delete(name)
            self.log(f"backup: deleted {name}")
        return status.interval


def open_backup(
    project: Project, location: str, identity_files: Sequence[Path], snapshot: IO[bytes] | None = None
) -> Contents:
    """Reads a backup from a path or an s3:// URL, and checks every byte. Writes etcd's snapshot to `snapshot`."""
    keys = age.Keys.of(project.engine.environment, [each for path in identity_files for each in _identities(path)])
    try:
        with stores.reading(location) as encrypted:
            return archive.read(encrypted, keys, snapshot)
    except Invalid as invalid:
        raise BadInput(f"The backup: {invalid.cause}. {invalid.fix}.") from None
    except age.Unreadable as cause:
        raise BadInput(f"{location} cannot be used: {cause}. Nothing was changed.") from None
    except TalostackError as error:
        raise BadInput(str(error)) from None


def _identities(path: Path) -> list[Any]:
    try:
        return age.identities(read_text(path))
    except age.Unreadable as cause:
        raise BadInput(f"--identity: {path}: {cause}. Give the file that age-keygen wrote.") from None

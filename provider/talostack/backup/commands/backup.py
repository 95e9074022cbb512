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
from talostack.errors import TalostackError
from talostack.nodes.waiting import Say
from talostack.operations import programs
from talostack.operations.metrics import Board
from talostack.project.declared import declared
from talostack.project.deployed import Deployed
from talostack.project.engine import Engine
from talostack.project.failures import BadInput
from talostack.project.folder import Project
from talostack.spec import fields
from talostack.spec.backup import Backup

_RETRY = 300


def backup(place: Project, to: str | None, recipients: list[str], say: Say) -> str:
    """Returns where the file is."""
    deployed = place.deployed()
    settings = _settings(place, deployed)
    if not (to := to or settings.to or (backup_store.OWN_FOLDER if place.files else None)):
        raise BadInput("--to: it is missing. Give a folder or an s3:// URL, here or as backup.to.")
    recipients = recipients or settings.recipients
    try:
        age.Lock.of(recipients, place.engine.environment)
    except TalostackError as error:
        raise BadInput(str(error)) from None
    if not (contents := _contents(place, deployed)).declaration:
        say("warning: the state does not have the declaration yet, so the backup lacks it. Run `pulumi up` once.")
    order = step.Order(contents, to, recipients, schedule.MANUAL)
    return step.take(deployed.session(say), order, place.engine.environment)


def for_updates(place: Project, *, wanted: bool) -> Engine:
    """The engine whose updates take their backups, or skip them."""
    variables = {step.BY_COMMAND: "1"} if place.files else {}
    return place.engine.with_variables(variables | ({} if wanted else {step.SKIP: "1"}))


@dataclass(frozen=True, repr=False)
class LastBackup:
    """The one before a destroy."""

    place: Project
    deployed: Deployed
    order: step.Order

    @classmethod
    def plan(cls, place: Project, deployed: Deployed) -> "LastBackup | None":
        """None if the cluster can give none. It raises if there is no key, so that nobody confirms in vain."""
        if not (deployed.is_whole and deployed.step("secrets")):
            return None
        try:
            if not step.is_possible(deployed.session()):
                return None
            settings = _settings(place, deployed)
            age.Lock.of(settings.recipients, place.engine.environment)
        except TalostackError as error:
            raise BadInput(f"{error}\nTo destroy the cluster without one, give --no-backup.") from None
        to = settings.to or backup_store.OWN_FOLDER
        return cls(place, deployed, step.Order(_contents(place, deployed), to, settings.recipients, schedule.DESTROY))

    def take(self, say: Say) -> None:
        try:
            location = step.take(self.deployed.session(say), self.order, self.place.engine.environment)
        except TalostackError as error:
            raise step.failure("the destroy", error, by_command=True) from None
        say(f"{schedule.TAKEN} the destroy is {location}")


def _in_files(place: Project) -> dict[str, Any]:
    return dict(programs.as_inputs(place.files.inputs, frozenset(), str)) if place.files else {}


def _settings(place: Project, deployed: Deployed | None) -> Backup:
    """A mistake elsewhere in the declaration is no reason to go without a backup."""
    declaration = deployed.declaration if deployed and not place.files else _in_files(place)
    return declared(declaration, Backup, "backup") or Backup()


def _contents(place: Project, deployed: Deployed) -> Contents:
    """With the declaration of the last update, since the files may hold edits that the cluster has never seen."""
    identity = deployed.identity
    contract = next(each.outputs["input"] for each in deployed.children if each.name == f"{deployed.name}-contract")
    manifest = Manifest(deployed.cluster_name, identity.cluster_id, identity.created, contract, deployed.generations)
    return Contents(manifest, deployed.secrets_bundle, deployed.declaration or _in_files(place))


@dataclass(repr=False)
class Schedule:
    """It has a thread of its own, since a round may take hours. The files' names tell when the last one was taken."""

    board: Board
    say: Say
    _subject: tuple[Deployed, step.Order, int, Mapping[str, str]] | None = None
    _changed: threading.Event = field(default_factory=threading.Event)

    def start(self) -> None:
        threading.Thread(target=self._keep, daemon=True).start()

    def follow(self, place: Project, deployed: Deployed | None = None) -> None:
        """Takes up today's settings and state. It reads the state only if it has to."""
        if not (deployed or (place.files and not _settings(place, None).every)):
            deployed = place.find()
        settings, subject = _settings(place, deployed), None
        if deployed and settings.every and settings.to:
            order = step.Order(_contents(place, deployed), settings.to, settings.recipients, schedule.SCHEDULED)
            subject = (deployed, order, settings.keep, place.engine.environment)
        self.board.backup_interval, self._subject = fields.seconds(settings.every or ""), subject
        self._changed.set()

    def _keep(self) -> None:
        pause: float | None = None
        while True:
            self._changed.wait(pause)
            self._changed.clear()
            try:
                pause = self._turn(*subject) if (subject := self._subject) else None
            except Exception as error:  # Nothing may end the schedule.
                self.board.backup_failures += 1
                self.say(f"backup: failed: {error if isinstance(error, TalostackError) else type(error).__name__}")
                pause = min(_RETRY, self.board.backup_interval or _RETRY)

    def _turn(self, deployed: Deployed, order: step.Order, keep: int, environment: Mapping[str, str]) -> float:
        """Returns the seconds until the next is due."""
        board, store, series = self.board, backup_store.at(order.place), order.series
        board.last_backup = next(iter(series.times(store.names(), time.time())), 0)
        if (left := board.last_backup + board.backup_interval - time.time()) > 0:
            return left
        self.say(f"backup: {step.take(deployed.session(), order, environment)}")
        board.last_backup = time.time()
        for name in series.surplus(store.names(), time.time(), keep):
            store.delete(name)
            self.say(f"backup: deleted {name}")
        return board.backup_interval

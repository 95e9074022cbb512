"""Takes a backup, also as a step: before an upgrade or a removal, and before a plain `pulumi destroy`."""

import contextlib
import itertools
import json
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import IO

from talostack.backup.client import age, archive, stores
from talostack.backup.rules import keys, schedule
from talostack.backup.stored import Contents, LastBackupTask
from talostack.clients.parallel import in_parallel
from talostack.clients.talos import snapshots
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.nodes import waiting
from talostack.nodes.context import RunContext
from talostack.nodes.session import Session
from talostack.nodes.tasks import OneOffTask
from talostack.nodes.waiting import Log, NotYet
from talostack.plan.observed import Machine

# Users set this, as --no-backup does, for a run without the backups before an upgrade, a removal or a destroy.
SKIP = "TALOSTACK_SKIP_BACKUP"
# The command sets this in the updates of a cluster.yaml, whose backups have a place even without backup.to.
BY_COMMAND = "TALOSTACK_BACKUP_BY_COMMAND"


@dataclass(frozen=True, repr=False)
class Request:
    contents: Contents
    """The manifest still lacks the time and the versions, which come from the live cluster."""
    place: str
    recipients: list[str]
    kind: str

    @property
    def series(self) -> schedule.Series:
        return schedule.Series(self.contents.manifest.name, self.contents.manifest.cluster_id, self.kind)


@dataclass(frozen=True, repr=False)
class BackupTask(OneOffTask):
    request: Request
    before: str
    """The work that waits for it."""


@dataclass(frozen=True)
class Taken:
    location: str
    warning: str = ""


def take_for_update(session: Session, task: BackupTask) -> Taken:
    return take_before(session, task.request, task.before, os.environ)


def take_before(session: Session, request: Request, what: str, environment: Mapping[str, str]) -> Taken:
    """Takes the backup that some work waits for, and deletes the outdated backups of earlier updates."""
    session.log(f"taking a backup before {what}")
    with required_before(what, by_command=BY_COMMAND in environment):
        location = take(session, request, environment)
    try:
        store = stores.at(request.place)
        for name in request.series.outdated(store.names(), time.time()):
            store.delete(name)
    except TalostackError as error:
        # A bucket may rightly allow nothing but new objects.
        return Taken(location, f"Older backups are all kept. {error}")
    return Taken(location)


def place_for_update(declared: str | None, environment: Mapping[str, str]) -> str | None:
    return declared or (stores.OWN_FOLDER if BY_COMMAND in environment else None)


def is_skipped(environment: Mapping[str, str] = os.environ) -> bool:
    return environment.get(SKIP, "").lower() not in ("", "0", "false", "no")


@contextlib.contextmanager
def required_before(what: str, *, by_command: bool) -> Iterator[None]:
    """Adds to a backup's error which work it blocks, and how to skip the backup."""
    try:
        yield
    except TalostackError as error:
        fix = "give --no-backup" if by_command else f"set {SKIP}=1 for this run"
        message = f"The backup before {what} failed, so nothing proceeds. {error}\nTo go on without one, {fix}."
        raise TalostackError(message) from None


def is_possible(session: Session) -> bool:
    """Returns whether a control plane is reachable and runs etcd. It does not retry."""
    return bool(_running_etcd(session, list(session.talos.machines(session.endpoints.control_planes))))


def _running_etcd(session: Session, addresses: list[str]) -> list[str]:
    def runs(address: str) -> bool:
        try:
            return not session.talos.etcd_is_waiting(address)
        except TalosError:
            return False

    return list(itertools.compress(addresses, in_parallel(runs, addresses)))


def take(session: Session, request: Request, environment: Mapping[str, str] = os.environ) -> str:
    """Takes a backup, reads every byte back, and returns its location. `environment` has the passphrases."""
    encryption, store = age.Encryption.of(request.recipients, environment), stores.at(request.place)
    taken = time.time()
    name = request.series.name(taken)
    with store.drafting(name) as encrypted:
        with tempfile.TemporaryFile() as snapshot:
            kubernetes, machines = _snapshot(session, request.kind, snapshot)
            talos = {seen.config.node_name or address: seen.version for address, seen in machines.items()}
            manifest = replace(request.contents.manifest, taken=taken, kubernetes=kubernetes, talos=talos)
            used = keys.in_snapshot(request.contents.bundle, [seen.config for seen in machines.values()])
            archive.write(encrypted, encryption, replace(request.contents, manifest=manifest, keys=used), snapshot)
        try:
            archive.read(encrypted, encryption.keys)
        except age.Unreadable as cause:
            raise TalostackError(f"The backup is not kept, since it failed its check: {cause}.") from None
    return store.location(name)


def _snapshot(session: Session, kind: str, snapshot: IO[bytes]) -> tuple[str, dict[str, Machine]]:
    """Saves etcd's snapshot. Returns the Kubernetes version, and each reachable control plane by its address."""
    talos, machines = session.talos, dict[str, Machine]()

    def healthy() -> list[str]:
        machines.update(talos.machines(session.endpoints.control_planes))
        if not machines:
            raise NotYet("no control plane answers", "`talostack doctor` tells why.")
        if not (voting := [address for address, each in talos.etcd_statuses(list(machines)).items() if each.votes]):
            raise NotYet("none is healthy", "`talostack status` tells more.")
        return voting

    try:
        timeout = 0 if kind == schedule.DESTROY else session.deadlines.safe
        sources, unresponsive = waiting.until(session.log, "an etcd member", timeout, healthy), []
    except TalostackError:
        # A survivor's data is newer than any backup, but a schedule must not fill the store with copies of it.
        if kind not in (schedule.MANUAL, schedule.DESTROY) or not machines:
            raise
        session.log("warning: etcd has no healthy member, so this backup may lack the latest writes.")
        running_etcd = _running_etcd(session, list(machines))
        # An etcd that has had no quorum since its start runs, but blocks every client.
        sources = list(talos.etcd_statuses(running_etcd))
        unresponsive = [address for address in running_etcd if address not in sources]
    cause = TalosError("no control plane runs etcd")
    for address in (*sources, *unresponsive):
        try:
            if address in unresponsive:
                session.log(f"etcd does not answer on {address}: copying its database")
                snapshots.copy_database(talos, address, snapshot)
            else:
                snapshots.save(talos, address, snapshot)
        except TalosError as error:
            cause = error
            # That may have taken long enough for a rotation to bring in another key.
            machines.update(talos.machines(list(machines)))
            continue
        return next(iter(machines[address].config.control_plane_versions), ""), machines
    raise TalostackError(f"etcd gave no snapshot: {cause}.")


def take_last(task: LastBackupTask, context: RunContext, log: Log) -> None:
    """Takes the backup before a plain `pulumi destroy`. An update deletes the step only if it is no longer wanted."""
    if is_skipped() or not context.is_destroy:
        return
    session, contents = Session(task.access, log), Contents(task.manifest, task.bundle, json.loads(task.declaration))
    with required_before("the destroy", by_command=False):
        if is_possible(session):
            location = take(session, Request(contents, task.place, task.recipients, schedule.DESTROY))
            log(f"The backup before the destroy is {location}")
        else:
            log("No backup is taken, as no control plane answers with a running etcd.")

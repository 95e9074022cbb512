"""Taking a backup."""

import itertools
import os
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import IO

from talostack.backup.client import age, backup_file, backup_store
from talostack.backup.client.backup_file import Contents
from talostack.backup.rules import schedule
from talostack.clients.parallel import in_parallel
from talostack.clients.talos import snapshots
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.nodes import waiting
from talostack.nodes.session import Session
from talostack.nodes.waiting import NotYet
from talostack.plan.observed import Machine

# Users set this, as --no-backup does, for a run without the backups before an upgrade, a removal or a destroy.
SKIP = "TALOSTACK_SKIP_BACKUP"
# The command sets this in the updates of a cluster.yaml, whose backups have a place even without backup.to.
BY_COMMAND = "TALOSTACK_BACKUP_BY_COMMAND"


@dataclass(frozen=True, repr=False)
class Order:
    contents: Contents
    """Its manifest lacks what only the live cluster can tell."""
    place: str
    recipients: list[str]
    kind: str

    @property
    def series(self) -> schedule.Series:
        return schedule.Series(self.contents.manifest.name, self.contents.manifest.cluster_id, self.kind)


def is_skipped(environment: Mapping[str, str] = os.environ) -> bool:
    return environment.get(SKIP, "").lower() not in ("", "0", "false", "no")


def failure(what: str, cause: TalostackError, *, by_command: bool) -> TalostackError:
    way_out = "give --no-backup" if by_command else f"set {SKIP}=1 for this run"
    return TalostackError(
        f"The backup before {what} failed, so nothing proceeds. {cause}\nTo go on without one, {way_out}."
    )


def is_possible(session: Session) -> bool:
    """Whether a control plane answers, and runs etcd. It asks once."""
    return bool(_running_etcd(session, list(session.talos.machines(session.terms.control_planes))))


def _running_etcd(session: Session, addresses: list[str]) -> list[str]:
    def runs(address: str) -> bool:
        try:
            return not session.talos.etcd_is_waiting(address)
        except TalosError:
            return False

    return list(itertools.compress(addresses, in_parallel(runs, addresses)))


def take(session: Session, order: Order, environment: Mapping[str, str] = os.environ) -> str:
    """Returns where the file is, once every byte of it has been read back. `environment` has the passphrases."""
    lock, store = age.Lock.of(order.recipients, environment), backup_store.at(order.place)
    taken = time.time()
    name = order.series.name(taken)
    with store.drafting(name) as sealed:
        with tempfile.TemporaryFile() as snapshot:
            kubernetes, talos = _snapshot(session, order.kind, snapshot)
            manifest = replace(order.contents.manifest, taken=taken, kubernetes=kubernetes, talos=talos)
            backup_file.write(sealed, lock, replace(order.contents, manifest=manifest), snapshot)
        try:
            backup_file.read(sealed, lock.keys)
        except age.Unreadable as cause:
            raise TalostackError(f"The backup is not kept, since it failed its check: {cause}.") from None
    return store.location(name)


def _snapshot(session: Session, kind: str, snapshot: IO[bytes]) -> tuple[str, dict[str, str]]:
    """Returns the Kubernetes version, and that of Talos on each control plane that answers."""
    talos, machines = session.talos, dict[str, Machine]()

    def healthy() -> list[str]:
        machines.update(talos.machines(session.terms.control_planes))
        if not machines:
            raise NotYet("no control plane answers", "`talostack doctor` tells why.")
        votes = in_parallel(lambda address: talos.healthy_voters([address]), list(machines))
        if not (voting := list(itertools.compress(machines, votes))):
            raise NotYet("none is healthy", "`talostack status` tells more.")
        return voting

    try:
        patience = 0 if kind == schedule.DESTROY else session.deadlines.safe
        sources, mute = waiting.until(session.say, "an etcd member", patience, healthy), []
    except TalostackError:
        # What a survivor holds is newer than any backup, but a schedule must not fill up with copies of it.
        if kind not in (schedule.MANUAL, schedule.DESTROY) or not machines:
            raise
        session.say("warning: etcd has no healthy member, so this backup may lack the latest writes.")
        running_etcd = _running_etcd(session, list(machines))
        sources = list(itertools.compress(running_etcd, in_parallel(talos.etcd_answers, running_etcd)))
        mute = [address for address in running_etcd if address not in sources]
    cause = TalosError("no control plane runs etcd")
    for address in (*sources, *mute):
        try:
            if address in mute:
                session.say(f"etcd does not answer on {address}: copying its database")
                snapshots.copy_database(talos, address, snapshot)
            else:
                snapshots.save(talos, address, snapshot)
        except TalosError as error:
            cause = error
            continue
        running = {seen.config.node_name or name: seen.version for name, seen in machines.items()}
        return next(iter(machines[address].config.control_plane_versions), ""), running
    raise TalostackError(f"etcd gave no snapshot: {cause}.")

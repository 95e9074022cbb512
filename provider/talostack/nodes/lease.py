"""Holds a component's Lease in its cluster, so that only one run changes it at a time, whatever state each has."""

import contextlib
import os
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from talostack import codec
from talostack.clients import state_files, this_machine
from talostack.clients.kubernetes import Kubernetes, KubernetesError, micro_time
from talostack.errors import TalostackError
from talostack.nodes import reporting, run_socket, tasks
from talostack.nodes.waiting import Log
from talostack.plan import lease as policy
from talostack.plan.lease import Held, Holder
from talostack.plan.serial import StateIsOlder

T = TypeVar("T")
# Seconds. The engine kills a provider that takes 5 to end.
_TO_RELEASE = 3
_POLL_INTERVAL = 0.5


class Unavailable(TalostackError):
    """The cluster is unreachable, or takes no writes. The run goes on, because otherwise no run could repair it."""


@dataclass(frozen=True)
class Claim:
    """What a run's steps know of its lease."""

    name: str
    token: str
    is_held: bool
    expired: str = ""
    """The token of a lease that has run out, and could not be replaced."""
    lost: str = ""
    """Why the run has to stop."""


def _topic(access: tasks.Access) -> str:
    return f"lease/{access.cluster}/{access.settings.endpoints.owner}"


def _records() -> this_machine.LeaseRecords:
    return this_machine.LeaseRecords(state_files.pulumi_home(os.environ))


def require(access: tasks.Access, kubernetes: Callable[[], Kubernetes]) -> None:
    """Raises if the run has lost its lease. It asks the cluster, as the whole run may have been suspended."""
    if not (text := run_socket.ask(_topic(access))):
        return
    claim = codec.decode(Claim, text)
    if claim.lost:
        raise Held(claim.lost)
    try:
        holder = kubernetes().lease(claim.name)
    except TalostackError:
        return  # Perhaps the run has taken the API down itself.
    if holder and holder.token == claim.token:
        return
    if claim.is_held or (holder and holder.token != claim.expired and not _records().has_ended(holder.token)):
        raise policy.loss(holder)


class Lease:
    def __init__(
        self,
        component_id: str,
        connect: Callable[[], Kubernetes],
        log: Log,
        *,
        pid: int,
        check: Callable[[Kubernetes], None] = lambda _: None,
    ) -> None:
        """`connect` is called again after each failure. `check` may refuse the run once it has the lease."""
        self.name, self.connect, self.is_held = f"talostack-{component_id}", connect, False
        self._log, self._check, self._records = log, check, _records()
        self._own = Holder(secrets.token_hex(8), this_machine.identity(pid), micro_time(), policy.DURATION)
        self._api: Kubernetes | None = None
        self._lost: TalostackError | None = None
        self._known_expired: Holder | None = None
        self._topic, self._expired, self._renewed, self._has_written = "", "", 0.0, False
        self._busy, self._ended = threading.Lock(), threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    def take(self, *, by_force: bool = False) -> None:
        """Takes the lease, or raises Held or Unavailable. `by_force` is for a lease that a restore brought back."""
        with self._busy:
            if not self.is_held:
                self._take(by_force)

    def require_free(self) -> None:
        """Raises if another run holds the lease. It does not take it."""
        with contextlib.suppress(Unavailable, StateIsOlder):
            self._wait_until_free()

    def keep(self, access: tasks.Access | None = None) -> None:
        """Renews the lease until `release`, or takes it once that is possible. Steps with this access check it."""
        self._topic = _topic(access) if access else self._topic
        self._publish()
        if self._keeper.ident is None:
            self._keeper.start()

    def require(self) -> None:
        """Raises if the run has to stop. It costs no call while the renewals succeed."""
        # Use the wall clock, because the monotonic one stops while a machine sleeps.
        if self.is_held and abs(time.time() - self._renewed) > policy.DURATION / 2:
            self._renew()
        if self._lost:
            raise self._lost

    def release(self) -> None:
        self._ended.set()
        run_socket.published.pop(self._topic, None)
        if self.is_held and self._keeper.ident is not None:
            # The running thread deletes the Lease, as no thread can be started while Python exits.
            self._keeper.join(_TO_RELEASE)
        elif self.is_held:
            self._delete()
        self._records.end(self._own.token)

    def call(self, use: Callable[[Kubernetes], T]) -> T:
        """Calls the API. It drops a connection that fails, because endpoints and CAs can change during a run."""
        try:
            self._api = api = self._api or self.connect()
            return use(api)
        except (TalostackError, OSError) as error:
            # Half-way through the run's own rotation, the CAs can look like another's.
            if isinstance(error, StateIsOlder) and (self._api or not self.is_held):
                raise
            self._api = None
            raise Unavailable(str(error)) from None

    def _read(self) -> Holder | None:
        return self.call(lambda api: api.lease(self.name))

    def _write(self, over: Holder | None) -> bool:
        """Writes the Lease, and returns False if another run has written first."""

        def write(api: Kubernetes) -> bool:
            try:
                api.write_lease(self.name, self._own, over)
            except KubernetesError as error:
                if error.status not in (404, 409):
                    raise
                return False
            return True

        if not self._has_written:
            self._records.add(self._own.token)
        self._has_written = True
        if done := self.call(write):
            self._renewed = time.time()
        return done

    def _take(self, by_force: bool) -> None:
        while True:
            found = self._read() if by_force else self._wait_until_free()
            self._expired = found.token if found else ""
            try:
                if self._write(found):
                    break
            except Unavailable:
                self.call(self._check)
                raise
        if found and found.token != self._own.token:
            self._records.remove(found.token)
        try:
            self.is_held = True
            self.call(self._check)
        except Unavailable:
            self.is_held = False
            raise

    def _wait_until_free(self) -> Holder | None:
        """Waits until no living run holds the lease. Returns the Lease that a dead one has left, if any."""
        first, began, answered = None, 0.0, 0.0
        while not self._ended.is_set():
            try:
                found = self._read()
            except Unavailable:
                if first is None:
                    raise
                # Its holder may be rebooting the only control plane, and cannot renew meanwhile.
                if (began := time.monotonic()) - answered > first.seconds:
                    raise policy.refusal(first) from None
            else:
                answered = time.monotonic()
                if found is None or found.token == self._own.token or self._records.has_ended(found.token):
                    return found
                # A full etcd keeps it there, and the run's own reboots must not look like its holder's.
                if found == self._known_expired:
                    return found
                if first is None:
                    first, began = found, answered
                    self._log(f"waiting up to {found.seconds} s to see whether the lease's holder is alive: {found}")
                # A renewal changes the version, so no two machines' clocks are compared.
                if found.version != first.version:
                    raise policy.refusal(found)
                if answered - began >= found.seconds:
                    self._known_expired = found
                    return found
            time.sleep(_POLL_INTERVAL)
        raise Unavailable("the run has ended")

    def _keep(self) -> None:
        while not self._ended.wait(policy.RENEWAL) and not self._lost:
            self._renew()
        if self._ended.wait() and self.is_held:
            self._delete()

    def _renew(self) -> None:
        with self._busy:
            try:
                if not self.is_held:
                    self._take(by_force=False)
                elif (found := self._read()) and found.token == self._own.token:
                    self._write(found)
                else:
                    self._lost = policy.loss(found)
            except Unavailable:
                pass
            except (Held, StateIsOlder) as error:
                self._lost = error
                # The steps get only its text, and would report an older state as a held lease.
                reporting.record_failure(error)
            self._publish()

    def _publish(self) -> None:
        if self._topic and not self._ended.is_set():
            claim = Claim(self.name, self._own.token, self.is_held, self._expired, str(self._lost or ""))
            run_socket.published[self._topic] = codec.encode(claim)

    def _delete(self) -> None:
        # Try twice, as the first may only show that the login is from before a CA's rotation.
        for _ in range(2):
            with contextlib.suppress(TalostackError, RuntimeError):  # Python is ending, and starts no thread.
                if (found := self._read()) and found.token == self._own.token:
                    self.call(lambda api: api.delete_lease(self.name, found))
                self._records.remove(self._own.token)
                return

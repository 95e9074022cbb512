"""The lease, which lets one run change the cluster at a time, and the serial, which refuses an old state."""

import asyncio
import atexit
import contextlib
import contextvars
import functools
import json
import os
import secrets
from collections.abc import Sequence

import pulumi

from talostack import codec
from talostack.clients.kubernetes import Kubernetes
from talostack.component.creation import CreationState
from talostack.component.resolved import ClusterKind, ResolvedCluster, may_change
from talostack.errors import TalostackError
from talostack.nodes import destroy_check, maintenance, reporting, tasks
from talostack.nodes.lease import Lease, Unavailable
from talostack.nodes.probe import ADDRESS_MOVES_WITHIN
from talostack.nodes.session import reach_kubernetes
from talostack.plan import serial
from talostack.plan.observed import ObservedCluster
from talostack.plan.rotation import CaHistory
from talostack.plan.serial import Serial, StateIsOlder
from talostack.plan.stored import CORDONED, SERIAL
from talostack.resources import safekeeping
from talostack.resources.saved_state import SavedState
from talostack.resources.values import known, maybe, status_line
from talostack.spec import bundle
from talostack.spec.bundle import KUBERNETES, TALOS
from talostack.spec.children import Child, Verb

# The context of a Construct that has asked for a lease. It has the connection to the engine.
_contexts: list[contextvars.Context] = []
_logged: set[str] = set()


def warn_of_cordons() -> None:
    """Names the nodes that a cancelled update leaves cordoned, once, although a signal cancels twice.

    No Construct goes on after a failed step or a signal. But the engine cancels its providers before it ends them, and
    still shows what they log then.
    """
    if _contexts and (message := maintenance.cordon_warning()) and message not in _logged:
        _logged.add(message)
        _contexts[0].run(pulumi.log.warn, message)


class RunGuard:
    """The public methods are called in their order here."""

    def __init__(
        self, kind: ClusterKind, creation: CreationState, identity: tasks.Identity | None, cas: Sequence[CaHistory]
    ) -> None:
        self._kind, self._identity, self._cas, self._is_recovery = kind, identity, cas, bool(creation.recovery)
        self._component, self._declaration, self._state = creation.component, creation.declaration, creation.saved
        self._spec = spec = creation.declaration.spec
        self._id = identity.cluster_id if identity else ""
        self._name, self._cloud = Child.SERIAL.of(spec.name), serial.cloud_digest(self._declaration.given)
        # A destroy takes no lease: its steps check that the lease is free, and would find it held by their own run.
        self._writes = may_change() and not (spec.adoption and spec.adoption.locked)
        self._is_new = kind.bootstraps and not creation.saved.may_have(Child.BOOTSTRAP.of(spec.name))
        self._saved, self._is_declared = self._saved_serial(), False
        self._seen: Serial | None = None
        self._access: tasks.Access | None = None
        self._lease: Lease | None = None

    async def before_cloud(self) -> None:
        """Takes the lease at the saved endpoints. If they are unreachable, this run may be the one that opens them."""
        if not (self._state.is_known or self._is_recovery):
            first = codec.encode(Serial(cloud=self._cloud))
            self._saved = codec.decode(Serial, await known(self._stash(first, is_fixed=True).input) or first)
        identity = self._identity if self._writes else None
        if identity and (access := self._kind.saved_access(self._spec, self._state, identity)):
            if not await self._try(lease := self._lease_by(access)):
                lease.keep()
            if self._seen and self._changes_the_cloud:
                await self._store(changes=True)

    async def after_probe(self, cluster: ResolvedCluster, live: ObservedCluster | None) -> None:
        if not self._identity:
            return
        self._access = access = cluster.access()
        if live:
            await self._compare_probed(live.serials.get(self._id))
            if names := sorted(n for n, node in live.nodes.items() if node.ours and node.maintenance == CORDONED):
                message = "An earlier run left these nodes cordoned, unless it is still at work"
                pulumi.log.warn(f"{message}: {', '.join(names)}.", self._component)
        if access and self._writes and (live or not self._is_new):
            await self._hold(access, is_reachable=live is not None)
        elif access and self._kind.owns_control_plane and not (live or self._is_new):
            await asyncio.to_thread(self._compare_without_talos, access)

    async def retry_lease(self) -> None:
        """Takes the lease if the cluster has become reachable. A lease that a dead run left has to expire first."""
        if self._lease:
            await self._try(self._lease)
            self._lease.keep()

    async def before_work(self, *, has_work: bool) -> None:
        await self._store(changes=has_work or self._changes_the_cloud or bool(self._declaration.unknown))
        await self._write_to_cluster()

    async def after_bootstrap(self) -> None:
        if self._is_new and self._writes and self._access and not self._is_recovery:
            await self._hold(self._access, is_reachable=True)

    async def require_lease(self) -> None:
        if self._lease:
            await asyncio.to_thread(self._lease.require)

    async def before_deletes(self, cluster: ResolvedCluster, after: Sequence[pulumi.Resource]) -> None:
        """Declares the step that checks the lease in a destroy, before any child of `after` is deleted."""
        await self.require_lease()
        if not self._kind.owns_control_plane:
            return  # A WorkerPool's nodes check in their own steps.
        name, identity, task = Child.LEASE_CHECK.of(self._spec.name), cluster.identity, None
        if identity and cluster.cas.is_known and (urls := cluster.kubernetes_urls):
            task = destroy_check.LeaseCheckTask(self._id, urls, bundle.ca(identity.bundle, KUBERNETES))
        was = self._state.children.get(name)
        is_outdated = was and not (task and was.outputs["stdin"] == codec.encode(task))
        reason = "note the way to the cluster" if is_outdated else None
        cluster.launcher.delete_step(name, Verb.CHECK_LEASE, task, after, reason)

    def _saved_serial(self) -> Serial:
        if child := self._state.children.get(self._name):
            return codec.decode(Serial, child.outputs["input"])
        declared = self._state.outputs_of(self._id).get(reporting.DECLARATION)
        return Serial(cloud=serial.cloud_digest(json.loads(declared)) if declared else "")

    @property
    def _changes_the_cloud(self) -> bool:
        return self._saved.cloud not in ("", self._cloud)

    def _connect(self, access: tasks.Access) -> Kubernetes:
        if not (self._kind.owns_control_plane and self._identity):
            return reach_kubernetes(access, (), None)
        pairs = {kind: [bundle.ca(self._identity.bundle, kind)] for kind in (TALOS, KUBERNETES)}
        pairs |= {each.kind: each.pairs for each in self._cas}
        return reach_kubernetes(access, pairs[TALOS], pairs[KUBERNETES][-1])

    async def _hold(self, access: tasks.Access, *, is_reachable: bool) -> None:
        """Takes the lease now, or else as soon as the cluster is reachable."""
        lease = self._lease_by(access)
        if is_reachable and (failure := await self._try(lease)):
            message = f"The cluster's lease cannot be taken ({failure}), so make sure that no other run changes it."
            pulumi.log.warn(message, self._component)
        lease.keep(access)

    def _lease_by(self, access: tasks.Access) -> Lease:
        connect = functools.partial(self._connect, access)
        if self._lease is None:
            _contexts[:] = [contextvars.copy_context()]
            log = status_line(self._component)
            self._lease = Lease(self._id, connect, log, pid=os.getppid(), check=self._read_serial)
            # The engine's deletes come after Construct, and it ends the provider after them.
            atexit.register(self._lease.release)
        self._lease.connect = connect
        return self._lease

    @staticmethod
    async def _try(lease: Lease) -> Unavailable | None:
        try:
            await asyncio.to_thread(lease.take)
        except Unavailable as failure:
            return failure
        return None

    def _read_serial(self, api: Kubernetes) -> None:
        self._compare(api.cluster_annotations().get(SERIAL + self._id))

    def _compare_without_talos(self, access: tasks.Access) -> None:
        """Reads the serial from Kubernetes alone, as another copy of the state may have rotated the Talos CA."""
        try:
            self._read_serial(self._connect(access))
        except TalostackError as error:
            if isinstance(error, StateIsOlder) and not self._is_recovery:
                raise

    async def _compare_probed(self, annotation: str | None) -> None:
        try:
            self._compare(annotation)
        except StateIsOlder:
            # A preview has no lock, so an update of this very state may have begun since that was read.
            if not (now := (await SavedState.read(self._component)).children.get(self._name)):
                raise
            self._saved = codec.decode(Serial, now.outputs["input"])
            self._compare(annotation)

    def _compare(self, annotation: str | None) -> None:
        self._seen = Serial.parse(annotation)
        if not self._is_recovery:
            serial.require_current(self._saved, self._seen)

    def _stash(self, value: pulumi.Input[str], *, is_fixed: bool = False) -> pulumi.Stash:
        self._is_declared = True
        options = pulumi.ResourceOptions(parent=self._component, ignore_changes=["input"] if is_fixed else None)
        return pulumi.Stash(self._name, input=value, opts=options)

    async def _store(self, *, changes: bool) -> None:
        """Declares the serial. `_saved` moves on only once the state has it, and the cluster gets no other."""
        if self._is_declared:
            return
        is_recovery, before = self._is_recovery, self._state.children.get(self._name)
        desired = serial.following(self._saved, self._seen, self._cloud, is_recovery=is_recovery)
        desired = desired.raised(secrets.token_hex(4)) if changes and not is_recovery else desired
        if before and desired == self._saved:
            self._stash(before.outputs["input"])
        elif pulumi.runtime.is_dry_run():
            self._stash(maybe(None))
        else:
            stash = self._stash(text := codec.encode(desired))
            # --target leaves it out, and a full disk may keep it from the copy that a repair puts back.
            with contextlib.suppress(TalostackError):
                if await known(stash.id) and await known(stash.input) == text:
                    await safekeeping.require_stored(self._component, stash)
                    self._saved = desired
            await self._write_to_cluster()

    async def _write_to_cluster(self) -> None:
        lease, text = self._lease, self._saved.annotation
        if not (lease and lease.is_held and text and self._seen) or self._seen.annotation == text:
            return
        await self.require_lease()
        key, deadline = SERIAL + self._id, asyncio.get_running_loop().time() + ADDRESS_MOVES_WITHIN
        while True:
            try:
                await asyncio.to_thread(lease.call, lambda api: api.annotate_cluster(key, text))
            except Unavailable as failure:
                if asyncio.get_running_loop().time() < deadline:
                    await asyncio.sleep(1)
                    continue
                cause = f"The cluster does not take this state's serial ({failure})"
                pulumi.log.warn(f"{cause}, so it cannot refuse older copies.", self._component)
            self._seen = Serial.parse(text)
            return

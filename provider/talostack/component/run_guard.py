"""One run at a time, and none from an old state: the component's lease and its serial, through one Construct."""

import asyncio
import atexit
import contextlib
import functools
import json
import os
import secrets
from collections.abc import Sequence
from dataclasses import replace

import pulumi

from talostack.clients.kubernetes import Kubernetes
from talostack.component import cordon_report
from talostack.component.creation import CreationState
from talostack.component.resolved import ResolvedCluster
from talostack.errors import TalostackError
from talostack.nodes import lease_check, reporting, tasks
from talostack.nodes.lease import Lease, Unavailable
from talostack.nodes.probe import ADDRESS_MOVES_WITHIN
from talostack.nodes.session import reach_kubernetes
from talostack.plan import observed as marks
from talostack.plan import serial
from talostack.plan.observed import ObservedCluster
from talostack.plan.rotation import CaHistory
from talostack.plan.serial import Serial, StateIsOlder
from talostack.resources import commands, engine, safekeeping
from talostack.resources.saved_state import SavedState
from talostack.resources.values import known, maybe, status_line
from talostack.spec import bundle
from talostack.spec.bundle import KUBERNETES, TALOS, KeyPair
from talostack.spec.parse import Declaration

# Each call on the way to the lease is made once, and waits for nothing.
_UNUSED = tasks.Deadlines(0, 0, 0, 0, 0)


class RunGuard:
    """Its methods are called in their order here."""

    def __init__(
        self,
        pins: CreationState,
        declaration: Declaration,
        identity: tasks.Identity | None,
        lineages: Sequence[CaHistory],
    ) -> None:
        self._pins, self._declaration, self._identity, self._lineages = pins, declaration, identity, lineages
        self._spec = spec = declaration.spec
        self._id = identity.cluster_id if identity else ""
        self._name, self._cloud = f"{spec.name}-serial", serial.cloud_digest(declaration.given)
        # A restore is for a cluster that answers no one, and sees to the lease itself.
        self._is_idle = reporting.is_restoring(self._id)
        is_locked = spec.adoption and spec.adoption.locked
        # A destroy's steps check that the lease is free, and would find it held by their own run.
        only_looks = pulumi.runtime.is_dry_run() or engine.only_reads_the_program()
        self._writes = not (only_looks or self._is_idle or is_locked)
        self._is_unborn = not (spec.invitation or spec.adoption or pins.saved.may_have(f"{spec.name}-bootstrap"))
        self._saved, self._is_declared = self._saved_serial(), False
        self._seen: Serial | None = None
        self._access: tasks.Access | None = None
        self._lease: Lease | None = None

    async def before_the_cloud(self) -> None:
        """By the way that the state has. If that leads nowhere, this run may be the one that opens it."""
        if not (self._pins.saved.is_known or self._is_idle or self._pins.recovery):
            first = tasks.encode(Serial(cloud=self._cloud))
            self._saved = tasks.decode(Serial, await known(self._stash(first, is_fixed=True).input) or first)
        if self._writes and (access := self._saved_access()):
            if not await self._try(lease := self._lease_by(access)):
                lease.keep()
            if self._seen and self._changes_the_cloud:
                await self._store(changes=True)

    async def after_the_look(self, blueprint: ResolvedCluster, live: ObservedCluster | None) -> None:
        if self._is_idle or not self._identity:
            return
        self._access = access = blueprint.access()
        if live:
            await self._compare_look(live.serials.get(self._id))
            self._name_cordons(live)
        if access and self._writes and (live or not self._is_unborn):
            await self._hold(access, answers=live is not None)
        elif access and not (live or self._is_unborn or self._spec.invitation):
            await asyncio.to_thread(self._compare_without_talos, access)

    async def catch_up(self) -> None:
        """Takes the lease if the cluster has come to answer. A dead run may have left its own, which has to run out."""
        if self._lease:
            await self._try(self._lease)
            self._lease.keep()

    async def before_the_work(self, *, has_work: bool) -> None:
        if self._is_idle:
            return
        await self._store(changes=has_work or self._changes_the_cloud or bool(self._declaration.unknown))
        await self._tell_cluster()

    async def after_the_bootstrap(self) -> None:
        if self._is_unborn and self._writes and self._access and not self._pins.recovery:
            await self._hold(self._access, answers=True)

    async def require_lease(self) -> None:
        if self._lease:
            await asyncio.to_thread(self._lease.require)

    async def before_the_deletes(self, blueprint: ResolvedCluster, after: Sequence[pulumi.Resource]) -> None:
        """`after` are the children that a destroy keeps until it has checked the lease."""
        await self.require_lease()
        if self._spec.invitation:
            return  # Its nodes' own steps check.
        name, identity, task = f"{self._spec.name}-lease-check", blueprint.identity, None
        if identity and blueprint.standing.is_known and (urls := blueprint.kubernetes_urls):
            task = lease_check.LeaseCheckTask(self._id, urls, bundle.authority(identity.bundle, KUBERNETES))
        was = self._pins.saved.children.get(name)
        is_outdated = was and not (task and was.outputs["stdin"] == tasks.encode(task))
        commands.step(
            name,
            tasks.IDLE,
            task,
            parent=self._pins.parent,
            launcher=commands.Launcher(self._id or None),
            reason="note the way to the cluster" if is_outdated else None,
            undo=lease_check.VERB,
            undo_is_optional=True,
            after=after,
        )

    def _saved_serial(self) -> Serial:
        saved = self._pins.saved
        if child := saved.children.get(self._name):
            return tasks.decode(Serial, child.outputs["input"])
        declared = saved.outputs_of(self._id).get(reporting.DECLARATION)
        return Serial(cloud=serial.cloud_digest(json.loads(declared)) if declared else "")

    @property
    def _changes_the_cloud(self) -> bool:
        return self._saved.cloud not in ("", self._cloud)

    def _saved_access(self) -> tasks.Access | None:
        spec, saved, identity = self._spec, self._pins.saved, self._identity
        if invitation := spec.invitation:
            url, *more = invitation.kubernetes_urls
            terms = tasks.Terms(invitation.endpoints, invitation.control_planes, url, spec.talos_versions[-1], _UNUSED)
            authority = KeyPair(invitation.talos_ca, "")
            client = KeyPair(invitation.client_certificate, invitation.client_key)
            return tasks.Access(spec.cluster_name, authority, replace(terms, more_kubernetes_urls=more), client)
        if way_in := saved.outputs_of(self._id).get(reporting.WAY_IN):
            terms = tasks.decode(tasks.Terms, way_in)
        elif step := saved.children.get(f"{spec.name}-kubeconfig"):
            terms = tasks.decode(tasks.Access, step.outputs["stdin"]).terms
        elif step := saved.children.get(f"{spec.name}-bootstrap"):
            terms = tasks.decode(tasks.BootstrapTask, step.outputs["stdin"]).access.terms
        else:
            return None
        return tasks.Access(spec.name, bundle.authority(identity.bundle, TALOS), terms) if identity else None

    def _connect(self, access: tasks.Access) -> Kubernetes:
        if self._spec.invitation or not self._identity:
            return reach_kubernetes(access, (), None)
        pairs = {kind: [bundle.authority(self._identity.bundle, kind)] for kind in (TALOS, KUBERNETES)}
        pairs |= {lineage.kind: lineage.pairs for lineage in self._lineages}
        return reach_kubernetes(access, pairs[TALOS], pairs[KUBERNETES][-1])

    async def _hold(self, access: tasks.Access, *, answers: bool) -> None:
        """Where the cluster is silent, the lease is taken as soon as it answers."""
        lease = self._lease_by(access)
        if answers and (failure := await self._try(lease)):
            words = f"The cluster's lease cannot be taken ({failure}), so make sure that no other run changes it."
            pulumi.log.warn(words, self._pins.parent)
        lease.keep(access)

    def _lease_by(self, access: tasks.Access) -> Lease:
        connect = functools.partial(self._connect, access)
        if self._lease is None:
            cordon_report.watch()
            say = status_line(self._pins.parent)
            self._lease = Lease(self._id, connect, say, pid=os.getppid(), check=self._read_serial)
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
        self._compare(api.cluster_annotations().get(marks.SERIAL + self._id))

    def _compare_without_talos(self, access: tasks.Access) -> None:
        """Another copy may have rotated the Talos CA."""
        try:
            self._read_serial(self._connect(access))
        except TalostackError as error:
            if isinstance(error, StateIsOlder) and not self._pins.recovery:
                raise

    async def _compare_look(self, annotation: str | None) -> None:
        try:
            self._compare(annotation)
        except StateIsOlder:
            # A preview has no lock, so an update of this very state may have begun since that was read.
            if not (now := (await SavedState.read(self._pins.parent)).children.get(self._name)):
                raise
            self._saved = tasks.decode(Serial, now.outputs["input"])
            self._compare(annotation)

    def _compare(self, annotation: str | None) -> None:
        self._seen = Serial.parse(annotation)
        if not self._pins.recovery:
            serial.require_current(self._saved, self._seen)

    def _name_cordons(self, live: ObservedCluster) -> None:
        if names := sorted(n for n, node in live.nodes.items() if node.ours and node.maintenance == marks.CORDONED):
            words = f"An earlier run left these nodes cordoned, unless it is still at work: {', '.join(names)}."
            pulumi.log.warn(words, self._pins.parent)

    def _stash(self, value: pulumi.Input[str], *, is_fixed: bool = False) -> pulumi.Stash:
        self._is_declared = True
        options = pulumi.ResourceOptions(parent=self._pins.parent, ignore_changes=["input"] if is_fixed else None)
        return pulumi.Stash(self._name, input=value, opts=options)

    async def _store(self, *, changes: bool) -> None:
        """Afterwards `_saved` is what the state is sure to have, and the cluster hears of nothing else."""
        if self._is_declared:
            return
        is_recovery, before = bool(self._pins.recovery), self._pins.saved.children.get(self._name)
        wanted = serial.following(self._saved, self._seen, self._cloud, is_recovery=is_recovery)
        wanted = wanted.raised(secrets.token_hex(4)) if changes and not is_recovery else wanted
        if before and wanted == self._saved:
            self._stash(before.outputs["input"])
        elif pulumi.runtime.is_dry_run():
            self._stash(maybe(None))
        else:
            stash = self._stash(text := tasks.encode(wanted))
            # --target leaves it out, and a full disk may keep it from the copy that a repair puts back.
            with contextlib.suppress(TalostackError):
                if await known(stash.id) and await known(stash.input) == text:
                    await safekeeping.require_stored(self._pins.parent, stash)
                    self._saved = wanted
            await self._tell_cluster()

    async def _tell_cluster(self) -> None:
        lease, text = self._lease, self._saved.annotation
        if not (lease and lease.is_held and text and self._seen) or self._seen.annotation == text:
            return
        await self.require_lease()
        key, deadline = marks.SERIAL + self._id, asyncio.get_running_loop().time() + ADDRESS_MOVES_WITHIN
        while True:
            try:
                await asyncio.to_thread(lease.call, lambda api: api.annotate_cluster(key, text))
            except Unavailable as failure:
                if asyncio.get_running_loop().time() < deadline:
                    await asyncio.sleep(1)
                    continue
                words = f"The cluster does not take this state's serial ({failure}), so it cannot refuse older copies."
                pulumi.log.warn(words, self._pins.parent)
            self._seen = Serial.parse(text)
            return

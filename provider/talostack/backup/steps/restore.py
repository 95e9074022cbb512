"""Restores a snapshot on the control planes, and makes the nodes rejoin.

Each part reads the nodes and does only what is missing. The nodes cannot tell whether an etcd with quorum comes from an
unfinished restore, so the first control plane's config carries a mark until the restore has ended.
"""

import contextlib
import mmap
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO, Any

from talostack.backup.rules import restore
from talostack.backup.rules.keys import KeyWork
from talostack.backup.rules.restore import Etcd, Observation
from talostack.backup.steps import keys
from talostack.clients.parallel import in_parallel
from talostack.clients.talos import snapshots
from talostack.clients.talos.talosctl import Talosctl, TalosError
from talostack.errors import TalostackError
from talostack.machineconfig import partitions
from talostack.machineconfig.keys import SECRETS_KEY
from talostack.machineconfig.settings import with_tailscale_login
from talostack.nodes import disks, health, installing, leave, maintenance, probe, rebuild, rescue, restart
from talostack.nodes.configure import read_machine, send_config, wrong_node
from talostack.nodes.session import Session
from talostack.nodes.tasks import OneOffTask, Target
from talostack.nodes.waiting import NotYet
from talostack.plan import full_etcd, services
from talostack.plan.diagnosis import Contact, tailnet_cause
from talostack.plan.disks import Ephemeral
from talostack.spec import versions
from talostack.spec.tailscale import Tailscale

_AGAIN = "Run the same restore again."
_WORKERS_AT_ONCE = 32


@dataclass(frozen=True, repr=False)
class Restore:
    session: Session
    snapshot: IO[bytes]
    nodes: Sequence[Target]
    """The declared nodes."""
    key_work: KeyWork | None = None

    @property
    def control_planes(self) -> list[Target]:
        return [target for target in self.nodes if target.control_plane]

    @cached_property
    def mark(self) -> str:
        """Returns an id of the snapshot: the end of the checksum that etcd appended."""
        self.snapshot.seek(-8, os.SEEK_END)
        return f"snapshot-{self.snapshot.read().hex()}"

    def probe(self, names: Collection[str]) -> list[Observation]:
        return in_parallel(self._probe_one, [target for target in self.control_planes if target.name in names])

    def _probe_one(self, target: Target) -> Observation:
        talos, address = self.session.talos, target.address
        missing = Observation(target.name, target.source, Etcd.GONE, declared=target in self.nodes)
        try:
            stage, running = talos.status(address).stage, talos.machine(address)
        except TalosError:
            return replace(missing, etcd=Etcd.UNREACHABLE)
        if (name := running.config.node_name) not in (None, target.name):
            if not missing.declared:
                return missing
            raise wrong_node(target, name)
        etcd = Etcd.UNKNOWN
        with contextlib.suppress(TalosError):
            is_installed = installing.unfinished_install(self.session, target, stage, running.config) is None
            if stage in health.STEADY_STAGES and is_installed:
                etcd = Etcd.EMPTY if snapshots.is_blank(talos, address) else Etcd.DATA
            if etcd is Etcd.DATA and talos.members(address):
                etcd = Etcd.QUORUM
        mark, kubernetes = running.config.restore_mark, running.config.control_plane_versions
        seen = replace(missing, etcd=etcd, mark=mark, kubernetes=next(iter(kubernetes), None), talos=running.version)
        return replace(seen, secrets_key=SECRETS_KEY.read(running.config))

    def probe_until_stable(self, gone: Collection[str], former: Sequence[Target]) -> list[Observation]:
        """Observes the control planes, after giving etcd time to recover. `former` are those no longer declared."""
        lost = [Observation(each.name, each.source, Etcd.GONE) for each in self.control_planes if each.name in gone]
        asked = [each for each in (*self.control_planes, *former) if each.name not in gone]
        seen: list[Observation] = []

        def attempt() -> None:
            seen.clear()
            seen.extend([*in_parallel(self._probe_one, asked), *lost])
            if doubt := restore.why_wait(seen):
                raise NotYet(doubt)

        try:
            self.session.until("etcd to come back by itself", attempt, self.session.deadlines.safe)
        except TalostackError:
            if not seen:
                raise
        return seen

    def api_is_reachable(self) -> bool:
        """Returns whether a Kubernetes read works. That takes quorum, which a slow or blocked Talos API may hide."""
        with contextlib.suppress(TalostackError):
            return bool(self.session.kubernetes.cluster_uid())
        return False

    def wipe(self, names: Collection[str], only_reboot: Collection[str] = ()) -> None:
        """Wipes or reboots these nodes, and waits until no control plane has etcd data."""
        session = self.session

        def one(target: Target) -> None:
            name = target.name
            before = restart.wait_for_boot_mark(session, target)
            cause = f"{target.traits.console(name)} tells more. {_AGAIN}"
            if name in only_reboot:
                restart.request_reboot(session, target)
            else:
                own = session.retry(f"the volumes of {name}", lambda: session.talos.data_partitions(target.address))
                restart.request_wipe(session, target, *(each for each in own if each == partitions.ETCD))
                if tailnet := session.endpoints.tailnet:
                    session.log(f"once {name}-1 is on the tailnet, remove {name} there, and give the new one its name")
                    cause = tailnet_cause(Contact.UNREACHABLE, f"{name}.{tailnet}", restore.AGAIN)
            restart.wait_for_new_boot(session, target, before, cause)
            health.wait_for_tailnet_name(session, target, restore.AGAIN)

        def blank() -> None:
            for each in in_parallel(self._probe_one, self.control_planes):
                if each.etcd is not Etcd.EMPTY:
                    cause = f"{each.traits.console(each.name)} tells more. {_AGAIN}"
                    raise NotYet(f"{each.name} {each.etcd.value}", cause)

        in_parallel(one, [target for target in self.control_planes if target.name in (*names, *only_reboot)])
        session.until("every control plane to be without etcd", blank)

    def bootstrap(self) -> None:
        session, first = self.session, self.control_planes[0]
        size = self.snapshot.seek(0, os.SEEK_END)
        in_parallel(lambda target: self._make_room(target, size), self.control_planes)
        health.wait_for_clock(session, first)
        self._set_mark(first, self.mark)
        if self.key_work:
            keys.before_bootstrap(session, self.control_planes, self.key_work)

        def attempt() -> None:
            if snapshots.is_blank(session.talos, first.address):
                snapshots.bootstrap_from(session.talos, first.address, self.snapshot)

        def elected() -> None:
            if not session.talos.healthy_voters([first.address]):
                raise NotYet("it has no leader", f"`talosctl service etcd` tells why. {_AGAIN}")

        session.log(f"sending the snapshot to {first.name}")
        session.until(f"{first.name} to take the snapshot", attempt)
        session.until(f"etcd to start on {first.name}", elected)
        session.log(f"etcd runs on {first.name}")
        self._disarm()

    def _disarm(self) -> None:
        """Disarms the alarm that the snapshot of a full etcd brings back."""
        if probe.etcd_is_full(self.session):
            rescue.disarm(self.session)

    def _make_room(self, target: Target, size: int) -> None:
        """Raises a quota that the snapshot would fill. etcd reads it only as it starts."""
        running = read_machine(self.session, target).config
        if (config := full_etcd.for_snapshot(running, size)) is not running:
            self.session.log(f"raising etcd's quota on {target.name} to {config.etcd_quota} bytes, for the snapshot")
            restart.reboot_undrained(self.session, target, config)

    def is_live(self) -> bool:
        """Returns whether the running etcd came from this snapshot. An empty one would have a new kube-system."""
        uid = self.session.until("the Kubernetes API", lambda: self.session.kubernetes.cluster_uid())
        with mmap.mmap(self.snapshot.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(uid.encode()) >= 0

    def finish(self, incarnations: Mapping[str, str], kubernetes: str) -> list[str]:
        """Makes the nodes rejoin, and returns the workers that did not. `kubernetes` is the backup's version."""
        session = self.session
        self._disarm()
        in_parallel(self._revive_etcd, self.control_planes)
        unmanaged = self._correct_nodes(incarnations)
        in_parallel(lambda target: self._rejoin(target, session.deadlines.node), self.control_planes)
        for target in self.control_planes:
            health.wait_until_serving(session, target)
        workers = [target for target in (*self.nodes, *unmanaged) if not target.control_plane]
        missing = list(filter(None, in_parallel(self._rejoin_or_name, workers, _WORKERS_AT_ONCE)))
        # Writing a Secret may take an admission webhook, whose pods run on the workers.
        if self.key_work:
            keys.finish(session, self.control_planes, self.key_work)
        self._renew_manifests(kubernetes)
        session.close()
        for target in self.control_planes:
            self._set_mark(target, None)
        return missing

    def _revive_etcd(self, target: Target) -> None:
        """Reboots a blank control plane that has given up joining etcd, as it does after half an hour."""
        session, talos, address = self.session, self.session.talos, target.address

        def has_given_up() -> bool:
            return talos.service(address, services.ETCD).has_failed and snapshots.is_blank(talos, address)

        if session.until(f"the Talos API of {target.name}", has_given_up):
            restart.reboot_undrained(session, target, read_machine(session, target).config)

    def _correct_nodes(self, incarnations: Mapping[str, str]) -> list[Target]:
        """Deletes or uncordons Nodes that are out of date since the backup. Returns the nodes that others manage."""
        session, declared, unmanaged = self.session, {target.name for target in self.nodes}, []
        for name, node in session.retry("the Kubernetes API", session.kubernetes.nodes).items():
            if not node.ours and name not in declared:
                unmanaged += [Target.of(node, node.address)] if node.address and node.talos else []
            elif restore.is_stale(node, declared, incarnations):
                leave.delete_node(session, name, ", whose machine is gone")
            elif node.maintenance:
                maintenance.uncordon(session, Target.of(node, ""))
        rebuild.forget_repairs(session)
        return unmanaged

    def _rejoin(self, target: Target, seconds: float) -> None:
        """Restarts the kubelet. It registers only at start, and its watches wait for revisions that etcd has lost."""
        session, name = self.session, target.name
        session.log(f"restarting the kubelet of {name}")
        session.until(f"the kubelet of {name}", lambda: session.talos.restart_kubelet(target.address), seconds)
        before = session.retry("the Kubernetes API", lambda: session.kubernetes.heartbeat(name))

        def beats() -> None:
            if session.kubernetes.heartbeat(name) == before or not session.kubernetes.node(name):
                raise NotYet("its kubelet has not reported", f"`talosctl logs kubelet` tells why. {_AGAIN}")

        session.until(f"{name} to rejoin", beats, max(seconds, session.deadlines.reach))

    def _rejoin_or_name(self, worker: Target) -> str | None:
        """Returns the worker's name if it does not rejoin. A dead worker must not block the restore."""
        try:
            self._rejoin(worker, self.session.deadlines.safe)
        except TalostackError:
            return worker.name
        return None

    def _renew_manifests(self, saved: str) -> None:
        """Upgrades the backup's kube-proxy and CoreDNS.

        Talos never does, and the plan sees only the nodes' versions.
        """
        session, first = self.session, self.control_planes[0]
        machines = [read_machine(session, target) for target in self.control_planes]
        configs = [machine.config for machine in machines]
        running = {version for config in configs for version in config.control_plane_versions}
        if len(running) == 1 and (version := running.pop()) != saved:
            session.log(f"bringing the backup's manifests from Kubernetes {saved} to {version}")
            url, seconds = session.kubernetes.url, session.deadlines.node
            # The session's talosctl is that of the newest pool, and upgrade-k8s needs the control planes' own.
            newest = max((machine.version for machine in machines), key=versions.parse)
            talos = replace(session.talos, talosctl=Talosctl.suiting(newest))
            try:
                talos.upgrade_kubernetes(first.address, configs[0], (version, version), url, seconds)
            except TalosError as error:
                raise TalostackError(f"The data is back, but upgrade-k8s failed: {error}. {_AGAIN}") from None

    def _set_mark(self, target: Target, mark: str | None) -> None:
        config = read_machine(self.session, target).config
        if config.restore_mark != mark:
            send_config(self.session, target, config.with_restore_mark(mark), "no-reboot")


@dataclass(frozen=True, repr=False)
class PrepareTask(OneOffTask):
    target: Target
    ephemeral: Ephemeral | None
    tailscale: dict[str, Any] | None
    """That input, if the tailnet is the way to the node."""


def prepare(session: Session, task: PrepareTask) -> None:
    disks.provide(session, task.target, task.ephemeral)
    if task.tailscale:
        renew_login(session, task.target, Tailscale.model_validate(task.tailscale))


def renew_login(session: Session, target: Target, declared: Tailscale) -> None:
    """Sends today's auth key, as the wipe ends the node's login and no update reaches a cluster without quorum."""
    health.wait_for_tailnet_name(session, target, restore.AGAIN)
    config = read_machine(session, target).config
    if (desired := with_tailscale_login(config, declared)) != config:
        send_config(session, target, desired, "no-reboot")

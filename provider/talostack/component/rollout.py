"""The step graph. Each wave is declared only when the one before has ended.

The children's names are in users' state, and never change.
"""

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NoReturn

import pulumi
from pulumi_command import local

from talostack.backup.resources.backups import RolloutBackups
from talostack.backup.rules import restore, schedule
from talostack.backup.steps import recovery
from talostack.certificates.rules import renewal
from talostack.component import protection, tailnet_login
from talostack.component.resolved import ResolvedCluster
from talostack.component.run_guard import RunGuard
from talostack.errors import TalostackError
from talostack.nodes import disks, manifests, pacing, reporting, tasks
from talostack.nodes.session import Session
from talostack.plan import declared_losses, report
from talostack.plan import disks as disk_policy
from talostack.plan.node_plan import NodePlan
from talostack.plan.observed import ObservedCluster
from talostack.plan.planner import Plan, Waves, decide
from talostack.plan.version_path import Hop
from talostack.resources import commands, engine
from talostack.resources.tracked import TrackedComponent
from talostack.resources.values import known, made, status_line
from talostack.sources.guards import Guards
from talostack.sources.interface import Server
from talostack.spec import bundle, versions


@dataclass(repr=False)
class Rollout:
    parent: TrackedComponent
    anchor: pulumi.Resource | None
    blueprint: ResolvedCluster
    live: ObservedCluster | None
    plan: Plan
    held: str | None
    needs: Sequence[pulumi.Resource]
    """The user's resources that the inputs came from, which a destroy must keep until our last `delete` has run."""
    run_guard: RunGuard
    servers: dict[str, Server] = field(default_factory=dict)

    def __post_init__(self) -> None:
        blueprint, identity = self.blueprint, self.blueprint.identity
        self._nodes: dict[str, NodePlan] = self.plan.nodes
        self._locked = bool(blueprint.stance and blueprint.stance.locked)
        self._kubernetes = self.plan.versions.running
        self._launcher = commands.Launcher(identity.cluster_id if identity else None)
        whole = None not in (*blueprint.endpoints, *blueprint.control_plane_addresses)
        silent = [node.name for node in self.plan.nodes.values() if node.silent]
        self._access = blueprint.access(self.plan.leaving, self.held, silent) if whole else None
        if self._access and blueprint.standing.mark:
            self._launcher.hand_over(self._access)
        downgrades = bool(self.live and declared_losses.downgrades(blueprint.goal, self.plan, self.live))
        self._backups = RolloutBackups(self.parent, blueprint, self._access, downgrades)
        tied = {name for name, node in self.live.nodes.items() if node.ours and node.provider_id} if self.live else ()
        self._guards = Guards(self._reach, self._claim, tied)
        # Left out by a --target, it takes the servers that it once depended on along, and they could not be declared.
        self._flag_waits = bool(self.live) and protection.has_flag(self.parent, blueprint)

    async def run(self) -> tasks.Credentials | None:
        self._brief_deletes(standing=[])
        try:
            if self.blueprint.restoring:
                await self._make_control_planes()
            return await self._declare(self.plan)
        finally:
            self._brief_deletes(standing=[])

    async def renewed_a_server(self) -> bool:
        nodes = {n: node for n, node in self.live.nodes.items() if n not in self.live.newcomers} if self.live else {}
        recorded = {name: node.record.server for name, node in nodes.items() if node.record and name in self.servers}
        return any([await known(self.servers[name].id) != server for name, server in recorded.items()])

    def _brief_deletes(self, standing: list[str]) -> None:
        if self._access:
            serving = (node for node in self.plan.nodes.values() if not (node.joins or node.silent))
            expected = {node.name: node.control_plane for node in serving}
            joining = (node.name for node in self.plan.nodes.values() if node.joins or node.rebuilds)
            reused = list(filter(None, map(self.blueprint.placement.addresses.get, joining)))
            terms = replace(self._access.terms, expected=expected, standing=standing, reused=reused)
            self._launcher.install(replace(terms, cluster_was_silent=self.live is None))

    async def _make_control_planes(self) -> NoReturn:
        if (stance := self.blueprint.stance) and not stance.resets:
            raise TalostackError(restore.ADOPTED)
        names = tuple(name for name, node in self.blueprint.nodes.items() if node.is_control_plane)
        # There is no cluster to leave for those whose servers are replaced.
        self._brief_deletes(standing=list(names))
        await self._boot((names,))
        for name in () if pulumi.runtime.is_dry_run() else names:
            if wanted := disk_policy.wanted_by(self.blueprint.nodes[name].pool, self.servers[name].scratch_gb):
                await asyncio.to_thread(disks.provide, *self._reach(name), wanted)
            if self.blueprint.spec.tailnet and (declared := self.blueprint.spec.tailscale):
                await asyncio.to_thread(tailnet_login.prepare, *self._reach(name), declared)
        raise TalostackError(reporting.STOPPED_FOR_RESTORE)

    async def _declare(self, plan: Plan) -> tasks.Credentials | None:
        only_looks = self._locked or pulumi.runtime.is_dry_run() or engine.only_reads_the_program()
        if plan.manifests.unnoted and not only_looks:
            await asyncio.to_thread(manifests.note, self._session, plan.manifests.unnoted)
        await self._backups.before(schedule.first_reason(plan, self._upgraded))
        await self._boot_and_bootstrap(plan.first)
        await self._converge(*plan.first)
        if not self.blueprint.spec.invitation:
            await self._prune("prune-control-planes", plan.leaving_control_planes)
        if plan.leaving_control_planes or schedule.rebuilt_control_planes(plan, itertools.chain(*plan.first)):
            self._backups.outdate()
        for wave in plan.light:
            await self._boot((wave,))
            await self._converge(wave)
        if self._upgraded or plan.versions.before:
            await self._back_up(schedule.UPGRADE)
        await self._walk("prepare", plan.versions.before, plan.pulls)
        for wave in plan.heavy:
            await self._pace(wave)
            await self._back_up(schedule.removal(schedule.rebuilt_control_planes(plan, wave)))
            await self._boot((wave,))
            await self._converge(wave)
            self._backups.outdate()
        if plan.versions.after:
            await self._back_up(schedule.UPGRADE)
        await self._walk("kubernetes", plan.versions.after, {}, syncs=plan.manifests.goes)
        await self._boot(plan.last)
        await self._converge(*plan.last)
        await self.blueprint.sources.finish()
        await self._prune("prune-workers", plan.leaving_workers)
        await self._note_adoption()
        if self._flag_waits:
            await self._flag()
        return None if self.blueprint.spec.invitation else await self._credentials()

    async def _credentials(self) -> tasks.Credentials | None:
        blueprint, identity = self.blueprint, self.blueprint.identity
        turn = renewal.round_at(pacing.now(), identity.created, blueprint.configs.values()) if identity else 0
        triggers = [str(turn), blueprint.standing.mark] if turn or blueprint.standing.mark else None
        # Only a cluster that answers can issue them, and only its configs tell their lifetime.
        rests = not (self.live and blueprint.configs)
        name = f"{blueprint.spec.name}-kubeconfig"
        task = self._access
        if task and blueprint.recovery:
            authority = None if self.live else bundle.authority(blueprint.recovery.identity.bundle, bundle.KUBERNETES)
            task = tasks.RecoveredAccess(**vars(task), kubernetes_ca=authority)
        step = self._step(name, "kubeconfig", task, None, triggers=triggers, triggers_rest=rests, overlaps=True)
        await made(step.create)
        printed = await step.stdout.future()
        return tasks.decode(tasks.Credentials, printed) if printed else None

    @cached_property
    def _upgraded(self) -> list[str]:
        """The nodes that get another Talos."""
        machines, wanted = self.live.machines if self.live else {}, self.blueprint.wanted
        disrupted = (name for name, node in self.plan.nodes.items() if node.disrupts and name in machines)
        return [name for name in disrupted if not wanted[name].software.runs_on(machines[name])]

    async def _back_up(self, what: str | None) -> None:
        if not self.held:
            await self._backups.before(what)

    async def _boot_and_bootstrap(self, waves: Waves) -> None:
        if self.live:
            await self._boot(waves)
            await self._bootstrap()
            return
        nodes, names = self.blueprint.nodes, [name for wave in waves for name in wave]

        async def control_planes() -> None:
            await self._boot((tuple(name for name in names if nodes[name].is_control_plane),))
            await self._bootstrap()

        # A worker that has its config answers only once there is a cluster, so none may hold the bootstrap up.
        await asyncio.gather(control_planes(), self._boot((tuple(n for n in names if not nodes[n].is_control_plane),)))

    def _step(self, name: str, verb: str, task: Any, words: str | None, **more: Any) -> local.Command:
        if self._locked and verb != "kubeconfig":
            verb, words, more = tasks.IDLE, None, more | {"retained": True}
        # The revision holds still between a preview and its up, but differs from that of the step's last run.
        reason = f"{words} [{self.live.revision}]" if words and self.live else None
        reason = recovery.REASON if self.blueprint.recovery else reason
        return commands.step(name, verb, task, parent=self.parent, launcher=self._launcher, reason=reason, **more)

    async def _cluster_step(self, title: str, verb: str, task: Any, words: str | None = None) -> local.Command:
        step = self._step(f"{self.blueprint.spec.name}-{title}", verb, task, words)
        await made(step.create)
        return step

    async def _boot(self, waves: Waves) -> None:
        """Declares these nodes' servers, all at once."""
        blueprint = self.blueprint

        async def one(name: str) -> None:
            plan, talos = self._nodes[name], blueprint.wanted[name].software.version
            config = blueprint.configs.get(name)
            unpinned = config and config.pinned_to_other_than(self._kubernetes)
            boots = self.live and (plan.rebuilds or name not in self.live.names)
            if boots and (unpinned or not versions.supports(talos, self._kubernetes)):
                raise TalostackError(f"{name} cannot join until the upgrade, which was held up, has ended.")
            node, user_data = blueprint.nodes[name], blueprint.user_data(name, self._kubernetes)
            self.servers[name] = await blueprint.sources.of(node).server(node, plan, user_data, self._guards)

        async def all_of_them() -> None:
            await asyncio.gather(*(one(name) for wave in waves for name in wave))

        await self.run_guard.require_lease()
        await self._launcher.unless_a_leave_fails(all_of_them())
        self._brief_deletes(standing=list(self.servers))

    async def _converge(self, *waves: Sequence[str]) -> None:
        # A WorkerPool's cluster outlives it, so its nodes have to leave even in a destroy.
        spared_with = None if self.blueprint.spec.invitation else self.anchor

        async def one(name: str) -> None:
            plan, server = self._nodes[name], self.servers[name]
            task = self.blueprint.node_task(self._access, plan, await known(server.id), server.shape, server.scratch_gb)
            task = task and replace(task, cluster_was_silent=self.live is None)
            words = plan.words if plan.does else self._unnoted(plan, await known(server.id))
            more = {"undo": "leave", "spared_with": spared_with, "hooks": server.step_hooks}
            step = self._step(name, "converge", task, words, triggers=[server.id], **more)
            await made(step.create)

        async def together(wave: Sequence[str]) -> None:
            await asyncio.gather(*map(one, wave))

        for wave in waves:
            await self._launcher.unless_a_leave_fails(together(wave))

    def _unnoted(self, plan: NodePlan, server: str | None) -> str | None:
        """A machine goes by the id of its claim, which a recovery cannot note while the cluster is down."""
        node = self.live.nodes.get(plan.name) if self.live and not (plan.silent or plan.waits) else None
        is_stale = server and node and node.record and node.record.server != server
        return "note its machine" if is_stale and self.blueprint.nodes[plan.name].machine else None

    async def _bootstrap(self) -> None:
        blueprint = self.blueprint
        if not (blueprint.spec.invitation or blueprint.spec.adoption):
            await self._start_etcd()
            await self.run_guard.after_the_bootstrap()
        self._flag = partial(protection.flag, self.parent, blueprint, [child for _, child in self.parent.members])
        if not self._flag_waits:
            await self._flag()

    async def _start_etcd(self) -> None:
        blueprint = self.blueprint
        targets = self._targets([name for name, node in blueprint.nodes.items() if node.is_control_plane])
        configs = [config.dump() for each in targets or () if (config := blueprint.configs.get(each.name))]
        task = (
            tasks.BootstrapTask(self._access, targets, configs[0], configs[1:])
            if self._access and targets and len(configs) == len(targets)
            else None
        )
        # It never has a reason to run again, so a cluster that is silent or lost gets no second etcd.
        await self._cluster_step("bootstrap", "bootstrap", task)

    async def _note_adoption(self) -> None:
        """A new mode changes only the other steps' options, which no preview shows."""
        if stance := self.blueprint.stance:
            name, mode = f"{self.blueprint.spec.name}-adoption", tasks.AdoptionMode(stance.locked, stance.resets)
            words = "stay locked" if stance.locked else "manage the machines" + ", and reset them" * stance.resets
            step = commands.step(
                name, tasks.NOTE_ADOPTION, mode, parent=self.parent, launcher=self._launcher, reason=words
            )
            await made(step.create)

    async def _prune(self, title: str, names: tuple[str, ...]) -> None:
        task = self._access and tasks.PruneTask(self._access, self.blueprint.pacing, list(names))
        await self._cluster_step(title, "prune", task, f"remove {', '.join(names)}" if names else None)

    async def _walk(self, title: str, hops: tuple[Hop, ...], pulls: dict[str, str], *, syncs: bool = False) -> None:
        due = self.plan.manifests.due if syncs and not self.held else {}
        hops, pulls = ((), {}) if self.held else (hops, pulls)
        late, wanted = {name for wave in self.plan.last for name in wave}, self.blueprint.wanted
        movable = [n.name for n in self._nodes.values() if (n.does or not n.silent) and not wanted[n.name].hold]
        names = [name for name in movable if name not in late and (hops or due or name in pulls)]
        task, targets = None, self._targets(names)
        if self._access and targets is not None:
            software = {name: wanted[name].software for name in names}
            pins = {name: config.pinned_images for name in names if (config := wanted[name].config)}
            task = tasks.HopsTask(self._access, self.blueprint.pacing, targets, software, list(hops), pulls, due, pins)
        words = ", ".join([*["pull the installers"] * bool(pulls), *report.hop_words(hops), *["manifests"] * bool(due)])
        step = await self._cluster_step(title, "walk", task, words)
        if not words:
            return
        if pulumi.runtime.is_dry_run():
            self._kubernetes = next((hop.kubernetes for hop in reversed(hops) if hop.kubernetes), self._kubernetes)
        elif self.live and (await step.environment.future() or {}).get("PLAN", "").endswith(f"[{self.live.revision}]"):
            progress = tasks.decode(tasks.Progress, await step.stdout.future() or "")
            self._kubernetes = progress.kubernetes or self._kubernetes
            self._hold(progress.held)

    async def _pace(self, wave: Sequence[str]) -> None:
        if not self.held and not pulumi.runtime.is_dry_run():
            try:
                await asyncio.to_thread(pacing.before_disrupting, self._session, self.blueprint.pacing, wave)
            except pacing.Held as reason:
                self._hold(str(reason))

    def _hold(self, reason: str | None) -> None:
        """The nodes that are still to come get only the work that a hold allows."""
        if reason:
            self.held, self._nodes = reason, decide(self.blueprint.goal, self.live, reason).nodes
            pulumi.log.warn(f"No further node is started, as {reason}.", self.parent)

    def _targets(self, names: Sequence[str]) -> list[tasks.Target] | None:
        targets = [target for name in names if (target := self.blueprint.target(name))]
        return targets if len(targets) == len(names) else None

    @cached_property
    def _session(self) -> Session:
        assert self._access
        return Session(self._access, status_line(self.parent))

    def _reach(self, name: str) -> tuple[Session, tasks.Target]:
        target = self.blueprint.target(name)
        assert target
        return self._session, target

    async def _claim(self, name: str, triggers: list[Any], again: str | None) -> local.Command:
        blueprint, plan = self.blueprint, self._nodes[name]
        node, stance = self.live.nodes.get(name) if self.live else None, blueprint.stance
        # Its `delete` has to know where the machine is today, and which CA it takes.
        if plan.does and node and node.record and node.address != blueprint.placement.addresses[name]:
            again = again or f"note its address {blueprint.placement.addresses[name]}"
        if plan.does and node and node.record and node.record.authorities != blueprint.standing.mark:
            again = again or f"note the new CA {blueprint.standing.mark}"
        # An adopted machine has its config, and may be reached only through a control plane.
        serves = stance and self.live and name in self.live.machines and not plan.rebuilds
        step = commands.step(
            f"{name}-claim",
            tasks.IDLE if self._locked or serves else "claim",
            blueprint.claim_task(self._access, name, self._kubernetes),
            parent=self.parent,
            launcher=self._launcher,
            reason=recovery.REASON if blueprint.recovery else None if self._locked else again,
            triggers=triggers,
            triggers_rest="generation" not in plan.server_changes and not (again and plan.joins),
            undo="release",
            after=self.needs,
            remembers=True,
            retained=bool(stance and not stance.resets),
        )
        await made(step.id, step.create)
        return step

"""Declaring the plan's work in waves. A wave is declared only when the one before has ended.

The children's names are in users' state, and never change.
"""

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pulumi
from pulumi import ResourceOptions
from pulumi_command import local

from talostack import codec
from talostack.backup.resources.backups import RolloutBackups
from talostack.backup.rules import schedule
from talostack.backup.steps import recovery
from talostack.backup.steps.restore import PrepareTask
from talostack.certificates.rules import renewal
from talostack.component import protection, repairs, surge
from talostack.component.canaries import CanarySteps
from talostack.component.prepare import Run
from talostack.component.resolved import may_change
from talostack.errors import TalostackError
from talostack.nodes import canary, manifests, pacing, tasks
from talostack.nodes.session import Session
from talostack.plan import canaries, disks, losses, rebuilds, wording
from talostack.plan.node_plan import NodePlan
from talostack.plan.planner import decide
from talostack.plan.version_plan import UpgradeStep
from talostack.plan.waves import Waves
from talostack.resources.one_off import OneOffSteps
from talostack.resources.values import created, known, status_line
from talostack.sources.interface import Guards, Server
from talostack.spec import bundle, versions
from talostack.spec.children import Child, Verb, parse_one_off


class Rollout:
    def __init__(self, run: Run) -> None:
        cluster, live, plan = run.cluster, run.live, run.work
        self.servers: dict[str, Server] = {}
        self.converged: set[str] = set()
        self.failures: list[str] = []
        """Of canaries. They end the run with an error, once it has done what a hold allows."""
        self.credentials: tasks.Credentials | None = None
        self._run, self._cluster, self._live, self._plan = run, cluster, live, plan
        self._nodes, self._kubernetes = plan.nodes, plan.versions.running
        self._recovery, self._launcher = run.creation.recovery, cluster.launcher
        unreachable = [node.name for node in plan.nodes.values() if node.unreachable]
        self._state = tasks.RunState(list(plan.leaving), run.held)
        self._access = cluster.access(self._state, unreachable) if cluster.knows_endpoints else None
        downgrades = bool(live and losses.downgrades(cluster.desired, plan, live))
        contents = protection.backup_contents(cluster)
        self._one_off = steps = OneOffSteps(self._launcher, cluster.spec.name, cluster.saved.children)
        self._backups = RolloutBackups(
            cluster.component, steps, cluster.declaration, contents, self._access, downgrades
        )
        self._canaries = CanarySteps(cluster, steps, self._access)
        tied = {name for name, node in live.nodes.items() if node.ours and node.provider_id} if live else ()
        self._guards = Guards(self._reach, self._declare_claim, tied)
        # A protection that exists is declared last. If a --target left it out earlier, the engine would also leave out
        # the servers that it once depended on.
        flag = f"::{Child.PROTECT.of(cluster.spec.name)}"
        self._protects_last = bool(live) and any(urn.endswith(flag) for urn in cluster.component.stack or ())
        self._protected: list[pulumi.Resource] = []

    async def declare(self) -> None:
        self._inform_deletes(provisioned=[])
        try:
            await self._declare_waves()
        finally:
            self._inform_deletes(provisioned=[])

    async def declare_control_planes(self) -> None:
        """Declares only the control planes' machines, and makes them ready for a restore."""
        cluster, names = self._cluster, self._cluster.nodes.control_planes
        # A control plane whose server is replaced has no cluster to leave.
        self._inform_deletes(provisioned=names)
        try:
            await self._declare_servers(names)
            login = cluster.spec.tailscale if cluster.spec.tailnet else None
            for name in names:
                ephemeral = disks.desired_by(cluster.nodes[name].pool, self.servers[name].scratch_gb)
                if ephemeral or login:
                    target, tailscale = cluster.target(name), login.model_dump(by_alias=True) if login else None
                    task = PrepareTask(self._access, target, ephemeral, tailscale) if self._access and target else None
                    await self._one_off.run(Verb.PREPARE_RESTORE, task, f"prepare {name}")
        finally:
            self._inform_deletes(provisioned=[])

    async def replaced_a_server(self) -> bool:
        live = self._live
        nodes = {n: node for n, node in live.nodes.items() if n not in live.to_adopt} if live else {}
        recorded = {name: node.record.server for name, node in nodes.items() if node.record and name in self.servers}
        return any([await known(self.servers[name].id) != server for name, server in recorded.items()])

    def _inform_deletes(self, provisioned: list[str]) -> None:
        """Tells each `delete` how the cluster stands now, since its own stdin may be years old."""
        if self._access:
            nodes = self._plan.nodes.values()
            expected = {node.name: node.control_plane for node in nodes if not (node.joins or node.unreachable)}
            joining = (node.name for node in nodes if node.joins or node.rebuilds)
            reused = list(filter(None, map(self._cluster.addresses.get, joining)))
            # A repair has a step of its own in place of the `delete`, which keeps the Node.
            provisioned = [*provisioned, *(node.name for node in nodes if node.repair)]
            own, declared = self._cluster.desired.pool_limits, self._cluster.nodes
            pools = {name: declared[name].pool_name for name in expected if declared[name].pool_name in own}
            run = replace(self._state, expected=expected, provisioned=provisioned, reused=reused, pools=pools)
            settings = replace(self._access.settings, run=replace(run, was_unreachable=self._live is None))
            self._launcher.install(replace(self._access, settings=settings), is_recovery=bool(self._recovery))

    async def _declare_waves(self) -> None:
        cluster, plan = self._cluster, self._plan
        if plan.manifests.unrecorded and may_change() and not cluster.is_locked:
            await asyncio.to_thread(manifests.record, self._session, plan.manifests.unrecorded)
        await self._backups.before(schedule.first_reason(plan, self._upgraded))
        await repairs.start(self._run, self._one_off, self._access)
        first = [name for name in itertools.chain(*plan.first) if name not in plan.spares.names]
        await self._declare_first_servers(first)
        await self._converge(plan.first)
        await self._declare_spares()
        if cluster.owns_control_plane:
            await self._prune(Child.PRUNE_CONTROL_PLANES, plan.leaving_control_planes)
        if plan.leaving_control_planes or schedule.rebuilt_control_planes(plan, first):
            self._backups.outdate()
        await self._bind_roles()
        for wave in plan.non_disruptive:
            await self._declare_nodes((wave,))
        held = self._run.held
        if plan.canaries.resumed:
            await self._stop_at(await self._canaries.soak(plan.canaries.resumed))
        if self._upgraded or plan.versions.before:
            await self._back_up(schedule.UPGRADE)
        await self._upgrade(Child.PREPARE, plan.versions.before, plan.pulls)
        for wave in plan.disruptive:
            await self._disrupt(wave)
        if plan.versions.after:
            await self._back_up(schedule.UPGRADE)
        await self._upgrade(Child.KUBERNETES, plan.versions.after, {}, syncs_manifests=plan.manifests.proceeds)
        if plan.canaries.forgets and self._run.held == held:
            await self._canaries.forget(plan.canaries.forgets)
        if plan.manifests.proceeds and (plan.grants.grant or plan.grants.waiting):
            # A manifest may have brought a role or a namespace that was missing.
            await self._run_bind_roles()
        await self._declare_nodes(plan.last)
        await cluster.sources.finish()
        # An absent spare may have joined since the probe.
        await self._prune(Child.PRUNE_WORKERS, (*plan.leaving_workers, *plan.spares.absent))
        if self._access:
            await surge.discard_unsaved(cluster, plan, self._session)
        await self._record_adoption_mode()
        await self._one_off.keep_unused()
        if self._protects_last:
            await protection.declare_flag(cluster, self._protected)
        if cluster.owns_control_plane:
            await self._issue_credentials()

    async def _declare_spares(self) -> None:
        """Declares the spares that are not serving. They follow the other new nodes, so a failure stops no repair."""
        names, nodes = self._plan.spares.names, self._nodes.values()
        if waves := tuple(filter(None, (tuple(each for each in wave if each in names) for wave in self._plan.first))):
            await self._declare_nodes(waves)
        if any(node.spare and not node.control_plane for node in nodes):
            for source in self._cluster.sources:
                await source.balance_workers()

    async def _disrupt(self, wave: tuple[str, ...]) -> None:
        await self._pace(wave)
        await self._back_up(schedule.removal(schedule.rebuilt_control_planes(self._plan, wave)))
        soaks = () if self._run.held else canaries.in_step(self._plan.canaries.soaks, None)
        if soak := next((each for each in soaks if each.node in wave), None):
            await self._canaries.choose(soak)
        await self._declare_nodes((wave,))
        self._backups.outdate()
        if soak:
            await self._stop_at(await self._canaries.soak(soak))

    async def _bind_roles(self) -> None:
        cluster, desired = self._cluster, self._cluster.desired.grants
        # The plan of a first update has no observation to compare with.
        is_first = not (self._live or Child.KUBECONFIG.of(cluster.spec.name) in cluster.saved.children)
        if self._plan.grants.proceeds or desired is None or (is_first and desired.grants):
            await self._run_bind_roles()

    async def _run_bind_roles(self) -> None:
        desired = self._cluster.desired.grants
        if not (self._recovery or self._cluster.is_locked):
            task = tasks.GrantsTask(self._access, sorted(desired.grants)) if self._access and desired else None
            await self._one_off.run(Verb.BIND_ROLES, task, "update the roles of OIDC groups")

    async def _issue_credentials(self) -> None:
        cluster, identity, task = self._cluster, self._cluster.identity, self._access
        period = renewal.round_at(pacing.now(), identity.created, cluster.configs.values()) if identity else 0
        triggers = [str(period), cluster.cas.mark] if period or cluster.cas.mark else None
        # Only a reachable cluster can issue them, and only its configs tell their lifetime.
        keeps = not (self._live and cluster.configs)
        if task and self._recovery:
            ca = None if self._live else bundle.ca(self._recovery.identity.bundle, bundle.KUBERNETES)
            task = tasks.RecoveredAccess(**vars(task), kubernetes_ca=ca)
        name = Child.KUBECONFIG.of(cluster.spec.name)
        # The old credentials stay in the state until the new ones are issued.
        options = ResourceOptions(ignore_changes=["triggers"] if keeps else None, delete_before_replace=False)
        step = await self._command(name, Verb.KUBECONFIG, task, None, options, triggers=triggers)
        if printed := await step.stdout.future():
            self.credentials = codec.decode(tasks.Credentials, printed)

    @cached_property
    def _upgraded(self) -> list[str]:
        """The nodes that get another Talos."""
        machines, desired = self._live.machines if self._live else {}, self._cluster.desired_nodes
        disrupted = (name for name, node in self._plan.nodes.items() if node.disrupts and name in machines)
        return [name for name in disrupted if not desired[name].software.runs_on(machines[name])]

    async def _back_up(self, what: str | None) -> None:
        if not self._run.held:
            await self._backups.before(what)

    async def _step(
        self, name: str, verb: str, task: Any, work: str | None, options: ResourceOptions | None = None, **more: Any
    ) -> local.Command:
        """Declares a step, which runs again only if it has `work`, and waits for it."""
        if self._cluster.is_locked:
            verb, work, options = Verb.IDLE, None, options or ResourceOptions()
            options.retain_on_delete = True
        # The revision is the same in a preview and its update, but differs from that of the step's last run.
        reason = f"{work} [{self._live.revision}]" if work and self._live else None
        return await self._command(name, verb, task, reason, options, **more)

    async def _command(
        self, name: str, verb: str, task: Any, reason: str | None, options: ResourceOptions | None, **more: Any
    ) -> local.Command:
        reason = recovery.REASON if self._recovery else reason
        step = self._launcher.step(name, verb, task, options, reason=reason, **more)
        await created(step.create)
        return step

    async def _declare_nodes(self, waves: Waves) -> None:
        await self._declare_servers(list(itertools.chain(*waves)))
        await self._converge(waves)

    async def _declare_first_servers(self, names: Sequence[str]) -> None:
        """Declares the servers of the nodes that are not serving, and bootstraps the cluster."""

        async def up_to_bootstrap(names: Sequence[str]) -> None:
            await self._declare_servers(names)
            await self._bootstrap()

        if self._live:
            await up_to_bootstrap(names)
            return
        # A worker that has its config is reachable only once there is a cluster, so the bootstrap cannot wait for one.
        workers = [name for name in names if not self._cluster.nodes[name].is_control_plane]
        await asyncio.gather(up_to_bootstrap([n for n in names if n not in workers]), self._declare_servers(workers))

    async def _declare_servers(self, names: Sequence[str]) -> None:
        """Declares these nodes' servers, all at once."""
        cluster, live = self._cluster, self._live

        async def one(name: str) -> None:
            plan = self._nodes[name]
            desired = rebuilds.as_rebuilt(cluster.desired_nodes[name], plan)
            unpinned = desired.config and desired.config.pinned_to_other_than(self._kubernetes)
            boots = live and (plan.rebuilds or name not in live.names)
            if boots and (unpinned or not versions.supports(desired.software.version, self._kubernetes)):
                raise TalostackError(f"{name} cannot join until the upgrade, which was held up, has ended.")
            node, user_data = cluster.nodes[name], cluster.user_data(name, self._kubernetes)
            self.servers[name] = await cluster.sources.of(node).server(node, plan, user_data, self._guards)

        await self._run.guard.require_lease()
        due = [name for name in names if not self._is_unused_spare(name, Child.SERVER.of(name))]
        await self._launcher.unless_a_leave_fails(asyncio.gather(*map(one, due)))
        self._inform_deletes(provisioned=list(self.servers))

    def _is_unused_spare(self, name: str, child: str) -> bool:
        """Returns whether this child is not to be created, as the run only keeps what the spare already has."""
        plan, live = self._nodes[name], self._live
        has_joined = live and live.is_in_service(name) and live.nodes[name].record
        return plan.spare and not (plan.actions or has_joined or self._cluster.saved.may_have(child))

    async def _converge(self, waves: Waves) -> None:
        # A WorkerPool's cluster outlives it, so its nodes have to leave even in a destroy.
        marker = self._run.creation.destroy_marker if self._cluster.owns_control_plane else None

        async def one(name: str) -> None:
            plan, server = self._nodes[name], self.servers[name]
            server_id = await known(server.id)
            if plan.deferred_repair:
                await self._keep_step(name, server, server_id, marker)
                return
            task = self._cluster.node_task(self._access, plan, server, server_id)
            task = task and replace(task, was_unreachable=self._live is None)
            work = wording.of_node(plan) or self._outdated_machine_id(plan, server_id)
            options = ResourceOptions(deleted_with=marker, hooks=server.step_hooks)
            await self._step(name, Verb.CONVERGE, task, work, options, delete=Verb.LEAVE, triggers=[server.id])
            self.converged.add(name)

        for wave in waves:
            due = [name for name in wave if name in self.servers and not self._is_unused_spare(name, name)]
            await self._launcher.unless_a_leave_fails(asyncio.gather(*map(one, due)))

    async def _keep_step(
        self, name: str, server: Server, server_id: str | None, marker: pulumi.Resource | None
    ) -> None:
        """Leaves a dead node's step as it is. If a failed rebuild has deleted it, an idle one stands in."""
        target = self._cluster.target(name)
        task = tasks.LeaveTask(self._access, target, server_id) if self._access and target and server_id else None
        options = ResourceOptions(deleted_with=marker, ignore_changes=["triggers"])
        await self._step(
            name, Verb.IDLE, task, None, options, delete=Verb.LEAVE, triggers=[server.id.apply(lambda _: "")]
        )

    def _outdated_machine_id(self, plan: NodePlan, server_id: str | None) -> str | None:
        """Returns a reason to rerun the step if the Node records an old machine id.

        A recovery assigns a new id, but cannot record it while the cluster is down.
        """
        node = self._live.nodes.get(plan.name) if self._live and not (plan.unreachable or plan.deferred) else None
        is_outdated = server_id and node and node.record and node.record.server != server_id
        return "note its machine" if is_outdated and self._cluster.nodes[plan.name].machine else None

    async def _bootstrap(self) -> None:
        cluster = self._cluster
        if cluster.bootstraps:
            targets, task = self._targets(cluster.nodes.control_planes), None
            configs = [config.dump() for each in targets or () if (config := cluster.configs.get(each.name))]
            if self._access and targets and len(configs) == len(targets):
                task = tasks.BootstrapTask(self._access, targets, configs[0], configs[1:])
            # It never has work again, so an unreachable or lost cluster gets no second etcd.
            await self._step(Child.BOOTSTRAP.of(cluster.spec.name), Verb.BOOTSTRAP, task, None)
            await self._run.guard.after_bootstrap()
        self._protected = [child for name, child in cluster.component.members if not any(parse_one_off(name))]
        if not self._protects_last:
            await protection.declare_flag(cluster, self._protected)

    async def _record_adoption_mode(self) -> None:
        """Makes a new mode visible. Otherwise it changes only the other steps' options, which no preview shows."""
        if settings := self._cluster.adoption:
            mode = tasks.AdoptionMode(settings.locked, settings.resets)
            name = Child.ADOPTION.of(self._cluster.spec.name)
            reason = "stay locked" if settings.locked else "manage the machines"
            reason += ", and reset them" if settings.resets else ""
            await created(self._launcher.step(name, Verb.RECORD_ADOPTION, mode, reason=reason).create)

    async def _prune(self, child: Child, names: tuple[str, ...]) -> None:
        task = self._access and tasks.PruneTask(self._access, self._cluster.pacing, list(names))
        work = f"remove {', '.join(names)}" if names else None
        await self._step(child.of(self._cluster.spec.name), Verb.PRUNE, task, work)

    async def _upgrade(
        self, child: Child, upgrades: tuple[UpgradeStep, ...], pulls: dict[str, str], *, syncs_manifests: bool = False
    ) -> None:
        """Declares a step that spans all nodes: it pulls installers, moves through versions, and updates manifests."""
        due = self._plan.manifests.due if syncs_manifests else {}
        if self._run.held:
            upgrades, pulls, due = (), {}, {}
        late, desired = set(itertools.chain(*self._plan.last)), self._cluster.desired_nodes
        machines = self._live.machines if self._live else {}
        late |= self._plan.spares.names - self.converged - machines.keys()
        movable = [
            n.name for n in self._nodes.values() if (n.actions or not n.unreachable) and not desired[n.name].hold
        ]
        names = [name for name in movable if name not in late and (upgrades or due or name in pulls)]
        task, targets = None, self._targets(names)
        if self._access and targets is not None:
            software = {name: desired[name].software for name in names}
            pins = {name: config.pinned_images for name in names if (config := desired[name].config)}
            soaks = [soak for step in upgrades for soak in canaries.in_step(self._plan.canaries.soaks, step)]
            task = tasks.UpgradeTask(
                self._access, self._cluster.pacing, targets, software, list(upgrades), pulls, due, pins, soaks
            )
        parts = [
            "pull the installers" if pulls else "",
            *wording.of_upgrade_steps(upgrades),
            "manifests" if due else "",
        ]
        work = ", ".join(filter(None, parts))
        step = await self._step(child.of(self._cluster.spec.name), Verb.UPGRADE, task, work)
        if not work:
            return
        if pulumi.runtime.is_dry_run():
            self._kubernetes = next(
                (each.kubernetes for each in reversed(upgrades) if each.kubernetes), self._kubernetes
            )
        elif self._live and f"[{self._live.revision}]" in (await step.environment.future() or {}).get("PLAN", ""):
            progress = codec.decode(tasks.Progress, await step.stdout.future() or "")
            self._kubernetes = progress.kubernetes or self._kubernetes
            await self._stop_at(progress)

    async def _pace(self, wave: Sequence[str]) -> None:
        """Reads the brake and the windows before a disruptive wave. With the user's checks, a step does it all."""
        rules = self._cluster.pacing
        if self._run.held:
            return
        if rules.checks:
            task = tasks.ChecksTask(self._access, rules, list(wave)) if self._access else None
            step = await self._one_off.run(Verb.RUN_CHECKS, task, f"before {', '.join(wave)}")
            if not pulumi.runtime.is_dry_run():
                await self._stop_at(codec.decode(tasks.Progress, await step.stdout.future() or ""))
        elif not pulumi.runtime.is_dry_run():
            try:
                await asyncio.to_thread(pacing.before_disrupting, self._session, rules, wave)
            except pacing.Held as reason:
                await self._stop_at(tasks.Progress(held=str(reason)))

    async def _stop_at(self, progress: tasks.Progress) -> None:
        """If a step was held, limits the nodes that are still to come to the work that a hold allows."""
        if not (reason := progress.held):
            return
        desired, live = self._cluster.desired, self._live
        if live and desired.canary_rules:
            live = replace(live, canaries=await asyncio.to_thread(canary.read, self._session))
        self._run.held, self._nodes = reason, decide(desired, live, reason).nodes
        self.failures += [progress.failure] if progress.failure else []
        pulumi.log.warn(f"No further node is started, as {reason}.", self._cluster.component)

    def _targets(self, names: Sequence[str]) -> list[tasks.Target] | None:
        targets = [target for name in names if (target := self._cluster.target(name))]
        return targets if len(targets) == len(names) else None

    @cached_property
    def _session(self) -> Session:
        assert self._access
        return Session(self._access, status_line(self._cluster.component))

    def _reach(self, name: str) -> tuple[Session, tasks.Target]:
        target = self._cluster.target(name)
        assert target
        return self._session, target

    async def _declare_claim(self, name: str, triggers: list[Any], reason: str | None) -> local.Command:
        cluster, live, plan = self._cluster, self._live, self._nodes[name]
        # Its `delete` has to know where the machine is today, and which CA it accepts.
        if plan.actions and live and (node := live.nodes.get(name)) and node.record and not reason:
            if node.address != cluster.placement.addresses[name].primary:
                reason = f"note its address {cluster.placement.addresses[name].primary}"
            elif node.record.ca_digest != cluster.cas.mark:
                reason = f"note the new CA {cluster.cas.mark}"
        # An adopted machine has its config, and may be reachable only through a control plane.
        serves = cluster.adoption and live and name in live.machines and not plan.rebuilds
        keeps = "generation" not in plan.server_changes and not (reason and plan.joins)
        options = ResourceOptions(
            ignore_changes=["triggers"] if keeps else None,
            depends_on=self._run.needs,
            retain_on_delete=None if cluster.resets_machines else True,
        )
        verb, reason = Verb.IDLE if cluster.is_locked or serves else Verb.CLAIM, None if cluster.is_locked else reason
        child, task = Child.CLAIM.of(name), cluster.claim_task(self._access, name, self._kubernetes)
        step = await self._command(child, verb, task, reason, options, delete=Verb.RELEASE, triggers=triggers)
        await created(step.id)
        return step

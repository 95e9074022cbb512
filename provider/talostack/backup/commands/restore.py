"""`talostack restore`. The engine creates the missing control planes, and the command does the rest directly."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from talostack import codec
from talostack.backup.commands.backup import open_backup
from talostack.backup.rules import keys
from talostack.backup.rules import restore as rules
from talostack.backup.rules.restore import Etcd, Observation, Work
from talostack.backup.steps.restore import Restore
from talostack.backup.stored import Contents, Manifest
from talostack.errors import BadInput, TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes import reporting, tasks
from talostack.nodes.reporting import Report
from talostack.nodes.waiting import Log
from talostack.project import leasing, programs
from talostack.project.deployed import Deployed
from talostack.project.engine import Engine, Program
from talostack.project.events import STEP, Activity, Listener
from talostack.project.folder import Project
from talostack.project.provider_errors import Unreadable
from talostack.project.reporter import CLUSTER, Reporter, StackResult
from talostack.project.stacks import Run
from talostack.sources import table
from talostack.spec.children import Child, Verb, one_off_name
from talostack.spec.documents import dig
from talostack.spec.sources.openstack import OPENSTACK
from talostack.spec.tokens import CLUSTER_TYPE


def restore(project: Project, reporter: Reporter, location: str, identities: Sequence[Path], *, dry_run: bool) -> None:
    run, log = Run(project.engine, reporter, dry_run), project.log
    with tempfile.TemporaryFile() as snapshot:
        with run.reporter.waiting("Checking the backup"):
            contents = open_backup(project, location, identities, snapshot)
        manifest, deployed = contents.manifest, _deployed(project)
        if not rules.same_cluster(contents.bundle, deployed.secrets_bundle):
            raise BadInput(
                f"{location} is a backup of another cluster: {manifest.name}, with the id {manifest.cluster_id}. "
                f"This one has the id {deployed.identity.cluster_id}. Nothing was changed."
            )
        for compare in (rules.rotation_warning, keys.rotation_warning):
            if warning := compare(manifest.generations, deployed.generations):
                log(f"warning: {warning}")
        for source in table.commands():
            source.require_reachable(project, deployed)
        machines = _Machines(project, deployed)
        with run.reporter.waiting(f"Probing {deployed.name}"):
            machines.preview()
        job = machines.job(snapshot, log)
        seen = [*job.probe_until_stable(machines.gone, machines.former), *machines.without_address]
        job = replace(job, key_work=_key_work(contents, deployed, seen))
        if rules.with_quorum(seen) and job.mark not in (each.mark for each in seen):
            raise TalostackError(rules.HEALTHY)
        if rules.with_quorum(seen) and job.is_live():
            log("An earlier run has put this backup into etcd. What it left undone follows.")
        else:
            work = _confirmed(run, manifest, machines, job, seen)
            if not run.dry_run:
                job = _replace_etcd(run, machines, job, work, had_quorum=rules.with_quorum(seen))
        if not run.dry_run:
            with leasing.held(project, deployed, restored=True):
                for name in job.finish(_incarnations(project.deployed()), manifest.kubernetes):
                    log(f"warning: {name} has not rejoined. If it is alive, reboot it.")


def _key_work(contents: Contents, deployed: Deployed, seen: Sequence[Observation]) -> keys.KeyWork | None:
    rotated = {each.kind for each in deployed.rotated_keys}
    configs = map(MachineConfig.parse, (deployed.component.outputs.get("machineConfigs") or {}).values())
    return keys.work(contents, deployed.secrets_bundle, rotated, configs, deployed.contract, seen)


def _replace_etcd(run: Run, machines: "_Machines", job: Restore, work: Work, *, had_quorum: bool) -> Restore:
    def require_no_quorum() -> None:
        """Checks again, because the confirmation and the new servers may have taken a long time."""
        if not had_quorum and rules.with_quorum(job.probe(work.wipe + work.reboot)):
            raise TalostackError("etcd has quorum again, so nothing is wiped, and the backup is not restored.")

    require_no_quorum()
    if work.needs_engine:
        with run.reporter.following(StackResult(CLUSTER)) as listener:
            machines.create(work.replace, listener)
        job = replace(machines.job(job.snapshot, job.session.log), key_work=job.key_work)
        require_no_quorum()
    job.wipe(work.wipe, work.reboot)
    job.bootstrap()
    if not job.is_live():
        raise TalostackError("etcd runs, but not with the backup's data. Run the same restore again.")
    return job


def _deployed(project: Project) -> Deployed:
    if not (deployed := project.find()):
        raise BadInput(
            f"The stack {project.stack} has no cluster. If its state is lost, run `talostack recover` first."
        )
    if files := project.files:
        files.require_valid()
        files.require_secrets_file(deployed.snapshot)
    for source in table.commands():
        source.require_credential(project)
        source.require_same_account(project, deployed)
    return deployed


def _confirmed(run: Run, manifest: Manifest, machines: "_Machines", job: Restore, seen: list[Observation]) -> Work:
    work, log = rules.work(seen, machines.stopped, on_tailnet=bool(job.session.endpoints.tailnet)), job.session.log
    may_serve = any(each.etcd not in (Etcd.EMPTY, Etcd.GONE) for each in seen)
    if may_serve and not rules.with_quorum(seen) and job.api_is_reachable():
        raise TalostackError(rules.HEALTHY)
    staying = [replace(each, kubernetes=None, talos=None) if each.name in work.replace else each for each in seen]
    declared = next(node.desired_talos for node in machines.report.summary.nodes.values() if node.control_plane)
    rules.require_etcd_as_new(manifest.talos.values(), staying, declared)
    if job.key_work:
        keys.require_room(job.key_work, staying, declared)
    doubt = manifest.kubernetes and rules.version_warning(manifest.kubernetes, staying, machines.report.kubernetes)
    for warning in filter(None, (*work.warnings, doubt)):
        log(f"warning: {warning}")
    when = f"{datetime.fromtimestamp(manifest.taken, UTC):%Y-%m-%d %H:%M:%S} UTC"
    losses = [
        *(f"wipe etcd, and all else under /var, on {name}" for name in work.wipe),
        *(f"reboot {name}" for name in work.reboot),
        *(f"delete {name} with its disk, and create it again" for name in work.replace),
        *(f"create {name} again" for name in sorted(machines.gone)),
        *machines.other_losses,
        f"take {manifest.name} back to {when}, and lose every later change",
    ]
    if any(each.etcd is Etcd.DATA for each in seen):
        log("A survivor has newer data than any backup. To keep that, run `talostack backup` first.")
    if run.dry_run:
        log("\n  - ".join(["A restore would:", *losses]))
    else:
        run.reporter.confirm(losses)
        machines.project.require_unlocked(machines.deployed)
    return work


def _incarnations(deployed: Deployed) -> dict[str, str]:
    """Returns the incarnation of each node in the state, as `is_stale` defines it."""
    claims = {node: each for each in deployed.children if each.type == STEP and (node := Child.CLAIM.owner(each.name))}
    servers = {node: each for each in deployed.children if each.is_real and (node := Child.SERVER.owner(each.name))}
    generations = {node: str(each.inputs["triggers"][0]) for node, each in claims.items()}
    return generations | {node: str(dig(each.outputs, "metadata", "uid") or each.id) for node, each in servers.items()}


@dataclass(repr=False)
class _Machines:
    """Runs the engine only until the control planes' machines exist, so that it deletes nothing else."""

    project: Project
    deployed: Deployed
    gone: set[str] = field(default_factory=set)
    """The control planes that the engine would create, or find in maintenance mode."""
    other_losses: list[str] = field(default_factory=list)
    report: Report = field(init=False)

    @property
    def former(self) -> list[tasks.Target]:
        """Returns the control planes that are in the state but no longer declared."""
        steps = self.deployed.steps(Verb.CONVERGE)
        targets = (codec.decode(tasks.LeaveTask, each.inputs["stdin"]).target for each in steps)
        return [each for each in targets if each.control_plane and each.name not in self.report.summary.nodes]

    @property
    def stopped(self) -> list[str]:
        return [name for source in table.commands() for name in source.stopped_nodes(self.project, self.deployed)]

    @property
    def without_address(self) -> list[Observation]:
        """Returns the control planes whose port is gone, so that a preview knows no address for them."""
        placed = {target.name for target in self.report.targets or ()}
        names = (name for name in self._control_planes if name not in placed)
        return [Observation(name, OPENSTACK, Etcd.GONE if name in self.gone else Etcd.UNREACHABLE) for name in names]

    @property
    def _control_planes(self) -> list[str]:
        return [name for name, node in self.report.summary.nodes.items() if node.control_plane]

    def job(self, snapshot: IO[bytes], log: Log) -> Restore:
        """Returns the restore, with the addresses that the last run of the engine found."""
        session = self.deployed.session(log, self.report.settings)
        return Restore(session, snapshot, self.report.targets or [])

    def preview(self) -> None:
        began = [each.change for each in self._run(None, lambda _: None) if each.change and each.kind == "began"]
        created = {each.name for each in began if each.operation == "create"}
        claimed = {each.name for each in began if Child.CLAIM.owner(each.name)}
        self.gone = {
            name for name in self._control_planes if Child.SERVER.of(name) in created or Child.CLAIM.of(name) in claimed
        }
        self.other_losses = [str(each) for each in began if each.operation == "delete" and each.type != STEP]

    def create(self, nodes: Collection[str], listener: Listener) -> None:
        servers = {Child.SERVER.of(name) for name in nodes}
        self._run([each.urn for each in self.deployed.children if each.name in servers], listener)

    def _run(self, replacing: list[str] | None, listener: Listener) -> list[Activity]:
        """Runs an update that replaces these URNs, or a preview if `replacing` is None."""
        project, activities, reports = self.project, [], list[Report]()

        def take(event: Activity | Report) -> None:
            if isinstance(event, Activity):
                activities.append(event)
                listener(event)
            elif event.targets is not None:
                reports.append(event)

        engine = project.engine.with_variables({reporting.RESTORING: self.deployed.identity.cluster_id})
        program = programs.cluster(project.files) if project.files else None
        options: dict[str, Any] = {"refresh": True, "target": None if project.files else self._own_urns}
        try:
            if replacing is None:
                self._preview(engine, program, take, options)
            else:
                engine.up(project.stack, program, take, [], replace=replacing, **options)
        except TalostackError:
            if not (reports and reports[-1].stops_for_restore):
                raise
            self.report = reports[-1]
            return activities
        raise TalostackError("The program has no such cluster, or its Talostack is too old to restore one.")

    def _preview(self, engine: Engine, program: Program | None, listener: Listener, options: dict[str, Any]) -> None:
        try:
            engine.preview(self.project.stack, program, listener, **options)
        except Unreadable as failure:
            # Only a refresh tells which of the other servers are gone. Pulumi takes no exclusion beside a target.
            unread = self.deployed.snapshot.urns_of(failure.statuses)
            around: dict[str, Any] = {"refresh": False} if options["target"] else {"exclude": unread}
            engine.preview(self.project.stack, program, listener, **options | around)

    @property
    def _own_urns(self) -> list[str]:
        """Returns the cluster's URNs as targets. Other resources may be in the cluster, and would fail to refresh."""
        cluster, everything = self.deployed.component, self.deployed.snapshot.resources
        below = cluster.urn.removesuffix(f"::{cluster.name}") + "$**"
        if sum(each.type == CLUSTER_TYPE for each in everything) == 1:
            return [cluster.urn, below]
        new = ("*-controlplane-*-server", one_off_name(self.deployed.name, Verb.PREPARE_RESTORE, "*"))
        return [cluster.urn, *(each.urn for each in self.deployed.children), *(f"{below}::{name}" for name in new)]

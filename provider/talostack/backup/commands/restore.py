"""restore: the engine makes the control planes that are missing, and the rest is done to the nodes directly."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from talostack.backup.client.backup_file import Manifest
from talostack.backup.commands import backup_reading
from talostack.backup.rules import restore as policy
from talostack.backup.rules.restore import Holds, Observation, Work
from talostack.backup.steps.restore import Restore
from talostack.errors import TalostackError
from talostack.nodes import reporting, tasks
from talostack.nodes.reporting import Report
from talostack.nodes.waiting import Say
from talostack.operations import identity, programs
from talostack.project import leasing
from talostack.project.deployed import Deployed
from talostack.project.engine import Engine, Program
from talostack.project.events import STEP, Activity, Listener
from talostack.project.failures import BadInput, Unreadable
from talostack.project.folder import Project
from talostack.project.stacks import CLUSTER, Run, StackResult
from talostack.sources.openstack.commands import reachable
from talostack.sources.openstack.commands.sweep import CloudInventory
from talostack.sources.openstack.rules.ownership import Kind
from talostack.sources.openstack.rules.servers import STOPPED
from talostack.spec.documents import dig
from talostack.spec.pools import OPENSTACK
from talostack.spec.tokens import CLUSTER_TYPE


def restore(place: Project, run: Run, location: str, identities: Sequence[Path], say: Say) -> None:
    with tempfile.TemporaryFile() as snapshot:
        with run.audience.waiting("Checking the backup"):
            contents = backup_reading.read(place, location, identities, snapshot)
        manifest, deployed = contents.manifest, _deployed(place)
        if not policy.same_cluster(contents.bundle, deployed.secrets_bundle):
            raise BadInput(
                f"{location} is a backup of another cluster: {manifest.name}, with the id {manifest.cluster_id}. "
                f"This one has the id {deployed.identity.cluster_id}. Nothing was changed."
            )
        if warning := policy.rotation_warning(manifest.generations, deployed.generations):
            say(f"warning: {warning}")
        reachable.require_cloud(place, deployed)
        machines = _Machines(place, deployed)
        with run.audience.waiting(f"Looking at {deployed.name}"):
            machines.preview()
        job = machines.job(snapshot, say)
        seen = [*job.patient_look(machines.gone, machines.former), *machines.without_address]
        if policy.with_quorum(seen) and job.mark not in (each.mark for each in seen):
            raise TalostackError(policy.HEALTHY)
        if policy.with_quorum(seen) and job.is_live():
            say("An earlier run has put this backup into etcd. What it left undone follows.")
        else:
            work = _confirmed(run, manifest, machines, job, seen)
            if not run.dry_run:
                job = _replace_etcd(run, machines, job, work, had_quorum=policy.with_quorum(seen))
        if not run.dry_run:
            with leasing.held(deployed, say, restored=True):
                for name in job.finish(_incarnations(place.deployed()), manifest.kubernetes):
                    say(f"warning: {name} has not rejoined. If it is alive, reboot it.")


def _replace_etcd(run: Run, machines: "_Machines", job: Restore, work: Work, *, had_quorum: bool) -> Restore:
    def require_no_quorum() -> None:
        """The question, and the new servers, may have taken long."""
        if not had_quorum and policy.with_quorum(job.look(work.wipe + work.reboot)):
            raise TalostackError("etcd has quorum again, so nothing is wiped, and the backup is not restored.")

    require_no_quorum()
    if work.needs_engine:
        with run.audience.following(StackResult(CLUSTER)) as listener:
            machines.make(work.replace, listener)
        job = machines.job(job.snapshot, job.session.say)
        require_no_quorum()
    job.wipe(work.wipe, work.reboot)
    job.bootstrap()
    if not job.is_live():
        raise TalostackError("etcd runs, but not with the backup's data. Run the same restore again.")
    return job


def _deployed(place: Project) -> Deployed:
    if not (deployed := place.find()):
        raise BadInput(f"The stack {place.stack} has no cluster. If its state is lost, run `talostack recover` first.")
    if files := place.files:
        files.refuse(list(files.declaration.problems))
        identity.require_secrets_file(files, deployed.snapshot)
    if deployed.cloud_provider and files:
        place.require_credential()
    identity.require_same_project(place, deployed.snapshot)
    return deployed


def _confirmed(run: Run, manifest: Manifest, machines: "_Machines", job: Restore, seen: list[Observation]) -> Work:
    work, say = policy.work(seen, machines.stopped, on_tailnet=bool(job.session.terms.tailnet)), job.session.say
    may_serve = any(each.holds not in (Holds.NOTHING, Holds.GONE) for each in seen)
    if may_serve and not policy.with_quorum(seen) and job.api_answers():
        raise TalostackError(policy.HEALTHY)
    staying = [replace(each, kubernetes=None, talos=None) if each.name in work.replace else each for each in seen]
    declared = next(node.wanted_talos for node in machines.report.summary.nodes.values() if node.control_plane)
    policy.require_etcd_as_new(manifest.talos.values(), staying, declared)
    doubt = manifest.kubernetes and policy.version_warning(manifest.kubernetes, staying, machines.report.kubernetes)
    for warning in filter(None, (*work.warnings, doubt)):
        say(f"warning: {warning}")
    when = f"{datetime.fromtimestamp(manifest.taken, UTC):%Y-%m-%d %H:%M:%S} UTC"
    losses = [
        *(f"wipe etcd, and all else under /var, on {name}" for name in work.wipe),
        *(f"reboot {name}" for name in work.reboot),
        *(f"delete {name} with its disk, and make it anew" for name in work.replace),
        *(f"make {name} anew" for name in sorted(machines.gone)),
        *machines.other_losses,
        f"take {manifest.name} back to {when}, and lose every later change",
    ]
    if any(each.holds is Holds.DATA for each in seen):
        say("A survivor has newer data than any backup. To keep that, run `talostack backup` first.")
    if run.dry_run:
        say("\n  - ".join(["A restore would:", *losses]))
    else:
        run.audience.confirm(losses)
        run.engine.require_unlocked(machines.place.stack, machines.deployed.component.urn)
    return work


def _incarnations(deployed: Deployed) -> dict[str, str]:
    """Of each node that the state has. See `policy.restore.is_stale`."""
    claims = (each for each in deployed.children if each.type == STEP and each.name.endswith("-claim"))
    servers = (each for each in deployed.children if each.is_real and each.name.endswith("-server"))
    generations = {each.name.removesuffix("-claim"): str(each.inputs["triggers"][0]) for each in claims}
    return generations | {
        each.name.removesuffix("-server"): str(dig(each.outputs, "metadata", "uid") or each.id) for each in servers
    }


@dataclass(repr=False)
class _Machines:
    """Runs of the engine that stop once the control planes' machines are there, and so delete nothing else."""

    place: Project
    deployed: Deployed
    gone: set[str] = field(default_factory=set)
    """The control planes that the engine would make, or find in maintenance mode."""
    other_losses: list[str] = field(default_factory=list)
    report: Report = field(init=False)

    @property
    def former(self) -> list[tasks.Target]:
        """The control planes that the state has, and the declaration no longer."""
        steps = self.deployed.steps("converge")
        targets = (tasks.decode(tasks.NodeTask, each.inputs["stdin"]).target for each in steps)
        return [each for each in targets if each.control_plane and each.name not in self.report.summary.nodes]

    @property
    def stopped(self) -> list[str]:
        """The nodes whose servers are not running. Nova cannot stop one that has failed."""
        estate = CloudInventory.of(self.place, self.deployed)
        servers = estate.own.of(Kind.SERVER) if estate else []
        return [each.key for each in servers if each.data.get("status") in (STOPPED, "ERROR")]

    @property
    def without_address(self) -> list[Observation]:
        """The control planes whose port is gone, so that a preview knows no address."""
        placed = {target.name for target in self.report.targets or ()}
        names = (name for name in self._control_planes if name not in placed)
        return [Observation(name, OPENSTACK, Holds.GONE if name in self.gone else Holds.SILENT) for name in names]

    @property
    def _control_planes(self) -> list[str]:
        return [name for name, node in self.report.summary.nodes.items() if node.control_plane]

    def job(self, snapshot: IO[bytes], say: Say) -> Restore:
        """At the addresses that the last run found."""
        return Restore(self.deployed.session(say, self.report.terms), snapshot, self.report.targets or [])

    def preview(self) -> None:
        began = [each for each in self._run(None, lambda _: None) if each.kind == "began"]
        made = {each.name for each in began if each.words.startswith("create ")}
        claimed = {each.name for each in began if each.name.endswith("-claim")}
        self.gone = {name for name in self._control_planes if f"{name}-server" in made or f"{name}-claim" in claimed}
        deletions = (each.words for each in began if each.words.startswith("delete "))
        self.other_losses = [words for words in deletions if not words.startswith("delete step ")]

    def make(self, anew: Collection[str], listener: Listener) -> None:
        servers = {f"{name}-server" for name in anew}
        self._run([each.urn for each in self.deployed.children if each.name in servers], listener)

    def _run(self, replacing: list[str] | None, listener: Listener) -> list[Activity]:
        """Without `replacing` it is a preview."""
        place, activities, stopped = self.place, [], False

        def take(event: Activity | Report) -> None:
            if isinstance(event, Activity):
                activities.append(event)
                listener(event)
            elif event.targets is not None:
                self.report = event

        engine = place.engine.with_variables({reporting.RESTORING: self.deployed.identity.cluster_id})
        program = programs.cluster(place.files) if place.files else None
        options: dict[str, Any] = {"refresh": True, "target": None if place.files else self._own_urns}
        try:
            if replacing is None:
                self._preview(engine, program, take, options)
            else:
                engine.up(place.stack, program, take, [], replace=replacing, **options)
        except TalostackError as error:
            if not (stopped := reporting.STOPPED_FOR_RESTORE in str(error)):
                raise
        if not stopped:
            raise TalostackError("The program has no such cluster, or its Talostack is too old to restore one.")
        return activities

    def _preview(self, engine: Engine, program: Program | None, listener: Listener, options: dict[str, Any]) -> None:
        try:
            engine.preview(self.place.stack, program, listener, **options)
        except Unreadable as failure:
            # Only a refresh tells which of the other servers are gone. Pulumi takes no exclusion beside a target.
            unread = self.deployed.snapshot.urns_of(failure.statuses)
            around: dict[str, Any] = {"refresh": False} if options["target"] else {"exclude": unread}
            engine.preview(self.place.stack, program, listener, **options | around)

    @property
    def _own_urns(self) -> list[str]:
        """The rest of a user's program is left alone. Some of it may be in the cluster, and fail to refresh."""
        cluster, everything = self.deployed.component, self.deployed.snapshot.resources
        below = cluster.urn.removesuffix(f"::{cluster.name}") + "$**"
        if sum(each.type == CLUSTER_TYPE for each in everything) == 1:
            return [cluster.urn, below]
        return [cluster.urn, *(each.urn for each in self.deployed.children), f"{below}::*-controlplane-*-server"]

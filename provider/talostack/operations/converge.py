"""plan and converge: the cluster first, and then each add-on."""

from dataclasses import dataclass, replace

from talostack.errors import TalostackError
from talostack.operations import identity, missing_state, programs
from talostack.operations.addon_runs import AddonRuns
from talostack.plan import binding, undone
from talostack.project import leasing
from talostack.project import stacks as parts
from talostack.project.deployed import Deployed
from talostack.project.failures import BadInput
from talostack.project.files import Files
from talostack.project.folder import Project
from talostack.project.snapshot import Snapshot
from talostack.project.stacks import CLUSTER, Run, StackResult
from talostack.sources.openstack.commands import healing, reachable, unreadable
from talostack.sources.openstack.rules.unreadable import still_going
from talostack.spec.pools import OPENSTACK
from talostack.spec.problems import suggest

_SILENT = "The cluster does not answer. `talostack doctor` names the broken link."
_MORE = "The update found more to do than its plan showed, and did none of that. It plans again."


@dataclass(frozen=True, repr=False)
class Outcome:
    parts: list[StackResult]
    deployed: Deployed | None

    @property
    def errors(self) -> list[TalostackError]:
        return [part.error for part in self.parts if part.error]


def converge(place: Project, run: Run, only: str | None = None) -> Outcome:
    """`only` is `cluster` or an add-on. A failure of the cluster's run is raised, and an add-on's is in its part."""
    if place.files is None and run.dry_run:
        return _preview_program(place, run)
    files = place.own_files("Use `pulumi up`")
    choices = [CLUSTER, *files.installed.addons, *files.installed.broken]
    if only not in (None, *choices):
        raise BadInput(f"--only: no add-on is named '{only}'. {suggest(only or '', choices)}")
    files.refuse(list(files.declaration.problems))
    saved = place.engine.snapshot(place.stack)
    identity.require_secrets_file(files, saved)
    deployed, done = Deployed.find(saved), []
    reachable.require_cloud(place, deployed)
    if only not in (None, CLUSTER):
        identity.refuse_another_project(place, saved)
    if only in (None, CLUSTER):
        done.append(_cluster(place, files, run, saved, deployed))
        deployed = place.find() if done[0].state in ("updated", "failed") else deployed
        if deployed and not (run.dry_run and not deployed.is_whole) and not (_answers(done[0]) or done[0].error):
            _note_silence(done[0])
        run.audience.ended(done[0])
    # A dead node is no reason to leave the add-ons as they are.
    if only != CLUSTER and all(_answers(part) or not part.error for part in done):
        run = replace(run, lease=lambda: leasing.held(deployed, place.engine.say))
        for part in AddonRuns(place, files, run, deployed, only).converge():
            run.audience.ended(part)
            done.append(part)
    return Outcome(done, deployed)


def _answers(part: StackResult) -> bool:
    return part.summary is None or part.summary.answers


def _note_silence(part: StackResult) -> None:
    part.reason = (part.summary and part.summary.problem) or _SILENT
    part.error = TalostackError(part.reason)


def _preview_program(place: Project, run: Run) -> Outcome:
    deployed, part = place.find(), StackResult(CLUSTER)

    def attempt(run: Run, _: Snapshot | None) -> None:
        with run.audience.waiting(f"Planning {place.stack}"):
            parts.note(part, run.preview(place.engine, place.stack, None), deployed.name if deployed else None)

    unreadable.despite(place, run, part, deployed.snapshot if deployed else place.engine.snapshot(place.stack), attempt)
    part.state = "planned" if part.changes else "unchanged"
    if deployed and deployed.is_whole and not _answers(part):
        _note_silence(part)
    run.audience.planned(part)
    run.audience.ended(part)
    return Outcome([part], deployed)


def _cluster(place: Project, files: Files, run: Run, saved: Snapshot | None, deployed: Deployed | None) -> StackResult:
    part = StackResult(CLUSTER)
    if files.declaration.spec.pools_of(OPENSTACK):
        place.require_credential()
    if deployed is None and not run.may_create:
        missing_state.require_no_cluster(place)
        raise BadInput(f"The state has no cluster {place.stack}, and watch makes none. Run `talostack converge`.")
    if saved is None:
        identity.refuse_a_renaming(place)

    def vet(planned: StackResult) -> None:
        made = {(each.type, each.name) for each in saved.resources} if saved else set()
        if saved and any(each.operation == "create" and (each.type, each.name) in made for each in planned.changes):
            identity.require_same_project(place, saved)

    def attempt(run: Run, now: Snapshot | None) -> None:
        try:
            run.update(part, place.stack, programs.cluster(files), now, results, vet)
        except TalostackError as error:
            if going := still_going(str(error)):
                unreadable.wait_until_gone(place, going)
                # The provider takes a server that is gone for deleted, and that deletion has been confirmed.
                run = replace(run, agreed=part.deletions)
            elif binding.MORE in str(error):
                part.warnings = [_MORE]
            else:
                raise
            again = replace(run, audience=run.audience.for_a_second_plan())
            again.update(part, place.stack, programs.cluster(files), place.engine.snapshot(place.stack), results, vet)

    results = deployed.component.outputs | deployed.snapshot.outputs if deployed else {}
    try:
        healing.update(place, run, part, saved, attempt)
    except TalostackError as error:
        if "403" in str(error):  # Some services refuse a stranger's refresh, before the component can.
            identity.refuse_another_project(place, saved)
        if undone.HEADLINE not in str(error):
            raise
        words = str(error)[str(error).index(undone.HEADLINE) :]
        part.state, part.reason, part.error = "failed", words, TalostackError(words)
    if not run.dry_run:
        identity.remember(place)
    return part

"""`talostack plan` and `talostack converge`: the cluster first, and then each add-on."""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from talostack.backup.commands import backup as backups
from talostack.errors import BadInput, Incomplete, PlanExceeded, TalostackError
from talostack.nodes import planned_files, reporting
from talostack.operations import projects
from talostack.operations.addon_runs import AddonRuns
from talostack.plan import losses
from talostack.project import leasing, programs, targets
from talostack.project.deployed import Deployed
from talostack.project.folder import Project
from talostack.project.provider_errors import PulumiError, StillDeleting
from talostack.project.reporter import CLUSTER, Reporter, StackResult
from talostack.project.stacks import Run
from talostack.project.state import Snapshot
from talostack.project.user_program import UserProgram
from talostack.sources import table
from talostack.sources.commands import Attempt
from talostack.spec.problems import suggest

_UNREACHABLE = "The cluster does not answer. `talostack doctor` names the broken link."
_PLANS_AGAIN = "The update found more to do than its plan showed, and did none of that. It plans again."
# One for a rotation that had to wait for its spare nodes, and one for their removal.
_MOST_LATER_UPDATES = 2


@dataclass(frozen=True, repr=False)
class Outcome:
    results: list[StackResult]
    deployed: Deployed | None

    @property
    def errors(self) -> list[TalostackError]:
        return [result.error for result in self.results if result.error]


def converge(
    project: Project,
    reporter: Reporter,
    *,
    only: str | None = None,
    dry_run: bool = False,
    refresh: bool = True,
    backup: bool = True,
    allowed_losses: Sequence[str] = (),
    may_create: bool = True,
) -> Outcome:
    """Makes the cluster and its add-ons match the files or the program. `only` is CLUSTER or the name of an add-on.

    A failure of the cluster's run is raised. An add-on's failure is in its result.
    """
    files = project.digests
    consent = ",".join([*allowed_losses, project.engine.environment.get(losses.VARIABLE, "")])
    variables = {losses.VARIABLE: consent} | planned_files.as_variables(files)
    variables |= {reporting.UNATTENDED: "1"} if reporter.is_unattended else {}
    engine = project.engine.with_variables(variables | backups.update_variables(project, wanted=backup))
    return _converge(project, Run(engine, reporter, dry_run, refresh, files), only, may_create=may_create)


def preview(project: Project, *, only: str | None = None, refresh: bool = True) -> Outcome:
    """Returns the plan, and shows nothing."""
    return _converge(project, Run(project.engine, Reporter(), dry_run=True, refresh=refresh), only, may_create=True)


def _converge(project: Project, run: Run, only: str | None, *, may_create: bool) -> Outcome:
    if (files := project.files) is None:
        return _converge_program(project, run, only, may_create=may_create)
    choices = [CLUSTER, *files.addons, *files.broken_addons]
    if only not in (None, *choices):
        raise BadInput(f"--only: no add-on is named '{only}'. {suggest(only or '', choices)}")
    files.require_valid()
    saved = project.engine.snapshot(project.stack)
    files.require_secrets_file(saved)
    deployed, results = Deployed.find(saved), []
    for source in table.commands():
        source.require_reachable(project, deployed)
        if only in (None, CLUSTER):
            source.require_credential(project)
        else:
            source.refuse_other_account(project, saved)
    if only in (None, CLUSTER):
        if deployed is None and not may_create:
            _refuse_to_create(project)
        results.append(result := _cluster(project, run, saved, deployed))
        deployed = _conclude(project, run, result, deployed)
    # A failure on one node does not keep the add-ons back. An unreachable cluster does.
    if only != CLUSTER and all(result.is_reachable or not result.error for result in results):
        run = replace(run, lease=lambda: leasing.held(project, deployed))
        for result in AddonRuns(project, files, run, deployed, only).converge():
            run.reporter.ended(result)
            results.append(result)
    return Outcome(results, deployed)


def _converge_program(project: Project, run: Run, only: str | None, *, may_create: bool) -> Outcome:
    if only not in (None, CLUSTER) or (only and not run.dry_run):
        raise BadInput("--only: a Pulumi program is updated as a whole. Leave it out, or use `pulumi up --target`.")
    if (saved := project.engine.snapshot(project.stack)) is None:
        raise BadInput(f"--stack: there is no stack {project.stack}. Create it with `pulumi stack init`.")
    deployed = Deployed.find(saved, project.cluster)
    if not (run.dry_run or may_create or Deployed.every(saved, *targets.WITH_NODES)):
        _refuse_to_create(project)
    if not run.dry_run and (begun := [each.name for each in saved.pending if not targets.is_ours(each.urn)]):
        project.log(f"warning: a run was cut off while it created {', '.join(begun)}. Look for leftovers of that.")
    result = _cluster(project, run, saved, deployed, may_create=may_create)
    return Outcome([result], _conclude(project, run, result, deployed))


def _refuse_to_create(project: Project) -> NoReturn:
    projects.require_no_cluster(project)
    fix = "Run `talostack converge`"
    raise BadInput(f"The state has no cluster {project.stack}, and watch does not create one. {fix}.")


def _conclude(project: Project, run: Run, result: StackResult, deployed: Deployed | None) -> Deployed | None:
    """Reports how the cluster's run ended, and returns the cluster as the state has it now."""
    if result.state in ("updated", "failed"):
        with contextlib.suppress(BadInput):  # A program may just have created a second cluster.
            deployed = project.find()
    is_due = deployed and (deployed.is_complete or not run.dry_run)
    if is_due and result.summary and not (result.is_reachable or result.error):
        result.reason = result.summary.problem or _UNREACHABLE
        result.error = TalostackError(result.reason)
    run.reporter.ended(result)
    return deployed


def _through_sources(project: Project, result: StackResult, attempt: Attempt) -> Attempt:
    """Returns the attempt, wrapped in each source's repairs and retries."""
    for source in table.commands():
        attempt = functools.partial(source.update, project, result, attempt)
    return attempt


def _cluster(
    project: Project, run: Run, saved: Snapshot | None, deployed: Deployed | None, *, may_create: bool = True
) -> StackResult:
    """Updates the cluster's stack, and again while spare nodes wait for that."""
    result = _update_cluster(project, run, saved, deployed, may_create=may_create)
    for _ in range(_MOST_LATER_UPDATES):
        if result.state != "updated" or not any(each.needs_update for each in result.summaries):
            break
        run = replace(run, reporter=run.reporter.for_second_plan(), refresh=False)
        saved = project.engine.snapshot(project.stack)
        later = _update_cluster(project, run, saved, deployed and Deployed.find(saved, deployed.name), may_create=False)
        result = later.after(result)
    return result


def _update_cluster(
    project: Project, run: Run, saved: Snapshot | None, deployed: Deployed | None, *, may_create: bool
) -> StackResult:
    """Plans and updates the cluster's stack. An update that stops at a safe point is planned and run once more."""
    if saved is None:
        project.refuse_renaming()
    result = StackResult(CLUSTER, component=deployed.name if deployed and not project.files else None)
    outputs = deployed.component.outputs | deployed.snapshot.outputs if deployed else {}

    def check_account() -> None:
        # With another account's credential, the refresh finds no resource, and the plan creates them all again.
        existing = {(each.type, each.name) for each in saved.resources} if saved else set()
        if any(c.operation == "create" and (c.type, c.name) in existing for c in result.changes):
            for source, each in itertools.product(table.commands(), Deployed.every(saved, *targets.WITH_NODES)):
                source.require_same_account(project, each)

    def update(run: Run, state: Snapshot | None) -> None:
        run = replace(run, check_plan=check_account)
        if project.files:
            run.update(result, project.stack, programs.cluster(project.files, outputs), state)
        else:
            _update_program(project, run, result, state or Snapshot(), may_create=may_create)

    def attempt(run: Run, state: Snapshot | None) -> None:
        try:
            return update(run, state)
        except StillDeleting as error:
            for source in table.commands():
                source.await_deletion(project, error.servers)
            # The provider counts a server that is gone as deleted, and the user has confirmed that deletion.
            run = replace(run, confirmed=result.deletions)
        except PlanExceeded:
            result.warnings = [_PLANS_AGAIN]
        run, state = replace(run, reporter=run.reporter.for_second_plan()), project.engine.snapshot(project.stack)
        return update(run, state)

    try:
        _through_sources(project, result, attempt)(run, saved)
    except PulumiError as error:
        if error.is_forbidden:  # Some services refuse another account's refresh before the component can.
            for source in table.commands():
                source.refuse_other_account(project, saved)
        raise
    except Incomplete as error:
        result.state, result.reason, result.error = "failed", str(error), error
    if project.files and not run.dry_run:
        project.record_name()
    return result


def _update_program(project: Project, run: Run, result: StackResult, saved: Snapshot, *, may_create: bool) -> None:
    program = UserProgram(saved, run.files, run.dry_run)

    def check_plan() -> None:
        if not run.dry_run:
            program.require_same_clusters(may_create=may_create)
        run.check_plan()

    replace(run, check_plan=check_plan).update(result, project.stack, program, saved)
    if program.left_out:
        result.state, result.reason, result.error = "failed", str(program.left_out), program.left_out

"""`talostack destroy`: a backup, the add-ons in reverse order, and then the cluster."""

from collections.abc import Iterable

from talostack.backup.commands.backup import LastBackup
from talostack.backup.steps import backup as backup_step
from talostack.errors import BadInput, Locked, TalostackError
from talostack.nodes import destroy_check
from talostack.operations import addon_runs, projects
from talostack.operations.converge import Outcome
from talostack.project import leasing
from talostack.project.deployed import Deployed
from talostack.project.events import kind_of
from talostack.project.files import setting
from talostack.project.folder import Project
from talostack.project.reporter import CLUSTER, Reporter, StackResult
from talostack.project.stacks import Run
from talostack.project.state import Snapshot
from talostack.sources import table
from talostack.sources.commands import Teardown
from talostack.spec import fields

_KEPT = "an add-on is still there. If it cannot be removed, --abandon-addons leaves its resources behind"
_PROTECTED = "The cluster has deletionProtection: true in cluster.yaml, so it is kept. Delete that line to destroy it."


def destroy(
    project: Project,
    reporter: Reporter,
    *,
    dry_run: bool = False,
    abandon_addons: bool = False,
    load_balancers: bool = False,
    backup: bool = True,
) -> Outcome:
    """Shows all that will be deleted and all that stays, asks once, and then deletes."""
    inputs, run = project.require_files("Use `pulumi destroy`").inputs, Run(project.engine, reporter, dry_run)
    stacks = {name: project.addon_stack(name) for name in reversed(project.deployed_addons())}
    stacks[CLUSTER] = project.stack
    saved = {name: snapshot for name, stack in stacks.items() if (snapshot := project.engine.snapshot(stack))}
    planned = {name: addon_runs.plan_removal(name, each) for name, each in saved.items() if name != CLUSTER}
    teardowns, last_backup = [], None
    if deployed := Deployed.find(saved.get(CLUSTER)):
        if setting(inputs, fields.Flag, "deletionProtection"):
            raise BadInput(_PROTECTED)
        planned[CLUSTER] = result = _plan_cluster(project, deployed, has_addons=bool(planned))
        teardowns = [source.plan_destroy(project, run, deployed, result, load_balancers) for source in table.commands()]
        is_skipped = not backup or backup_step.is_skipped(project.engine.environment)
        if not is_skipped and setting(inputs, fields.Flag, "rollout", "backup") is not False:
            last_backup = _plan_backup(project, reporter, deployed, result)
    else:
        projects.require_no_cluster(project)
        if CLUSTER in saved:
            planned[CLUSTER] = StackResult.to_remove(CLUSTER, saved[CLUSTER], None)
    for result in planned.values():
        reporter.planned(result)
    if deployed:
        project.log("\n  - ".join(["These stay:", *_staying(saved.values(), teardowns, last_backup)]))
    if dry_run or not planned:
        return Outcome(list(planned.values()), deployed)
    reporter.confirm([deletion for result in planned.values() for deletion in _grouped_deletions(result)])
    if deployed and (len(planned) > 1 or deployed.is_protected or any(each.deletes_first for each in teardowns)):
        # Otherwise a cluster that another run holds would lose its add-ons, and keep running.
        project.require_unlocked(deployed)
    results: list[StackResult] = []
    with leasing.held(project, deployed, may_be_old=any(each.accepts_old_state for each in teardowns)) as require_lease:
        if last_backup:
            with reporter.waiting("Taking a backup"):
                last_backup.take()
        for name, result in planned.items():
            require_lease()
            try:
                if name != CLUSTER:
                    variables = _addon_variables(saved[name], deployed)
                    run.with_variables(variables).remove(result, stacks[name], saved[name])
                elif any(each.error for each in results):
                    result.state, result.reason = "skipped", _KEPT
                else:
                    _remove_cluster(project, run, result, saved[name], teardowns)
            except TalostackError as error:
                if abandon_addons and name != CLUSTER and not isinstance(error, Locked):
                    project.engine.forget(stacks[name], force=True)
                    result.state, result.reason = "abandoned", str(error)
                else:
                    result = StackResult.failed(name, error)
            reporter.ended(result)
            results.append(result)
    return Outcome(results, None)


def _plan_cluster(project: Project, deployed: Deployed, *, has_addons: bool) -> StackResult:
    if not deployed.outlives_destroy:
        fate = f", and wipe {', '.join(sorted(deployed.component.outputs.get('nodes', ()))) or 'its nodes'}"
    elif has_addons:
        raise BadInput("An adopted cluster outlives a destroy, and would lose its add-ons. Use `talostack release`.")
    else:
        fate = " from the state, and leave its machines running"
    return StackResult.to_remove(CLUSTER, deployed.snapshot, f"remove the cluster {project.stack}{fate}")


def _plan_backup(project: Project, reporter: Reporter, deployed: Deployed, result: StackResult) -> LastBackup | None:
    """Returns the backup to take. Going without one needs a confirmation: the cluster may only be unreachable."""
    if deployed.outlives_destroy:
        return None
    with reporter.waiting(f"Probing {deployed.name}"):
        planned = LastBackup.plan(project, deployed)
    if not planned:
        no_etcd, incomplete = "no control plane answers with a running etcd", "the cluster is only partly there"
        result.warnings.append(f"No backup is taken, as {no_etcd if deployed.is_complete else incomplete}.")
        result.deletions.append("go without a last backup")
    return planned


def _staying(saved: Iterable[Snapshot], teardowns: list[Teardown], backup: LastBackup | None) -> list[str]:
    retained = (each for snapshot in saved for each in snapshot.resources if each.is_real and each.retained)
    place = backup.request.place if backup else None
    return [
        *(f"{kind_of(each.type)} {each.name} ({each.outputs.get('address') or each.id})" for each in retained),
        *(line for each in teardowns for line in each.staying),
        "the volumes of Kubernetes's claims, except those on the nodes' own disks",
        f"every backup, and the one that is taken first, in {place}" if place else "every earlier backup",
    ]


def _grouped_deletions(result: StackResult) -> list[str]:
    """Returns the deletions with one line per kind of resource, so that the list of what stays is still on screen."""
    kinds: dict[str, list[str]] = {}
    listed = set(result.deletions) & set(map(str, result.changes))
    for change in (each for each in result.changes if str(each) in listed):
        kinds.setdefault(kind_of(change.type), []).append(change.name)
    others = [each for each in result.deletions if each not in listed]
    return [*others, *(f"delete {kind} {', '.join(names)}" for kind, names in kinds.items())]


def _remove_cluster(
    project: Project, run: Run, result: StackResult, saved: Snapshot, teardowns: list[Teardown]
) -> None:
    # The command has confirmed, backed up and taken the lease, so the steps need not.
    variables = dict.fromkeys((destroy_check.CONFIRMED, backup_step.SKIP, destroy_check.LEASE_HELD), "1")
    for teardown in teardowns:
        teardown.before()
        variables |= teardown.variables
    if any(each.protected for each in saved.resources):
        run.require_nothing_new(project.stack, saved)
        project.engine.unprotect(project.stack)
    run.with_variables(variables).remove(result, project.stack, saved)
    for teardown in teardowns:
        teardown.after()


def _addon_variables(addon: Snapshot, deployed: Deployed | None) -> dict[str, str]:
    """Returns the variables for an add-on's destroy. Objects in an unreachable cluster go with that cluster.

    That does not hold for an add-on with objects in another cluster, such as a hub, where its secrets would stay.
    """
    own = deployed and deployed.component.outputs.get("kubeconfig")
    providers = (each for each in addon.resources if each.type == "pulumi:providers:kubernetes")
    is_inside = own and all(each.inputs.get("kubeconfig") == own for each in providers)
    return {"PULUMI_K8S_DELETE_UNREACHABLE": "true"} if is_inside else {}

"""destroy: a backup, the add-ons in reverse order, and then the cluster."""

import os

from talostack.backup.commands.backup import LastBackup
from talostack.backup.steps import backup as backup_step
from talostack.errors import TalostackError
from talostack.nodes import destroy_check, lease_check
from talostack.nodes.waiting import Say
from talostack.operations import missing_state
from talostack.operations.converge import Outcome
from talostack.project import leasing
from talostack.project import stacks as project_stacks
from talostack.project.declared import declared
from talostack.project.deployed import Deployed
from talostack.project.events import Change, kind_of
from talostack.project.failures import BadInput, Locked
from talostack.project.folder import Project
from talostack.project.snapshot import Snapshot
from talostack.project.stacks import CLUSTER, Run, StackResult
from talostack.sources.openstack.commands.leftovers import leftovers
from talostack.sources.openstack.commands.sweep import CloudInventory, recorded
from talostack.sources.openstack.rules import foreign, tags, untracked
from talostack.sources.openstack.rules.ownership import CloudResource, Kind
from talostack.sources.openstack.steps import removal
from talostack.spec import fields
from talostack.spec.documents import dig

# What an add-on has in a cluster that does not answer goes with that cluster.
_DEAD_CLUSTER = {"PULUMI_K8S_DELETE_UNREACHABLE": "true"}
_KEPT = "an add-on is still there. If it cannot be removed, --abandon-addons leaves what it made behind"
_PROTECTED = "The cluster has deletionProtection: true in cluster.yaml, so it is kept. Delete that line to destroy it."


def destroy(
    place: Project, run: Run, say: Say, *, abandon_addons: bool, load_balancers: bool = False, backup: bool = True
) -> Outcome:
    inputs = place.own_files("Use `pulumi destroy`").inputs
    stacks = {name: place.addon_stack(name) for name in reversed(place.addons_made())} | {CLUSTER: place.stack}
    saved = {name: snapshot for name, stack in stacks.items() if (snapshot := place.engine.snapshot(stack))}
    planned = {name: project_stacks.removal(name, snapshot) for name, snapshot in saved.items()}
    if deployed := Deployed.find(saved.get(CLUSTER)):
        if declared(inputs, fields.Flag, "deletionProtection"):
            raise BadInput(_PROTECTED)
        nodes = ", ".join(sorted(deployed.component.outputs.get("nodes", ())))
        lives_on = deployed.outlives_destroy
        if lives_on and len(planned) > 1:
            raise BadInput(
                "An adopted cluster outlives a destroy, and would lose its add-ons. Use `talostack release`."
            )
        fate = " from the state, and leave its machines running" if lives_on else f", and wipe {nodes or 'its nodes'}"
        planned[CLUSTER].deletions.insert(0, f"remove the cluster {place.stack}{fate}")
    else:
        missing_state.require_no_cluster(place)
    estate = CloudInventory.of(place, deployed) if deployed else None
    first, last = (
        _beside_the_state(place, estate, deployed, planned[CLUSTER], load_balancers)
        if deployed and estate
        else ([], [])
    )
    wanted = backup and not backup_step.is_skipped() and declared(inputs, fields.Flag, "rollout", "backup") is not False
    last_backup = _plan_backup(place, run, deployed, planned[CLUSTER]) if deployed and wanted else None
    for part in planned.values():
        run.audience.planned(part)
    balancers = foreign.tenants(estate.own).balancers if estate and not load_balancers else []
    if deployed:
        staying = leftovers(deployed, saved.values(), balancers, last_backup.order.place if last_backup else None)
        say("\n  - ".join(["These stay:", *staying]))
    if run.dry_run or not planned:
        return Outcome(list(planned.values()), deployed)
    run.audience.confirm([deletion for part in planned.values() for deletion in _briefly(part)])
    if deployed and (len(planned) > 1 or first or deployed.is_protected):
        # Or a cluster that another run holds would lose its add-ons, and live on.
        place.engine.require_unlocked(place.stack, deployed.component.urn)
    # Whoever names the servers that the state lacks has been told that it is old.
    with leasing.held(deployed, say, may_be_old=bool(os.environ.get(untracked.CONSENT))) as require_lease:
        if last_backup:
            with run.audience.waiting("Taking a backup"):
                last_backup.take(say)
        done: list[StackResult] = []
        for name, part in planned.items():
            require_lease()
            try:
                if name == CLUSTER and any(each.error for each in done):
                    part.state, part.reason = "skipped", _KEPT
                elif name == CLUSTER and estate:
                    if first:
                        # What another run has saved since the plan is no stray.
                        run.guard(place.stack, saved[name])()
                    removal.remove_before_destroy(estate.api, estate.own, first, say)
                    _remove_unsteady_servers(place, run, estate, saved[name], say)
                    _remove_cluster(place, run, part, saved[name], {destroy_check.SKIP: "1"})
                    removal.remove(estate.api, last, say)
                elif name == CLUSTER:
                    _remove_cluster(place, run, part, saved[name], {})
                else:
                    run.remove(
                        part, stacks[name], saved[name], _DEAD_CLUSTER if _is_inside(saved[name], deployed) else {}
                    )
            except TalostackError as error:
                if abandon_addons and name != CLUSTER and not isinstance(error, Locked):
                    place.engine.forget(stacks[name], force=True)
                    part.state, part.reason = "abandoned", str(error)
                else:
                    part = StackResult.failed(name, error)
            run.audience.ended(part)
            done.append(part)
    return Outcome(done, None)


def _briefly(part: StackResult) -> list[str]:
    """With one line for each kind of resource, so that what stays is still on the screen at the question."""
    kinds: dict[str, list[str]] = {}
    listed = set(part.deletions) & set(map(str, part.changes))
    for change in (each for each in part.changes if str(each) in listed):
        kinds.setdefault(kind_of(change.type), []).append(change.name)
    others = [each for each in part.deletions if each not in listed]
    return [*others, *(f"delete {kind} {', '.join(names)}" for kind, names in kinds.items())]


def _plan_backup(place: Project, run: Run, deployed: Deployed, part: StackResult) -> LastBackup | None:
    """That a cluster can give none is among what the user confirms, as it may only be out of reach."""
    if deployed.outlives_destroy:
        return None
    with run.audience.waiting(f"Looking at {deployed.name}"):
        planned = LastBackup.plan(place, deployed)
    if not planned:
        why = (
            "no control plane answers with a running etcd" if deployed.is_whole else "the cluster is only partly there"
        )
        part.warnings.append(f"No backup is taken, as {why}.")
        part.deletions.append("go without a last backup")
    return planned


def _remove_cluster(place: Project, run: Run, part: StackResult, saved: Snapshot, variables: dict[str, str]) -> None:
    if any(each.protected for each in saved.resources):
        run.guard(place.stack, saved)()
        place.engine.unprotect(place.stack)
    done = (destroy_check.CONFIRMED, backup_step.SKIP, lease_check.HELD_BY_COMMAND)
    run.remove(part, place.stack, saved, variables | dict.fromkeys(done, "1"))


def _remove_unsteady_servers(place: Project, run: Run, estate: CloudInventory, saved: Snapshot, say: Say) -> None:
    """The provider fails to read, or to wait for, a server that neither runs nor is stopped."""
    ids = {each.id for each in saved.resources if Kind.of(each.type) is Kind.SERVER and not each.retained}
    listed = estate.api.servers([tags.id_tag(estate.own.cluster_id)])
    if unsteady := [each for each in listed if each.id in ids and not each.is_steady]:
        place.engine.require_unlocked(place.stack, saved.resources[0].urn)
        run.guard(place.stack, saved)()
        removal.remove(estate.api, [CloudResource(Kind.SERVER, each.name, {"id": each.id}) for each in unsteady], say)


def _beside_the_state(
    place: Project, estate: CloudInventory, deployed: Deployed, part: StackResult, balancers: bool
) -> tuple[list[CloudResource], list[CloudResource]]:
    """What is removed before the engine's destroy, and what after it. Raises if more is in the way."""
    own, saved = estate.own, recorded(place, deployed.snapshot)
    declarations = (deployed.declaration, place.own_files("Use `pulumi destroy`").inputs)
    supplied = {str(dig(each, "openstack", key, "floatingIp")) for each in declarations for key in ("api", "ingress")}
    doomed, consent = untracked.to_destroy(own, saved, supplied), os.environ.get(untracked.CONSENT, "")
    if refusal := untracked.destroy_refusal(own, saved, doomed, consent, takes_killed_runs=True):
        raise BadInput(refusal)
    if balancers:
        estate.require_balancers()
    found = foreign.tenants(own)
    refusal = found.refusal(None if balancers else "give --load-balancers") or untracked.strange_routers(own, saved)
    if refusal and not os.environ.get(destroy_check.SKIP):
        raise TalostackError(refusal)
    first = [*found.balancers * balancers, *doomed]
    last = foreign.balancer_groups(estate.own)
    part.deletions += [f"delete {each}" for each in (*first, *last)]
    part.changes += [Change("delete", each.kind, each.key, deletes=True) for each in (*first, *last)]
    return first, last


def _is_inside(addon: Snapshot, deployed: Deployed | None) -> bool:
    """Whether it has nothing in another cluster, such as a hub, where its secrets would stay."""
    own = deployed and deployed.component.outputs.get("kubeconfig")
    providers = (each for each in addon.resources if each.type == "pulumi:providers:kubernetes")
    return bool(own) and all(each.inputs.get("kubeconfig") == own for each in providers)

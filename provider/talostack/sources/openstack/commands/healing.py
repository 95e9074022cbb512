"""Cleans up what an interrupted run left in the cloud, so that the next update can continue."""

from dataclasses import replace

from talostack.errors import TalostackError
from talostack.project import leasing, programs, state, targets
from talostack.project.deployed import Deployed
from talostack.project.folder import Project
from talostack.project.reporter import StackResult
from talostack.project.stacks import Run
from talostack.project.state import Resource, Snapshot
from talostack.sources.commands import Attempt
from talostack.sources.openstack.commands import unreadable
from talostack.sources.openstack.commands.sweep import CloudInventory
from talostack.sources.openstack.rules.ownership import Kind
from talostack.sources.openstack.rules.untracked import Recorded, leaks
from talostack.sources.openstack.steps import removal
from talostack.spec.children import Child
from talostack.spec.tokens import CLUSTER_TYPE

_ATTACHMENT = "openstack:compute/volumeAttach:VolumeAttach"


def update(project: Project, result: StackResult, attempt: Attempt, run: Run, saved: Snapshot | None) -> None:
    """Runs the cluster's update, after any cleanup that it needs."""
    if saved and (saved.is_interrupted or _is_rebuilding(saved) or project.engine.was_repaired(project.stack)):
        if run.dry_run:
            result.warnings.append("A run is under way, or was cut off. `talostack converge` clears up after one.")
        elif (every := Deployed.every(saved, *targets.WITH_NODES)) and not any(d.is_half_recovered for d in every):
            heal(project, run, *every)
            # The state may lack what the run did last.
            run, saved = replace(run, refresh=True), project.engine.snapshot(project.stack)
    unreadable.run_past_unreadable(project, result, attempt, run, saved)


def after_sweep(project: Project, run: Run) -> None:
    """Finishes the cleanup after a sweep, so that the next `pulumi up` continues without a warning."""
    if run.dry_run or not (deployed := project.find()):
        return
    (inventory,), saved = heal(project, run, deployed), project.deployed().snapshot
    # The pending operations must stay for the sweep of another cluster in the stack, and for an untracked server.
    is_alone = sum(each.type == CLUSTER_TYPE for each in saved.resources) == 1
    servers = inventory.own.ids(Kind.SERVER) - {each.id for each in saved.resources} if inventory else ()
    if saved.is_interrupted and is_alone and not servers:
        project.engine.clear_pending(project.stack, saved)


def heal(project: Project, run: Run, *components: Deployed) -> list[CloudInventory | None]:
    """Cleans up for those clusters and pools of one state, and returns their inventories."""
    engine, saved = project.engine, components[0].snapshot
    repaired = engine.was_repaired(project.stack)
    if saved.is_interrupted or repaired:
        # The pending operations may be a live run's. A dead run's plugins must end before the cloud is listed.
        project.require_unlocked(components[0])
    inventories = [CloudInventory.of(project, each) for each in components]
    in_cloud = [(inventory, each) for inventory, each in zip(inventories, components, strict=True) if inventory]
    for inventory, _ in in_cloud:
        if resized := [
            each.id for each in inventory.own.of(Kind.SERVER) if each.data.get("status") in unreadable.RESIZING
        ]:
            unreadable.finish_resizes(project, inventory.api, resized)
    if repaired and in_cloud:
        saved = replace(saved, pending=(*saved.pending, *_missing(project)))
    if saved.pending and in_cloud:
        attachments: dict[str, str] = {}
        for inventory, deployed in in_cloud:
            _remove_leaks(project, run, inventory, deployed, saved)
            attachments |= _attachments(inventory, deployed.snapshot)
        # In one write, as that drops all the other pending operations.
        engine.complete_creations(project.stack, attachments)
    for inventory, deployed in in_cloud:
        _forget_replaced(project, inventory, deployed)
    if repaired:
        engine.end_repair(project.stack)
    return inventories


def _is_rebuilding(saved: Snapshot) -> bool:
    """Returns whether a server awaits its replacement. A call that failed for Pulumi may still have created that."""
    return any(each.awaits_replacement and Kind.of(each.type) is Kind.SERVER for each in saved.resources)


def _forget_replaced(project: Project, inventory: CloudInventory, deployed: Deployed) -> None:
    """Drops from the state the servers that a rebuild deleted without saving their successors.

    An update cannot import a successor while the old entry is there.
    """
    saved = {each.id for each in deployed.snapshot.resources}
    unsaved = {Child.SERVER.of(each.key) for each in inventory.own.of(Kind.SERVER) if each.id not in saved}
    if urns := {each.urn for each in deployed.children if each.name in unsaved and each.awaits_replacement}:
        project.require_unlocked(deployed)
        project.engine.overwrite(project.stack, state.without(project.engine.export(project.stack), urns))


def _missing(project: Project) -> list[Resource]:
    """Returns all that an update would create, because a repaired state may not record what was being created."""
    return project.engine.planned_creations(project.stack, programs.cluster(project.files) if project.files else None)


def _remove_leaks(project: Project, run: Run, inventory: CloudInventory, deployed: Deployed, saved: Snapshot) -> None:
    pending = Recorded.of(saved).pending
    with run.reporter.waiting("Listing the cloud"):
        lost = inventory.lost(saved)
    if not leaks(inventory.own, lost, pending).every:
        return
    # What a run created during the listing is in the state once that run has ended.
    project.require_unlocked(deployed)
    known = {each.id for each in (project.engine.snapshot(project.stack) or Snapshot()).resources}
    found = leaks(inventory.own, [each for each in lost if each.id not in known], pending)
    if found.every and found.later:
        raise TalostackError(
            f"The state knows nothing of {', '.join(each.key for each in found.later)}, so it may be an old copy, and "
            "nothing is removed. Use the latest state, or bring this one up to date with `talostack recover`."
        )
    if found.in_use:
        run.confirm([f"delete {each}, which an interrupted run left" for each in found.in_use])
    with leasing.held(project, deployed):
        removal.remove(inventory.api, found.every, project.log)


def _attachments(inventory: CloudInventory, saved: Snapshot) -> dict[str, str]:
    """Returns the ids of the pending attachments that exist, by URN. The node may be writing to such a volume."""
    created = {each.urn for each in saved.resources}
    pending = [each for each in saved.pending if each.type == _ATTACHMENT and each.urn not in created]
    volumes = inventory.own.listing(Kind.VOLUME) if pending else []
    pairs = {(each["server_id"], volume["id"]) for volume in volumes for each in volume["attachments"]}
    ends = {each.urn: (each.inputs.get("instanceId"), each.inputs.get("volumeId")) for each in pending}
    return {urn: f"{server}/{volume}" for urn, (server, volume) in ends.items() if (server, volume) in pairs}

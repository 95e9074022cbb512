"""Putting right what an interrupted run left in the cloud, so that the next update can go on from there."""

from dataclasses import replace

from talostack.errors import TalostackError
from talostack.operations import programs
from talostack.project import forgetting, leasing
from talostack.project.deployed import Deployed
from talostack.project.folder import Project
from talostack.project.snapshot import Resource, Snapshot
from talostack.project.stacks import Run, StackResult
from talostack.sources.openstack.commands import resizing, unreadable
from talostack.sources.openstack.commands.sweep import CloudInventory
from talostack.sources.openstack.rules.leaks import leaks
from talostack.sources.openstack.rules.ownership import Kind, key_of
from talostack.sources.openstack.steps import removal
from talostack.spec.tokens import CLUSTER_TYPE

_ATTACHMENT = "openstack:compute/volumeAttach:VolumeAttach"


def update(place: Project, run: Run, part: StackResult, saved: Snapshot | None, attempt: unreadable.Attempt) -> None:
    """The cluster's update, after whatever healing it needs."""
    if saved and (saved.is_interrupted or _is_rebuilding(saved) or place.engine.was_repaired(place.stack)):
        if run.dry_run:
            part.warnings.append("A run is under way, or was cut off. `talostack converge` clears up after one.")
        elif (deployed := Deployed.find(saved)) and not deployed.is_half_recovered:
            heal(place, run, deployed)
            # The state may lack what the run did last.
            run, saved = replace(run, refresh=True), place.engine.snapshot(place.stack)
    unreadable.despite(place, run, part, saved, attempt)


def after_sweep(place: Project, run: Run) -> None:
    """The rest of the way to a state that `pulumi up` goes on from, without a warning."""
    if run.dry_run or not (deployed := place.find()):
        return
    estate, saved = heal(place, run, deployed), place.deployed().snapshot
    # Another cluster of the stack needs them for its own sweep, and a destroy for a server that is left.
    is_alone = sum(each.type == CLUSTER_TYPE for each in saved.resources) == 1
    servers = estate.own.ids(Kind.SERVER) - {each.id for each in saved.resources} if estate else ()
    if saved.is_interrupted and is_alone and not servers:
        place.engine.clear_pending(place.stack, saved)


def heal(place: Project, run: Run, deployed: Deployed) -> CloudInventory | None:
    engine, saved = place.engine, deployed.snapshot
    repaired = engine.was_repaired(place.stack)
    if saved.is_interrupted or repaired:
        # What is pending may be a live run's. A dead one's plugins must end before the cloud is listed.
        engine.require_unlocked(place.stack, deployed.component.urn)
    if estate := CloudInventory.of(place, deployed):
        if resized := [each.id for each in estate.own.of(Kind.SERVER) if each.data.get("status") in resizing.STATUSES]:
            resizing.finish_own(place, estate.api, resized)
        if repaired:
            saved = replace(saved, pending=(*saved.pending, *_missing(place)))
        if saved.pending:
            _remove_leaks(place, run, estate, deployed, saved)
            engine.take_in(place.stack, _attachments(estate, deployed.snapshot))
        _forget_replaced(place, estate, deployed)
    if repaired:
        engine.end_repair(place.stack)
    return estate


def _is_rebuilding(saved: Snapshot) -> bool:
    """A call that failed for Pulumi may still have made the new server."""
    return any(each.awaits_replacement and Kind.of(each.type) is Kind.SERVER for each in saved.resources)


def _forget_replaced(place: Project, estate: CloudInventory, deployed: Deployed) -> None:
    """A rebuild deleted them, and never saved their successors, which an update cannot import in their place."""
    saved = {each.id for each in deployed.snapshot.resources}
    unsaved = {f"{each.key}-server" for each in estate.own.of(Kind.SERVER) if each.id not in saved}
    if urns := {each.urn for each in deployed.children if each.name in unsaved and each.awaits_replacement}:
        place.engine.require_unlocked(place.stack, deployed.component.urn)
        place.engine.overwrite(place.stack, forgetting.without(place.engine.export(place.stack), urns))


def _missing(place: Project) -> list[Resource]:
    """A repaired state may not even say what was being made, so that can be anything that it lacks."""
    return place.engine.planned_creations(place.stack, programs.cluster(place.files) if place.files else None)


def _remove_leaks(place: Project, run: Run, estate: CloudInventory, deployed: Deployed, saved: Snapshot) -> None:
    begun = {(kind, key_of(kind, each.name, each.inputs)) for each in saved.pending if (kind := Kind.of(each.type))}
    with run.audience.waiting("Listing the cloud"):
        lost = estate.lost(saved)
    if not leaks(estate.own, lost, begun).every:
        return
    # What a run made while the cloud was listed is in the state once that run has ended.
    place.engine.require_unlocked(place.stack, deployed.component.urn)
    known = {each.id for each in place.deployed().snapshot.resources}
    found = leaks(estate.own, [each for each in lost if each.id not in known], begun)
    if found.every and found.later:
        raise TalostackError(
            f"The state knows nothing of {', '.join(each.key for each in found.later)}, so it may be an old copy, and "
            "nothing is removed. Use the latest state, or bring this one up to date with `talostack recover`."
        )
    if found.in_use:
        run.audience.confirm([f"delete {each}, which an interrupted run left" for each in found.in_use])
    with leasing.held(deployed, place.engine.say):
        removal.remove(estate.api, found.every, place.engine.say)


def _attachments(estate: CloudInventory, saved: Snapshot) -> dict[str, str]:
    """Their ids, by URN. The node may be writing to such a volume, so it stays attached."""
    made = {each.urn for each in saved.resources}
    begun = [each for each in saved.pending if each.type == _ATTACHMENT and each.urn not in made]
    volumes = estate.own.listing(Kind.VOLUME) if begun else []
    pairs = {(each["server_id"], volume["id"]) for volume in volumes for each in volume["attachments"]}
    ends = {each.urn: (each.inputs.get("instanceId"), each.inputs.get("volumeId")) for each in begun}
    return {urn: f"{server}/{volume}" for urn, (server, volume) in ends.items() if (server, volume) in pairs}

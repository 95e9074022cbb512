"""recover: a new state for a cluster that runs on. The component finds what exists, and the engine imports it."""

from collections.abc import Sequence
from pathlib import Path

from talostack.clients.backup_file import Contents
from talostack.driver import backup_reading, identity, programs
from talostack.driver.deployed import Deployed
from talostack.driver.events import STEP, Change, Transcript
from talostack.driver.failures import BadInput
from talostack.driver.parts import CLUSTER, Part, Run
from talostack.driver.snapshot import Snapshot
from talostack.driver.workplace import Workplace
from talostack.errors import TalostackError
from talostack.policy import fixed
from talostack.spec.parse import parse
from talostack.spec.pools import OPENSTACK
from talostack.spec.tokens import CLUSTER_TYPE
from talostack.steps import recovery, tasks
from talostack.steps.waiting import Say


def recover(place: Workplace, run: Run, location: str, identities: Sequence[Path], say: Say, *, is_down: bool) -> Part:
    with run.audience.waiting("Checking the backup"):
        given = _recovery(backup_reading.read(place, location, identities), is_down=is_down)
    if files := place.files:
        files.refuse(list(files.declaration.problems))
        if files.name != given.cluster:
            raise BadInput(f"{location} is a backup of the cluster {given.cluster}, and this folder's is {files.name}.")
        if files.declaration.spec.pools_of(OPENSTACK):
            place.require_credential()
    part, saved = Part(CLUSTER), place.engine.snapshot(place.stack)
    if saved is None and not files:
        raise BadInput(f"There is no stack {place.stack}. Make it with `pulumi stack init`, and give it its config.")
    if earlier := _earlier(saved, given.cluster):
        if _is_settled(earlier, given):
            part.state, part.reason = "unchanged", "the state has it already"
            return part
        if not run.dry_run:
            place.engine.forget_resource(place.stack, earlier.component.urn)

    engine, program = place.engine.with_variables(recovery.offer(given)), programs.cluster(files) if files else None
    with run.audience.waiting(f"Looking for {given.cluster}"):
        if saved:
            planned = engine.preview(place.stack, program)
        else:
            with engine.scratch(place.stack) as scratch:
                planned = scratch.preview(place.stack, program)
    part.changes, part.warnings = _vetted(planned, given.cluster), planned.warnings
    if files and (addons := sorted(set(files.addons_in_use) - set(place.addons_made()))):
        part.warnings.append(f"The stacks of these add-ons are not recovered: {', '.join(addons)}. They keep running.")
    for line in _plan_lines(part.changes):
        say(line)
    if not run.dry_run:
        if saved is None:
            engine.create(place.stack)
        with run.audience.following(Part(CLUSTER)) as listener:
            engine.up(place.stack, program, listener, [])
        part.state = "recovered"
        if files:
            identity.remember(place)
    return part


def _recovery(contents: Contents, *, is_down: bool) -> recovery.Recovery:
    manifest = contents.manifest
    declared = parse(contents.declaration, manifest.name) if contents.declaration else None
    settings = fixed.fixed_settings(declared.spec) if declared and not declared.problems else {}
    born = tasks.Identity(
        manifest.cluster_id,
        manifest.created,
        contents.bundle,
        manifest.generations,
        checks_destroy=True,
        recovered=True,
    )
    return recovery.Recovery(manifest.name, born, manifest.contract, settings, is_down)


def _earlier(saved: Snapshot | None, cluster: str) -> Deployed | None:
    names = [each.name for each in saved.resources if each.type == CLUSTER_TYPE] if saved else []
    found = filter(None, (Deployed.find(saved, name) for name in names))
    return next((each for each in found if each.cluster_name == cluster), None)


def _is_settled(earlier: Deployed, given: recovery.Recovery) -> bool:
    """False for what can be forgotten: half a recovery, or an `up` that stopped before it made anything."""
    verbs = {each.inputs["create"] for each in earlier.children if each.type == STEP}
    if earlier.is_half_recovered or (verbs <= {"secrets"} and not any(each.is_real for each in earlier.children)):
        return False
    if "secrets" in verbs and earlier.identity.cluster_id == given.identity.cluster_id:
        return True
    raise BadInput(
        f"The state has another cluster {given.cluster} than the backup's, which has the id "
        f"{given.identity.cluster_id}. Recover into an empty stack."
    )


def _vetted(planned: Transcript, cluster: str) -> list[Change]:
    """Without its steps."""
    ending = (each for each in planned.changes if each.type == STEP and each.name.endswith("-recovered"))
    if (component := next((each.parent for each in ending), None)) is None:
        raise BadInput(f"The program declares no cluster {cluster}, or its Talostack is too old to recover one.")
    if others := [str(each) for each in planned.changes if each.parent != component]:
        raise BadInput(
            f"The program would also: {'; '.join(others)}. Import those resources first, or leave them out of the "
            "program until the cluster is recovered."
        )
    if losses := [str(each) for each in planned.changes if each.deletes]:
        raise TalostackError(
            f"The declaration does not fit what exists, and would: {'; '.join(losses)}. Nothing was changed. "
            "Recover with the declaration of the last update."
        )
    return [each for each in planned.changes if each.type != STEP]


def _plan_lines(changes: list[Change]) -> list[str]:
    found = {each.name for each in changes if each.operation == "import"}
    missing = (each for each in changes if each.operation == "create")
    return [f"Found {len(found)} cloud resources."] * bool(found) + [f"To do: {each}" for each in missing]

"""recover: a new state for a cluster that runs on. The component finds what exists, and the engine imports it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from talostack.backup.client.backup_file import Contents
from talostack.backup.commands import backup_reading, old_state
from talostack.backup.steps import recovery
from talostack.backup.steps.recovery import Recovery
from talostack.errors import TalostackError
from talostack.nodes import tasks
from talostack.nodes.waiting import Say
from talostack.operations import identity, programs
from talostack.plan import fixed
from talostack.project.deployed import Deployed
from talostack.project.engine import Engine
from talostack.project.events import STEP, Change, Transcript
from talostack.project.failures import BadInput
from talostack.project.folder import Project
from talostack.project.stacks import CLUSTER, Run, StackResult
from talostack.spec.parse import parse
from talostack.spec.pools import OPENSTACK


def recover(
    place: Project, run: Run, location: str | None, identities: Sequence[Path], say: Say, *, is_down: bool
) -> StackResult:
    """All of a stack's clusters and pools at once, since a run has them all, and any that is out of date stops it."""
    backup = None
    if location:
        with run.audience.waiting("Checking the backup"):
            backup = _of_backup(backup_reading.read(place, location, identities))
    if files := place.files:
        files.refuse(list(files.declaration.problems))
        if backup and files.name != backup.cluster:
            raise BadInput(
                f"{location} is a backup of the cluster {backup.cluster}, and this folder's is {files.name}."
            )
        if files.declaration.spec.pools_of(OPENSTACK):
            place.require_credential()
    part, saved = StackResult(CLUSTER), place.engine.snapshot(place.stack)
    identity.refuse_another_project(place, saved)
    if saved is None and not files:
        raise BadInput(f"There is no stack {place.stack}. Make it with `pulumi stack init`, and give it its config.")
    if files:
        identity.require_secrets_file(files, saved)
    earlier = old_state.components(saved)
    given = [replace(each, is_down=is_down) for each in old_state.recoveries(earlier, backup)]
    if not given:
        raise BadInput(
            f"The state of {place.stack} has no cluster's secrets, so it takes a backup: `talostack recover FILE`."
        )
    earlier = [each for each in earlier if each.cluster_name in {one.cluster for one in given}]

    engine, program = place.engine.with_variables(recovery.offer(*given)), programs.cluster(files) if files else None
    options = _options(place, earlier, given)
    with run.audience.waiting(f"Looking for {', '.join(each.cluster for each in given)}"):
        if saved is None:
            with engine.scratch(place.stack) as scratch:
                planned = _vetted(scratch.preview(place.stack, program), given)
        elif run.dry_run:
            planned = _vetted(engine.preview(place.stack, program, **options), given, is_exact=not earlier)
        else:
            planned = _prepared(place, engine, earlier, given, options)
    part.changes, part.warnings = [each for each in planned.changes if each.type != STEP], planned.warnings
    part.warnings += _about_addons(place)
    for line in _plan_lines(part.changes, earlier):
        say(line)
    if not run.dry_run:
        if saved is None:
            engine.create(place.stack)
        with run.audience.following(StackResult(CLUSTER)) as listener:
            engine.up(place.stack, program, listener, [], **options)
        engine.end_repair(place.stack)
        part.state = "recovered"
        if files:
            identity.remember(place)
    return part


def _of_backup(contents: Contents) -> Recovery:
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
    return Recovery(manifest.name, born, manifest.contract, settings, is_down=False)


def _options(place: Project, earlier: list[Deployed], given: list[Recovery]) -> dict[str, Any]:
    """What the state has of the rest of a user's program is left as it is."""
    if place.files or not all(each.has_state for each in given):
        return {}
    urns = [each.component.urn for each in earlier]
    return {"target": [*urns, *{urn.rpartition("::")[0] + "$**" for urn in urns}]}


def _prepared(
    place: Project, engine: Engine, earlier: list[Deployed], given: list[Recovery], options: dict[str, Any]
) -> Transcript:
    """Forgets what is to be found anew, and previews the rest. If that is refused, the state is put back."""
    program = programs.cluster(place.files) if place.files else None
    if not earlier:
        return _vetted(engine.preview(place.stack, program), given)
    engine.require_unlocked(place.stack, earlier[0].component.urn)
    before = engine.export(place.stack)
    engine.overwrite(place.stack, old_state.emptied(before, earlier))
    try:
        if objects := old_state.host_objects(earlier):
            engine.refresh(place.stack, objects)
        return _vetted(engine.preview(place.stack, program, **options), given)
    except TalostackError:
        engine.overwrite(place.stack, before)
        raise


def _vetted(planned: Transcript, given: list[Recovery], *, is_exact: bool = True) -> Transcript:
    """A dry run forgets nothing, so its plan is not exact: it drops what the state has and the cloud no longer."""
    ending = (each for each in planned.changes if each.type == STEP and each.name.endswith("-recovered"))
    components = {each.parent for each in ending}
    if len(components) < len(given) and is_exact:
        names = ", ".join(each.cluster for each in given)
        raise BadInput(f"The program declares no cluster {names}, or its Talostack is too old to recover one.")
    if not is_exact:
        return planned
    if others := [str(each) for each in planned.changes if each.parent not in components]:
        raise BadInput(
            f"The program would also: {'; '.join(others)}. Import those resources first, or leave them out of the "
            "program until the cluster is recovered."
        )
    if losses := [str(each) for each in planned.changes if each.deletes]:
        raise TalostackError(
            f"The declaration does not fit what exists, and would: {'; '.join(losses)}. Nothing was changed. "
            "Recover with the declaration of the last update."
        )
    return planned


def _about_addons(place: Project) -> list[str]:
    made = place.addons_made()
    lost = sorted(set(place.files.addons_in_use) - set(made)) if place.files else []
    warnings = [f"The stacks of these add-ons are not recovered: {', '.join(lost)}. They keep running."] * bool(lost)
    return warnings + [f"The stacks of these add-ons stay as they are, and may be old: {', '.join(made)}."] * bool(made)


def _plan_lines(changes: list[Change], earlier: list[Deployed]) -> list[str]:
    found = {each.name for each in changes if each.operation == "import"}
    had = {child.name for each in earlier for child in each.children if child.is_real}
    lacked = f" The state lacked {', '.join(sorted(found - had))}." if had and found - had else ""
    missing = (each for each in changes if each.operation == "create")
    return [f"Found {len(found)} cloud resources.{lacked}"] * bool(found) + [f"To do: {each}" for each in missing]

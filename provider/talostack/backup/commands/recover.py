"""`talostack recover` rebuilds a running cluster's state.

The component finds what exists, and the engine imports it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from talostack.backup.commands import old_state
from talostack.backup.commands.backup import open_backup
from talostack.backup.steps import recovery
from talostack.backup.steps.recovery import Recovery
from talostack.backup.stored import Contents
from talostack.errors import BadInput, TalostackError
from talostack.nodes import tasks
from talostack.plan import fixed
from talostack.project import programs
from talostack.project.deployed import Deployed
from talostack.project.engine import Engine
from talostack.project.events import STEP, Change, Transcript
from talostack.project.folder import Project
from talostack.project.reporter import CLUSTER, Reporter, StackResult
from talostack.sources import table
from talostack.spec.children import Child
from talostack.spec.parse import parse


def recover(
    project: Project,
    reporter: Reporter,
    location: str | None,
    identities: Sequence[Path],
    *,
    dry_run: bool,
    is_down: bool,
) -> StackResult:
    """Recovers all of a stack's clusters and pools together, because any that is out of date would stop the run."""
    backup = None
    if location:
        with reporter.waiting("Checking the backup"):
            backup = _of_backup(open_backup(project, location, identities))
    if files := project.files:
        files.require_valid()
        if backup and files.name != backup.cluster:
            raise BadInput(
                f"{location} is a backup of the cluster {backup.cluster}, and this folder's is {files.name}."
            )
    result, saved = StackResult(CLUSTER), project.engine.snapshot(project.stack)
    for source in table.commands():
        source.require_credential(project)
        source.refuse_other_account(project, saved)
    if saved is None and not files:
        raise BadInput(f"There is no stack {project.stack}. Make it with `pulumi stack init`, and give it its config.")
    if files:
        files.require_secrets_file(saved)
    earlier = old_state.components(saved)
    given = [replace(each, is_down=is_down) for each in old_state.recoveries(earlier, backup)]
    if not given:
        raise BadInput(
            f"The state of {project.stack} has no cluster's secrets, so it takes a backup: `talostack recover FILE`."
        )
    earlier = [each for each in earlier if each.cluster_name in {one.cluster for one in given}]

    with recovery.serving(*given) as variables:
        engine, program = project.engine.with_variables(variables), programs.cluster(files) if files else None
        options = _options(project, earlier, given)
        with reporter.waiting(f"Looking for {', '.join(each.cluster for each in given)}"):
            if saved is None:
                with engine.scratch(project.stack) as scratch:
                    planned = _checked(scratch.preview(project.stack, program), given)
            elif dry_run:
                planned = _checked(engine.preview(project.stack, program, **options), given, is_exact=not earlier)
            else:
                planned = _prepared(project, engine, earlier, given, options)
        result.changes, result.warnings = [each for each in planned.changes if each.type != STEP], planned.warnings
        result.warnings += _addon_warnings(project)
        for line in _plan_lines(result.changes, earlier):
            reporter.write(line)
        if not dry_run:
            if saved is None:
                engine.create(project.stack)
            with reporter.following(StackResult(CLUSTER)) as listener:
                engine.up(project.stack, program, listener, [], **options)
            engine.end_repair(project.stack)
            result.state = "recovered"
            if files:
                project.record_name()
    return result


def _of_backup(contents: Contents) -> Recovery:
    manifest = contents.manifest
    declared = parse(contents.declaration, manifest.name) if contents.declaration else None
    settings = fixed.fixed_settings(declared.spec) if declared and not declared.problems else {}
    identity = tasks.Identity(
        manifest.cluster_id,
        manifest.created,
        contents.bundle,
        manifest.generations,
        recovered=True,
    )
    return Recovery(manifest.name, identity, manifest.contract, settings, is_down=False)


def _options(project: Project, earlier: list[Deployed], given: list[Recovery]) -> dict[str, Any]:
    """Returns the engine's options, which leave the rest of a user's program as it is in the state."""
    if project.files or not all(each.has_state for each in given):
        return {}
    urns = [each.component.urn for each in earlier]
    return {"target": [*urns, *{urn.rpartition("::")[0] + "$**" for urn in urns}]}


def _prepared(
    project: Project, engine: Engine, earlier: list[Deployed], given: list[Recovery], options: dict[str, Any]
) -> Transcript:
    """Drops the children that the recovery finds again, and previews it. Restores the state if that fails."""
    program = programs.cluster(project.files) if project.files else None
    if not earlier:
        return _checked(engine.preview(project.stack, program), given)
    engine.require_unlocked(project.stack, earlier[0].component.urn)
    before = engine.export(project.stack)
    engine.overwrite(project.stack, old_state.emptied(before, earlier))
    try:
        if objects := old_state.host_objects(earlier):
            engine.refresh(project.stack, objects)
        return _checked(engine.preview(project.stack, program, **options), given)
    except TalostackError:
        engine.overwrite(project.stack, before)
        raise


def _checked(planned: Transcript, given: list[Recovery], *, is_exact: bool = True) -> Transcript:
    """Refuses a plan that deletes anything, or that touches other resources.

    A dry run leaves the state as it is, so its plan is not exact: it also drops what the cloud no longer has.
    """
    ending = (each for each in planned.changes if each.type == STEP and Child.RECOVERED.owner(each.name))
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


def _addon_warnings(project: Project) -> Iterator[str]:
    deployed = project.deployed_addons()
    lost = sorted(set(project.files.addons_in_use) - set(deployed)) if project.files else []
    if lost:
        yield f"The stacks of these add-ons are not recovered: {', '.join(lost)}. They keep running."
    if deployed:
        yield f"The stacks of these add-ons stay as they are, and may be old: {', '.join(deployed)}."


def _plan_lines(changes: list[Change], earlier: list[Deployed]) -> Iterator[str]:
    found = {each.name for each in changes if each.operation == "import"}
    had = {child.name for each in earlier for child in each.children if child.is_real}
    lacked = f" The state lacked {', '.join(sorted(found - had))}." if had and found - had else ""
    if found:
        yield f"Found {len(found)} cloud resources.{lacked}"
    yield from (f"To do: {each}" for each in changes if each.operation == "create")

"""`talostack recover` rebuilds a running cluster's state.

The component finds what exists, and the engine imports it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from talostack.backup.commands.backup import open_backup
from talostack.backup.steps import recovery
from talostack.backup.steps.recovery import Recovery
from talostack.backup.stored import Contents
from talostack.errors import BadInput, TalostackError
from talostack.nodes import tasks
from talostack.plan import fixed
from talostack.project import programs, state
from talostack.project.deployed import Deployed
from talostack.project.engine import Engine
from talostack.project.events import STEP, Change, Transcript
from talostack.project.folder import Project
from talostack.project.reporter import CLUSTER, Reporter, StackResult
from talostack.project.state import Exported, Resource, Snapshot
from talostack.sources import table
from talostack.spec.children import Child, Verb
from talostack.spec.documents import dig
from talostack.spec.parse import parse
from talostack.spec.pools import SOURCES
from talostack.spec.tokens import CLUSTER_TYPE, POOL_TYPE

# The steps from which `Deployed` has the cluster's id and its current CAs and keys.
_SECRET_VERBS = (Verb.SECRETS, Verb.NEW_CA, Verb.ROTATE, Verb.NEW_KEY, Verb.ROTATE_KEYS)
_FIXED_AT_CREATION = (
    Child.CONTRACT,
    Child.TOKEN,
    Child.SETTINGS,
    *(f"{Child.SETTINGS}-{source}" for source in SOURCES),
)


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
    earlier = components(saved)
    given = [replace(each, is_down=is_down) for each in recoveries(earlier, backup)]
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
    engine.overwrite(project.stack, emptied(before, earlier))
    try:
        if objects := host_objects(earlier):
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


def components(saved: Snapshot | None) -> list[Deployed]:
    return Deployed.every(saved, CLUSTER_TYPE, POOL_TYPE)


def recoveries(earlier: list[Deployed], backup: Recovery | None) -> list[Recovery]:
    """Returns a recovery for each component that has created anything, and one for the backup's cluster."""
    found = {backup.cluster: backup} if backup else {}
    for each in filter(_has_begun, earlier):
        found[each.cluster_name] = _recovery(each, found.get(each.cluster_name))
    return list(found.values())


def _has_begun(deployed: Deployed) -> bool:
    """Returns False if the first `up` stopped before it created anything, so that no machine has the secrets."""
    verbs = {each.inputs["create"] for each in deployed.children if each.type == STEP}
    if Verb.SECRETS not in verbs:
        return False
    return verbs != {Verb.SECRETS} or deployed.is_half_recovered or any(each.is_real for each in deployed.children)


def _recovery(deployed: Deployed, backup: Recovery | None) -> Recovery:
    """Returns the component's recovery, with the secrets of the state or of the backup, whichever are newer."""
    outdated = _outdated_secrets(deployed)
    deployed = replace(deployed, children=[each for each in deployed.children if each not in outdated])
    identity, generations = deployed.identity, deployed.generations
    if backup and backup.identity.cluster_id != identity.cluster_id:
        raise BadInput(
            f"The state has another cluster {backup.cluster} than the backup's, which has the id "
            f"{backup.identity.cluster_id}. Recover into an empty stack."
        )
    saved = {each.name.removeprefix(f"{deployed.name}-"): dig(each.outputs, "input") for each in deployed.children}
    # A WorkerPool has no bundle.
    current = replace(
        identity, bundle=identity.bundle and deployed.secrets_bundle, generations=generations, recovered=True
    )
    given = Recovery(
        deployed.cluster_name, current, saved[Child.CONTRACT], saved.get(Child.SETTINGS) or {}, False, False
    )
    if backup and all(backup.identity.generations.get(kind, 1) >= number for kind, number in generations.items()):
        given = backup
    reached = given.identity.generations
    return replace(
        given,
        has_state=True,
        nodes=[
            Child.CLAIM.owner(each.name) or ""
            for each in deployed.children
            if each.inputs.get("delete") == Verb.RELEASE
        ],
        unfinished=[each.pair.crt for each in deployed.rotated_cas if each.generation > reached.get(each.kind, 1)],
    )


def _secret_steps(deployed: Deployed) -> list[Resource]:
    return [step for verb in _SECRET_VERBS for step in deployed.steps(verb)]


def _outdated_secrets(deployed: Deployed) -> list[Resource]:
    """Returns the secret steps to ignore. A killed recovery leaves two sets, and the old one counts until the end."""
    aside = [each for each in _secret_steps(deployed) if Child.BEFORE_RECOVERY.owner(each.name)]
    if aside and not deployed.step(Verb.END_RECOVERY):
        return [each for each in _secret_steps(deployed) if each not in aside]
    return aside


def emptied(exported: Exported, earlier: list[Deployed]) -> Exported:
    """Returns the state without the children that a recovery finds or creates again.

    The secrets are renamed, and the engine drops them only once all else has succeeded. The settings that are fixed at
    creation stay, and so does the protection.
    """
    forgotten, aside = set[str](), dict[str, str]()
    for deployed in earlier:
        has_begun = _has_begun(deployed)
        forgotten |= {each.urn for each in deployed.children if not (has_begun and _stays(deployed, each))}
        secrets = (each for each in _secret_steps(deployed) if has_begun and each not in _outdated_secrets(deployed))
        aside |= {
            each.urn: Child.BEFORE_RECOVERY.of(Child.BEFORE_RECOVERY.owner(each.urn) or each.urn) for each in secrets
        }
    return state.without(exported, forgotten, aside)


def _stays(deployed: Deployed, child: Resource) -> bool:
    is_fixed = child.name in (f"{deployed.name}-{suffix}" for suffix in _FIXED_AT_CREATION)
    is_fixed |= child.name == Child.CLOUD_PROJECT.of(deployed.cluster_name)
    return is_fixed or bool(Child.PROTECT.owner(child.name)) or _is_host_object(child)


def host_objects(earlier: list[Deployed]) -> list[str]:
    """Returns the URNs of the pods' objects. They have no tags to find them by, so they stay and are refreshed."""
    return [child.urn for each in earlier for child in each.children if _is_host_object(child)]


def _is_host_object(child: Resource) -> bool:
    return child.type.startswith("kubernetes:")

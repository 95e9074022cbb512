"""Opens and unlocks a project, and explains a state that has no cluster."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

from talostack.clients import install, state_files
from talostack.errors import BadInput, TalostackError
from talostack.operations.validate import read_files
from talostack.project import settings
from talostack.project.engine import Engine
from talostack.project.files import CLUSTER_FILE, LOCAL_STATE, SECRETS_FILE, Files, has_program
from talostack.project.folder import NoCluster, Project, ProjectOptions
from talostack.project.reporter import Reporter
from talostack.sources import table

_FIX = (
    "Nothing was changed. Get its state as docs/how-to/teams.md describes, or rebuild that from a backup with "
    "`talostack recover`."
)


class CannotTell(TalostackError):
    """The state has no cluster, and the cloud, the machines or the host cluster do not say whether it exists."""


@contextlib.contextmanager
def opened(options: ProjectOptions, *, repair: bool = False) -> Iterator[Project]:
    """Yields the project. A caller that changes the state passes `repair`, which mends damaged state files first."""
    folder = options.folder
    with contextlib.ExitStack() as stack:
        if options.has_cluster_file:
            files = read_files(folder / CLUSTER_FILE)
            name, state = files.name, files.settings.state
            environment = _environment(files, options.environment)
            for warning in files.warnings:
                options.log(f"warning: {warning}")
            provider = state.secrets_provider or ("passphrase" if state.passphrase else None)
            engine = replace(_engine(options, environment, files.secret_values), secrets_provider=provider)
            project = Project(stack.enter_context(engine.with_inline_project()), name, files, options.cluster)
        elif has_program(folder):
            engine = _engine(options, dict(options.environment), [])
            project = Project(engine, options.stack or _only_stack(engine), None, options.cluster)
        elif options.stack:
            raise BadInput(f"--stack: {folder.absolute()} has no Pulumi.yaml. With a {CLUSTER_FILE}, leave it out.")
        else:
            fix = "Run `talostack init`, or give -C DIR"
            raise BadInput(f"{folder.absolute()} has no {CLUSTER_FILE} and no Pulumi.yaml. {fix}.")
        if repair:
            project.engine.repair(project.stack)
        try:
            yield project
        except NoCluster:
            # This raises a better error if the cluster exists after all.
            require_no_cluster(project)
            raise


def _engine(options: ProjectOptions, environment: dict[str, str], secrets: list[str]) -> Engine:
    backend = state_files.backend_url(environment, state_files.project_in([options.folder]))
    pulumi = install.find_pulumi(options.log, backend, environment)
    hidden = [*secrets, *settings.secrets_in(environment)]
    return Engine(pulumi, options.folder, environment, hidden, log=options.log, interrupts=options.interrupts)


def _only_stack(engine: Engine) -> str:
    stacks = engine.stacks()
    candidates = [name for name, selected in stacks.items() if selected] or list(stacks)
    if len(candidates) != 1:
        raise BadInput(f"No stack is selected. Give --stack, with one of: {', '.join(stacks) or '(there is none)'}.")
    return candidates[0]


def _environment(files: Files, given: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables for Pulumi: the given ones, with the backend and the credential that the files name."""
    state, folder = files.settings.state, files.path.parent
    local = folder / LOCAL_STATE
    environment = {name: value for name, value in given.items() if not name.startswith("OS_")}
    environment |= settings.cloud_variables(files.settings.cloud, given, folder)
    # Local state wins over the variable, which may have been set for some other project.
    has_local_state = any(local.glob(".pulumi/stacks/*/*.json"))
    backend = state.backend or (None if has_local_state else given.get("PULUMI_BACKEND_URL"))
    if not backend:
        local.mkdir(mode=0o700, parents=True, exist_ok=True)
    environment["PULUMI_BACKEND_URL"] = settings.absolute_backend(backend or local.absolute().as_uri(), folder)
    if state.passphrase:
        environment["PULUMI_CONFIG_PASSPHRASE"] = state.passphrase
    elif not (backend or state.secrets_provider or any(name.startswith("PULUMI_CONFIG_PASS") for name in environment)):
        raise BadInput(f"state.passphrase: it is missing. Restore {SECRETS_FILE}, or for a new cluster choose one.")
    return environment


def require_no_cluster(project: Project) -> None:
    """Raises if a cluster that the state lacks exists, or if that cannot be told."""
    stack, files = project.stack, project.files
    if files and (earlier := project.earlier_name()):
        raise BadInput(
            f"name: the state has no cluster {stack}, but this folder's cluster {earlier} exists. Nothing was "
            f"changed. A cluster cannot be renamed, so put `name: {earlier}` back."
        )
    lacks = f"The state has no cluster {stack}" if files else f"The stack {stack} has no TalosCluster"
    try:
        sign = next((sign for source in table.commands() for sign in source.signs_of_cluster(project)), None)
    except TalostackError as error:
        raise CannotTell(
            f"{lacks}, and whether it exists cannot be told: {str(error).rstrip('.')}.\n"
            "If it was never created, or is destroyed, there is nothing to do. Otherwise this folder lacks its state. "
            f"{_FIX}"
        ) from None
    if sign:
        message = f"{lacks}, yet it exists: {sign}. This folder lacks its state. {_FIX}"
        if files and files.declaration.spec.adoption:
            message += " If no state has adopted it, `talostack converge` does."
        raise TalostackError(message)


def unlock(project: Project, reporter: Reporter, *, dry_run: bool) -> None:
    """Removes the locks of the cluster's stack and of its add-ons' stacks."""
    existing = project.engine.stacks() if project.files else [project.stack]
    addons = map(project.addon_stack, project.deployed_addons())
    stacks = [name for name in (project.stack, *addons) if name in existing]
    if stacks and not dry_run:
        reporter.confirm([f"unlock {name}, which is safe only if no run is alive" for name in stacks])
    for name in stacks:
        if not dry_run:
            project.engine.unlock(name)
        reporter.write(f"{name}: {'would be unlocked' if dry_run else 'unlocked'}")
    if not dry_run:
        project.engine.repair(project.stack)

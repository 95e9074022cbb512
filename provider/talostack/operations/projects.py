"""Opens and unlocks a project, and explains a state that has no cluster."""

import contextlib
from collections.abc import Iterator

from talostack.errors import BadInput, TalostackError
from talostack.operations.validate import read_files
from talostack.project import folder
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
    with folder.opened(options, read_files) as project, explaining_no_cluster(project):
        if repair:
            project.engine.repair(project.stack)
        yield project


@contextlib.contextmanager
def explaining_no_cluster(project: Project) -> Iterator[None]:
    """Replaces a NoCluster error with a better one if the cluster exists after all."""
    try:
        yield
    except NoCluster:
        require_no_cluster(project)
        raise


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
    stacks = [
        name for name in (project.stack, *map(project.addon_stack, project.deployed_addons())) if name in existing
    ]
    if stacks and not dry_run:
        reporter.confirm([f"unlock {name}, which is safe only if no run is alive" for name in stacks])
    for name in stacks:
        if not dry_run:
            project.engine.unlock(name)
        reporter.write(f"{name}: {'would be unlocked' if dry_run else 'unlocked'}")
    if not dry_run:
        project.engine.repair(project.stack)

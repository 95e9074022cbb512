"""move-state, sweep and unlock: the commands that maintain the state."""

import contextlib
import sys
from typing import Annotated

import typer

from talostack.cli import options, printing
from talostack.cli.options import DryRun, LoadBalancers, Stack, Target, Yes
from talostack.cli.reporters import Terminal
from talostack.errors import BadInput
from talostack.project import settings
from talostack.spec.documents import dig

Url = Annotated[
    str | None,
    typer.Argument(
        metavar="[URL]",
        help="A Pulumi backend, such as s3://bucket/prefix. If the URL has a password, leave it out: the command "
        "then asks for it, or reads it from the standard input.",
    ),
]
TakeBack = Annotated[bool, typer.Option("--take-back", help="Go back to the state that a move set aside.")]
Unlock = Annotated[bool, typer.Option("--unlock", help="Remove the lock that a killed move left in the new backend.")]
Volumes = Annotated[bool, typer.Option("--volumes", help="Also delete the retained data volumes, with their data.")]


def move_state(
    url: Url = None, take_back: TakeBack = False, unlock: Unlock = False, dry_run: DryRun = False, yes: Yes = False
) -> None:
    """Move the state of the cluster and its add-ons to another backend, such as one that a team shares."""
    from talostack.operations import state_move

    if take_back and (url or unlock):
        raise BadInput("--take-back: it works on the backend that the files name. Leave out URL and --unlock.")
    if url and settings.is_secret(url):
        printing.warn("The URL has a password, which is now in your shell's history. Leave it out to be asked.")
    with options.opened(repair=not dry_run) as project:
        files = project.require_files("Move its stacks with Pulumi's own commands, as docs/how-to/teams.md shows")
        if take_back:
            state_move.take_back(project, Terminal(yes), dry_run=dry_run)
            return
        url = settings.checked_backend(_ask_for_url() if url in (None, "-") else url or "")
        state_move.move(project, Terminal(yes), url, dry_run=dry_run, unlock=unlock)
    if not dry_run:
        typer.echo("Next, commit cluster.yaml, and share secrets.yaml as you would a password.")
        if not dig(files.merged, "backup", "to"):
            typer.echo("Backups still go to this folder. Name a shared place in backup.to.")


def _ask_for_url() -> str:
    if sys.stdin and sys.stdin.isatty():
        return str(typer.prompt("The new backend's URL (not shown)", hide_input=True, err=True))
    return sys.stdin.read() if sys.stdin else ""


def sweep(
    target: Target,
    load_balancers: LoadBalancers = False,
    volumes: Volumes = False,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Remove the cloud resources that a killed run never recorded, after a confirmation, and list retained volumes."""
    from talostack.operations import projects
    from talostack.project.stacks import Run
    from talostack.sources.openstack.commands import healing, sweep

    fate = "would be removed" if dry_run else "removed"
    with options.opened(target, repair=not dry_run) as project:
        run = Run(project.engine, Terminal(yes), dry_run)
        if not (swept := sweep.sweep(project, run, load_balancers=load_balancers)).has_component:
            # The volumes of a destroyed cluster can be swept even if its machines are unreachable.
            with contextlib.suppress(projects.CannotTell):
                projects.require_no_cluster(project)
        for resource in swept.removed:
            typer.echo(f"{resource}: {fate}")
        for resource in swept.left:
            typer.echo(f"{resource}: not in the state, and left to the next update")
        healing.after_sweep(project, run)
        for resource in (kept := sweep.sweep_volumes(project, run, delete=volumes)):
            typer.echo(f"{resource}, {resource.data['size']} GiB: {fate if volumes else 'retained'}")
    if not (swept.removed or swept.left or kept):
        typer.echo("There is nothing to remove.")
    elif kept and not volumes:
        typer.echo("`talostack sweep --volumes` deletes the retained volumes, with their data.")


def unlock(dry_run: DryRun = False, yes: Yes = False, stack: Stack = None) -> None:
    """Remove the locks that a killed run left behind."""
    from talostack.operations import projects

    with options.opened(Target(stack)) as project:
        projects.unlock(project, Terminal(yes), dry_run=dry_run)

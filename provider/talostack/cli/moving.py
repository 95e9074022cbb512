"""move-state."""

import functools
import sys
from typing import Annotated

import typer

from talostack import messages
from talostack.cli import options, printing
from talostack.cli.options import Directory, DryRun, Yes
from talostack.project import settings
from talostack.project.failures import BadInput
from talostack.spec.documents import dig

Url = Annotated[
    str | None,
    typer.Argument(
        metavar="[URL]",
        help="A Pulumi backend, such as s3://bucket/prefix. Leave out one that has a password: it is then asked for, "
        "or read from the standard input.",
    ),
]


def move_state(
    url: Url = None,
    take_back: Annotated[
        bool, typer.Option("--take-back", help="Use the state again that a move has set aside. It asks first.")
    ] = False,
    unlock: Annotated[
        bool, typer.Option("--unlock", help="Remove the lock that a killed move left in the new backend.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    _: Directory = None,
) -> None:
    """Move the state of the cluster and its add-ons to another backend, such as one that a team shares."""
    from talostack.operations import state_move

    if take_back and (url or unlock):
        raise BadInput("--take-back: it works on the backend that the files name. Leave out URL and --unlock.")
    if url and settings.is_secret(url):
        options.say("warning: The URL has a password, which is now in your shell's history. Leave it out to be asked.")
    with options.opened(repairs=not dry_run) as place:
        files = place.own_files("Move its stacks with Pulumi's own commands, as docs/how-to/teams.md shows")
        if take_back:
            state_move.take_back(place, _tell, functools.partial(printing.confirm, yes=yes), dry_run=dry_run)
            return
        url = settings.checked_backend(_asked() if url in (None, "-") else url or "")
        state_move.move(place, url, _tell, dry_run=dry_run, unlock=unlock)
    if not dry_run:
        _tell("Next, commit cluster.yaml, and share secrets.yaml as you would a password.")
        if not dig(files.merged, "backup", "to"):
            _tell("Backups still go to this folder. Name a shared place in backup.to.")


def _tell(words: str) -> None:
    typer.echo(messages.escaped(words))


def _asked() -> str:
    if sys.stdin and sys.stdin.isatty():
        return str(typer.prompt("The new backend's URL (not shown)", hide_input=True, err=True))
    return sys.stdin.read() if sys.stdin else ""

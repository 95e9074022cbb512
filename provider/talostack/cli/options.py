"""The options that several commands share."""

import contextlib
import enum
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import TypeAdapter, ValidationError

from talostack import messages
from talostack.project.failures import BadInput
from talostack.spec import fields
from talostack.spec.problems import suggest

if TYPE_CHECKING:
    from talostack.project.folder import Project


class Format(enum.StrEnum):
    YAML = "yaml"
    JSON = "json"


def _enter(context: typer.Context, folder: Path | None) -> None:
    if folder and not context.resilient_parsing:
        try:
            os.chdir(folder)
        except OSError as error:
            raise BadInput(f"-C: {folder}: {error.strerror}.") from None


Directory = Annotated[
    Path | None, typer.Option("-C", metavar="DIR", callback=_enter, is_eager=True, help="Run as if started there.")
]
Output = Annotated[Format | None, typer.Option("--output", "-o", help="Print data, for another program.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]
Stack = Annotated[
    str | None, typer.Option("--stack", "-s", metavar="NAME", help="In a Pulumi program's folder: which stack.")
]
Cluster = Annotated[str | None, typer.Option(metavar="NAME", help="In a stack with several clusters: which one.")]
Identities = Annotated[
    list[Path] | None,
    typer.Option("--identity", "-i", metavar="FILE", help="A private key, for a backup that has recipients."),
]
LoadBalancers = Annotated[
    bool, typer.Option("--load-balancers", help="Also remove the load balancers that this cluster's Kubernetes made.")
]
Nodes = Annotated[list[str] | None, typer.Argument(metavar="[NODE]...", help="By default, all.")]


def say(words: str) -> None:
    """Never fails, as it is also called while something is being put right after the terminal has gone."""
    with contextlib.suppress(OSError):
        typer.echo(messages.safe(words), err=True)


@contextlib.contextmanager
def opened(stack: str | None = None, cluster: str | None = None, *, repairs: bool = False) -> Iterator["Project"]:
    from talostack.project import folder as project_folder  # It loads Pulumi, which --help and validate must not.

    with project_folder.opened(project_folder.Choice(stack, cluster), say, repairs=repairs) as place:
        yield place


def seconds(option: str, text: str) -> int:
    return fields.seconds(checked(option, fields.Duration, text))


def checked(option: str, kind: Any, text: str) -> str:
    """As an input of that kind would be."""
    try:
        return str(TypeAdapter(kind).validate_python(text))
    except ValidationError as failure:
        invalid = failure.errors()[0]["ctx"]["error"]
        raise BadInput(f"{option}: {invalid.cause}. {invalid.fix}.") from None


def chosen(names: list[str] | None, known: Iterable[str]) -> list[str]:
    every = list(known)
    for name in names or ():
        if name not in every:
            raise BadInput(f"No node is named '{name}'. {suggest(name, every)}")
    return list(dict.fromkeys(names or every))

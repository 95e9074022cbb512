"""The options that several commands share."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from talostack.cli import printing
from talostack.cli.printing import Format
from talostack.errors import BadInput
from talostack.project.files import checked
from talostack.project.interrupts import Interrupts
from talostack.spec import fields
from talostack.spec.problems import suggest

if TYPE_CHECKING:
    from talostack.project.folder import Project, ProjectOptions

# main() installs it as the handler of this process's signals.
SIGNALS = Interrupts()


Output = Annotated[Format | None, typer.Option("--output", "-o", help="Print data for another program.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Confirm without asking.")]
Stack = Annotated[
    str | None, typer.Option("--stack", "-s", metavar="NAME", help="The stack, in a Pulumi program's folder.")
]
Cluster = Annotated[str | None, typer.Option(metavar="NAME", help="The cluster, if the stack has several.")]
Identities = Annotated[
    list[Path] | None,
    typer.Option("--identity", "-i", metavar="FILE", help="A private key, for a backup that has recipients."),
]
LoadBalancers = Annotated[
    bool, typer.Option("--load-balancers", help="Also remove the load balancers that Kubernetes created.")
]
NoBackup = Annotated[
    bool, typer.Option("--no-backup", help="Take no backup before an upgrade, a control plane's removal or a destroy.")
]
Nodes = Annotated[list[str] | None, typer.Argument(metavar="[NODE]...", help="The nodes. Default: all.")]


class Target(NamedTuple):
    """The values of --stack and --cluster. A command gets both options by having a parameter `target`."""

    stack: str | None = None
    cluster: str | None = None


def project_options(target: Target) -> "ProjectOptions":
    from talostack.project.folder import ProjectOptions  # It loads Pulumi, which --help and validate must not.

    return ProjectOptions(Path(), os.environ, target.stack, target.cluster, printing.log, SIGNALS)


def opened(target: Target | None = None, *, repair: bool = False) -> contextlib.AbstractContextManager["Project"]:
    """Opens the project in the current directory."""
    from talostack.operations import projects

    return projects.opened(project_options(target or Target()), repair=repair)


def seconds(option: str, text: str) -> int:
    return fields.seconds(checked(option, fields.Duration, text))


def chosen(names: list[str] | None, known: Iterable[str]) -> list[str]:
    """Returns the nodes that the user named, or else all."""
    every = list(known)
    for name in names or ():
        if name not in every:
            raise BadInput(f"No node is named '{name}'. {suggest(name, every)}")
    return list(dict.fromkeys(names or every))

"""init, validate, render and plugin list. None needs a cloud, or loads Pulumi."""

import functools
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from talostack.cli import printing
from talostack.cli.options import Directory, DryRun, Output, Yes
from talostack.errors import BadInput
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.redact import redact_config
from talostack.operations.init import edits as init_edits
from talostack.operations.validate import installed_addons, read_files
from talostack.operations.validate import validate as validate_files
from talostack.plan.new_cluster import problems_of_a_new_cluster
from talostack.preflight import checks
from talostack.project.files import CLUSTER_FILE, Files
from talostack.spec import documents, scalars
from talostack.spec.problems import suggest

_PLACEHOLDERS = (
    "# Secrets, files and URLs' logins and queries are redacted. Addresses in 203.0.113.0/24 are placeholders."
)

ClusterFile = Annotated[Path, typer.Argument(metavar="[FILE]", help="The declaration.")]
plugins = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


def init(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="By default, the folder's.")] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Write an example, and ask no cloud.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
    _: Directory = None,
) -> None:
    """Write cluster.yaml, secrets.yaml and .gitignore, to fit your cloud. Run again, it adds what is missing."""
    # The other commands here need none of the cloud's clients.
    from talostack.sources.openstack.commands.init import declaration, layout_for_cloud

    fitted = functools.cache(lambda: None if offline else layout_for_cloud(Path(), os.environ, printing.log))
    is_new = not Path(CLUSTER_FILE).exists()
    edits = init_edits(Path(), os.environ, name, lambda name: declaration(name, fitted()))
    for edit in edits if not dry_run else ():
        edit.apply()
    if output:
        printing.emit({str(edit.path): edit.what for edit in edits}, output)
        return
    typer.echo("\n".join(edit.describe(dry_run=dry_run) for edit in edits) or "Nothing is missing.")
    if is_new and not dry_run:
        rest = (
            "replace CHANGE-ME in cluster.yaml"
            if fitted()
            else "edit cluster.yaml, put the cloud credential in secrets.yaml"
        )
        typer.echo(f"Next, {rest}, and run `talostack converge`.")


def validate(file: ClusterFile = Path(CLUSTER_FILE), output: Output = None, _: Directory = None) -> None:
    """Check a declaration, and every machine config that it gives, without a cloud."""
    read = read_files(file)
    configs = _configs(read)
    # Without the state, nothing tells whether the cluster exists.
    for problem in problems_of_a_new_cluster(read.declaration):
        printing.warn(f"a new cluster would be refused: {problem}")
    if output:
        printing.emit({"valid": True, "nodes": list(configs), "addons": read.addons_in_use}, output)
    else:
        typer.echo(f"{file} is valid: {len(configs)} node{'' if len(configs) == 1 else 's'}.")


def render(
    file: ClusterFile = Path(CLUSTER_FILE),
    node: Annotated[str | None, typer.Option(metavar="NAME", help="Only this node.")] = None,
    output: Output = None,
    _: Directory = None,
) -> None:
    """Print the machine configs, with secrets redacted and addresses as placeholders."""
    read = read_files(file)
    configs = _configs(read)
    if node is not None and node not in configs:
        raise BadInput(f"--node: no node is named '{node}'. {suggest(node, configs)}")
    secrets = [*read.secret_values, *checks.secret_values(read.declaration)] if read.secret else []
    texts = {name: redact_config(configs[name], secrets).dump() for name in ([node] if node else configs)}
    if output:
        printing.emit({name: scalars.typed(documents.load(text)) for name, text in texts.items()}, output)
    else:
        body = "---\n".join(f"# {name}\n{text}" for name, text in texts.items())
        sys.stdout.buffer.write(f"{_PLACEHOLDERS}\n{body}".encode())


def _configs(read: Files) -> dict[str, MachineConfig]:
    result, warnings = validate_files(read)
    for warning in warnings:
        printing.warn(warning)
    return result.configs


@plugins.callback()
def _plugin(_: Directory = None) -> None:
    """The add-ons that are installed."""


@plugins.command("list")
def list_plugins(output: Output = None, _: Directory = None) -> None:
    """Show them in the order in which they run, and whether cluster.yaml uses each."""
    read = read_files(Path(CLUSTER_FILE)) if Path(CLUSTER_FILE).exists() else None
    found = installed_addons()
    rows = [
        (name, "in use" if read and read.uses(name) else "inert", list(addon.after), addon.summary)
        for name, addon in found.addons.items()
    ]
    rows += [(name, "broken", [], why) for name, why in found.broken.items()]
    header = ("name", "state", "after", "summary")
    printing.emit([dict(zip(header, row, strict=True)) for row in rows], output) if output else printing.show_table(
        header, rows
    )

"""init, validate, render and plugin list. None of them needs a cloud or loads Pulumi."""

import functools
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from talostack.cli import printing
from talostack.cli.options import DryRun, Output, Yes
from talostack.errors import BadInput
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.redact import redact_config
from talostack.operations.init import edits as init_edits
from talostack.operations.validate import installed_addons, read_files
from talostack.operations.validate import validate as validate_files
from talostack.plan.fixed import problems_of_a_new_cluster
from talostack.preflight import checks
from talostack.project.files import CLUSTER_FILE, Files
from talostack.spec import documents, scalars
from talostack.spec.problems import suggest

_PLACEHOLDERS = (
    "# Secrets, files and URLs' logins and queries are redacted. Addresses in 203.0.113.0/24 are placeholders."
)

ClusterFile = Annotated[Path, typer.Argument(metavar="[FILE]", help="The declaration.")]
Name = Annotated[str | None, typer.Argument(metavar="[NAME]", help="The cluster's name. Default: the folder's.")]
Offline = Annotated[bool, typer.Option("--offline", help="Write an example, and do not contact the cloud.")]
Node = Annotated[str | None, typer.Option(metavar="NAME", help="Only this node.")]


def init(
    name: Name = None, offline: Offline = False, dry_run: DryRun = False, yes: Yes = False, output: Output = None
) -> None:
    """Write cluster.yaml, secrets.yaml and .gitignore to fit your cloud, or add what they lack."""
    # The other commands here need none of the cloud's clients.
    from talostack.sources.openstack.commands.init import declaration, layout_for_cloud

    layout = functools.cache(lambda: None if offline else layout_for_cloud(Path(), os.environ, printing.log))
    is_new = not Path(CLUSTER_FILE).exists()
    edits = init_edits(Path(), os.environ, name, lambda name: declaration(name, layout()))
    lines = [edit.perform(dry_run=dry_run) for edit in edits] or ["Nothing is missing."]
    if is_new and not dry_run:
        for_example = "edit cluster.yaml, put the cloud credential in secrets.yaml"
        to_do = "replace CHANGE-ME in cluster.yaml" if layout() else for_example
        lines.append(f"Next, {to_do}, and run `talostack converge`.")
    printing.show(output, {str(edit.path): edit.what for edit in edits}, lines)


def validate(file: ClusterFile = Path(CLUSTER_FILE), output: Output = None) -> None:
    """Check a declaration, and every machine config that it renders, without a cloud."""
    files = read_files(file)
    configs = _configs(files)
    # These are only warnings, because without the state it is not known whether the cluster exists.
    for problem in problems_of_a_new_cluster(files.declaration):
        printing.warn(f"a new cluster would be refused: {problem}")
    line = f"{file} is valid: {len(configs)} node{'' if len(configs) == 1 else 's'}."
    printing.show(output, {"valid": True, "nodes": list(configs), "addons": files.addons_in_use}, [line])


def render(file: ClusterFile = Path(CLUSTER_FILE), node: Node = None, output: Output = None) -> None:
    """Print the machine configs, with secrets redacted and addresses as placeholders."""
    files = read_files(file)
    configs = _configs(files)
    if node is not None and node not in configs:
        raise BadInput(f"--node: no node is named '{node}'. {suggest(node, configs)}")
    secrets = [*files.secret_values, *checks.secret_values(files.declaration)] if files.secret else []
    texts = {name: redact_config(configs[name], secrets).dump() for name in ([node] if node else configs)}
    if output:
        printing.emit({name: scalars.typed(documents.load(text)) for name, text in texts.items()}, output)
    else:
        body = "---\n".join(f"# {name}\n{text}" for name, text in texts.items())
        sys.stdout.buffer.write(f"{_PLACEHOLDERS}\n{body}".encode())


def _configs(files: Files) -> dict[str, MachineConfig]:
    result, warnings = validate_files(files)
    for warning in warnings:
        printing.warn(warning)
    return result.configs


def list_addons(output: Output = None) -> None:
    """List the installed add-ons in the order in which they run, and whether cluster.yaml uses each."""
    files = read_files(Path(CLUSTER_FILE)) if Path(CLUSTER_FILE).exists() else None
    found = installed_addons()
    rows = [
        (name, "in use" if files and files.uses(name) else "inert", list(addon.after), addon.summary)
        for name, addon in found.addons.items()
    ]
    rows += [(name, "broken", [], why) for name, why in found.broken.items()]
    header = ("name", "state", "after", "summary")
    if output:
        printing.emit([dict(zip(header, row, strict=True)) for row in rows], output)
    else:
        printing.show_table(header, rows)

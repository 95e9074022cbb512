"""adopt and release: moving a running cluster in, and out again."""

import os
from pathlib import Path
from typing import Annotated

import typer

from talostack.cli import options, printing
from talostack.cli.options import Cluster, Directory, DryRun, Output, Stack, Yes
from talostack.machineconfig import diff
from talostack.machineconfig.boot import DEFAULT_FACTORY
from talostack.operations import init
from talostack.preflight import checks
from talostack.project.files import checked
from talostack.spec import addresses, fields

Sources = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="A talosconfig, a secrets.yaml, a control plane's config, an OpenTofu state, or a Pulumi stack's export. "
        "With -, the standard input.",
    ),
]
Endpoints = Annotated[
    list[str] | None,
    typer.Option("--endpoint", "-e", metavar="HOST", help="Where a control plane's Talos API answers. Repeatable."),
]
Nodes = Annotated[
    list[str] | None,
    typer.Option("--node", "-n", metavar="ADDRESS", help="A control plane's own address, behind a floating IP."),
]


def adopt(
    sources: Sources,
    endpoints: Endpoints = None,
    nodes: Nodes = None,
    kubernetes_endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="Where Kubernetes answers, if not at the nodes' own endpoint.")
    ] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="By default, the cluster's own.")] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
    _: Directory = None,
) -> None:
    """Write cluster.yaml and secrets.yaml for a cluster that is running. It only reads the cluster."""
    from talostack.adoption.commands import connection, draft, survey

    init.require_empty(Path())
    hosts = [checked("--endpoint", addresses.Host, each) for each in endpoints or ()]
    own = [checked("--node", addresses.Host, each) for each in nodes or ()]
    url = kubernetes_endpoint and checked("--kubernetes-endpoint", addresses.Endpoint, kubernetes_endpoint)
    name = name and checked("--name", fields.Name, name)
    known = connection.read([Path("/dev/stdin") if each == Path("-") else each for each in sources], hosts, own)
    with printing.spinner("Reading the cluster"):
        result = draft.draft(survey.survey(known, url), name, checks.default_factory() or DEFAULT_FACTORY)
        # A value on a node may be a secret that nothing has marked yet.
        differences = {node: diff.describe(changes, None) for node, changes in result.differences().items()}
    edits = init.adoption_edits(Path(), os.environ, result.plain, result.hidden)
    for edit in edits if not dry_run else ():
        edit.apply()
    for note in (*known.notes, *result.notes):
        printing.warn(note)
    if output:
        printing.emit({"files": [edit.path for edit in edits], "differences": differences}, output)
        return
    for node, lines in differences.items():
        typer.echo(f"{node}: {_count(len(lines))}")
    typer.echo("\n".join(edit.describe(dry_run=dry_run) for edit in edits))
    if not dry_run:
        typer.echo("Next, read cluster.yaml, and run `talostack plan`. It stays locked until you say otherwise.")


def _count(differences: int) -> str:
    return f"{differences or 'no'} difference{'' if differences == 1 else 's'}"


def release(
    to: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new folder for its secrets and configs.")],
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
    stack: Stack = None,
    cluster: Cluster = None,
    _: Directory = None,
) -> None:
    """Stop managing the cluster, and leave it running."""
    from talostack.adoption.commands.release import Release, require_room

    with options.opened(stack, cluster) as project:
        leaving = Release.plan(project)
        require_room(to, leaving.deployed.outputs["secretsBundle"])
        for name in leaving.silent:
            printing.warn(f"{name} does not answer, so its config keeps Talostack's annotations.")
        for name in leaving.staged:
            printing.warn(f"{name} has a staged config, which is not written out, and may be dropped.")
        if not dry_run:
            stacks = [f"forget the stack {each}" for each in leaving.stacks]
            printing.confirm([f"stop managing {leaving.deployed.name}", *stacks], yes=yes)
            leaving.run(to)
    if output:
        printing.emit({"folder": to, "stacks": leaving.stacks, "released": not dry_run}, output)
    elif dry_run:
        typer.echo(f"{leaving.deployed.name}: would be released to {to}")
    else:
        last = "Keep it safe." if project.files else "Now take the component out of the program, and run `pulumi up`."
        typer.echo(f"{leaving.deployed.name}: released. {to} has its secrets and configs. {last}")

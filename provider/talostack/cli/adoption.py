"""adopt and release: start and stop managing a running cluster."""

import os
from pathlib import Path
from typing import Annotated

import typer

from talostack.cli import options, printing
from talostack.cli.options import DryRun, Output, Target, Yes
from talostack.machineconfig import diff
from talostack.machineconfig.boot import DEFAULT_FACTORY
from talostack.operations import init
from talostack.preflight import checks
from talostack.project.files import checked
from talostack.spec import addresses, fields

_NEXT = "Next, read cluster.yaml, and run `talostack plan`. No node changes while adoption.locked is true."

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
    typer.Option("--endpoint", "-e", metavar="HOST", help="A control plane's Talos endpoint. Repeatable."),
]
Nodes = Annotated[
    list[str] | None,
    typer.Option("--node", "-n", metavar="ADDRESS", help="A control plane's own address, if it has a floating IP."),
]
KubernetesUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="The Kubernetes endpoint, if the nodes use another.")
]
Name = Annotated[str | None, typer.Option("--name", metavar="NAME", help="Default: the cluster's own.")]
Folder = Annotated[Path, typer.Argument(metavar="FOLDER", help="A new folder for the secrets and configs.")]


def adopt(
    sources: Sources,
    endpoints: Endpoints = None,
    nodes: Nodes = None,
    kubernetes_endpoint: KubernetesUrl = None,
    name: Name = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
) -> None:
    """Write cluster.yaml and secrets.yaml for a running cluster. The cluster is only read."""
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
    written = [edit.perform(dry_run=dry_run) for edit in edits]
    for warning in (*known.warnings, *result.warnings):
        printing.warn(warning)
    counts = {node: len(each) for node, each in differences.items()}
    lines = [f"{node}: {count or 'no'} difference{'' if count == 1 else 's'}" for node, count in counts.items()]
    lines += written if dry_run else [*written, _NEXT]
    printing.show(output, {"files": [edit.path for edit in edits], "differences": differences}, lines)


def release(target: Target, to: Folder, dry_run: DryRun = False, yes: Yes = False, output: Output = None) -> None:
    """Stop managing the cluster, and leave it running."""
    from talostack.adoption.commands.release import Release, require_room

    with options.opened(target) as project:
        plan = Release.plan(project)
        require_room(to, plan.deployed.outputs["secretsBundle"])
        for name in plan.unreachable:
            printing.warn(f"{name} does not answer, so its config keeps Talostack's annotations.")
        for name in plan.staged:
            printing.warn(f"{name} has a staged config, which is not written out, and may be dropped.")
        if not dry_run:
            stacks = [f"forget the stack {each}" for each in plan.stacks]
            printing.confirm([f"stop managing {plan.deployed.name}", *stacks], yes=yes)
            plan.run(to)
    advice = "Keep it safe." if project.files else "Now take the component out of the program, and run `pulumi up`."
    line = f"would be released to {to}" if dry_run else f"released. {to} has its secrets and configs. {advice}"
    data = {"folder": to, "stacks": plan.stacks, "released": not dry_run}
    printing.show(output, data, [f"{plan.deployed.name}: {line}"])

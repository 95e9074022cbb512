"""status, check and doctor."""

from datetime import timedelta
from typing import Annotated, Any

import typer

from talostack.cli import options, printing
from talostack.cli.options import Cluster, Directory, Output, Stack

_NODE_COLUMNS = ("name", "role", "pool", "address", "phase", "talos", "kubernetes")


def status(output: Output = None, stack: Stack = None, cluster: Cluster = None, _: Directory = None) -> None:
    """Show the cloud, the endpoints, the resources, etcd and each node."""
    from talostack.operations import status

    with options.opened(stack, cluster) as project, printing.spinner("Looking"):
        found = status.status(project)
    if output:
        printing.emit(found, output)
    else:
        _show_status(found)
    if found["problem"]:
        printing.log(found["problem"])
        raise typer.Exit(1)


def _show_status(found: dict[str, Any]) -> None:
    def health(member: dict[str, Any]) -> str:
        return next((word for word in ("leader", "learner", "healthy") if member[word]), "unhealthy")

    cloud, endpoints = found["cloud"] or {}, found["endpoints"]
    facts = {
        "Cluster": found["name"],
        "Cloud": list(filter(None, [cloud.get("name"), cloud.get("region")])),
        "Project": cloud.get("project") or cloud.get("projectId"),
        "Kubernetes": endpoints["kubernetes"],
        "Talos": endpoints["talos"],
        "Ingress": endpoints["ingress"],
        "Resources": [f"{count} {kind}" for kind, count in found["resources"].items()],
        "etcd": [f"{member['name']} ({health(member)})" for member in found["etcd"]] or "no answer",
    }
    for label, value in facts.items():
        if value:
            typer.echo(f"{label + ':':12}{printing.cell(value)}")
    typer.echo()
    printing.show_table(_NODE_COLUMNS, [[node[key] for key in _NODE_COLUMNS] for node in found["nodes"]])
    if found["waiting"]:
        typer.echo("\n  ".join(["\nHeld back by the last update:", *found["waiting"]]))
    for name, section in found["addons"].items():
        typer.echo("\n  ".join([f"\n{name}:", *(f"{key}: {printing.cell(value)}" for key, value in section.items())]))


def check(
    releases: Annotated[bool, typer.Option(help="Look for newer Talos and Kubernetes releases.")] = True,
    expiry: Annotated[str, typer.Option(metavar="DURATION", help="How near a certificate's end may be.")] = "30d",
    output: Output = None,
    stack: Stack = None,
    cluster: Cluster = None,
    _: Directory = None,
) -> None:
    """Exit with 1 on drift, a leftover cordon, a certificate near its end, or a newer release."""
    from talostack.operations import check

    margin = timedelta(seconds=options.seconds("--expiry", expiry))
    with options.opened(stack, cluster) as project, printing.spinner("Checking"):
        verdict = check.check(project, margin, with_releases=releases)
    if output:
        printing.emit(verdict, output)
    else:
        for warning in verdict.warnings:
            printing.warn(warning)
        typer.echo("\n".join(f"{each['kind']}: {each['message']}" for each in verdict.findings) or "All is well.")
    raise typer.Exit(1 if verdict.findings else 0)


def doctor(output: Output = None, stack: Stack = None, cluster: Cluster = None, _: Directory = None) -> None:
    """Check the tools, the credentials, the quota and the path to each node, and show what the cloud offers."""
    from talostack.cli import cloud_facts
    from talostack.operations import doctor
    from talostack.sources.commands import Link
    from talostack.sources.openstack.commands.hooks import CloudFacts

    links, cloud = [], None
    for link in doctor.examine(options.project_options(stack, cluster)):
        if isinstance(link, CloudFacts):
            cloud = link
        elif isinstance(link, Link):
            links.append(link)
            if not output:
                verdict = typer.style("ok    ", fg="green") if link.ok else typer.style("broken", fg="red")
                typer.echo(f"{verdict}  {link.name}: {link.detail}")
    broken = next((link.name for link in links if not link.ok), None)
    if output:
        printing.emit({"links": links, "firstBroken": broken, "cloud": cloud}, output)
    else:
        if cloud:
            cloud_facts.show(cloud)
        typer.echo(f"The first broken link: {broken}." if broken else "Every link holds.")
    raise typer.Exit(1 if broken else 0)

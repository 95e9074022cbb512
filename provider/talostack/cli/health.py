"""status, check and doctor."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from talostack.cli import options, printing
from talostack.cli.options import Output, Target

if TYPE_CHECKING:
    from talostack.sources.openstack.commands.hooks import CloudFacts
    from talostack.sources.openstack.rules.offer import Network, Offer

_NODE_COLUMNS = ("name", "role", "pool", "address", "phase", "talos", "kubernetes")
_SIZES = {"size": "", "inUse": " in use", "quota": " allowed"}

Releases = Annotated[bool, typer.Option(help="Check for newer Talos and Kubernetes releases.")]
Expiry = Annotated[str, typer.Option(metavar="DURATION", help="Report certificates that expire this soon.")]


def status(target: Target, output: Output = None) -> None:
    """Show the cloud, the endpoints, the resources, etcd, each node, and what needs attention."""
    from talostack.operations import health

    with options.opened(target) as project, printing.spinner("Probing the cluster"):
        found = health.status(project)
    if output:
        printing.emit(found, output)
    else:
        _show_status(found)
    for warning in () if output else found["warnings"]:
        printing.warn(warning)
    if found["problem"]:
        printing.log(found["problem"])
        raise typer.Exit(1)


def _show_status(found: dict[str, Any]) -> None:
    def role(member: dict[str, Any]) -> str:
        return next((word for word in ("leader", "learner", "healthy") if member[word]), "unhealthy")

    sizes = max((each for each in found["etcd"] if each["size"]), key=lambda each: each["size"], default=None)
    cloud, endpoints = found["cloud"] or {}, found["endpoints"]
    facts = {
        "Cluster": found["name"],
        "Cloud": list(filter(None, [cloud.get("name"), cloud.get("region")])),
        "Project": cloud.get("project") or cloud.get("projectId"),
        "Kubernetes": endpoints["kubernetes"],
        "Talos": endpoints["talos"],
        "Ingress": endpoints["ingress"],
        "Resources": [f"{count} {kind}" for kind, count in found["resources"].items()],
        "etcd": [f"{member['name']} ({role(member)})" for member in found["etcd"]] or "no answer",
        "etcd size": sizes and [f"{sizes[key] / 2**20:,.0f} MiB{words}" for key, words in _SIZES.items() if sizes[key]],
    }
    for label, value in facts.items():
        if value:
            typer.echo(f"{label + ':':12}{printing.cell(value)}")
    typer.echo()
    printing.show_table(_NODE_COLUMNS, [[node[key] for key in _NODE_COLUMNS] for node in found["nodes"]])
    if found["findings"]:
        typer.echo("\n  ".join(["\nNeeds attention:", *(each["message"] for each in found["findings"])]))
    if found["waiting"]:
        typer.echo("\n  ".join(["\nHeld back by the last update:", *found["waiting"]]))
    for name, section in found["addons"].items():
        typer.echo("\n  ".join([f"\n{name}:", *(f"{key}: {printing.cell(value)}" for key, value in section.items())]))


def check(target: Target, releases: Releases = True, expiry: Expiry = "30d", output: Output = None) -> None:
    """Exit with 1 on a fault such as a dead node, on drift, an expiring certificate or a newer release."""
    from talostack.operations import health

    margin = timedelta(seconds=options.seconds("--expiry", expiry))
    with options.opened(target) as project, printing.spinner("Checking"):
        verdict = health.check(project, margin, with_releases=releases)
    for warning in () if output else verdict.warnings:
        printing.warn(warning)
    lines = [f"{each['kind']}: {each['message']}" for each in verdict.findings]
    printing.show(output, verdict, lines or ["All is well."])
    raise typer.Exit(1 if verdict.findings else 0)


def doctor(target: Target, output: Output = None) -> None:
    """Check the tools, the credentials, the quota and the path to each node, and show what the cloud offers."""
    from talostack.operations import doctor
    from talostack.sources.commands import Link
    from talostack.sources.openstack.commands.hooks import CloudFacts

    links, cloud = [], None
    for link in doctor.examine(options.project_options(target)):
        if isinstance(link, CloudFacts):
            cloud = link
        elif isinstance(link, Link):
            links.append(link)
            if not output:
                verdict = typer.style("ok    ", fg="green") if link.ok else typer.style("broken", fg="red")
                typer.echo(f"{verdict}  {link.name}: {link.detail}")
    broken = next((link.name for link in links if not link.ok), None)
    if cloud and not output:
        _show_cloud(cloud)
    line = f"The first broken link: {broken}." if broken else "Every link holds."
    printing.show(output, {"links": links, "firstBroken": broken, "cloud": cloud}, [line])
    raise typer.Exit(1 if broken else 0)


def _show_cloud(cloud: "CloudFacts") -> None:
    offer = cloud.offer
    facts = {
        "Project": cloud.project,
        "Region": cloud.region,
        "Roles": cloud.roles,
        "Services": offer.services,
        "Nova": "no microversions" if offer.nova_version == "" else offer.nova_version,
        "Neutron": offer.neutron_extensions,
        "Zones": offer.zones,
        "Volume zones": offer.volume_zones,
        "Volume types": offer.volume_types,
        "Octavia": offer.balancer_providers,
    }
    typer.echo()
    for label, value in facts.items():
        if value is not None:
            typer.echo(f"{label + ':':14}{printing.cell(value)}")
    for section, why in offer.unread.items():
        typer.echo(f"{'Not read:':14}{section} ({printing.cell(why)})")
    names = {each.id: each.name for each in offer.networks or ()}
    tables: dict[tuple[str, ...], list[tuple[object, ...]]] = {
        ("flavor", "cores", "MiB", "disk GiB"): [(f.name, f.cores, f.ram_mb, f.disk_gb) for f in offer.flavors or ()],
        ("network", "subnets", "traits"): [_network_row(offer, each) for each in offer.networks or ()],
        ("router", "gateway"): [(r.name or r.id, names.get(r.gateway or "", r.gateway)) for r in offer.routers or ()],
        ("quota", "used", "limit"): [(k, q.used, q.limit if q.limit >= 0 else "none") for k, q in offer.quota.items()],
    }
    for header, rows in tables.items():
        if rows:
            typer.echo()
            printing.show_table(header, rows)
    typer.echo()


def _network_row(offer: "Offer", network: "Network") -> tuple[object, ...]:
    traits = {
        "external": network.is_external,
        "default": network.is_default,
        "shared": network.is_shared,
        "another project's": not network.is_own,
        "no port security": not network.has_port_security,
    }
    subnets = [each.cidr for each in offer.subnets or () if each.network == network.id]
    return network.name or network.id, subnets, [word for word, holds in traits.items() if holds]

"""What doctor has learnt of the cloud, as text."""

import typer

from talostack.cli import printing
from talostack.sources.openstack.commands.hooks import CloudFacts
from talostack.sources.openstack.rules.offer import Network, Offer


def show(cloud: CloudFacts) -> None:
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
    for result, why in offer.unread.items():
        typer.echo(f"{'Not read:':14}{result} ({printing.cell(why)})")
    names = {each.id: each.name for each in offer.networks or ()}
    tables: dict[tuple[str, ...], list[tuple[object, ...]]] = {
        ("flavor", "cores", "MiB", "disk GiB"): [(f.name, f.cores, f.ram_mb, f.disk_gb) for f in offer.flavors or ()],
        ("network", "subnets", "traits"): [_row(offer, each) for each in offer.networks or ()],
        ("router", "gateway"): [(r.name or r.id, names.get(r.gateway or "", r.gateway)) for r in offer.routers or ()],
        ("quota", "used", "limit"): [(k, q.used, q.limit if q.limit >= 0 else "none") for k, q in offer.quota.items()],
    }
    for header, rows in tables.items():
        if rows:
            typer.echo()
            printing.show_table(header, rows)
    typer.echo()


def _row(offer: Offer, network: Network) -> tuple[object, ...]:
    traits = {
        "external": network.is_external,
        "default": network.is_default,
        "shared": network.is_shared,
        "another project's": not network.is_own,
        "no port security": not network.has_port_security,
    }
    subnets = [each.cidr for each in offer.subnets or () if each.network == network.id]
    return network.name or network.id, subnets, [word for word, holds in traits.items() if holds]

"""The shared boot images, and the container images on the nodes."""

from typing import Annotated

import typer

from talostack.cli import options, printing
from talostack.cli.options import Cluster, Directory, DryRun, Nodes, Output, Stack, Yes
from talostack.nodes.image_age import SECONDS_TO_COLLECT

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


@app.callback()
def _image(_: Directory = None) -> None:
    """The boot images that the project's clusters share."""


@app.command("list")
def list_images(output: Output = None, stack: Stack = None, cluster: Cluster = None, _: Directory = None) -> None:
    """Show them, and what was booted from each."""
    from talostack.sources.openstack.client.boot_images import boot_images
    from talostack.sources.openstack.commands import cloud

    with options.opened(stack, cluster) as project, printing.spinner("Asking the cloud"):
        found = boot_images(cloud.sign_in(project).client)
    if output:
        printing.emit(found, output)
    else:
        rows = [(each.name, each.id, each.status, each.used_by) for each in found]
        printing.show_table(("name", "id", "status", "used by"), rows)


@app.command()
def upload(dry_run: DryRun = False, yes: Yes = False, output: Output = None, _: Directory = None) -> None:
    """Upload those that cluster.yaml needs and the project lacks, ahead of a converge."""
    from talostack.sources.openstack.commands import images

    with options.opened() as project, printing.spinner("Looking for the images" if dry_run else "Uploading"):
        names = images.upload(project, dry_run=dry_run)
    if output:
        printing.emit({"missing" if dry_run else "uploaded": names}, output)
    else:
        lines = (f"{name}: {'would be uploaded' if dry_run else 'uploaded'}" for name in names)
        typer.echo("\n".join(lines) or "The project has every image.")


@app.command()
def remove(
    image: Annotated[str, typer.Argument(metavar="IMAGE", help="Its name or id.")],
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
    stack: Stack = None,
    cluster: Cluster = None,
    _: Directory = None,
) -> None:
    """Remove one, unless a server or a volume was made from it."""
    from talostack.sources.openstack.client.boot_images import boot_images
    from talostack.sources.openstack.commands import cloud, images
    from talostack.sources.openstack.rules.ownership import Kind

    with options.opened(stack, cluster) as project:
        client = cloud.sign_in(project).client
    found = images.removable(boot_images(client), image)
    if not dry_run:
        printing.confirm([f"delete the image {found.name} ({found.id})"], yes=yes)
        client.delete(
            Kind.IMAGE, images.removable(boot_images(client), found.id).id
        )  # A server may have come while we asked.
    if output:
        printing.emit({"image": found, "removed": not dry_run}, output)
    else:
        typer.echo(f"{found.name}: {'would be removed' if dry_run else 'removed'}")


def prune_images(
    nodes: Nodes = None,
    wait: Annotated[
        str, typer.Option(metavar="DURATION", help="How long the low limit holds. Kubelets collect every 5 minutes.")
    ] = f"{SECONDS_TO_COLLECT}s",
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
    stack: Stack = None,
    cluster: Cluster = None,
    _: Directory = None,
) -> None:
    """Have the nodes remove their unused container images now."""
    from talostack.operations.prune_images import Pruning
    from talostack.project import leasing

    seconds = options.seconds("--wait", wait)
    with options.opened(stack, cluster) as project:
        deployed = project.deployed()
        deployed.refuse_while_locked()
        pruning = Pruning.plan(deployed, deployed.session(printing.log), options.chosen(nodes, deployed.addresses))
        names = [target.name for target in pruning.limits]
        for name, reason in pruning.skipped.items():
            printing.warn(f"{name} is left out, as {reason}.")
        if names and not dry_run:
            printing.confirm([f"delete the unused container images of {', '.join(names)}"], yes=yes)
            project.require_unlocked(deployed)
            # The lease is only tried, because pruning gives way to an update that starts later.
            with leasing.held(project, deployed):
                pass
            pruning.run(seconds, project.engine.interrupts)
    if output:
        printing.emit({"nodes": names, "skipped": pruning.skipped, "pruned": not dry_run}, output)
    else:
        for name in names:
            typer.echo(f"{name}: {'would be pruned' if dry_run else 'pruned, and its age limit is restored'}")

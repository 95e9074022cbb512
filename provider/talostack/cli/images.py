"""image and prune-images: the shared boot images in the cloud, and the container images on the nodes."""

from typing import Annotated

import typer

from talostack.cli import options, printing
from talostack.cli.options import DryRun, Nodes, Output, Target, Yes
from talostack.cli.reporters import Terminal
from talostack.errors import BadInput
from talostack.plan.image_limits import SECONDS_TO_COLLECT

Image = Annotated[str, typer.Argument(metavar="IMAGE", help="The image's name or id.")]
Wait = Annotated[str, typer.Option(metavar="DURATION", help="How long to wait. Kubelets clean up every 5 minutes.")]


def show(target: Target, output: Output = None) -> None:
    """List the boot images that the project's clusters share, and what was booted from each."""
    from talostack.sources.openstack.commands import cloud, images

    with options.opened(target) as project, printing.spinner("Asking the cloud"):
        found = images.boot_images(cloud.sign_in(project).client)
    if output:
        printing.emit(found, output)
    else:
        rows = [(each.name, each.id, each.status, each.used_by) for each in found]
        printing.show_table(("name", "id", "status", "used by"), rows)


def upload(dry_run: DryRun = False, yes: Yes = False, output: Output = None) -> None:
    """Upload the images that cluster.yaml needs and the project lacks, ahead of a converge."""
    from talostack.sources.openstack.commands import images

    with options.opened() as project, printing.spinner("Listing the images" if dry_run else "Uploading"):
        names = images.upload(project, dry_run=dry_run)
    lines = [f"{name}: {'would be uploaded' if dry_run else 'uploaded'}" for name in names]
    printing.show(output, {"missing" if dry_run else "uploaded": names}, lines or ["The project has every image."])


def remove(target: Target, image: Image, dry_run: DryRun = False, yes: Yes = False, output: Output = None) -> None:
    """Remove a boot image, unless a server or a volume was created from it."""
    from talostack.sources.openstack.commands import cloud, images
    from talostack.sources.openstack.rules.ownership import Kind

    with options.opened(target) as project:
        client = cloud.sign_in(project).client
    found = images.removable(images.boot_images(client), image)
    if not dry_run:
        printing.confirm([f"delete the image {found.name} ({found.id})"], yes=yes)
        # Check again, because a server may have been booted from it during the question.
        client.delete(Kind.IMAGE, images.removable(images.boot_images(client), found.id).id)
    line = f"{found.name}: {'would be removed' if dry_run else 'removed'}"
    printing.show(output, {"image": found, "removed": not dry_run}, [line])


def prune_images(
    target: Target,
    nodes: Nodes = None,
    wait: Wait = f"{SECONDS_TO_COLLECT}s",
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = None,
) -> None:
    """Make the nodes delete their unused container images now."""
    from talostack.operations.prune_images import prune

    seconds = options.seconds("--wait", wait)
    with options.opened(target) as project:
        deployed = project.deployed()
        if deployed.is_adoption_locked:
            raise BadInput("The adoption is locked, so no node is changed. Set adoption.locked to false, and converge.")
        chosen = options.chosen(nodes, deployed.addresses)
        pruning = prune(project, Terminal(yes), deployed, chosen, seconds, dry_run=dry_run)
    fate = "would be pruned" if dry_run else "pruned, and its age limit is restored"
    lines = [f"{name}: {fate}" for name in pruning.names]
    printing.show(output, {"nodes": pruning.names, "skipped": pruning.skipped, "pruned": not dry_run}, lines)

"""`talostack image`: the boot images that a project's clusters share."""

import secrets
from collections import defaultdict
from dataclasses import dataclass

import pulumi

from talostack.errors import BadInput, TalostackError
from talostack.preflight import checks
from talostack.project import programs
from talostack.project.folder import Project
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.commands import cloud
from talostack.sources.openstack.resources import survey
from talostack.sources.openstack.resources.images import Images
from talostack.sources.openstack.resources.lookups import Found, Lookups
from talostack.sources.openstack.rules.ownership import Kind
from talostack.sources.openstack.rules.project import of_login
from talostack.sources.openstack.stored import IMAGE_TAG
from talostack.spec.documents import dig
from talostack.spec.nodes import declared_nodes
from talostack.spec.problems import Refused, suggest
from talostack.spec.sources.openstack import OPENSTACK


@dataclass(frozen=True)
class BootImage:
    id: str
    name: str
    talos: str
    status: str
    created: str
    used_by: list[str]


def upload(project: Project, *, dry_run: bool) -> list[str]:
    """Uploads the images that the declaration boots and the cloud lacks, as a converge would. Returns their names."""
    files = project.require_files("Its `pulumi up` uploads what it needs")
    files.require_valid()
    declaration = files.declaration
    pools = declaration.spec.pools_of(OPENSTACK)
    if not pools or declaration.spec.cloud.image.name:
        raise BadInput("No pool boots a shared image: none has a flavor, or openstack.image.name is set.")
    deployed = project.find()
    boots = {name: boot for name, boot in checks.boots(declaration.spec).items() if name in pools}
    given = cloud.client_settings(project, cloud.require_credential(project))

    async def check_login(scope: Found) -> None:
        cloud.require_saved_project(deployed, of_login(scope))

    async def work(parent: pulumi.Resource) -> None:
        found = survey.Survey(declaration, list(declared_nodes(declaration.spec)), Lookups(parent, given))
        await found.take(check_login)
        await (images := Images(found, boots)).probe()
        if errors := [problem for problem in found.problems if not problem.warning]:
            raise Refused(errors)
        await images.declare(parent, secrets.token_hex(8))

    transcript = programs.run_in_scratch(project.engine, project.stack, work, None if dry_run else lambda _: None)[1]
    return [change.name.removeprefix(f"{files.name}-") for change in transcript.changes]


def removable(images: list[BootImage], reference: str) -> BootImage:
    """Returns the one image with that name or id. Raises if it is in use."""
    found = [image for image in images if reference in (image.id, image.name)]
    if not found:
        hint = suggest(reference, [image.name for image in images]) if images else "There is none."
        raise BadInput(f"The project has no shared boot image '{reference}'. {hint}")
    if len(found) > 1:
        raise BadInput(f"Several images are named {reference}. Give one of: {', '.join(each.id for each in found)}")
    if found[0].used_by:
        raise TalostackError(f"{found[0].name} is in use by {', '.join(found[0].used_by)}, so it is kept.")
    return found[0]


def boot_images(cloud: Cloud) -> list[BootImage]:
    """Lists the project's shared boot images, oldest first."""
    users = defaultdict(list)
    for server in cloud.owned(Kind.SERVER):
        users[dig(server, "image", "id")].append(server["name"])
    for volume in cloud.owned(Kind.VOLUME):
        users[dig(volume, "volume_image_metadata", "image_id")].append(f"the volume {volume['name'] or volume['id']}")
    found = []
    for image in cloud.find(Kind.IMAGE, owner=cloud.project):
        for tag in (tag for tag in image["tags"] if tag.startswith(IMAGE_TAG)):
            talos, used_by = tag.removeprefix(IMAGE_TAG).partition("/")[0], sorted(users[image["id"]])
            found.append(BootImage(image["id"], image["name"], talos, image["status"], image["created_at"], used_by))
    return sorted(found, key=lambda image: image.created)

"""The project's shared boot images, and what was booted from them."""

from collections import defaultdict
from dataclasses import dataclass

from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.rules.ownership import Kind
from talostack.sources.openstack.stored import IMAGE_TAG
from talostack.spec.documents import dig


@dataclass(frozen=True)
class BootImage:
    id: str
    name: str
    talos: str
    status: str
    created: str
    used_by: list[str]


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

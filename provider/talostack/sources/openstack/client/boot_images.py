"""The project's shared boot images, and what was booted from them."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from talostack.sources.openstack.client.cloud import OpenStack
from talostack.spec.documents import dig

_TAG = "talostack:image="


@dataclass(frozen=True)
class BootImage:
    id: str
    name: str
    talos: str
    status: str
    created: str
    used_by: list[str]


class BootImages(OpenStack):
    def all(self) -> list[BootImage]:
        users, found = self._users(), []
        for image in self._images():
            for tag in (tag for tag in image["tags"] if tag.startswith(_TAG)):
                talos, used_by = tag.removeprefix(_TAG).partition("/")[0], sorted(users.get(image["id"], ()))
                found.append(
                    BootImage(image["id"], image["name"], talos, image["status"], image["created_at"], used_by)
                )
        return sorted(found, key=lambda image: image.created)

    def remove(self, image: BootImage) -> None:
        self._call("image", "DELETE", f"/v2/images/{quote(image.id, safe='')}")

    def _images(self) -> list[Any]:
        return self._list("image", "/v2/images", "images", owner=self._project)

    def _users(self) -> dict[str, list[str]]:
        users: dict[str, list[str]] = {}
        for server in self._list("compute", "/servers/detail", "servers"):
            users.setdefault(dig(server, "image", "id"), []).append(server["name"])
        if self.offers("volume"):
            for volume in self._list("volume", "/volumes/detail", "volumes"):
                image = dig(volume, "volume_image_metadata", "image_id")
                users.setdefault(image, []).append(f"the volume {volume['name'] or volume['id']}")
        return users

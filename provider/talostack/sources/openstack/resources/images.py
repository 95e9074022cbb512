"""Finds the boot images by their tags, or uploads each once and keeps it."""

import asyncio
import contextlib
import functools
import secrets
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pulumi
from pulumi_openstack import images

from talostack.clients.factory import Factory
from talostack.clients.http import HttpError
from talostack.machineconfig.boot import Boot, needed_properties
from talostack.resources.values import created, known, maybe
from talostack.sources.catalog import ask_factory
from talostack.sources.openstack import stored
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.resources.lookups import Found
from talostack.sources.openstack.resources.survey import Survey
from talostack.sources.openstack.rules import requirements
from talostack.sources.openstack.rules.ownership import Kind
from talostack.spec import problems
from talostack.spec.cluster import pool_path
from talostack.spec.digest import short_digest
from talostack.spec.problems import Invalid, Problem

# The path is relative, because the state saves it. The provider's own download is no use here: it trusts only
# the cloud's CA when OS_CACERT is set, and takes a file that a kill cut short for a whole one.
_DOWNLOADS = Path(".talostack-images")
# The image has over 4 GB, and the provider's own 30 minutes would take an uplink of 20 Mbit/s.
_UPLOAD_TIMEOUT = "6h"
_NAMED: problems.Path = ("openstack", "image", "name")

# The clusters of one stack share this process. The first to miss an image uploads it for all.
_UPLOADS: dict[tuple[str, ...], "asyncio.Task[str | None]"] = {}


@dataclass
class Images:
    survey: Survey
    boots: Mapping[str, Boot]
    """By pool."""
    more_options: pulumi.ResourceOptions | None = None
    _named: Found | None = None
    _found: dict[Boot, list[str]] = field(default_factory=dict)
    _extensions: dict[Boot, tuple[str, ...]] = field(default_factory=dict)

    @property
    def _own_properties(self) -> dict[str, str]:
        return self.survey.spec.cloud.image.properties

    async def probe(self) -> None:
        """Finds the images, and records problems in the survey. It asks the factory only about missing images."""
        survey, spec = self.survey, self.survey.spec
        if not survey.scope:
            return
        if spec.cloud.image.name:
            await survey.check(_NAMED, self._find_named)
        first_pool = {boot: pool for pool, boot in reversed(list(self.boots.items()))}
        properties = (self._named.get("properties") or {}) if self._named else self._own_properties
        survey.problems += requirements.check_disk_bus(spec, properties)
        path = ("talos", "version")
        await asyncio.gather(*(survey.check(path, functools.partial(self._find, *each)) for each in first_pool.items()))

    async def _ids(self, desired: list[str]) -> list[str]:
        """Returns the project's images with these tags, oldest first. Anyone can publish an image with such tags."""
        owner = (self.survey.scope or {})["projectId"]
        found = await self.survey.lookups.ask("images.getImageIds", tags=desired, owner=owner, sort="created_at:asc")
        return list((found or {}).get("ids") or ())

    async def existing(self, boot: Boot) -> str | None:
        """Returns the image with which a server gets software that is no longer declared. It uploads none."""
        if self._named:
            return str(self._named["id"])
        return next(iter(await self._ids(stored.image_tags(boot, self._own_properties))), None)

    async def _find_named(self) -> None:
        name, lookups = self.survey.spec.cloud.image.name or "", self.survey.lookups
        self._named = await lookups.ask("images.getImage", name=name)
        if self._named is None and self.survey.api:
            try:
                image = await asyncio.to_thread(self.survey.api.get, Kind.IMAGE, name)
            except HttpError as error:
                raise Invalid(
                    f"the image '{name}' cannot be looked up ({error})", "Check the name, and try again"
                ) from None
            # The provider's getImage finds no image by its id.
            if image and image["status"] == "active":
                self._named = {"id": image["id"], "properties": image}
        if self._named is None:
            raise Invalid(f"there is no active image '{name}'", "Pick one from `openstack image list`")

    async def _find(self, boot: Boot, pool: str) -> None:
        survey, named = self.survey, self.survey.spec.cloud.image.name
        if not named:
            self._found[boot] = await self._ids(stored.image_tags(boot, self._own_properties))
        self._extensions[boot] = boot.schematic.extensions if boot.schematic else ()
        if not self._found.get(boot) and not (named and (boot.own_installer or not self._extensions[boot])):
            spec = survey.spec
            found, self._extensions[boot] = await asyncio.to_thread(ask_factory, spec, boot, pool, needed=not named)
            survey.problems += found
        properties = (self._named or {}).get("properties") or {}
        if self._named and (kind := requirements.architecture_of(properties)) != boot.architecture:
            cause = f"it is {boot.architecture}, and the image {named} is for {kind}"
            fix = "Leave openstack.image.name out, or correct the image's hw_architecture"
            survey.problems.append(Problem((*pool_path(pool), "architecture"), cause, fix))
        for key, value in needed_properties(self._extensions[boot]).items():
            if self._named and str(properties.get(key)).lower() not in (value, "true"):
                cause = f"an extension needs the image property {key}={value}, or the node never finishes booting"
                survey.problems.append(Problem(_NAMED, cause, "Set it with `openstack image set --property`"))

    def register_installers(self) -> None:
        """Registers the installers' schematics with the factory if a named image makes an upload unnecessary."""
        for boot in set(self.boots.values()) if self._named else ():
            if boot.schematic and not boot.own_installer and (boot.schematic.extensions or boot.schematic.kernel_args):
                Factory(boot.factory).register(boot.schematic)

    async def declare(self, parent: pulumi.Resource, cluster_id: str | None) -> dict[str, str | None]:
        """Declares the images that are missing or that this cluster uploaded, and returns each pool's image id."""
        if self.survey.spec.cloud.image.name or not self.survey.scope:
            return dict.fromkeys(self.boots, self._named["id"] if self._named else None)
        scope, ids = self.survey.scope, {}
        for pool, boot in self.boots.items():
            key = (scope["projectId"], scope.get("region") or "", *stored.image_tags(boot, self._own_properties))
            # An image that exists is declared by the cluster that uploaded it, so clusters share no result for it.
            if self._found[boot]:
                key += (self.survey.spec.name,)
            if key not in _UPLOADS:
                _UPLOADS[key] = asyncio.ensure_future(self._image(boot, parent, cluster_id))
            ids[pool] = _UPLOADS[key]
        return dict(zip(ids, await asyncio.gather(*ids.values()), strict=True))

    async def _image(self, boot: Boot, parent: pulumi.Resource, cluster_id: str | None) -> str | None:
        own_tags, cluster = stored.image_tags(boot, self._own_properties), self.survey.spec.name
        uploader = cluster_id and stored.uploader_tag(cluster_id)
        if (found := self._found[boot]) and not (uploader and await self._ids([*own_tags, uploader])):
            return found[0]
        name = stored.image_name(boot, self._own_properties)
        folder = _DOWNLOADS / short_digest(f"{pulumi.get_stack()}/{cluster}/{name}")

        # The state may hold an image that was deleted, or whose upload failed. A new path makes the engine replace it.
        file = folder / f"{secrets.token_hex(4)}.raw"

        async def download(_: pulumi.ResourceHookArgs) -> None:
            if (api := self.survey.api) and uploader:
                with contextlib.suppress(HttpError):
                    await asyncio.to_thread(_delete_unfinished, api, [*own_tags, uploader])
            pulumi.log.info(f"downloading {name} from {boot.factory}", parent, ephemeral=True)
            await asyncio.to_thread(_download, boot, file)

        image = images.Image(
            f"{cluster}-{name}",
            name=name,
            local_file_path=maybe(None if pulumi.runtime.is_dry_run() and not found else str(file)),
            disk_format="raw",
            container_format="bare",
            visibility="private",
            tags=maybe([*own_tags, uploader] if uploader else None),
            properties=requirements.ARCHITECTURES[boot.architecture]
            | needed_properties(self._extensions[boot])
            | self._own_properties,
            opts=pulumi.ResourceOptions(
                parent=parent,
                retain_on_delete=True,
                protect=False,  # It is never really deleted, and a protected cluster must still upgrade.
                delete_before_replace=False,
                # Clouds add properties of their own, and other clusters rely on the image as it is.
                ignore_changes=["properties", "tags", "name", "visibility", *(["localFilePath"] if found else [])],
                custom_timeouts=pulumi.CustomTimeouts(create=_UPLOAD_TIMEOUT),
                hooks=pulumi.ResourceHookBinding(before_create=[pulumi.ResourceHook(f"{cluster}-{name}", download)]),
            ).merge(self.more_options),
        )
        try:
            await created(image.id)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(OSError):
                _DOWNLOADS.rmdir()
        return await known(image.id)


def _delete_unfinished(api: Cloud, image_tags: list[str]) -> None:
    for image in api.find(Kind.IMAGE, owner=api.project, status="in:queued,saving,killed", tag=image_tags):
        api.delete(Kind.IMAGE, image["id"])


def _download(boot: Boot, target: Path) -> None:
    factory = Factory(boot.factory)
    if boot.schematic:
        factory.register(boot.schematic)
    shutil.rmtree(target.parent, ignore_errors=True)  # A killed run leaves its download.
    target.parent.mkdir(parents=True)
    factory.download(boot, target)

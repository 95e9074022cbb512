"""Questions to the cloud, through the caller's own pulumi-openstack provider."""

import asyncio
import importlib.metadata
import re
from collections.abc import Iterable
from typing import Any

import pulumi
from pydantic.alias_generators import to_snake

from talostack.project import provider_errors
from talostack.sources.openstack.client.cloud_settings import NAMES, CloudSettings
from talostack.sources.openstack.resources import keystone_region
from talostack.spec.problems import Invalid

Found = dict[str, Any]

_ABSENT = re.compile(r"no results|No (\S+|Security Group) found|got 404|Resource not found", re.IGNORECASE)
_UNLISTED = "No suitable endpoint"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Lookups:
    def __init__(self, parent: pulumi.Resource, settings: CloudSettings | None = None) -> None:
        """`settings` are given by the command. The provider reads them from the parent's provider."""
        # The SDK's own version, so that these share the default provider of the resources.
        self._options = pulumi.InvokeOptions(parent=parent, version=importlib.metadata.version("pulumi-openstack"))
        self._parent, self._settings = parent, settings
        self._keystone_region = keystone_region.declared()
        """None while it is the provider's own."""

    async def ask(self, function: str, **arguments: Any) -> Found | None:
        """None if there is no such thing. `function` is like `networking.getNetwork`."""
        module, name = function.split(".")
        try:
            found: Found = await pulumi.runtime.invoke_async(
                f"openstack:{module}/{name}:{name}", arguments, self._options
            )
        except Exception as error:  # The SDK raises nothing narrower.
            message = " ".join(re.sub(r"(?s)^.*?(failed|error occurred):\s*\*?", "", str(error)).split())
            if service := provider_errors.failed_listing(message, arguments.values()):
                fix = "Check its address in the catalog, and the gateway before it"
                raise Invalid(f"{service} answers a listing with 404", fix) from None
            if _ABSENT.search(message):
                return None
            if "more than one" in message.lower():
                raise Invalid("several have this name", "Give the id instead") from None
            fix = "Check the credentials (OS_CLOUD or an openrc), OS_CACERT and the way to the cloud"
            raise Invalid(f"OpenStack could not be asked: {message[:400].rstrip('.')}", fix) from None
        return found or {}

    async def log_in(self) -> Found:
        """The provider's project, catalog and token. Empty in a preview that does not know its settings."""
        settings = self._settings or await settings_of(self._parent.get_provider("openstack:index:Provider"))
        settings.require_known_login()
        try:
            scope = await self._scope()
        except Invalid as invalid:
            if _UNLISTED not in invalid.cause:
                raise
            self._keystone_region = await asyncio.to_thread(keystone_region.find, settings)
            scope = await self._scope()
        # The answer has the region that was asked for.
        return scope | {"region": settings.region} if scope and self._keystone_region else scope

    async def _scope(self) -> Found:
        where = {"region": self._keystone_region} if self._keystone_region else {}
        scope = await self.ask("identity.getAuthScope", name="talostack", setTokenId=True, **where)
        if scope is None:
            raise Invalid("Keystone knows no such credential or project", "Check the cloud credential")
        return scope

    async def named(self, function: str, id_key: str, reference: str, what: str, listing: str, **more: Any) -> Found:
        """By name, or else by id."""
        for key in (id_key, "name") if _UUID.fullmatch(reference) else ("name", id_key):
            if (found := await self.ask(function, **{key: reference}, **more)) is not None:
                return found
        raise Invalid(f"there is no {what} '{reference}'", f"Pick one from `openstack {listing}`")

    async def security_groups(self, references: Iterable[str]) -> list[str]:
        """Their ids, each once."""
        asked = ("networking.getSecGroup", "secgroupId")
        found = [await self.named(*asked, each, "security group", "security group list") for each in references]
        return list(dict.fromkeys(each["id"] for each in found))


async def settings_of(provider: pulumi.ProviderResource | None) -> CloudSettings:
    """Of an explicit provider, or else from the stack's config."""

    async def setting(name: str) -> Any:
        if provider is None:
            return pulumi.Config("openstack").get(name)
        output = getattr(provider, to_snake(name), None)
        return await output.future() if isinstance(output, pulumi.Output) else None

    return CloudSettings({name: await setting(name) for name in NAMES})

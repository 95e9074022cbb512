"""Signs in and finds resources through the caller's own pulumi-openstack provider."""

import asyncio
import contextvars
import importlib.metadata
import os
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import pulumi
from pydantic.alias_generators import to_snake

from talostack.clients.http import HttpError
from talostack.project import provider_errors
from talostack.sources.openstack.client import ambient_login
from talostack.sources.openstack.client.cloud_settings import NAMES, CloudSettings
from talostack.spec.problems import Invalid, suggest

Found = dict[str, Any]

# For each kind of resource, the provider's function that finds one, and that function's argument for an id.
_FINDERS = {
    "network": ("networking.getNetwork", "networkId"),
    "subnet": ("networking.getSubnet", "subnetId"),
    "router": ("networking.getRouter", "routerId"),
    "security group": ("networking.getSecGroup", "secgroupId"),
    "flavor": ("compute.getFlavor", "flavorId"),
}
KEYSTONE_REGION = "TALOSTACK_KEYSTONE_REGION"
_RENEWAL_TIMEOUT = 120
_ABSENT = re.compile(r"no results|No (\S+|Security Group) found|got 404|Resource not found", re.IGNORECASE)
_UNLISTED = "No suitable endpoint"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Lookups:
    def __init__(self, parent: pulumi.Resource, settings: CloudSettings | None = None) -> None:
        """`settings` are given by the command. The provider reads them from the parent's provider."""
        self._parent, self._settings = parent, settings
        self._keystone_region = _declared_keystone_region()
        """None while it is the provider's own."""
        self._answers: dict[str, asyncio.Future[Found | None]] = {}

    @cached_property
    def _options(self) -> pulumi.InvokeOptions:
        # With the SDK's own version, these calls share the resources' default provider.
        return pulumi.InvokeOptions(parent=self._parent, version=importlib.metadata.version("pulumi-openstack"))

    async def ask(self, function: str, **arguments: Any) -> Found | None:
        """Calls a function such as `networking.getNetwork`. Returns None if there is no such resource."""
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

    def ask_once(self, function: str, **arguments: Any) -> "asyncio.Future[Found | None]":
        """Like `ask`, but pools that name the same resource share one call."""
        if (key := f"{function} {arguments}") not in self._answers:
            self._answers[key] = asyncio.ensure_future(self.ask(function, **arguments))
        return self._answers[key]

    async def settings(self) -> CloudSettings:
        return self._settings or await settings_of(self._parent.get_provider("openstack:index:Provider"))

    async def log_in(self) -> Found:
        """Returns the provider's project, catalog and token, or nothing if a preview lacks its settings."""
        (settings := await self.settings()).require_known_login()
        try:
            scope = await self._scope()
        except Invalid as invalid:
            if _UNLISTED not in invalid.cause:
                raise
            self._keystone_region = await asyncio.to_thread(find_keystone_region, settings)
            scope = await self._scope()
        # The answer has the region that was asked for.
        return scope | {"region": settings.region} if scope and self._keystone_region else scope

    async def _scope(self) -> Found:
        where = {"region": self._keystone_region} if self._keystone_region else {}
        scope = await self.ask("identity.getAuthScope", name="talostack", setTokenId=True, **where)
        if scope is None:
            raise Invalid("Keystone knows no such credential or project", "Check the cloud credential")
        return scope

    async def named(self, noun: str, reference: str, **filters: Any) -> Found:
        """Finds a resource by its name or id, and raises Invalid if there is none."""
        function, id_key = _FINDERS[noun]
        for key in (id_key, "name") if _UUID.fullmatch(reference) else ("name", id_key):
            if (found := await self.ask_once(function, **{key: reference}, **filters)) is not None:
                return found
        listing = f"{noun} list"
        if "external" in filters:
            noun, listing = "external network", f"{listing} --external"
        elif filters:
            noun = f"{noun} on that network named"
        raise Invalid(f"there is no {noun} '{reference}'", f"Pick one from `openstack {listing}`")

    async def security_groups(self, references: Iterable[str]) -> list[str]:
        """Returns the ids of the groups, without duplicates."""
        return list(dict.fromkeys([(await self.named("security group", each))["id"] for each in references]))


async def settings_of(provider: pulumi.ProviderResource | None, names: Iterable[str] = NAMES) -> CloudSettings:
    """Reads the settings of an explicit provider, or else the stack's config."""

    async def setting(name: str) -> Any:
        if provider is None:
            return pulumi.Config("openstack").get(name)
        output = getattr(provider, to_snake(name), None)
        return await output.future() if isinstance(output, pulumi.Output) else None

    return CloudSettings({name: await setting(name) for name in names})


def _declared_keystone_region() -> str | None:
    return os.environ.get(KEYSTONE_REGION) or None


def find_keystone_region(settings: CloudSettings) -> str:
    """Returns the region under which the catalog lists Keystone.

    The provider looks only in its own region, and shows the catalog only once it has found Keystone. So this signs in
    by itself.
    """
    cause = f"the catalog lists no Keystone in the region '{_declared_keystone_region() or settings.region}'"
    unlisted = Invalid(
        cause, f"Check the region. If the catalog has Keystone under another, set {KEYSTONE_REGION} to that"
    )
    if _declared_keystone_region() or settings.has_own_login:
        raise unlisted
    try:
        services = ambient_login.token(settings).services
    except HttpError:
        raise unlisted from None
    regions = {endpoint["region"] for each in services for endpoint in each["endpoints"] if endpoint["region"]}
    if regions and settings.region and settings.region not in regions:
        raise Invalid(f"the cloud has no region '{settings.region}'", suggest(settings.region, regions))
    for region in sorted(regions):
        if "identity" in settings.catalog((each for each in services if each["type"] == "identity"), region):
            return str(region)
    raise unlisted


def token_renewal(lookups: Lookups) -> Callable[[], str]:
    """Returns a function that gets the provider's latest token from any thread. A rollout can outlast a token."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()

    async def latest() -> str:
        # The provider signs in again only when the cloud refuses a call of its own.
        await lookups.ask("compute.getAvailabilityZones")
        return str((await lookups.log_in())["tokenId"])

    def renew() -> str:
        try:
            return context.copy().run(asyncio.run_coroutine_threadsafe, latest(), loop).result(_RENEWAL_TIMEOUT)
        except (Invalid, TimeoutError):
            raise HttpError("the cloud's token has expired, and the OpenStack provider gave no new one", 401) from None

    return renew

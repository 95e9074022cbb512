"""How an add-on's pods log in to the cloud: with an application credential of their own."""

import asyncio
import contextlib
import os
import ssl
from dataclasses import dataclass, replace

from pulumi_openstack import identity

from talostack.clients.addons import keystone
from talostack.clients.cloud_settings import CloudSettings
from talostack.clients.http import HttpError
from talostack.components.addons.run import Run
from talostack.components.openstack.lookups import Found, Lookups, settings_of
from talostack.components.values import known, made
from talostack.config.addons import traits
from talostack.config.addons.cloud import Login, credential_name
from talostack.policy.addons import cloud_access
from talostack.spec.addons.cloud import CinderCsiSpec, CloudControllerSpec
from talostack.spec.addons.common import UNKNOWN
from talostack.spec.documents import dig
from talostack.spec.problems import Invalid, Problem, Refused

_CREDENTIAL = "openstack:identity/applicationCredential:ApplicationCredential"
_RESTRICTED = Problem(
    ("credential",),
    "Pulumi logs in with a restricted application credential, and Keystone lets that create no other",
    "Make one with `openstack application credential create` and give its id and secret here, or log in by password",
)


@dataclass(frozen=True, repr=False)
class Cloud:
    scope: Found
    """Pulumi's own login. Empty in a preview that does not know the provider's settings."""
    settings: CloudSettings
    for_pods: dict[str, str]
    """Each service's URL, as they will find it."""
    login: Login
    """Without a credential yet."""


async def look(run: Run, spec: CloudControllerSpec | CinderCsiSpec) -> Cloud:
    try:
        scope = await Lookups(run.component).log_in()
    except Invalid as invalid:
        raise Refused([invalid.at()]) from None
    if not (auth_url := spec.auth_url or (_keystone_url(scope) if scope else UNKNOWN)):
        raise Refused([Problem(("authUrl",), "the catalog has no public identity endpoint", "Give Keystone's URL")])
    settings = await settings_of(run.component.get_provider(_CREDENTIAL))
    region, services = scope.get("region") or None if scope else UNKNOWN, scope.get("serviceCatalogs") or ()
    own = spec.cloud_config.get("Global", {})
    pods = CloudSettings({"endpointType": own.get("os-endpoint-type", "public")})
    for_pods = pods.catalog(services, own.get("region", region))
    way = cloud_access.Way(
        is_insecure=settings.tls().verify_mode == ssl.CERT_NONE,
        has_client_certificate=bool(settings.own["cert"] or os.environ.get("OS_CERT") or dig(settings.entry, "cert")),
        nova_url=settings.catalog(services, region).get("compute"),
    )
    run.report(cloud_access.unshared(way, spec, for_pods.get("compute")))
    ca = spec.ca_certificate or settings.private_ca()
    return Cloud(scope, settings, for_pods, Login(auth_url, region, ca, UNKNOWN, UNKNOWN, _proxy(run)))


def _proxy(run: Run) -> dict[str, str]:
    if not run.knows(("cluster", "machineConfigs")):
        return {"https_proxy": UNKNOWN}
    return traits.of_configs(configs).proxy if (configs := run.cluster.machine_configs) else {}


async def log_in(run: Run, spec: CloudControllerSpec | CinderCsiSpec, cloud: Cloud, purpose: str) -> Login:
    if spec.credential:
        return replace(cloud.login, credential_id=spec.credential.id, credential_secret=spec.credential.secret)

    scope, settings = cloud.scope, cloud.settings
    name = credential_name(spec.cluster.api.name, spec.cluster.cluster_id, purpose)
    if scope.get("tokenId"):
        asked = keystone.Keystone(_keystone_url(scope) or cloud.login.auth_url, scope["tokenId"], settings.tls())
        # If it cannot be asked from here, Keystone's own refusal will do.
        with contextlib.suppress(HttpError):
            run.report([_RESTRICTED] * await asyncio.to_thread(asked.would_refuse, name))
    credential = identity.ApplicationCredential(
        f"{run.name}-credential", name=run.sealed(name), opts=run.options(additional_secret_outputs=["secret"])
    )
    await made(credential.name)
    identifier, secret = await known(credential.id) or UNKNOWN, await known(credential.secret) or UNKNOWN
    return replace(cloud.login, credential_id=identifier, credential_secret=secret)


def _keystone_url(scope: Found) -> str | None:
    services = (service for service in scope.get("serviceCatalogs") or () if service["type"] == "identity")
    public = [each for service in services for each in service["endpoints"] if each["interface"] == "public"]
    nearest = min(public, key=lambda each: each["region"] != scope.get("region"), default=None)
    return nearest["url"].rstrip("/").removesuffix("/v3") + "/v3" if nearest else None

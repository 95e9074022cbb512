"""Finds out how an add-on's pods reach the cloud, and how Pulumi does."""

import os
import ssl
from dataclasses import dataclass

from talostack.addons.inputs import UNKNOWN
from talostack.addons.openstack.inputs import CinderCsiSpec, CloudControllerSpec
from talostack.addons.openstack.rules import checks
from talostack.addons.openstack.rules.values import Login
from talostack.addons.resources.run import Run
from talostack.machineconfig import traits
from talostack.sources.openstack.client.api import keystone_v3
from talostack.sources.openstack.client.cloud_settings import CloudSettings
from talostack.sources.openstack.resources.lookups import Found, Lookups, settings_of
from talostack.spec.documents import dig
from talostack.spec.problems import Invalid, Problem, Refused

CREDENTIAL_TYPE = "openstack:identity/applicationCredential:ApplicationCredential"


@dataclass(frozen=True, repr=False)
class Cloud:
    scope: Found
    """Pulumi's own login. Empty in a preview that does not know the provider's settings."""
    settings: CloudSettings
    for_pods: dict[str, str]
    """Each service's URL, as the pods will find it in the catalog."""
    login: Login
    """The pods' login, still without its credential."""

    @property
    def keystone_url(self) -> str:
        """Returns the URL at which Pulumi reaches Keystone."""
        found = self.settings.catalog(self.scope["serviceCatalogs"], self.login.region)
        return found.get("identity") or _keystone_url(self.scope) or self.login.auth_url


async def probe(run: Run, spec: CloudControllerSpec | CinderCsiSpec) -> Cloud:
    try:
        scope = await Lookups(run.component).log_in()
    except Invalid as invalid:
        raise Refused([invalid.at()]) from None
    if not (auth_url := spec.auth_url or (_keystone_url(scope) if scope else UNKNOWN)):
        raise Refused([Problem(("authUrl",), "the catalog has no public identity endpoint", "Give Keystone's URL")])
    settings = await settings_of(run.component.get_provider(CREDENTIAL_TYPE))
    region, services = scope.get("region") or None if scope else UNKNOWN, scope.get("serviceCatalogs") or ()
    own = spec.cloud_config.get("Global", {})
    pods = CloudSettings({"endpointType": own.get("os-endpoint-type", "public")})
    for_pods = pods.catalog(services, own.get("region", region))
    access = checks.PulumiAccess(
        is_insecure=settings.tls().verify_mode == ssl.CERT_NONE,
        has_client_certificate=bool(settings.own["cert"] or os.environ.get("OS_CERT") or dig(settings.entry, "cert")),
        nova_url=settings.catalog(services, region).get("compute"),
    )
    run.report(checks.access_warnings(access, spec, for_pods.get("compute")))
    ca = spec.ca_certificate or settings.private_ca()
    return Cloud(scope, settings, for_pods, Login(auth_url, region, ca, UNKNOWN, UNKNOWN, _proxy(run)))


def _proxy(run: Run) -> dict[str, str]:
    if not run.knows(("cluster", "machineConfigs")):
        return {"https_proxy": UNKNOWN}
    return traits.of_configs(configs).proxy if (configs := run.cluster.machine_configs) else {}


def _keystone_url(scope: Found) -> str | None:
    services = (service for service in scope.get("serviceCatalogs") or () if service["type"] == "identity")
    public = [each for service in services for each in service["endpoints"] if each["interface"] == "public"]
    nearest = min(public, key=lambda each: each["region"] != scope.get("region"), default=None)
    return keystone_v3(nearest["url"]) if nearest else None

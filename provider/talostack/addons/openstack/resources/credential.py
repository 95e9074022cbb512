"""Gives an add-on's pods their login: finds how they reach the cloud, and declares their application credential."""

import asyncio
import contextlib
import os
import ssl
from dataclasses import dataclass, replace
from typing import Any

import pulumi
from pulumi_openstack import identity

from talostack import codec
from talostack.addons.inputs import UNKNOWN
from talostack.addons.openstack import rules
from talostack.addons.openstack.client import Keystone
from talostack.addons.openstack.inputs import CinderCsiSpec, CloudControllerSpec
from talostack.addons.openstack.rules import Login
from talostack.addons.openstack.stored import KEEP, REMOVE, Credential, Request, Task
from talostack.addons.resources.run import Run
from talostack.clients.http import HttpError
from talostack.machineconfig import traits
from talostack.nodes import pacing, run_socket
from talostack.resources.values import created, known
from talostack.sources.openstack.client.api import keystone_v3
from talostack.sources.openstack.client.cloud_settings import LOGIN_SETTINGS, CloudSettings
from talostack.sources.openstack.resources.lookups import Found, Lookups, settings_of, token_renewal
from talostack.spec.documents import dig
from talostack.spec.problems import Invalid, Problem, Refused

_RESTRICTED = Problem(
    ("credential",),
    "Pulumi logs in with a restricted application credential, and Keystone lets that create no other",
    "Create one with `openstack application credential create` and give its id and secret here, or log in by password",
)
_ENDED = "the one that Talostack created has been revoked, so the pods cannot use the cloud"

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
    access = rules.PulumiAccess(
        is_insecure=settings.tls().verify_mode == ssl.CERT_NONE,
        has_client_certificate=bool(settings.own["cert"] or os.environ.get("OS_CERT") or dig(settings.entry, "cert")),
        nova_url=settings.catalog(services, region).get("compute"),
    )
    run.report(rules.access_warnings(access, spec, for_pods.get("compute")))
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


async def declare(run: Run, cloud: Cloud, name: str, in_use: str | None) -> Credential | None:
    """Returns the credential, or None if this preview does not know it. `in_use` is the id that the pods have."""
    saved = await run.saved("login")
    kept = _kept(saved, name) if saved else await _take_over(run, name)
    request = await _request(run, cloud, name, kept, in_use) if cloud.scope.get("tokenId") else None
    task, launcher = None, run.launcher()
    if request and name != UNKNOWN:
        kept, settings = request.kept, {key: value for key, value in cloud.settings.own.items() if value is not None}
        login = await settings_of(run.component.get_provider(CREDENTIAL_TYPE), LOGIN_SETTINGS)
        task = Task(name, kept.owner if kept else cloud.scope["userId"], settings, login.variables)
        run_socket.published[task.topic] = codec.encode(request)
    reason = None
    if saved and task and not run.held and (not kept or codec.encode(task) != saved["stdin"]):
        reason = f"{'record the login' if kept else 'create a new one'} ({pacing.now():%F %T})"
    step_name = f"{run.name}-login"
    options = run.options(hooks=None if kept else run.view.guard(step_name))
    step = launcher.step(step_name, KEEP, task, options, reason=reason, delete=REMOVE, triggers=run.as_input([name]))
    await created(step.create)
    return kept or (codec.decode(Credential, printed) if (printed := await known(step.stdout)) else None)


def _kept(saved: dict[str, Any], name: str) -> Credential | None:
    """Returns the saved credential, unless its name shows that it belongs to another cluster."""
    return codec.decode(Credential, saved["stdout"]) if codec.decode(Task, saved["stdin"]).name == name else None


async def _take_over(run: Run, name: str) -> Credential | None:
    """Takes over the credential that the first release declared as an OpenStack resource.

    This update marks the resource as retained, so that the next one can drop it from the state without deleting it.
    """
    if (old := await run.saved("credential")).get("name") != name:
        return None
    options = run.options(additional_secret_outputs=["secret"], ignore_changes=["*"], retain_on_delete=True)
    await created(identity.ApplicationCredential(f"{run.name}-credential", name=name, opts=options).name)
    return Credential(old["id"], old["secret"], "")


async def _request(run: Run, cloud: Cloud, name: str, kept: Credential | None, in_use: str | None) -> Request:
    url, tls, token = cloud.keystone_url, cloud.settings.tls(), cloud.scope["tokenId"]
    if kept:
        try:
            owner = await asyncio.to_thread(Keystone(url, token, tls).owner_of, kept)
        except HttpError:
            owner = kept.owner
        if owner is not None:
            return Request(url, token, replace(kept, owner=owner), in_use)
    # Creating the cluster may have taken longer than a token lasts.
    token = await asyncio.to_thread(token_renewal(Lookups(run.component)))
    is_restricted = False
    # If Keystone is unreachable now, the step reports its refusal later.
    with contextlib.suppress(HttpError):
        is_restricted = await asyncio.to_thread(Keystone(url, token, tls).is_restricted)
    if not kept:
        if is_restricted and not await run.saved_under_any_name(name):
            run.report([_RESTRICTED])
    elif is_restricted or run.held:
        # This is only a warning, because it must not stop the program from repairing the cluster.
        fix = "Release the brake" if run.held else "Run once with a login by password, or give one of your own"
        run.report([Problem(("credential",), _ENDED, fix, warning=True)])
        return Request(url, token, kept, in_use)
    else:
        pulumi.log.info(f"A new credential is created, as {_ENDED}.", run.component)
    return Request(url, token, None, in_use)

"""The command's login to the cloud. The OpenStack provider signs in, so that credentials are read in only one way."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import pulumi
import urllib3

from talostack.clients.http import HttpError
from talostack.errors import BadInput, TalostackError
from talostack.nodes import waiting
from talostack.project import programs, settings
from talostack.project.deployed import Deployed
from talostack.project.files import SECRETS_FILE
from talostack.project.folder import Project
from talostack.project.provider_errors import KEYSTONE, Throttled
from talostack.project.state import Snapshot
from talostack.sources.openstack import stored
from talostack.sources.openstack.client import ambient_login
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.client.cloud_settings import CloudSettings
from talostack.sources.openstack.resources import survey
from talostack.sources.openstack.resources.lookups import Lookups
from talostack.sources.openstack.rules import project as cloud_project
from talostack.sources.openstack.rules.ownership import Kind
from talostack.spec.problems import Invalid
from talostack.spec.tokens import CLUSTER_TYPE, POOL_TYPE

T = TypeVar("T")
_NOTHING = "00000000-0000-0000-0000-000000000000"
# For each module of the provider's resources, the service and a cheap call to it.
_PROBES: dict[str, tuple[str, Callable[[Cloud], object]]] = {
    "compute": ("Nova", lambda api: api.find_server(_NOTHING)),
    "images": ("Glance", lambda api: api.get(Kind.IMAGE, _NOTHING)),
    "networking": ("Neutron", lambda api: api.secures_ports(_NOTHING)),
    "blockstorage": ("Cinder", lambda api: api.volume_status(_NOTHING)),
    "loadbalancer": ("Octavia", lambda api: api.balancer_providers()),
}
# Seconds. This outlasts a rate limit that counts by the minute.
_TIMEOUT = 70


class OtherProject(BadInput):
    """The credential is for another OpenStack project than the state's."""


@dataclass(frozen=True)
class Login:
    project: cloud_project.CloudProject
    client: Cloud
    roles: tuple[str, ...] = ()


def saved_project_of(deployed: Deployed) -> cloud_project.SavedProject | None:
    """Returns the OpenStack project that the state records for the component."""
    children = ((each.name, each.type, each.outputs) for each in deployed.children)
    return cloud_project.saved_project_in(deployed.cluster_name, children)


def pools_in(saved: Snapshot | None) -> list[Deployed]:
    """Returns the stack's WorkerPools that are on OpenStack."""
    return [each for each in Deployed.every(saved, POOL_TYPE) if each.cloud_provider or saved_project_of(each)]


def _default_component(project: Project) -> Deployed | None:
    saved = project.engine.snapshot(project.stack)
    return Deployed.find(saved, project.cluster) or next(iter(pools_in(saved)), None)


def variables(project: Project, deployed: Deployed | None = None) -> dict[str, str]:
    """Returns the OS_* variables. In a user's program, the settings of the component's provider come first."""
    ambient = settings.openstack_variables(project.engine.environment)
    if project.files or not (deployed := deployed or _default_component(project)):
        return ambient
    # Once a refresh has dropped the component's resources, its provider is known only if the stack has just one.
    every = [each for each in deployed.snapshot.resources if each.type == "pulumi:providers:openstack"]
    provider = deployed.cloud_provider or (every[0] if len(every) == 1 else None)
    given = CloudSettings(provider.inputs if provider else {}).variables
    own = {name.replace("OS_TENANT_", "OS_PROJECT_"): value for name, value in given.items()}
    if "OS_APPLICATION_CREDENTIAL_SECRET" in own:
        own["OS_AUTH_TYPE"] = "v3applicationcredential"
    return ambient | own


def require_credential(project: Project, deployed: Deployed | None = None) -> dict[str, str]:
    """Returns the OS_* variables, or raises a clearer error than the OpenStack provider would."""
    if not settings.has_credential(found := variables(project, deployed)):
        raise BadInput(f"There is no cloud credential. Fill in `cloud` in {SECRETS_FILE}, or set OS_CLOUD.")
    return found


def stack_tags(project: Project) -> list[str]:
    """Returns the tags that every cluster of the project's stack has."""
    return [stored.tag("project", project.pulumi_project()), stored.tag("stack", project.stack.rpartition("/")[2])]


def client_settings(project: Project, credential: Mapping[str, str]) -> CloudSettings:
    return CloudSettings(environment=credential, folder=project.engine.folder)


def sign_in(project: Project, deployed: Deployed | None = None) -> Login:
    """Signs in with the credential of that component, or of the project's cluster. Refuses another project's."""
    deployed = deployed or _default_component(project)
    credential = require_credential(project, deployed)
    given = client_settings(project, credential)

    async def work(parent: pulumi.Resource) -> Login:
        scope = await Lookups(parent, given).log_in()
        if not scope.get("tokenId"):
            raise Invalid("Keystone gives no token", "Check the cloud credential")
        return Login(cloud_project.of_login(scope), survey.direct_access(scope, given), tuple(survey.roles(scope)))

    login = programs.run_in_scratch(project.engine.with_variables(credential), project.stack, work)[0]
    require_saved_project(deployed, login.project)
    return login


def require_saved_project(deployed: Deployed | None, given: cloud_project.CloudProject) -> None:
    saved = saved_project_of(deployed) if deployed else None
    if deployed and saved and (refusal := cloud_project.refusal(deployed.cluster_name, saved.project, given)):
        raise OtherProject(f"{refusal[0]}. {refusal[1]}.")


def require_same_project(project: Project, deployed: Deployed) -> None:
    """Raises for another project's credential. That finds no resource, so a refresh would drop them from the state."""
    if (saved_project := saved_project_of(deployed)) and saved_project.is_fixed:
        sign_in(project, deployed)


def refuse_other_project(project: Project, saved: Snapshot | None) -> None:
    """Checks every cluster and pool of the stack. A credential that cannot sign in does no harm, so it passes."""
    for deployed in Deployed.every(saved, CLUSTER_TYPE, POOL_TYPE):
        try:
            require_same_project(project, deployed)
        except OtherProject:
            raise
        except TalostackError:
            continue


def require_cloud(project: Project, deployed: Deployed | None) -> None:
    """Raises if a service is unreachable or throttled, which the provider's retries would hide for twenty minutes."""
    if not (project.files and deployed and (saved_project := saved_project_of(deployed))):
        return
    # The provider reads each server's image too.
    types = [each.type for each in deployed.children] + ["openstack:images/"]
    given, own = client_settings(project, variables(project)), saved_project.project
    api = _ask(project, KEYSTONE, lambda: ambient_login.sign_in(given, own.id, own.region))
    for module, (service, question) in _PROBES.items():
        if api and any(each.startswith(f"openstack:{module}/") for each in types):
            _ask(project, service, functools.partial(question, api))


def _ask(project: Project, service: str, question: Callable[[], T]) -> T | None:
    def attempt() -> T | None:
        try:
            return question()
        except HttpError as error:
            if error.status == 429:
                raise waiting.NotYet("it answers 429", str(Throttled(service))) from None
            if _is_unanswered(error):
                raise TalostackError(
                    f"OpenStack could not be asked: {service} does not answer ({error}). Check OS_CACERT and the way "
                    "to the cloud."
                ) from None
        return None

    return waiting.until(project.log, service, _TIMEOUT, attempt)


def _is_unanswered(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, urllib3.exceptions.HTTPError) or _is_unanswered(error.__context__))

"""The command's login to the cloud. The OpenStack provider signs in, so that credentials are read in only one way."""

from collections.abc import Mapping
from dataclasses import dataclass

import pulumi

from talostack.errors import BadInput, TalostackError
from talostack.project import programs, settings
from talostack.project.deployed import Deployed
from talostack.project.files import SECRETS_FILE
from talostack.project.folder import Project
from talostack.project.state import Snapshot
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.client.cloud_settings import CloudSettings
from talostack.sources.openstack.resources import survey
from talostack.sources.openstack.resources.lookups import Lookups
from talostack.sources.openstack.rules import project as cloud_project
from talostack.spec.problems import Invalid
from talostack.spec.tokens import CLUSTER_TYPE, POOL_TYPE


class OtherProject(BadInput):
    """The credential is for another OpenStack project than the state's."""


@dataclass(frozen=True)
class Login:
    project: str
    project_id: str
    region: str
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
        found = cloud_project.of_login(scope)
        return Login(found.name, found.id, found.region, survey.direct_access(scope, given), tuple(survey.roles(scope)))

    login = programs.run_in_scratch(project.engine.with_variables(credential), project.stack, work)[0]
    require_saved_project(deployed, cloud_project.CloudProject(login.project_id, login.region, login.project))
    return login


def require_saved_project(deployed: Deployed | None, given: cloud_project.CloudProject) -> None:
    saved_project = saved_project_of(deployed) if deployed else None
    if (
        deployed
        and saved_project
        and (refusal := cloud_project.refusal(deployed.cluster_name, saved_project.project, given))
    ):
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

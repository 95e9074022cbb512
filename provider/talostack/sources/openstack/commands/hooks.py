"""OpenStack's entry in the table of commands, and the short functions that only it uses."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from talostack.errors import TalostackError
from talostack.machineconfig import labels
from talostack.machineconfig.config import NO_CONFIG
from talostack.plan.observed import ObservedCluster
from talostack.project import settings
from talostack.project.deployed import Deployed
from talostack.project.folder import Project
from talostack.project.state import Resource
from talostack.sources.commands import Link, SourceCommands
from talostack.sources.openstack import stored
from talostack.sources.openstack.client.offers import read_offer
from talostack.sources.openstack.commands import cloud, destroy, healing, unreadable
from talostack.sources.openstack.commands.power import NovaPower
from talostack.sources.openstack.commands.sweep import CloudInventory
from talostack.sources.openstack.rules import exposure, untracked
from talostack.sources.openstack.rules.offer import Offer
from talostack.sources.openstack.rules.ownership import Kind
from talostack.sources.openstack.rules.servers import STOPPED
from talostack.spec.children import Child, Verb
from talostack.spec.cluster import CONTROL_PLANE
from talostack.spec.sources.openstack import OPENSTACK

_MOST_NAMED = 5


@dataclass(frozen=True)
class CloudFacts:
    """What `talostack doctor` shows of the cloud. Users paste it into bug reports, so it holds no secret."""

    project: str
    region: str
    roles: tuple[str, ...]
    offer: Offer


def _is_declared(project: Project) -> bool:
    return bool(project.files and project.files.declaration.spec.pools_of(OPENSTACK))


def _require_credential(project: Project) -> None:
    if _is_declared(project):
        cloud.require_credential(project)


def _signs_of_cluster(project: Project) -> Iterator[str]:
    if not (_is_declared(project) if project.files else settings.has_credential(cloud.variables(project))):
        return
    # A WorkerPool's ports have the stack's tags too, so beside a pool they prove nothing.
    if not project.files and cloud.pools_in(project.engine.snapshot(project.stack)):
        return
    if names := sorted({port["name"] for port in cloud.sign_in(project).client.ports(cloud.stack_tags(project))}):
        yield f"the cloud has its ports, such as {', '.join(names[:_MOST_NAMED])}"


def _stopped_nodes(project: Project, deployed: Deployed) -> list[str]:
    """Counts a failed server as stopped, because Nova cannot stop one."""
    inventory = CloudInventory.of(project, deployed)
    servers = inventory.own.of(Kind.SERVER) if inventory else []
    return [each.key for each in servers if each.data.get("status") in (STOPPED, "ERROR")]


def _exposed_keys(deployed: Deployed) -> str | None:
    """Names the control planes whose user data holds their config."""
    nodes = deployed.component.outputs.get("nodes", {})
    names = {Child.SERVER.of(name): name for name, node in nodes.items() if node["role"] == CONTROL_PLANE}

    def has_keys(server: Resource) -> bool:
        # An imported server has no user data in the state, so its metadata decides.
        is_marked = stored.WITHOUT_KEYS in (server.outputs.get("allMetadata") or {})
        return not (is_marked or server.inputs.get("userData") == NO_CONFIG)

    servers = (each for each in deployed.children if each.type.endswith(":Instance") and each.name in names)
    exposed = [names[each.name] for each in servers if has_keys(each)]
    return exposure.keys_in_user_data(exposed) if exposed else None


def _duplicate_servers(project: Project, deployed: Deployed) -> list[str]:
    if not (deployed.cloud_provider and deployed.step(Verb.SECRETS)):
        return []
    try:
        servers = cloud.sign_in(project, deployed).client.servers([stored.id_tag(deployed.identity.cluster_id)])
    except TalostackError:
        return []  # The plan's own failure says why.
    return list(untracked.duplicate_names(servers, {each.id for each in deployed.children if each.id}))


def _account(project: Project, deployed: Deployed, live: ObservedCluster | None) -> dict[str, Any] | None:
    if not (saved_project := cloud.saved_project_of(deployed)):
        return None
    variables, nodes = cloud.variables(project, deployed), live.nodes.values() if live else ()
    labelled = next((n.labels[labels.PROJECT] for n in nodes if n.ours and labels.PROJECT in n.labels), None)
    name, own = variables.get("OS_CLOUD") or variables.get("OS_AUTH_URL"), saved_project.project
    return {"name": name, "region": own.region, "project": labelled or own.name or None, "projectId": own.id}


def _examine(project: Project, deployed: Deployed | None) -> Iterator[Link | CloudFacts]:
    if not (_is_declared(project) if project.files else deployed and deployed.cloud_provider):
        return
    try:
        login = cloud.sign_in(project, deployed)
    except TalostackError as error:
        yield Link("credentials", False, str(error))
        return
    yield Link("credentials", True, f"the project {login.project.name}")
    offer = read_offer(login.client)
    unread = {name: project.engine.tidy(why) for name, why in offer.unread.items()}
    yield CloudFacts(login.project.name, login.project.region, login.roles, replace(offer, unread=unread))


COMMANDS = SourceCommands(
    _signs_of_cluster,
    require_credential=_require_credential,
    require_reachable=cloud.require_cloud,
    require_same_account=cloud.require_same_project,
    refuse_other_account=cloud.refuse_other_project,
    update=healing.update,
    await_deletion=unreadable.wait_until_gone,
    plan_destroy=destroy.plan,
    stopped_nodes=_stopped_nodes,
    power=NovaPower,
    exposed_keys=_exposed_keys,
    duplicate_machines=_duplicate_servers,
    account=_account,
    examine=_examine,
)

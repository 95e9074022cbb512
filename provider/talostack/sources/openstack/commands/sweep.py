"""`talostack sweep`: removes what a killed run or Kubernetes created in the cloud, and retained volumes."""

from dataclasses import dataclass, field

from talostack.clients.http import HttpError
from talostack.errors import BadInput, TalostackError
from talostack.nodes.probe import probe_with_retries
from talostack.nodes.reporting import HALF_RECOVERED
from talostack.nodes.waiting import Log
from talostack.project import leasing
from talostack.project.deployed import Deployed
from talostack.project.folder import Project
from talostack.project.stacks import Run
from talostack.project.state import Snapshot
from talostack.sources.openstack import stored
from talostack.sources.openstack.client.cloud import Cloud
from talostack.sources.openstack.commands import cloud
from talostack.sources.openstack.commands.cloud import pools_in, saved_project_of
from talostack.sources.openstack.rules import ownership
from talostack.sources.openstack.rules.foreign import balancer_groups, foreign_resources, is_balancer_port
from talostack.sources.openstack.rules.ownership import CloudResource, Kind, OwnedResources
from talostack.sources.openstack.rules.untracked import Recorded, is_empty, is_from_interrupted_run, sweep_refusal
from talostack.sources.openstack.steps import removal
from talostack.sources.openstack.stored import RETAINED
from talostack.spec.children import Child, Verb
from talostack.spec.sources.openstack import OPENSTACK
from talostack.spec.tokens import CLUSTER_TYPE, POOL_TYPE


@dataclass(frozen=True, repr=False)
class CloudInventory:
    """A cluster's resources in the cloud, with a client for them."""

    api: Cloud
    own: OwnedResources

    @classmethod
    def of(cls, project: Project, deployed: Deployed) -> "CloudInventory | None":
        """Signs in and lists lazily. Returns None if the component has nothing on OpenStack."""
        if deployed.is_half_recovered:
            raise BadInput(HALF_RECOVERED)
        saved = deployed.snapshot
        has_resources = any(Kind.of(each.type) for each in (*deployed.children, *saved.pending))
        # A refresh with another project's credential leaves only the record of the project.
        if not (deployed.step(Verb.SECRETS) and (has_resources or saved_project_of(deployed))):
            return None
        api, name = cloud.sign_in(project, deployed).client, deployed.cluster_name
        # A question to the user, a backup or a destroy can outlast the token.
        api.renew_token = lambda: cloud.sign_in(project, deployed).client.token
        stack, program = deployed.component.urn.removeprefix("urn:pulumi:").split("::")[:2]
        marks = stored.stack_tags(name, program, stack)
        is_balanced = any(Kind.of(each.type) is Kind.BALANCER for each in (*deployed.children, *saved.pending))
        listing = api.listing() if is_balanced else removal.listing_with_optional_octavia(api, project.log)
        return cls(api, OwnedResources(listing, name, deployed.identity.cluster_id, marks))

    def require_balancers(self) -> None:
        """Raises if Octavia hides load balancers. A warning is not enough when the user asks to remove them."""
        if any(map(is_balancer_port, self.own.listing(Kind.PORT))):
            try:
                self.api.tagged(Kind.BALANCER, [])
            except HttpError as error:
                hint = f" {removal.ROLE_HINT}" if error.status == 403 else ""
                raise TalostackError(f"The load balancers cannot be removed: {error}.{hint}") from None

    def lost(self, saved: Snapshot) -> list[CloudResource]:
        known = Recorded.of(saved)
        return self.own.lost(known.ids, known.pending)


def recorded(project: Project, saved: Snapshot) -> Recorded:
    return Recorded.of(saved, is_repaired=project.engine.was_repaired(project.stack))


@dataclass
class Swept:
    removed: list[CloudResource] = field(default_factory=list)
    """What was removed, or in a dry run would be."""
    left: list[CloudResource] = field(default_factory=list)
    """Servers that the next update deals with."""
    has_component: bool = False
    """Whether the state has a cluster or a pool to sweep for."""


def sweep(project: Project, run: Run, *, load_balancers: bool) -> Swept:
    """Sweeps for the cluster, and for the stack's WorkerPools too unless one cluster was chosen."""
    saved, swept = project.engine.snapshot(project.stack), Swept()
    pools = [] if project.cluster else pools_in(saved)
    if cluster := Deployed.find(saved, project.cluster):
        _sweep(project, run, cluster, swept, load_balancers=load_balancers)
    for pool in pools:
        _sweep(project, run, pool, swept, load_balancers=False)
    swept.has_component = bool(cluster or pools)
    return swept


def _sweep(project: Project, run: Run, deployed: Deployed, swept: Swept, *, load_balancers: bool) -> None:
    if not (inventory := CloudInventory.of(project, deployed)):
        return
    with run.reporter.waiting("Listing the cloud"):
        if load_balancers:
            inventory.require_balancers()
        lost = inventory.lost(deployed.snapshot)
        deleted = inventory.api.soft_deleted_servers([stored.id_tag(inventory.own.cluster_id)])
    if lost:
        # What a run created during the listing is in the state once that run has ended.
        project.require_unlocked(deployed)
        saved = recorded(project, project.engine.snapshot(project.stack) or deployed.snapshot)
        lost = [each for each in lost if each.id not in saved.ids]
        swept.left += (left := _left_to_an_update(inventory, lost, deployed, saved, project.log))
        lost = [each for each in lost if each not in left]
    # A soft-deleted server that the state has was deleted by hand, and can still be restored.
    known = Recorded.of(deployed.snapshot).ids
    to_remove = [CloudResource(Kind.SERVER, each.name, {"id": each.id}) for each in deleted if each.id not in known]
    if load_balancers:
        to_remove += [*foreign_resources(inventory.own).balancers, *balancer_groups(inventory.own)]
    to_remove += lost
    if to_remove and not run.dry_run:
        run.reporter.confirm([f"delete {each}" for each in to_remove])
        with leasing.held(project, deployed):
            removal.remove(inventory.api, to_remove, project.log)
    swept.removed += to_remove


def _left_to_an_update(
    inventory: CloudInventory, lost: list[CloudResource], deployed: Deployed, saved: Recorded, log: Log
) -> list[CloudResource]:
    """Returns the servers that the next update imports or replaces. Raises if any other may have served."""
    children = {each.name for each in deployed.children}
    servers = [each for each in lost if each.kind is Kind.SERVER]
    ours = [each for each in servers if is_empty(each) or is_from_interrupted_run(inventory.own, saved, each)]
    # A server that has lost its port is of no use to an update.
    whole = (each for each in ours if each.data.get("addresses") != {} or each.data["status"] != "ACTIVE")
    left = [each for each in whole if Child.PORT.of(each.key) in children]
    if not (others := [each for each in servers if each not in left and not is_empty(each)]):
        return left
    members = _members(deployed, log)
    outside = [each for each in others if members is not None and each.key not in members]
    if kept := [each for each in others if not (each in ours and each in outside)]:
        raise TalostackError(sweep_refusal(kept, outside, saved))
    return left


def _members(deployed: Deployed, log: Log) -> set[str] | None:
    """Returns the names of the cluster's Nodes and of etcd's members, or None if they cannot be read."""
    if deployed.component.type == POOL_TYPE:
        return None
    try:
        return probe_with_retries(deployed.session(), deployed.addresses).names
    except TalostackError as error:
        log(f"warning: the cluster does not answer ({error})")
        return None


def sweep_volumes(project: Project, run: Run, *, delete: bool) -> list[CloudResource]:
    """Returns the retained data volumes, and deletes them if asked to. They are found by the stack's name."""
    saved = project.engine.snapshot(project.stack) or Snapshot()
    if not (delete or _may_have_volumes(project, saved)):
        return []
    login = cloud.sign_in(project)
    with run.reporter.waiting("Listing the volumes"):
        found = _retained(project, login, saved)
    if not (found and delete) or run.dry_run:
        return found
    run.reporter.confirm([f"delete the retained {each} and its data" for each in found])
    ids = {each.id for each in found}
    if urns := [each.urn for each in saved.resources if each.id in ids]:
        project.engine.refresh(project.stack, urns)  # It fails while an update runs, which may be attaching one.
    if ids - {each.id for each in _retained(project, login, project.engine.snapshot(project.stack) or Snapshot())}:
        raise TalostackError("A volume was taken into use meanwhile, so none is deleted. Run the command again.")
    removal.remove(login.client, found, project.log)
    if urns:
        project.engine.refresh(project.stack, urns)
    return found


def _may_have_volumes(project: Project, saved: Snapshot) -> bool:
    """Returns whether to look for volumes unasked. A cluster without servers needs no cloud credential."""
    if any(Kind.of(each.type) for each in saved.resources):
        return True
    if project.files:
        return bool(project.files.declaration.spec.pools_of(OPENSTACK) or project.files.settings.cloud.auth_url)
    return not any(each.type == CLUSTER_TYPE for each in saved.resources) and bool(cloud.variables(project))


def _retained(project: Project, login: cloud.Login, saved: Snapshot) -> list[CloudResource]:
    marks = stored.volume_metadata(cloud.stack_tags(project))
    if project.cluster:
        deployed = project.find()
        marks |= stored.cluster_metadata(deployed.cluster_name if deployed else project.cluster)
    declared = {each.id for each in saved.resources if each.id and each.outputs.get("description") != RETAINED}
    return ownership.retained_volumes(login.client.listing(), marks, declared)

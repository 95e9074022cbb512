"""The data volumes that outlived their entry, their node or their cluster."""

from talostack.errors import TalostackError
from talostack.project.folder import Project
from talostack.project.stacks import Run
from talostack.project.state import Snapshot
from talostack.sources.openstack import stored
from talostack.sources.openstack.commands import cloud
from talostack.sources.openstack.rules import ownership
from talostack.sources.openstack.rules.ownership import CloudResource, Kind
from talostack.sources.openstack.steps import removal
from talostack.sources.openstack.stored import RETAINED
from talostack.spec.pools import OPENSTACK
from talostack.spec.tokens import CLUSTER_TYPE


def sweep(project: Project, run: Run, *, delete: bool) -> list[CloudResource]:
    """Returns them. They are found by the stack's name, so no state is needed."""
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
    """A cluster without servers needs no credential, unless it is asked for its volumes."""
    if any(Kind.of(each.type) for each in saved.resources):
        return True
    if project.files:
        return bool(project.files.declaration.spec.pools_of(OPENSTACK) or project.files.settings.cloud.auth_url)
    return not any(each.type == CLUSTER_TYPE for each in saved.resources) and bool(cloud.variables(project))


def _retained(project: Project, login: cloud.Login, saved: Snapshot) -> list[CloudResource]:
    marks = stored.volume_metadata(
        [stored.tag("project", project.pulumi_project()), stored.tag("stack", project.stack.split("/")[-1])]
    )
    if project.cluster:
        deployed = project.find()
        marks |= stored.cluster_metadata(deployed.cluster_name if deployed else project.cluster)
    declared = {each.id for each in saved.resources if each.id and each.outputs.get("description") != RETAINED}
    return ownership.retained_volumes(login.client.listing(), marks, declared)

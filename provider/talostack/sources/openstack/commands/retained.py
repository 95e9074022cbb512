"""The data volumes that outlived their entry, their node or their cluster."""

from pathlib import Path

import yaml

from talostack.errors import TalostackError
from talostack.nodes.waiting import Say
from talostack.operations.scaffold import PROJECT_FILES
from talostack.project.engine import PROJECT
from talostack.project.folder import Project
from talostack.project.snapshot import Snapshot
from talostack.project.stacks import Run
from talostack.sources.openstack.commands import cloud
from talostack.sources.openstack.rules import ownership, tags
from talostack.sources.openstack.rules.ownership import CloudResource, Kind
from talostack.sources.openstack.rules.volumes import RETAINED
from talostack.sources.openstack.steps import removal
from talostack.spec.pools import OPENSTACK
from talostack.spec.tokens import CLUSTER_TYPE


def sweep(place: Project, run: Run, say: Say, *, delete: bool) -> list[CloudResource]:
    """Returns them. They are found by the stack's name, so no state is needed."""
    saved = place.engine.snapshot(place.stack) or Snapshot()
    if not (delete or _may_have_volumes(place, saved)):
        return []
    login = cloud.sign_in(place)
    with run.audience.waiting("Listing the volumes"):
        found = _retained(place, login, saved)
    if not (found and delete) or run.dry_run:
        return found
    run.audience.confirm([f"delete the retained {each} and its data" for each in found])
    ids = {each.id for each in found}
    if urns := [each.urn for each in saved.resources if each.id in ids]:
        place.engine.refresh(place.stack, urns)  # It fails while an update runs, which may be attaching one.
    if ids - {each.id for each in _retained(place, login, place.engine.snapshot(place.stack) or Snapshot())}:
        raise TalostackError("A volume was taken into use meanwhile, so none is deleted. Run the command again.")
    removal.remove(login.client, found, say)
    if urns:
        place.engine.refresh(place.stack, urns)
    return found


def _may_have_volumes(place: Project, saved: Snapshot) -> bool:
    """A cluster without servers needs no credential, unless it is asked for its volumes."""
    if any(Kind.of(each.type) for each in saved.resources):
        return True
    if place.files:
        return bool(place.files.declaration.spec.pools_of(OPENSTACK) or place.files.settings.cloud.auth_url)
    return not any(each.type == CLUSTER_TYPE for each in saved.resources) and bool(place.cloud_variables())


def _retained(place: Project, login: cloud.Login, saved: Snapshot) -> list[CloudResource]:
    marks = tags.volume_metadata([tags.tag("project", _project(place)), tags.tag("stack", place.stack.split("/")[-1])])
    if place.cluster:
        deployed = place.find()
        marks |= tags.cluster_metadata(deployed.cluster_name if deployed else place.cluster)
    declared = {each.id for each in saved.resources if each.id and each.outputs.get("description") != RETAINED}
    return ownership.retained_volumes(login.client.listing(), marks, declared)


def _project(place: Project) -> str:
    if place.files:
        return PROJECT
    file = next(Path(name) for name in PROJECT_FILES if Path(name).exists())
    return str(yaml.safe_load(file.read_text())["name"])

"""Whether this folder, this credential and this state are about the same cluster."""

import contextlib
from dataclasses import replace

from talostack.errors import TalostackError
from talostack.project.failures import BadInput
from talostack.project.files import SECRETS_FILE, Files
from talostack.project.folder import LAST_NAME, Project, pin_of, pools_in
from talostack.project.snapshot import Snapshot
from talostack.sources.openstack.commands import cloud
from talostack.spec.tokens import CLUSTER_TYPE

# An output of the cluster's stack.
SECRET_SECTIONS = "secretSections"


def require_same_project(place: Project, saved: Snapshot) -> None:
    """To another project's credential every resource is gone, and a refresh would drop them all from the state."""
    if (deployed := place.on_cloud(saved)) and (pin := pin_of(deployed)) and pin.is_fixed:
        cloud.sign_in(place)


def refuse_another_project(place: Project, saved: Snapshot | None) -> None:
    """For every cluster and pool of the stack. A credential that does not sign in can do no harm, so it passes."""
    if saved is None:
        return
    clusters = (replace(place, cluster=each.name) for each in saved.resources if each.type == CLUSTER_TYPE)
    for one in (*clusters, *(replace(place, pool=each.name) for each in pools_in(saved))):
        try:
            require_same_project(one, saved)
        except cloud.OtherProject:
            raise
        except TalostackError:
            continue


def refuse_a_renaming(place: Project) -> None:
    """Before a cluster is made. The one of the old name would be left running, unseen."""
    place.refuse_a_new_name()
    if last := place.earlier_name():
        raise BadInput(f"name: this folder made the cluster {last}. Put that back, or remove {LAST_NAME}.")


def remember(place: Project) -> None:
    with contextlib.suppress(OSError):  # A runner's checkout may be read-only.
        LAST_NAME.parent.mkdir(exist_ok=True)
        LAST_NAME.write_text(place.stack)


def require_secrets_file(files: Files, saved: Snapshot | None) -> None:
    """Without it, what it declared would be taken off the cluster."""
    if saved and (sections := saved.outputs.get(SECRET_SECTIONS)) and not files.path.with_name(SECRETS_FILE).exists():
        raise BadInput(f"{SECRETS_FILE} is missing, and it had a part of: {', '.join(sections)}. Restore it.")

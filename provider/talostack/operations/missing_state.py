"""A folder whose state has no cluster: is there none, or does it run without this folder knowing?"""

from collections.abc import Iterator

import pulumi

from talostack.clients import tls
from talostack.clients.parallel import in_parallel
from talostack.clients.talos import queries
from talostack.clients.talos.api import QUICK
from talostack.clients.talos.rpc import Call, Channel
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.plan.diagnosis import Contact
from talostack.project.engine import PROJECT
from talostack.project.failures import BadInput
from talostack.project.folder import Project, pools_in
from talostack.resources.values import made
from talostack.sources.openstack.commands import cloud
from talostack.sources.openstack.rules import tags
from talostack.sources.pods.resources.objects import HostObject
from talostack.sources.pods.rules.host import pod_pools
from talostack.spec.cluster import ClusterSpec
from talostack.spec.nodes import declared_nodes
from talostack.spec.pools import OPENSTACK

_MOST_NAMED = 5
_WAY_OUT = (
    "Nothing was changed. Get its state as docs/how-to/teams.md describes, or rebuild that from a backup with "
    "`talostack recover`."
)


class CannotTell(TalostackError):
    pass


def require_no_cluster(place: Project) -> None:
    """Raises CannotTell if the cloud, the machines or the host cluster do not say."""
    if place.files and (earlier := place.earlier_name()):
        raise BadInput(
            f"name: the state has no cluster {place.stack}, but this folder's cluster {earlier} exists. Nothing was "
            f"changed. A cluster cannot be renamed, so put `name: {earlier}` back."
        )
    lacks = f"The state has no cluster {place.stack}" if place.files else f"The stack {place.stack} has no TalosCluster"
    try:
        sign = next(_signs(place), None)
    except TalostackError as error:
        raise CannotTell(
            f"{lacks}, and whether it exists cannot be told: {str(error).rstrip('.')}.\n"
            "If it was never made, or is destroyed, there is nothing to do. Or else this folder lacks its state. "
            f"{_WAY_OUT}"
        ) from None
    if sign:
        adopts = place.files and place.files.declaration.spec.adoption
        raise TalostackError(
            f"{lacks}, yet it exists: {sign}. This folder lacks its state. {_WAY_OUT}"
            + " If no state has adopted it, `talostack converge` does." * bool(adopts)
        )


def _signs(place: Project) -> Iterator[str]:
    if not place.files:
        # A WorkerPool's ports have the stack's tags too.
        if place.has_credential() and not pools_in(place.engine.snapshot(place.stack)):
            yield from _in_cloud(place)
        return
    spec = place.files.declaration.spec
    if spec.pools_of(OPENSTACK):
        yield from _in_cloud(place)
    # Other sources' workers may outlive a destroy, and a cluster on OpenStack has left its ports.
    if spec.control_plane.source != OPENSTACK:
        yield from _on_machines(spec)
        yield from _in_host(place, spec)


def _in_cloud(place: Project) -> Iterator[str]:
    login = cloud.sign_in(place)
    project = PROJECT if place.files else place.program_name()
    ports = login.client.ports([tags.tag("project", project), tags.tag("stack", place.stack.rpartition("/")[2])])
    if names := sorted({port["name"] for port in ports}):
        yield f"the cloud has its ports, such as {', '.join(names[:_MOST_NAMED])}"


def _on_machines(spec: ClusterSpec) -> Iterator[str]:
    machines = {
        each.name: each.machine.address for each in declared_nodes(spec) if each.is_control_plane and each.machine
    }
    contacts = dict(zip(machines, in_parallel(_contact, list(machines.values())), strict=True))
    if configured := [name for name, each in contacts.items() if each in (Contact.ANSWERED, Contact.UNTRUSTED)]:
        yield f"Talos runs with a config on {', '.join(configured)}"
    elif contacts and set(contacts.values()) == {Contact.SILENT}:
        raise TalostackError("none of its control planes answers")


def _contact(address: str) -> Contact | None:
    """None in maintenance mode, the only one in which Talos answers a caller without a certificate."""
    call = Call(None, queries.MACHINE_STATUS)
    try:
        Channel([address], [tls.anonymous()]).exchange([call], QUICK)
        call.answer()
    except TalosError as error:
        return error.contact
    return None


def _in_host(place: Project, spec: ClusterSpec) -> Iterator[str]:
    if not (pods := spec.control_plane.pods and next(iter(pod_pools(spec).values()))):
        return
    service = f"{pods.namespace}/{spec.cluster_name}-api"

    async def read(parent: pulumi.Resource) -> None:
        await made(HostObject.read("api", "v1", "Service", service, parent).id)

    try:
        cloud.preview(place, read)
    except TalostackError as error:
        if "does not exist" not in str(error):
            raise
    else:
        yield f"the host cluster has its Service {service}"

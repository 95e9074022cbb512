"""One look at the live cluster. It changes nothing."""

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from talostack.clients.http import HttpError
from talostack.clients.kubernetes import KubernetesError
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.nodes.session import Session
from talostack.plan import observed
from talostack.plan.observed import ObservedCluster

# Seconds. A holder that shuts down gives the API's address up at once. A dead one keeps it for Talos's lease of 60.
_PATIENCE, ADDRESS_MOVES_WITHIN = 15, 75


class OnlyTalosAnswers(TalostackError):
    """etcd has its quorum. The cause is Kubernetes's failure."""


def probe_with_retries(session: Session, addresses: Mapping[str, str]) -> ObservedCluster:
    began, etcd = time.monotonic(), None
    while True:
        try:
            return probe(session, addresses)
        except (HttpError, KubernetesError) as error:
            if (waited := time.monotonic() - began) > _PATIENCE:
                members, healthy = etcd = etcd or _count_members(session)
                if not healthy:
                    raise
                # Only if a member is lost can a wait bring the address back.
                if waited > ADDRESS_MOVES_WITHIN or healthy >= members:
                    raise OnlyTalosAnswers(str(error)) from error
                session.log("a control plane is down: waiting for the API's address to move")
            time.sleep(1)


def _count_members(session: Session) -> tuple[int, int]:
    """All, and the healthy ones."""
    try:
        members, healthy = session.etcd()
    except TalostackError:
        return 0, 0
    return len(members), len(healthy)


def etcd_is_full(session: Session) -> bool:
    """Each member lists the alarms of all. A WorkerPool may not ask."""
    try:
        return not session.endpoints.owner and session.ask_control_plane(session.talos.etcd_status).is_full
    except TalosError:
        return False


def probe(session: Session, addresses: Mapping[str, str]) -> ObservedCluster:
    """`addresses` are the declared nodes'. It gives the whole member list or raises, never a part of it."""
    talos, guest = session.talos, bool(session.endpoints.owner)
    with ThreadPoolExecutor(1) as pool:
        listing = pool.submit(lambda: () if guest else session.members())
        nodes, annotations = session.kubernetes.nodes(), session.kubernetes.cluster_annotations()
        members = observed.by_node_name(listing.result(), (name for name in nodes if nodes[name].control_plane))
    unclaimed = {name for name, node in nodes.items() if not node.foreign}
    known = {member.name: member.address for member in members if member.name}
    known |= {name: node.address for name, node in nodes.items() if node.ours and node.address}
    known |= {name: address for name, address in addresses.items() if name in known or name in unclaimed}
    seen = talos.machines(list(known.values()))
    answers = {name: seen[address].config.node_name or name for name, address in known.items() if address in seen}
    machines = {name: seen[known[name]] for name, answer in answers.items() if answer == name}
    strangers = {name: answer for name, answer in answers.items() if answer != name}
    brake, revision = annotations.get(observed.BRAKE), annotations.get(observed.REVISION, "")
    rotating = tuple(filter(None, annotations.get(observed.ROTATING, "").split(",")))
    cluster = ObservedCluster(nodes, members, machines, brake, revision, guest, strangers, rotating=rotating)
    serials = {
        key.removeprefix(observed.SERIAL): text for key, text in annotations.items() if key.startswith(observed.SERIAL)
    }
    cluster = replace(cluster, manifests=annotations.get(observed.MANIFESTS), serials=serials)
    if not (guest or cluster.control_plane_versions):
        raise TalostackError("no control plane tells its config")
    return cluster

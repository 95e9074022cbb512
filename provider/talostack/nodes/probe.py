"""Observes the live cluster, and changes nothing."""

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from talostack.clients.http import HttpError
from talostack.clients.kubernetes import KubernetesError
from talostack.clients.talos.talosctl import TalosError
from talostack.errors import TalostackError
from talostack.nodes.session import Session
from talostack.plan import canary_record, observed, repairs
from talostack.plan.observed import ObservedCluster
from talostack.plan.stored import BRAKE, MANIFESTS, OIDC_BINDINGS, REVISION, ROTATING, ROTATING_KEYS, SERIAL

# Seconds. A holder that shuts down gives the API's address up at once. A dead one keeps it for Talos's lease of 60.
_RETRY_FOR, ADDRESS_MOVES_WITHIN = 15, 75


class OnlyTalosAnswers(TalostackError):
    """etcd has its quorum, but the Kubernetes API fails. The message is that failure."""


def probe_with_retries(session: Session, addresses: Mapping[str, str]) -> ObservedCluster:
    began, etcd = time.monotonic(), None
    while True:
        try:
            return probe(session, addresses)
        except (HttpError, KubernetesError) as error:
            if (waited := time.monotonic() - began) > _RETRY_FOR:
                members, healthy = etcd = etcd or _count_members(session)
                if not healthy:
                    raise
                # Only if a member is lost can a wait bring the address back.
                if waited > ADDRESS_MOVES_WITHIN or healthy >= members:
                    raise OnlyTalosAnswers(str(error)) from error
                session.log("a control plane is down: waiting for the API's address to move")
            time.sleep(1)


def _count_members(session: Session) -> tuple[int, int]:
    """Returns how many members etcd has, and how many are healthy."""
    try:
        members, healthy = session.etcd()
    except TalostackError:
        return 0, 0
    return len(members), len(healthy)


def etcd_is_full(session: Session) -> bool:
    """Asks any member, as each lists the alarms of all. A WorkerPool may not ask, and gets False."""
    try:
        return not session.endpoints.owner and session.ask_control_plane(session.talos.etcd_status).is_full
    except TalosError:
        return False


def probe(session: Session, addresses: Mapping[str, str]) -> ObservedCluster:
    """Returns the cluster with all of etcd's members, or raises. `addresses` are the declared nodes'."""
    talos, is_worker_pool = session.talos, bool(session.endpoints.owner)
    with ThreadPoolExecutor(1) as pool:
        listing = pool.submit(lambda: () if is_worker_pool else session.members())
        nodes, annotations = session.kubernetes.nodes(), session.kubernetes.cluster_annotations()
        members = observed.by_node_name(listing.result(), (name for name in nodes if nodes[name].control_plane))
    unclaimed = {name for name, node in nodes.items() if not node.foreign}
    known = {member.name: member.address for member in members if member.name}
    known |= {name: node.address for name, node in nodes.items() if node.ours and node.address}
    known |= {name: address for name, address in addresses.items() if name in known or name in unclaimed}
    seen = talos.machines(list(known.values()))
    found = {name: seen[address].config.node_name or name for name, address in known.items() if address in seen}
    machines = {name: seen[known[name]] for name, own in found.items() if own == name}
    misaddressed = {name: own for name, own in found.items() if own != name}
    brake, revision = annotations.get(BRAKE), annotations.get(REVISION, "")
    rotating, keys = (tuple(filter(None, annotations.get(each, "").split(","))) for each in (ROTATING, ROTATING_KEYS))
    serials = {key.removeprefix(SERIAL): text for key, text in annotations.items() if key.startswith(SERIAL)}
    cluster = ObservedCluster(nodes, members, machines, brake, revision, is_worker_pool, misaddressed)
    cluster = replace(
        cluster, rotating=rotating, rotating_keys=keys, manifests=annotations.get(MANIFESTS), serials=serials
    )
    cluster = replace(cluster, canaries=canary_record.decode(annotations, session.endpoints.owner))
    if not is_worker_pool:
        cluster = replace(cluster, repairs=repairs.decode(annotations))
    if OIDC_BINDINGS in annotations and not is_worker_pool:
        cluster = replace(cluster, rbac=session.rbac.read())
    if not (is_worker_pool or cluster.control_plane_versions):
        raise TalostackError("no control plane's config can be read")
    return cluster

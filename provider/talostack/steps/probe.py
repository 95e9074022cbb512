"""One look at the live cluster. It changes nothing."""

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from talostack.clients.http import HttpError
from talostack.clients.kubernetes import KubernetesError
from talostack.config.machine import host_name
from talostack.errors import TalostackError
from talostack.policy import live
from talostack.policy.live import Cluster
from talostack.steps.session import Session

# Seconds. A holder that shuts down gives the API's address up at once. A dead one keeps it for Talos's lease of 60.
_PATIENCE, ADDRESS_MOVES_WITHIN = 15, 75


def patient_probe(session: Session, addresses: Mapping[str, str]) -> Cluster:
    began, may_move = time.monotonic(), False
    while True:
        try:
            return probe(session, addresses)
        except (HttpError, KubernetesError):
            if (waited := time.monotonic() - began) > _PATIENCE:
                may_move = may_move or _has_lost_a_member(session)
                if waited > ADDRESS_MOVES_WITHIN or not may_move:
                    raise
                session.say("a control plane is down: waiting for the API's address to move")
            time.sleep(1)


def _has_lost_a_member(session: Session) -> bool:
    """While the others still have a leader. In any other case, no wait would bring the address back."""
    try:
        members, healthy = session.etcd()
    except TalostackError:
        return False
    return 0 < len(healthy) < len(members)


def probe(session: Session, addresses: Mapping[str, str]) -> Cluster:
    """`addresses` are the declared nodes'. It gives the whole member list or raises, never a part of it."""
    talos, guest = session.talos, bool(session.terms.owner)
    with ThreadPoolExecutor(1) as pool:
        listing = pool.submit(lambda: () if guest else session.members())
        nodes, annotations = session.kubernetes.nodes(), session.kubernetes.cluster_annotations()
        members = live.by_node_name(listing.result(), (name for name in nodes if nodes[name].control_plane))
    unclaimed = {name for name, node in nodes.items() if not node.foreign}
    known = {member.name: member.address for member in members if member.name}
    known |= {name: node.address for name, node in nodes.items() if node.ours and node.address}
    known |= {name: address for name, address in addresses.items() if name in known or name in unclaimed}
    seen = talos.machines(list(known.values()))
    answers = {name: host_name(seen[address].config) or name for name, address in known.items() if address in seen}
    machines = {name: seen[known[name]] for name, answer in answers.items() if answer == name}
    strangers = {name: answer for name, answer in answers.items() if answer != name}
    brake, revision = annotations.get(live.BRAKE), annotations.get(live.REVISION, "")
    rotating = tuple(filter(None, annotations.get(live.ROTATING, "").split(",")))
    cluster = Cluster(nodes, members, machines, brake, revision, guest, strangers, rotating=rotating)
    serials = {key.removeprefix(live.SERIAL): text for key, text in annotations.items() if key.startswith(live.SERIAL)}
    cluster = replace(cluster, manifests=annotations.get(live.MANIFESTS), serials=serials)
    if not (guest or cluster.control_plane_versions):
        raise TalostackError("no control plane tells its config")
    return cluster
